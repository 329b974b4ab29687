"""The functions that users call on tensors, by subject, and the methods that they give to `Tensor`."""
