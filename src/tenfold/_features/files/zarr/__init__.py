"""Zarr arrays and groups, of versions 2 and 3. Those in local folders are here, and others in `remote`."""

from tenfold._features.files.zarr.reading import load
from tenfold._features.files.zarr.writing import OPTIONS, swapping, writer

__all__ = ["OPTIONS", "load", "swapping", "writer"]
