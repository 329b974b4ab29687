"""Lazy random numbers, made inside the kernel that uses them."""

from tenfold._api.random import Generator, default_rng

__all__ = ["Generator", "default_rng"]
