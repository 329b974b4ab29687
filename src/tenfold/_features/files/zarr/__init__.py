"""Zarr arrays and groups, of versions 2 and 3, in local folders."""

from tenfold._features.files.zarr.reading import load
from tenfold._features.files.zarr.writing import swapping, writer

__all__ = ["load", "swapping", "writer"]
