"""Ways to compute a graph, behind one protocol."""
