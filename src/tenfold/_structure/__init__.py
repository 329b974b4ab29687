"""Symmetric and sparse tensors, as tiles in one buffer.

Which tiles exist is worked out by NumPy when an operation is recorded. Their values are ordinary pending nodes, so the
planner and the kernels know nothing of tiles. Whatever has no rule here reads the dense form instead.
"""
