"""What NumPy's own functions and ufuncs do when they are given a tensor."""
