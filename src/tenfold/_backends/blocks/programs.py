"""Block programs: steps that fill one flat result from some operands, in one call."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._backends.blocks import tables
from tenfold._backends.blocks.tables import Blocks, Copies, Products
from tenfold._base import buffers, counters, dtypes
from tenfold._base.dtypes import INT64, Array, DType, Shape
from tenfold._base.errors import NativeCodeError
from tenfold._base.errstate import ignoring
from tenfold._base.options import setting

# A program's buffers are these two, its operands and then its temporaries.
RESULT, ZEROS, FIRST_OPERAND = range(3)

_ZEROS = np.zeros(512, np.complex128)
_FEW_BLOCKS, _FEW_ELEMENTS = 16, 1 << 14  # NumPy does this little at once, where loading the compiler would not


class BlockProgram:
    """A function of flat arrays. Add its temporaries and steps, and then call it."""

    def __init__(self, dtype: DType, operands: int) -> None:
        counters.count("plans")
        self.dtype, self.size, self._operands = dtype, 0, operands
        self.steps: list[Copies | Products] = []
        self._temporaries: list[int] = []
        self._blocks, self._native = 0, list[Any]()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_native": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, dtype=dtypes.supported(state["dtype"]))

    @property
    def nbytes(self) -> int:
        """About how much memory its tables take."""
        return 256 * self._blocks + 2048 * len(self.steps)

    @property
    def peak_bytes(self) -> int:
        """Of its result and its temporaries."""
        return (self.size + sum(self._temporaries)) * self.dtype.itemsize

    def temporary(self, size: int) -> int:
        self._temporaries.append(size)
        return FIRST_OPERAND + self._operands + len(self._temporaries) - 1

    def copy(self, source: int, target: int, blocks: Blocks, offsets: Array, strides: Array) -> None:
        if len(offsets):
            self.steps.append(step := tables.copies(source, target, blocks, offsets, strides, self.dtype.kind == "c"))
            self._blocks += len(step.rows)

    def clear(self, target: int, size: int) -> None:
        """Fill the start of a buffer with zeros."""
        rows, rest = divmod(size, len(_ZEROS))
        for offset, extents in ((0, (rows, len(_ZEROS))), (size - rest, (1, rest))):
            if all(extents):
                zeros = Blocks(np.zeros(1, INT64), np.array([extents]), np.array([[0, 1]]), np.ones((1, 2), INT64))
                self.copy(ZEROS, target, zeros, np.array([offset]), np.array([[len(_ZEROS), 1]]))

    def multiply(self, step: Products) -> None:
        self.steps.append(step)
        self._blocks += len(step.lefts.offsets)

    def __call__(self, *operands: Array, shape: Shape = ()) -> Array:
        result = buffers.empty(shape or (self.size,), self.dtype)
        temporaries = [buffers.empty((size,), self.dtype) for size in self._temporaries]
        flat = [x.ravel() if x.flags.aligned else x.flatten() for x in operands]
        arrays, choice = [result.reshape(-1), _ZEROS.view(self.dtype), *flat, *temporaries], setting("compile")
        is_small = self._blocks <= _FEW_BLOCKS and result.size + sum([each.size for each in flat]) <= _FEW_ELEMENTS
        if choice == "always" or (choice == "auto" and not is_small):
            with contextlib.suppress(NativeCodeError):  # it comes before any write
                if not self._native:
                    from tenfold._backends.blocks.native import NativeProgram  # this loads the compiler

                    self._native.append(NativeProgram(self.steps, self.dtype))
                self._native[0].run(arrays)
                return result
        ignoring(self._run_by_numpy, arrays)
        return result

    def _run_by_numpy(self, arrays: Sequence[Array]) -> None:
        for step in self.steps:
            tables.copy_by_numpy(step, arrays) if isinstance(step, Copies) else tables.multiply_by_numpy(step, arrays)
