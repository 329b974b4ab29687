"""From a graph to kernels and buffers."""
