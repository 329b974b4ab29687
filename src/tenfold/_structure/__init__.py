"""Symmetric and sparse tensors, as tiles in one buffer.

Which tiles exist is worked out by NumPy when an operation is recorded, and remembered. Their values are ordinary
pending nodes: kernels over the whole buffer, and block programs that copy and multiply tiles. So the planner knows
nothing of tiles. Whatever has no rule here reads the dense form instead.
"""
