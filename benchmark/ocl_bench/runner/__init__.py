"""Take a method through a manifest, evaluate it along the way, and leave a record."""
