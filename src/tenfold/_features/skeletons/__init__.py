"""Skeletons: graphs that are traced and planned once, and then replayed."""
