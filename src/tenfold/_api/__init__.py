"""Tensor and the functions that users call."""
