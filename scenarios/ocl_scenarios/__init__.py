"""Turn a label table and a seed into a stream manifest. Internal to ocl-bench."""
