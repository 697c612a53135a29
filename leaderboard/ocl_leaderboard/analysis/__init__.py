"""The charts of `ocl-bench analyze`, as Vega-Lite, from its data frames."""
