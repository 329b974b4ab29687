"""Subscripts. Integers, slices, None and an ellipsis make a view; arrays select elements."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold._base.devices import gpus
from tenfold._functions.fallbacks import eager
from tenfold._functions.indexing import picks, scattering, selection
from tenfold._functions.indexing.indices import index_array
from tenfold._functions.shapes import creation
from tenfold._graph import build
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import Layout, row_major, subscript
from tenfold._graph.node import Node
from tenfold._graph.recording import tiles_exist
from tenfold._tensor.arguments import translated
from tenfold._tensor.cell import Cell
from tenfold._tensor.operands import are_traced
from tenfold._tensor.sharing import is_shared
from tenfold._tensor.tensor import Tensor, wrap

_BASIC = frozenset((int, slice, type(None), type(Ellipsis)))


def _simplified(item: Any) -> Any:
    """An item of a key as a basic index if it is one, and otherwise as a tensor or an ndarray."""
    if type(item) in _BASIC:
        return item
    if type(item) is Tensor:
        is_scalar = item._is_scalar and item.dtype.kind in "iu" and not are_traced([item])
    else:
        is_scalar = not isinstance(item, (np.ndarray, bool, np.bool_)) and hasattr(item, "__index__")
    return operator.index(item) if is_scalar else index_array(item)


def simplified_key(key: Any) -> tuple[Any, ...]:
    return tuple(map(_simplified, key if isinstance(key, tuple) else (key,)))


def _located(x: Tensor, key: Any) -> tuple[tuple[Any, ...], Layout | None]:
    """The key as a tuple, and the region that it names if it is basic."""
    items = key if isinstance(key, tuple) else (key,)
    if not _BASIC.issuperset(map(type, items)):
        items = simplified_key(items)
        if not _BASIC.issuperset(map(type, items)):
            return items, None
    try:
        return items, subscript(x._logical_layout, items)
    except (TypeError, ValueError):
        with translated(f"indexing with {key}"):
            raise


def _is_basic_when_run(items: tuple[Any, ...]) -> bool:
    """Whether every item that is not basic is a traced integer, so that NumPy would give a view."""
    others = [item for item in items if type(item) not in _BASIC]
    return all([type(item) is Tensor and item._is_scalar and item.dtype.kind in "iu" for item in others])


def _tiled_base(x: Tensor) -> Node | None:
    """The node that the tensor's layout is over, if that is tiled. A view such as `x.real` has a cell in between."""
    node = x._node or (x._cell._node if type(x._cell) is Cell else None)
    return node if node and node.kind is TILED else None


def get(x: Tensor, key: Any) -> Any:
    """`x[key]`."""
    items, region = _located(x, key)
    if region is None:
        part = selection.select(x, items)
        is_view = _is_basic_when_run(items) and (part.shape or any([item is ... for item in items]))
        return picks.picked(x, items, part.shape) if is_view else part
    if region.shape or Ellipsis in items:
        return x._view(region)
    # One element is a value of its own. Copying it out keeps it from pinning the base, and blocking writes in place.
    if x.is_materialized and x._is_plain:
        return wrap(build.adopt_at(x._view(region)._array().copy(), x._place))
    if tiles_exist and (base := _tiled_base(x)) and x.is_materialized and not gpus:
        from tenfold._structure.views import element_at  # few programs get here

        return wrap(element_at(base, region.offset))
    return wrap(x._cell.read(region) if x._node is None else build.view(x._node, region))


def _keeping_tiles(x: Tensor, region: Layout, value: Node) -> Node:
    """The value to assign. One that replaces the whole is taken as it is, so it must have the base's labels first."""
    base = _tiled_base(x)
    if base is None or value.kind is TILED or region != row_major(base.shape) or value.place.accelerator:
        return value
    from tenfold._structure.assigning import replacing  # few programs get here

    return replacing(base, build.update(base, region, value))


def assign(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    x._check_writable()
    items, region = _located(x, key)
    if region is None and is_shared(x):
        eager.run_on_numpy("assignment", operator.setitem, (x, items, value), {}, [x])
    elif region is None:
        if not (_is_basic_when_run(items) and picks.is_in_place(x, items, value)):  # as after `x[i] += y`
            scattering.assign(x, items, value)
    elif x._is_scalar:  # it takes the value but stays a scalar
        x._write(build.update(x._read(), region, creation.stored(value, x.dtype)))
    else:
        cell = x._share()
        # `x[key] += y` has written through its view already, and then assigns that view to itself.
        if not (type(value) is Tensor and value._node is None and value._cell is cell and value._layout == region):
            new = creation.stored(value, x.dtype)
            cell.write(region, _keeping_tiles(x, region, new) if tiles_exist else new)
