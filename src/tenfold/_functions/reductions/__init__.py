"""Reductions and scans, and the functions that are formulas of them."""
