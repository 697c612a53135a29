"""Writers. Names come from plugins and datasets, and stay plain text in every format."""
