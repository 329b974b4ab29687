"""Jobs that are larger than the memory limit."""
