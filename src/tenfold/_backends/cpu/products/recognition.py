"""Seeing a product in a kernel, and choosing how its operands reach the tiles."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tenfold._backends.cpu.products.formulas import Formula, all_planes
from tenfold._backends.cpu.products.tiles import SMALLEST_TRANSPOSED
from tenfold._backends.cpu.schedule import merged_extents
from tenfold._base.dtypes import BOOL
from tenfold._kernels.kernel import CONTRACTION, SHORT, Kernel, Launch, members
from tenfold._kernels.values import Value, in_order

_SMALLEST_BLOCKED = 512  # multiplications in one matrix; fewer are better unrolled, with vectors across a batch
_DEEP = 256  # a shallower product of a few rows is not worth a routine of its own
_DEEPEST_SMALL, _SMALL_RESULT = 1 << 14, 1 << 14  # beyond this, threads must share the depth of a plain reduction


class Product(NamedTuple):
    """A kernel seen as a product. It selects compiled code, so it holds only coarse facts.

    `rows`, `columns` and `depth` are axes. `reduction`, `left` and `right` are indices into the kernel's values.
    """

    rows: int
    columns: int
    depth: int
    live: int  # the axes whose extent is more than 1, as a bit set
    formula: Formula
    reduction: int
    left: tuple[int, ...]
    right: tuple[int, ...]
    strides: tuple[tuple[int | None, ...], ...]  # by access and axis: 0, 1, or None for any other
    left_along: int | None  # the axis along which the left operand is packed, or None if it is read where it is
    right_along: int
    totals_in_result: bool  # the totals are accumulated in the result's own memory
    packing_costs: tuple[int, ...]  # of what feeds each side, in the units of Operation.cost


def _split(
    kernel: Kernel, reduction: Value, rows: int, columns: int
) -> tuple[list[Value], list[Value], Formula] | None:
    """The values that feed each side, and the formula that joins them, or None if they do not suit tiles."""
    both = 1 << rows | 1 << columns
    needed = in_order(reduction.operands, lambda value: value.operands if value.axes & both == both else ())
    body = [value for value in needed if value.axes & both == both]
    left = [value for value in needed if not value.axes >> columns & 1]
    right = [value for value in needed if value.axes & both == 1 << columns]
    if not body or any(value.op != "apply" for value in body):
        return None
    planes = [all_planes([value.dtype for value in side]) for side in (left, right, body[-1:])]
    widths = {0 if plane is BOOL else plane.itemsize for side in planes for plane in side}
    if len(widths) > 1 or 0 in widths or max(map(len, planes)) > 2:
        return None
    number = {value: index for index, value in enumerate((*left, *right, *body))}
    steps = tuple([(value.detail, value.dtype, tuple([number[x] for x in value.operands])) for value in body])
    types = [tuple([value.dtype for value in side]) for side in (left, right)]
    return left, right, Formula(types[0], types[1], steps, reduction.detail.name, kernel.strategy == CONTRACTION)


def _pays(kernel: Kernel, rows: int, columns: int, depth: int) -> bool:
    if kernel.strategy != CONTRACTION:
        shallow = depth <= _DEEPEST_SMALL or rows * columns >= _SMALL_RESULT
        return min(rows, columns) >= 4 and max(rows, columns) > SHORT and depth > SHORT and shallow
    return depth >= 4 and (columns >= 8 or depth > SHORT) and rows * columns * depth >= _SMALLEST_BLOCKED


def _contiguous_along(side: Sequence[Value], strides: Sequence[Sequence[int]], axis: int) -> int:
    return len([x for x in in_order(side) if x.op in ("load", "gather") and abs(strides[x.detail][axis]) == 1])


def recognise(launch: Launch) -> tuple[Product, list[int]] | None:
    """The product and the extents of its merged axes, if the launch is one that is worth blocking."""
    kernel = launch.kernel
    if kernel.outer.bit_count() < 2 or not kernel.inner or kernel.strategy not in (None, CONTRACTION):
        return None
    passes = [value for value in kernel.values if value.op == "reduce" and value.detail.axes == kernel.inner]
    if len(passes) != 1 or len(passes[0].operands) > 1 or any(value.op == "scan" for value in kernel.values):
        return None
    if any(kernel.accesses[store.access].axes != kernel.outer for store in kernel.stores):
        return None
    extents, strides = merged_extents(launch), [placement.strides for placement in launch.placements]
    live = sum([1 << axis for axis, extent in enumerate(extents) if extent > 1])
    if (kernel.inner & live).bit_count() != 1:
        return None
    depth, result = (kernel.inner & live).bit_length() - 1, kernel.stores[0]
    pairs = itertools.permutations(members(kernel.outer & live), 2)
    for rows, columns in sorted(pairs, key=lambda pair: (strides[result.access][pair[1]], -extents[pair[0]])):
        found = _split(kernel, passes[0], rows, columns)
        if found is None or not _pays(kernel, extents[rows], extents[columns], extents[depth]):
            continue
        left, right, formula = found
        formula = formula._replace(is_low=extents[rows] in (2, 3, 4, 7, 8) and extents[depth] >= _DEEP)
        is_plain = len(left) == 1 and left[0].op == "load" and left[0].dtype is formula.dtype and not formula.screens
        across = _contiguous_along(left, strides, rows) > _contiguous_along(left, strides, depth)
        left_along = rows if across else None if is_plain and abs(strides[left[0].detail][depth]) <= 2 else depth
        transposes = _contiguous_along(right, strides, depth) > _contiguous_along(right, strides, columns)
        right_along = depth if transposes and formula.dtype.itemsize >= SMALLEST_TRANSPOSED else columns
        words = [
            placement.address_word
            for placement, access in zip(launch.placements, kernel.accesses, strict=True)
            if access.dtype
        ]
        in_result = (
            formula.total_planes == 1
            and result.value.dtype is formula.dtype
            and strides[result.access][columns] == 1
            and words.count(launch.placements[result.access].address_word) == 1
        )
        known = [
            [
                0 if not s or not (live | -1 << kernel.rank) >> a & 1 else 1 if s == 1 else None
                for a, s in enumerate(each)
            ]
            for each in strides
        ]
        costs = tuple([sum([x.detail.cost for x in in_order(side) if x.op == "apply"]) for side in (left, right)])
        places = [tuple(map(kernel.values.index, side)) for side in (left, right)]
        return Product(
            rows, columns, depth, live, formula, kernel.values.index(passes[0]), places[0], places[1],
            tuple(map(tuple, known)), left_along, right_along, in_result, costs,
        ), extents  # fmt: skip
    return None
