"""Nodes, the operation tables and layouts."""
