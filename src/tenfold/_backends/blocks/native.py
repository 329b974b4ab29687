"""A block program as a table for the thread pool."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Sequence

import numpy as np

from tenfold._backends.blocks import copying, multiplying
from tenfold._backends.blocks.multiplying import DEEPEST
from tenfold._backends.blocks.tables import TASK_ELEMENTS, Copies, Products, spread
from tenfold._backends.cpu import jit, pool
from tenfold._backends.cpu.device import run_with_scratch
from tenfold._backends.cpu.products import tiles
from tenfold._backends.cpu.products.formulas import Formula, tile_for
from tenfold._backends.cpu.target import host
from tenfold._base import buffers, counters, dtypes
from tenfold._base.dtypes import Array, DType
from tenfold._base.options import thread_count
from tenfold._graph.operations import OPERATIONS

# In the pool's units: the work of copying an element and of starting a block, and the products in one unit.
_ELEMENT_WORK, _BLOCK_WORK, _PRODUCTS_A_UNIT = 2, 150, 4
_PACKED_BYTES = {64: 1 << 19, 32: 200_000, 16: 200_000}  # by the width of a vector; they stay in the second cache
_LOWEST_BOX, _TALLEST_BOX, _WIDEST_COMPLEX_BOX = 48, 480, 128
_TASKS, _SMALLEST_TASK = 16, 1 << 19  # products are cut into about this many boxes, of at least this many products


def _even_parts(totals: Array, most: Array, multiple: int) -> Array:
    """The sizes of equal parts of at most about these sizes."""
    counts = -(-totals // most)
    return np.asarray(-(-totals // (counts * multiple)) * multiple)


def _boxes(step: Products, formula: Formula, itemsize: int) -> tuple[Array, int]:
    """A row for each task, as `multiplying` reads them, and the count of products. No cut changes a bit."""
    tile, (rows, columns) = tile_for(formula, host()), step.results.extents.T
    depths = step.lefts.extents[:, 1]
    depth, deepest = (each.reduceat(depths, step.starts[:-1]) for each in (np.add, np.maximum))
    products = int((rows * columns * depth).sum())
    panels = _PACKED_BYTES[host().vector_bytes] // (np.clip(deepest, 16, DEEPEST) * itemsize * tile.columns)
    widest = np.minimum(panels * tile.columns, _WIDEST_COMPLEX_BOX if formula.monoid.parts > 1 else columns)
    width = _even_parts(columns, widest, tile.columns)
    tallest = max(products // _TASKS, _SMALLEST_TASK) // (width * depth)
    height = _even_parts(rows, np.clip(tallest, _LOWEST_BOX, _TALLEST_BOX), tile.rows)
    across = -(-columns // width)
    owners, numbers = spread(-(-rows // height) * across)
    top, left = numbers // across[owners] * height[owners], numbers % across[owners] * width[owners]
    pitch = step.results.strides[owners, 0]
    sizes = np.minimum(height[owners], rows[owners] - top), np.minimum(width[owners], columns[owners] - left)
    corner = step.results.offsets[owners] + top * pitch + left
    return np.stack([corner, pitch, *sizes, top, left, step.starts[owners], step.starts[owners + 1]], 1), products


@functools.cache
def _formula(dtype: DType) -> Formula:
    return Formula((dtype,), (dtype,), ((OPERATIONS["multiply"], dtype, (0, 1)),), "sum", True)


class NativeProgram:
    """The pool's table for some steps. It keeps alive the code and the rows that the table points to."""

    def __init__(self, steps: Sequence[Copies | Products], dtype: DType) -> None:
        real = dtypes.real_dtype(dtype)
        self._units = [
            (copying.unit(real, x.rows.shape[1] // 3 - 1),)
            if isinstance(x, Copies)
            else (multiplying.unit(_formula(dtype)), tiles.routine(_formula(dtype), "multiply"))
            for x in steps
        ]
        jit.load_all([pool.UNIT, *[unit for each in self._units for unit in each]])
        self._kept: list[object] = []
        self._table, self._work, self._scratch = array("q"), 0, 0
        for step, units in zip(steps, self._units, strict=True):
            addresses = [unit.code.addresses[0] for unit in units]
            self._add_copies(step, *addresses) if isinstance(step, Copies) else self._add_products(
                step, dtype, *addresses
            )

    def _add(self, function: int, tables: Sequence[Array], words: Sequence[int], tasks: int, work: int) -> None:
        tables = list(map(np.ascontiguousarray, tables))
        self._kept += [tables, arguments := array("q", [*map(buffers.address_of, tables), *words])]
        self._table.extend(
            pool.TableRow(function, pool.address(arguments), tasks, work // tasks + 1, self._scratch, 0, tasks)
        )
        self._work += work

    def _add_copies(self, step: Copies, function: int) -> None:
        work = np.cumsum(step.rows[:, 3::3].prod(1) * _ELEMENT_WORK + _BLOCK_WORK)
        cuts = np.flatnonzero(np.diff(work // (TASK_ELEMENTS * _ELEMENT_WORK))) + 1
        self._add(
            function, (step.rows, np.concatenate([[0], cuts, [len(work)]])), step[:2], len(cuts) + 1, int(work[-1])
        )

    def _add_products(self, step: Products, dtype: DType, function: int, multiply: int) -> None:
        (boxes, products), lefts, rights = _boxes(step, _formula(dtype), dtype.itemsize), step.lefts, step.rights
        pairs = np.column_stack(
            [lefts.offsets, lefts.strides, rights.offsets, rights.strides, lefts.extents[:, 1], rights.factors]
        )
        packed = _PACKED_BYTES[host().vector_bytes] // 4096 * 4096 + 4096
        self._scratch = packed + (dtype.kind == "c") * (_TALLEST_BOX + 8) * _WIDEST_COMPLEX_BOX * dtype.itemsize
        work = products // _PRODUCTS_A_UNIT + int(boxes[:, 2] @ boxes[:, 3]) + len(pairs) * _BLOCK_WORK
        self._add(function, (boxes, pairs), (*step[:3], multiply, packed), len(boxes), work)

    def run(self, arrays: Sequence[Array]) -> None:
        threads, frame = thread_count(), array("q", map(buffers.address_of, arrays))
        counters.count("launches", steps := len(self._units))
        run_with_scratch(self._table, steps, array("q", (0, 0)), frame, self._scratch * threads, threads, self._work)
