"""Native code for the functions of NumPy, `math` and `random`, and for Python's numeric builtins."""
