"""Recording joins of files, and gathers from them, anew so that a shard reads only the rows that it needs."""

from __future__ import annotations

import math

import numpy as np

from tenfold._base.dtypes import INT64, Array
from tenfold._base.options import memory_limit
from tenfold._graph import build, indexed
from tenfold._graph.kinds import CONCAT, GATHER, MAP, VIEW
from tenfold._graph.layout import Layout, by_axis, resized, row_major
from tenfold._graph.node import Node
from tenfold._graph.recording import record
from tenfold._graph.stored import Stored, stored_of
from tenfold._runtime.shards import parts, virtual
from tenfold._runtime.shards.spills import Cache

_PAGE = 4096  # bytes
_DEEPEST = 32  # operations between a gather and a file


def _reading(file: Stored) -> Node:
    return build.library(f"read {file.name}", file, (), file.shape, file.dtype)


def _gathered(node: Node, axis: int, rows: Array) -> Node:
    index = indexed.trusted(build.adopt(rows.reshape(-1, *[1] * (len(node.shape) - axis - 1))), node.shape[axis])
    return indexed.gather(
        node, indexed.along_axis(len(node.shape), axis), [index], resized(node.shape, axis, len(rows))
    )


def _rows_taken(node: Node) -> tuple[int, Array, list[int]] | None:
    """For a gather of known rows along one axis: that axis, the rows, and where each axis of the source goes."""
    if node.kind is not GATHER or len(node.inputs) != 2 or len(node.shape) != len(node.detail):
        return None
    (source, index), axis, left = node.inputs, node.detail.index(None), set(range(len(node.shape))) - set(node.detail)
    order = [min(left) if each is None else each for each in node.detail]
    if len(left) > 1 or tuple([node.shape[each] for each in order]) != resized(source.shape, axis, index.size):
        return None
    lengths = (1,) * (len(node.shape) - len(index.shape)) + index.shape
    if lengths[order[axis]] != index.size or (known := parts.known_indices(index)) is None:
        return None
    length = source.shape[axis]
    return (
        (axis, known.ravel().astype(INT64) % length, order) if -length <= known.min() <= known.max() < length else None
    )


class _Selection:
    """Takes rows of a value by taking them of the files that it is computed from."""

    def __init__(self) -> None:
        self.is_worthwhile = self.is_stuck = False
        self._made: dict[tuple[Node, int, bytes], Node] = {}

    def of(self, node: Node, axis: int, rows: Array, depth: int = 0) -> Node:
        if axis < 0 or node.shape[axis] == 1:  # it is broadcast
            return node
        if (key := (node, axis, rows.tobytes())) not in self._made:
            found = self._pushed(node, axis, rows, depth + 1) if depth < _DEEPEST else None
            self.is_stuck |= found is None and node.data is None and 32 * node.nbytes > memory_limit()
            self._made[key] = found or _gathered(node, axis, rows)
        return self._made[key]

    def _pushed(self, node: Node, axis: int, rows: Array, depth: int) -> Node | None:
        shape = resized(node.shape, axis, len(rows))
        if file := stored_of(node):
            # Short runs in their order are left to a gather. Several gathers share their pages, and can share a pass.
            steps, row_bytes = np.diff(rows), math.prod(shape[axis + 1 :]) * node.dtype.itemsize
            self.is_worthwhile |= len(rows) * row_bytes >= _PAGE * (1 + int((steps != 1).sum())) or bool(
                (steps < 0).any()
            )
            return _reading(virtual.Rows(file, axis, rows))
        if node.data is not None:
            return None
        if node.kind is MAP or (node.kind is CONCAT and node.detail != axis):
            inputs = [self.of(x, axis - len(shape) + len(x.shape), rows, depth) for x in node.inputs]
            return record(node.kind, node.detail, tuple(inputs), shape, math.prod(shape), node.dtype, node.source)
        if node.kind is VIEW:
            return self._viewed(node, axis, rows, depth)
        if (taken := _rows_taken(node)) and taken[2][taken[0]] == axis:
            found = _gathered(node.inputs[0], taken[0], taken[1][rows])
            return build.transposed(found, tuple(np.argsort(taken[2]).tolist()))
        return None

    def _viewed(self, node: Node, axis: int, rows: Array, depth: int) -> Node | None:
        (base,), shape = node.inputs, resized(node.shape, axis, len(rows))
        if (axes := by_axis(node.detail, base.shape)) is None:
            return None
        steps, starts = list(axes.steps), list(axes.starts)
        if (target := axes.targets[axis]) is not None:
            if axes.targets.count(target) > 1:
                return None
            base = self.of(base, target, starts[target] + steps[axis] * rows, depth)
            steps[axis], starts[target] = 1, 0
        units = row_major(base.shape).strides
        strides = [0 if each is None else step * units[each] for each, step in zip(axes.targets, steps, strict=True)]
        return build.view(base, Layout(shape, tuple(strides), sum(map(int.__mul__, starts, units))))


def _are_alike(files: list[Stored]) -> bool:
    return len({(file.chunks is None, file.is_shared, file.dtype) for file in files}) == 1


def rewritten(cache: Cache, node: Node) -> Node:
    """The node, or one with its value that is cheaper to cut. Files that are slow to decode go through `cache`."""
    if (file := stored_of(node)) and file.decoding_cost:
        return _reading(cache.around(file))
    if node.kind is CONCAT and len(files := [*filter(None, map(stored_of, node.inputs))]) == len(node.inputs):
        return _reading(virtual.Joined(files, node.detail)) if _are_alike(files) else node
    if not (taken := _rows_taken(node)) or 32 * node.inputs[0].nbytes <= memory_limit():
        return node
    (axis, rows, order), selection = taken, _Selection()
    if node.inputs[0].shape[axis] == 1 or len(np.unique(rows)) < len(rows):
        return node
    found = selection.of(node.inputs[0], axis, rows)
    if selection.is_stuck or not selection.is_worthwhile:
        return node
    return build.transposed(found, tuple(np.argsort(order).tolist()))
