"""Element-wise functions, dtypes and random numbers."""
