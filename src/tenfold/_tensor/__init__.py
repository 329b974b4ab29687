"""`Tensor` itself: the node or cell that it holds, its device, and how values become tensors."""
