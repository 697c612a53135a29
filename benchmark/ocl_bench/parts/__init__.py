"""The pieces that the built-in methods are made of. Internal to ocl-bench."""
