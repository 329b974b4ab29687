"""Arrays of indices: checking their range, and working out what a subscript with them selects."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._base.errors import IndexingError, ShapeError
from tenfold._base.source import caller
from tenfold._functions.indexing import searching
from tenfold._graph import build, indexed
from tenfold._graph.kinds import IOTA, LITERAL, MAP, VIEW
from tenfold._graph.kinds.indexed import Axes, index_error
from tenfold._graph.layout import Layout, broadcast_shapes, subscript
from tenfold._graph.node import Node
from tenfold._graph.operations import HEAVY
from tenfold._graph.reductions import reduce
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._tensor.arguments import translated
from tenfold._tensor.operands import are_traced, as_node, as_tensor, starts_with_tensor, to_ndarray
from tenfold._tensor.tensor import Tensor, wrap

Indices: TypeAlias = Tensor | Array
ARRAYS = (Tensor, np.ndarray)

_MOST_CHECKED_EARLY = 1 << 16  # indices; more than this are cheaper to check in a kernel
_MOST_KNOWN = 64
_known_extremes: dict[int, tuple[int, int]] = {}  # by the node's serial number


def index_array(item: Any) -> Indices:
    array = as_tensor(item) if starts_with_tensor(item) else to_ndarray(item)
    if not array.size and not isinstance(item, ARRAYS):
        return array.astype(INT64)
    if array.dtype.kind not in "biu":
        raise IndexingError(
            f"an index must be an integer, a slice, None, an ellipsis or an array of integers or bools, "
            f"not a {type(item).__name__} of {array.dtype}"
        )
    return array


def extremes(node: Node) -> tuple[int, int]:
    """The least and the greatest of a node's integers, computed now."""
    if type(node.data) is np.ndarray and node.size <= _MOST_CHECKED_EARLY:
        return int(node.data.min()), int(node.data.max())
    if node.data is None and node.kind is MAP and node.detail.name in ("add", "subtract") and node.dtype is INT64:
        # A neighbour's index, such as `i + 1`, needs no pass of its own.
        base, number = node.inputs
        if number.kind is LITERAL:
            shift, ends = int(data_of(number)) * (1 if node.detail.name == "add" else -1), _computed_extremes(base)
            if max(map(abs, (shift, *ends))) < 1 << 62:
                return ends[0] + shift, ends[1] + shift
    return _computed_extremes(node)


def _computed_extremes(node: Node) -> tuple[int, int]:
    """Reduce the node. If it is costly it is stored too, so that its readers need not compute it again."""
    # Only pending nodes use the cache, since a node's memory may have been written to since.
    if node.data is None and (known := _known_extremes.get(node.serial)):
        return known
    ends = [reduce(name, node, tuple(range(len(node.shape)))) for name in ("min", "max")]
    costs = [x.detail.cost if x.kind is MAP else 0 if x.kind in (VIEW, IOTA) else HEAVY for x in pending_nodes([node])]
    evaluate(ends if sum(costs) < HEAVY else [node, *ends])
    if len(_known_extremes) > _MOST_KNOWN:
        _known_extremes.clear()
    _known_extremes[node.serial] = found = int(data_of(ends[0])), int(data_of(ends[1]))
    return found


def located(indices: Indices, axis: int, length: int, now: bool = False) -> Node:
    """The indices counted from the front. They are checked now if that is asked for or cheap, and else when used."""
    if now and are_traced([indices]):
        now = False  # the check can wait, since a trace's run that fails changes nothing
    elif isinstance(indices, np.ndarray):
        now = True
    elif indices.is_materialized and indices.size <= _MOST_CHECKED_EARLY and indices._place.accelerator is None:
        now, indices = True, wrap(build.adopt_at(indices._array().copy(), indices._place))
    node = as_node(indices)
    if node.size and (now or not length):
        lowest, highest = extremes(node)
        if lowest < -length or highest >= length:
            raise index_error(highest if highest >= length else lowest, axis, length, caller())
    return indexed.trusted(node, length) if now or not length else indexed.checked(node, axis, length)


class Selection(NamedTuple):
    """A subscript as a gather from, or a scatter into, a view."""

    view: Layout
    axes: Axes
    indices: list[Node]
    shape: Shape


