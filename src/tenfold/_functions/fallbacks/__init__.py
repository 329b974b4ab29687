"""Leaving a call to NumPy when it has no kernel: at once, or later as a step of a plan."""
