"""Derivatives of NumPy code.

A function is called with slots for the arguments that are differentiated, which gives its graph. The derivative is more
nodes of that graph, so the planner fuses the two. Then the slots become the arguments.
"""