def _without_masks(shape: Shape, key: tuple[Any, ...]) -> list[tuple[Any, int | None]]:
    """The key's items, with masks turned into positions, each paired with the axis that it indexes.

    A 0-d mask indexes a new axis, which is given as None.
    """
    widths = [0 if x is None or x is Ellipsis else x.ndim if is_mask(x) else 1 for x in key]
    if sum(widths) > len(shape):
        raise IndexingError(f"too many indices: the tensor is {len(shape)}-dimensional, but {sum(widths)} were indexed")
    items: list[tuple[Any, int | None]] = []
    axis = 0
    for item, width in zip(key, widths, strict=True):
        if not is_mask(item):
            items.append((item, axis))
        elif not width:
            items.append((np.zeros(int(item), INT64), None))
        elif item.size and item.shape != shape[axis : axis + width]:
            raise IndexingError(f"a mask of shape {item.shape} does not match shape {shape} at axis {axis}")
        else:
            positions = searching.nonzero(item) if type(item) is Tensor else np.nonzero(item)
            items += zip(positions, range(axis, axis + width), strict=True)
        axis += len(shape) - sum(widths) if item is Ellipsis else width
    return items


def is_mask(item: Any) -> bool:
    return isinstance(item, ARRAYS) and item.dtype.kind == "b"


def selection(layout: Layout, key: tuple[Any, ...], check_now: bool) -> Selection:
    """Apply NumPy's rules of advanced indexing to a key that has at least one array or integer."""
    items = _without_masks(layout.shape, key)
    picks = [number for number, (item, _) in enumerate(items) if isinstance(item, (int, *ARRAYS))]
    basic = [
        item if number not in picks else None if axis is None else slice(None)
        for number, (item, axis) in enumerate(items)
    ]
    with translated("indexing"):
        view = subscript(layout, tuple(basic))
    try:
        common = broadcast_shapes(*[np.shape(items[number][0]) for number in picks])
    except ShapeError as error:
        raise IndexingError(f"shape mismatch among the index arrays: {error}") from None
    ellipsis = next((number for number, item in enumerate(basic) if item is Ellipsis), len(basic))
    picked = [number if number < ellipsis else len(view.shape) - len(basic) + number for number in picks]
    others = [axis for axis in range(len(view.shape)) if axis not in picked]
    # The selected axes stay in place if nothing separates them in the key, and otherwise come first.
    start = picked[0] if picks[-1] - picks[0] == len(picks) - 1 else 0
    nodes = []
    for (item, axis), own in zip([items[number] for number in picks], picked, strict=True):
        length = view.shape[own]
        if isinstance(item, int):
            if not -length <= item < length:
                raise index_error(item, axis or 0, length, caller())
            nodes.append(build.literal(item % length, INT64))
        else:
            node = build.full(common, 0, INT64) if 0 in common else located(item, axis or 0, length, check_now)
            nodes.append(build.reshape(node, (*node.shape, *[1] * (len(others) - start))))
    result_axes = {axis: order if order < start else order + len(common) for order, axis in enumerate(others)}
    shape = (*[view.shape[axis] for axis in others[:start]], *common, *[view.shape[axis] for axis in others[start:]])
    return Selection(view, tuple(map(result_axes.get, range(len(view.shape)))), nodes, shape)


def integer_indices(name: str, indices: Any) -> Indices:
    array = indices if type(indices) is Tensor else index_array(indices)
    if array.dtype.kind not in "iu":
        raise IndexingError(f"{name} needs integer indices, not {array.dtype}")
    return array


def shape_along(name: str, shape: Shape, indices: Indices, axis: int) -> Shape:
    """The shape that indices of a tensor's own rank select along one of its axes."""
    if indices.ndim != len(shape):
        raise ShapeError(f"{name}: a tensor of shape {shape} and indices of shape {indices.shape} differ in rank")
    try:
        return broadcast_shapes((*shape[:axis], 1, *shape[axis + 1 :]), indices.shape)
    except ShapeError:
        raise IndexingError(f"{name}: indices of shape {indices.shape} do not suit shape {shape}") from None
