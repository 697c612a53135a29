"""What a run leaves behind, and the metrics that derive from it."""
