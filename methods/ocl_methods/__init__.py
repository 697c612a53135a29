"""TopFlow, SIT-CLIP and newer proposals."""
