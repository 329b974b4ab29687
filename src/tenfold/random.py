"""Lazy random numbers, made inside the kernel that uses them."""

from tenfold._functions.methods.attaching import publish as _publish
from tenfold._functions.random import Generator, default_rng

__all__ = ["Generator", "default_rng"]

_publish(__name__, __all__, *map(globals().get, __all__))
