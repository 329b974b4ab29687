"""The methods of ndarrays and NumPy scalars that few programs use."""

from __future__ import annotations

import itertools
import math
import pickle
import sys
import traceback
from types import GenericAlias
from typing import Any

import numpy as np

from tenfold._base.errors import ArgumentError
from tenfold._graph.orders import is_column_major


def _of_the_number(name: str) -> Any:
    def attribute(self: Any) -> Any:
        if not self._is_scalar or not hasattr(self.dtype.type, name):
            raise AttributeError(f"a {self.dtype} tensor of shape {self.shape} has no attribute {name!r}")
        return getattr(self._array()[()], name)

    return property(attribute)


class RareMethods:
    __slots__ = ()

    _node: Any

    __class_getitem__: Any = classmethod(GenericAlias)
    as_integer_ratio, bit_count, hex = map(_of_the_number, ("as_integer_ratio", "bit_count", "hex"))
    numerator, denominator = map(_of_the_number, ("numerator", "denominator"))

    @property
    def _typ(self) -> str:
        """The tag by which pandas recognises a mask. Without it, pandas would index with True and False as 1 and 0."""
        callers = itertools.islice(traceback.walk_stack(sys._getframe()), 6)
        if any([frame.f_code.co_name == "is_bool_indexer" for frame, _ in callers]):
            return "extension"
        raise AttributeError("_typ")

    def __floor__(self: Any) -> int:
        return int(math.floor(self._number()))  # noqa: RUF046

    def __ceil__(self: Any) -> int:
        return int(math.ceil(self._number()))  # noqa: RUF046

    def tofile(self: Any, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        self._array().tofile(fid, sep, format)

    def dump(self: Any, file: Any) -> None:
        self._array().dump(file)

    def dumps(self) -> bytes:
        return pickle.dumps(self)

    def byteswap(self: Any, inplace: bool = False) -> Any:
        result = self if inplace else self.copy("A")
        result[...] = self._array().byteswap()
        return result

    def setflags(self: Any, write: bool | None = None) -> None:
        if write is None:
            return
        self._share()
        if write and self._layout.may_repeat_elements:
            self._check_writable()
        self._writable = bool(write)

    def __bytes__(self: Any) -> bytes:
        return bytes(self._array()[()])

    def resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
        """Change the shape in place, dropping elements or adding zeros. There must be no views."""
        extents = tuple(shape[0]) if len(shape) == 1 and np.iterable(shape[0]) else shape
        size, own = math.prod(extents), self._deciding_layout
        order: Any = "F" if is_column_major(own.shape, own.strides) else "C"
        if size == self.size:
            self._share()
            self._layout = self.reshape(extents, order=order, copy=False)._layout
            return
        if self._node is None and not self._is_only_view():
            raise ArgumentError("cannot resize a tensor that is a view, or has views. Use numpy.resize.")
        self._check_writable()
        resized: Any = np.pad(self.flatten(order)[:size], (0, max(size - self.size, 0))).reshape(extents, order=order)
        self._cell, self._layout, self._writable = resized._share(), resized._layout, True
        self._node = None

    def _reshape_in_place(self: Any, shape: Any) -> None:
        self._share()
        self._layout = self.reshape(shape, copy=False)._layout
