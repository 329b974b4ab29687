"""The sizes of a product's blocks, and its tasks.

Only the blocks of the depth affect the result, and they depend on sizes alone. So the boxes may suit the threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfold._backends.cpu.products.driver import BAND_TILES
from tenfold._backends.cpu.products.formulas import all_planes, tile_for
from tenfold._backends.cpu.products.recognition import Product
from tenfold._backends.cpu.target import Target
from tenfold._backends.cpu.tasks import TASK_WORK, Cuts
from tenfold._kernels.kernel import members

_DEEPEST_BLOCK = 448  # a longer run of plain additions would be less accurate than in BLAS
# With few rows, reading the right operand takes most of the time. Shallow blocks are wide, and so read long runs of it.
_FEW_ROWS, _SMALLEST_STREAMED, _DEEPEST_STREAMED = 64, 1 << 20, 64
_LINE_BYTES = 64
# The packed right operand stays in the second cache, which is larger where vectors are wider.
_PACKED_BYTES = {64: 800_000, 32: 200_000, 16: 200_000}
_TALLEST_BOX = 2100
# Packing an element of each operand takes about as long as this many multiplications.
_RIGHT_PACKING, _LEFT_PACKING, _PER_COST = 24, 8, 4


def _parts(total: int, most: int, multiple: int = 1) -> int:
    """The size of equal parts of at most about this size."""
    return _round_up(-(-total // -(-total // most)), multiple)


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _pitch(nbytes: int) -> int:
    """An odd number of lines, so that rows spread over the cache's sets."""
    return _round_up(nbytes, _LINE_BYTES) | _LINE_BYTES


class Blocking:
    """The block sizes of a product at one size, and the estimate of its work."""

    def __init__(self, product: Product, extents: Sequence[int], outer: int, target: Target) -> None:
        self.product, self.extents, self.tile = product, extents, tile_for(product.formula, target)
        formula = product.formula
        self.size = formula.dtype.itemsize
        self.left_packing, self.right_packing = (
            base + _PER_COST * cost
            for base, cost in zip((_LEFT_PACKING, _RIGHT_PACKING), product.packing_costs, strict=True)
        )
        self.batch = [axis for axis in members(outer & product.live) if axis not in (product.rows, product.columns)]
        self.left_planes, self.right_planes = len(all_planes(formula.left)), len(all_planes(formula.right))
        is_streamed = extents[product.rows] <= _FEW_ROWS and product.right_along == product.columns
        is_streamed &= extents[product.columns] * extents[product.depth] >= _SMALLEST_STREAMED
        deepest = _DEEPEST_STREAMED if is_streamed else _DEEPEST_BLOCK
        self.depth = _parts(extents[product.depth], deepest, 16)
        column_bytes = max(self.depth, min(deepest, 128)) * self.size * self.right_planes
        fitting = _PACKED_BYTES[target.vector_bytes] // column_bytes
        self.widest = max(fitting // self.tile.columns, 1) * self.tile.columns
        rows, columns, depth = (extents[axis] for axis in product[:3])
        cost = sum([operation.cost for operation, *_ in formula.body]) + getattr(
            formula.reducer, "cost", not formula.contracts
        )
        cost *= formula.monoid.parts**2 * self.size
        self.matrix_work = (
            (rows + self.right_packing) * (columns + self.left_packing) * (depth + 8) * cost
        ) // 32 + 500
        self.work = self.matrix_work * math.prod([extents[axis] for axis in self.batch])

    def box(self, threads: int) -> tuple[int, int]:
        """The rows and columns that would finish soonest."""
        rows, columns = (self.extents[axis] for axis in self.product[:2])
        matrices = self.work // self.matrix_work

        def time(box: tuple[int, int]) -> float:
            height, width = box
            count = matrices * -(-rows // height) * -(-columns // width)
            each = height * width + self.right_packing * width + self.left_packing * height
            whole = matrices * (
                rows * columns
                + self.right_packing * columns * -(-rows // height)
                + self.left_packing * rows * -(-columns // width)
            )
            # Threads seldom run equally fast, so smaller tasks end more evenly.
            return max(whole / threads, -(-count // threads) * each * 0.97) + 0.2 * each * (threads > 1)

        splits = sorted({1, 2, 3, 4, threads, 2 * threads, 4 * threads})
        heights = {_parts(rows, -(-min(rows, _TALLEST_BOX) // split), self.tile.rows) for split in splits}
        widths = {_parts(columns, -(-min(columns, self.widest) // split), self.tile.columns) for split in splits}
        return min([(height, width) for height in sorted(heights) for width in sorted(widths)], key=time)

    def divide(self, threads: int) -> tuple[Cuts, dict[str, int], int]:
        """The tasks, the driver's sizes and offsets in scratch memory, and the bytes of that for each thread."""
        product, tile, size, depth = self.product, self.tile, self.size, self.depth
        height, width = self.box(threads)
        blocks, matrices = {product.rows: height, product.columns: width}, TASK_WORK // self.matrix_work
        for axis in reversed(self.batch):
            blocks[axis], matrices = max(min(matrices, self.extents[axis]), 1), matrices // self.extents[axis]
        cuts = Cuts(blocks, {axis: -(-self.extents[axis] // block) for axis, block in blocks.items()}, self.work)
        band, is_deep = min(BAND_TILES * tile.rows, height), depth < self.extents[product.depth]
        left_rows, left_length = (depth, band) if product.left_along == product.rows else (band, depth)
        sizes = {"depth block": depth, "left row": _pitch(left_length * size), "staged row": _pitch(depth * size)}
        sizes |= {"right panel": depth * tile.columns * size, "totals row": _pitch(width * size)}
        sizes |= {
            "kept totals row": sizes["totals row"] * is_deep,
            "right plane": sizes["right panel"] * width // tile.columns,
            "left plane": left_rows * sizes["left row"] * (product.left_along is not None),
            "staged plane": tile.lanes * sizes["staged row"] * (product.right_along == product.depth),
            "totals plane": (height if is_deep else band) * sizes["totals row"] * (not product.totals_in_result),
        }
        used = 0
        for region, plane, count in [
            ("right", "right plane", self.right_planes),
            ("left", "left plane", self.left_planes),
            ("staging", "staged plane", self.right_planes),
            ("totals", "totals plane", product.formula.total_planes),
        ]:
            sizes[region], used = used, used + count * sizes[plane]
        return cuts, sizes, used
