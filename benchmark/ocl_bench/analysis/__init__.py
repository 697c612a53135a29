"""`ocl-bench analyze`: watch runs without changing them, and say what goes on inside."""
