"""The protocols by which NumPy, other array libraries, `pickle` and `print` reach a tensor."""

from __future__ import annotations

import copyreg
import operator
import sys
from types import ModuleType
from typing import Any

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import Array
from tenfold._base.errors import ArgumentError
from tenfold._base.source import caller
from tenfold._functions.dispatch import calls
from tenfold._functions.maths import arithmetic
from tenfold._graph import build
from tenfold._graph.elementwise import unary
from tenfold._graph.kinds import TILED
from tenfold._runtime.evaluation import data_of
from tenfold._tensor import exports, printing
from tenfold._tensor.tensor import Tensor, read_only, wrap, wrap_array

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class Protocols(Tensor):
    numpy = exports.export
    __cuda_array_interface__ = property(exports.cuda_array_interface)

    # There is no `__buffer__`. NumPy would prefer it, discard its errors and Ctrl-C, and hide whose export it returns.
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if dtype is not None and np.dtype(dtype) != self.dtype:
            if copy is False:
                raise ArgumentError(f"converting {self.dtype} to {np.dtype(dtype)} needs a copy")
            buffers.require(self.size * np.dtype(dtype).itemsize)
            return self._array().astype(dtype, "K" if self._node is None else "C")
        if copy:
            buffers.require(self.nbytes)
            return self._array().copy("K" if self._node is None else "C")
        return exports.export(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"version {api_version!r} of the Array API standard is not one of {API_VERSIONS}")
        return sys.modules["tenfold"]

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if self._place.accelerator is not None:
            return exports.from_gpu_to_dlpack(self, copy, stream, max_version, dl_device)
        return exports.to_dlpack(self, copy, stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.dlpack_device(self.device)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        if len(inputs) == 1 and not keywords and method == "__call__" and (operation := arithmetic.UNARY.get(ufunc)):
            source = caller()
            return wrap(unary(operation, self._node or self._cell.read(self._layout, source), source))
        return calls.call_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        for kind in types:
            if kind is not Tensor and not issubclass(kind, np.ndarray):
                return NotImplemented
        return calls.call_for_numpy(function, arguments, keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._base_node.kind is TILED and (node := self._read()).kind is TILED:
            from tenfold._structure import saved

            description, members = saved.taken_apart(node, is_for_file=False)
            arrays = {name: read_only(np.ascontiguousarray(data_of(each))) for name, each in members.items()}
            return copyreg.__newobj__, (Tensor,), (description, arrays)  # type: ignore[attr-defined]
        array = np.asarray(read_only(self._array()), order="K" if self._node is None else "C")
        if self._is_scalar:
            return operator.getitem, (wrap_array(self._read()), ())
        return self.__array_namespace__().array, (array,)  # a pickle then has its public name

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Array]]) -> None:
        from tenfold._structure import saved

        self._node = saved.restored("a pickled tensor", state[0], {x: build.capture(y) for x, y in state[1].items()})

    def __str__(self) -> str:
        return printing.text(self, str)

    def __repr__(self) -> str:
        return printing.text(self, repr)
