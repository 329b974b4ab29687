"""Subscripts, gathers, scatters, sorting and searching."""
