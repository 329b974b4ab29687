"""The methods of ndarrays and NumPy scalars that few programs use."""

from __future__ import annotations

import math
import pickle
from types import GenericAlias
from typing import Any

import numpy as np

from tenfold._api.disguise import apparent_class
from tenfold._api.scope import scope
from tenfold._base.errors import ArgumentError, UnsupportedError
from tenfold._graph.layout import row_major


def _of_the_number(name: str) -> Any:
    def attribute(self: Any) -> Any:
        if not self._is_scalar or not hasattr(self.dtype.type, name):
            raise AttributeError(f"a {self.dtype} tensor of shape {self.shape} has no attribute {name!r}")
        return getattr(self._array()[()], name)

    return property(attribute)


def _only_when_fused(name: str, find: Any) -> Any:
    """Libraries take an object that has these for an ndarray."""

    def attribute(self: Any) -> Any:
        if not scope.makes_tensors:
            raise AttributeError(f"a tensor has no attribute {name!r}, except in a fused function. t.numpy() has.")
        return find(self)

    return property(attribute)


class _Flags:
    def __init__(self, tensor: Any) -> None:
        shape, strides, _ = tensor._logical_layout
        writable = tensor._writable if tensor._node is None else not tensor._is_scalar
        model = np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), shape, strides, writeable=writable)
        vars(self).update(
            _tensor=tensor, _model=model, owndata=tensor._logical_layout == row_major(tensor._base_node.shape)
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model.flags, name)

    def __getitem__(self, name: str) -> Any:
        return self.owndata if name in ("O", "OWNDATA") else self._model.flags[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.lower() not in ("w", "writeable"):
            raise AttributeError(f"only the flag writeable can be set, not {name}")
        self._tensor.setflags(write=bool(value))

    __setitem__ = __setattr__


class RareMethods:
    __slots__ = ()

    _node: Any
    _port: Any

    __class__: Any = property(apparent_class)
    __class_getitem__: Any = classmethod(GenericAlias)
    flags = _only_when_fused("flags", _Flags)
    data = _only_when_fused("data", lambda tensor: tensor.numpy().data)
    ctypes = _only_when_fused("ctypes", lambda tensor: tensor.numpy().ctypes)
    as_integer_ratio, bit_count, hex = map(_of_the_number, ("as_integer_ratio", "bit_count", "hex"))
    numerator, denominator = map(_of_the_number, ("numerator", "denominator"))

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
        result = self if inplace else self.copy()
        result[...] = self._array().byteswap()
        return result

    def setflags(self: Any, write: bool | None = None) -> None:
        if write is None:
            return
        memory = getattr(self._share().root, "memory", None)
        if write and (self._layout.may_repeat_elements or (memory is not None and not memory.flags.writeable)):
            self._check_writable()
        self._writable, self._port = bool(write), type(self._port)()

    def __bytes__(self: Any) -> bytes:
        return bytes(self._array()[()])

    def resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
        """Change the shape in place, dropping elements or adding zeros. There must be no views."""
        extents = tuple(shape[0]) if len(shape) == 1 and np.iterable(shape[0]) else shape
        if (size := math.prod(extents)) == self.size:
            self.shape = extents
            return
        if self._node is None and not self._is_only_view():
            raise ArgumentError("cannot resize a tensor that is a view, or has views. Use numpy.resize.")
        self._check_writable()
        resized: Any = np.pad(self.flatten()[:size], (0, max(size - self.size, 0))).reshape(extents)
        self._cell, self._layout, self._writable = resized._share(), resized._layout, True
        self._node, self._port = None, resized._port

    def _reshape_in_place(self: Any, shape: Any) -> None:
        if not self._share().root.owns_value:
            raise UnsupportedError("a fused function cannot assign the shape of its caller's array. Use reshape.")
        reshaped = self.reshape(shape, copy=False)
        self._layout, self._port = reshaped._layout, reshaped._port
