"""Padding. The modes that only copy elements are concats of views, one axis after another."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._functions.fallbacks import eager, steps
from tenfold._functions.registry import implements
from tenfold._functions.shapes.joining import cut, repeated
from tenfold._graph import build
from tenfold._graph.layout import resized
from tenfold._graph.node import Node
from tenfold._tensor.arguments import checked_axis, translated
from tenfold._tensor.operands import as_node, as_tensor, to_ndarray
from tenfold._tensor.tensor import Tensor, wrap_array, wrap_like

_FUSED_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _pairs(name: str, values: Array, rank: int) -> Array:
    """A value for each end of each axis."""
    try:
        return np.broadcast_to(values, (rank, 2))
    except ValueError:
        raise ShapeError(f"pad: {name} of shape {values.shape} does not give a pair for each of {rank} axes") from None


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis = {
            checked_axis(axis, rank): _pairs("pad_width", to_ndarray(width), 1)[0] for axis, width in pad_width.items()
        }
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(rank)]
    widths = to_ndarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise DTypeError(f"pad_width must hold integers, not {pad_width!r}")
    if (widths < 0).any():
        raise ArgumentError(f"pad_width must not be negative, but it is {pad_width!r}")
    return _pairs("pad_width", widths, rank).tolist()  # type: ignore[no-any-return]


def _extended(node: Node, axis: int, before: int, after: int, mode: str) -> Node:
    """The node padded along one axis, in a mode that copies its own elements."""
    length = node.shape[axis]
    if not length:
        raise ShapeError(f"pad cannot extend the empty axis {axis} of shape {node.shape} in mode {mode!r}")
    if mode == "edge" or length == 1:
        first = build.broadcast_to(cut(node, axis, 0, 1), resized(node.shape, axis, before))
        last = build.broadcast_to(cut(node, axis, -1, None), resized(node.shape, axis, after))
        return build.concat((first, node, last), axis)
    skipped = int(mode == "reflect")  # a reflection does not repeat the element at the edge
    if max(before, after) > length - skipped:
        mirror = () if mode == "wrap" else (cut(node, axis, length - 1 - skipped, 0 if skipped else None, -1),)
        cycle = build.concat((node, *mirror), axis)
        start = -before % cycle.shape[axis]
        stop = start + before + length + after
        return cut(repeated(cycle, axis, -(-stop // cycle.shape[axis]), whole=True), axis, start, stop)
    if mode == "wrap":
        return build.concat((cut(node, axis, length - before, None), node, cut(node, axis, 0, after)), axis)
    # Counting from the far end keeps a slice that runs to the first element from stopping at -1.
    first = cut(node, axis, skipped + before - 1 - length, skipped - 1 - length, -1)
    last = cut(node, axis, -1 - skipped, -1 - skipped - after, -1)
    return build.concat((first, node, last), axis)


@implements(np.pad)
def pad(x: Any, /, pad_width: Any, mode: Any = "constant", **keywords: Any) -> Tensor:
    """The tensor extended at both ends of each axis, with NumPy's modes and their keywords."""
    node = as_node(x)
    widths = _widths(pad_width, len(node.shape))
    if mode in ("reflect", "symmetric") and keywords.get("reflect_type") == "even":
        del keywords["reflect_type"]
    if mode == "constant" and keywords.keys() <= {"constant_values"}:
        values = _pairs("constant_values", to_ndarray(keywords.get("constant_values", 0)), len(widths))
        for axis, pair in enumerate(widths):
            with translated("pad"):
                ends = [np.array(value, node.dtype) for value in values[axis]]
            first, last = [
                build.full(resized(node.shape, axis, width), value.item(), node.dtype)
                for width, value in zip(pair, ends, strict=True)
            ]
            node = build.concat((first, node, last), axis)
    elif mode in _FUSED_MODES and not keywords:
        for axis, (before, after) in enumerate(widths):
            node = _extended(node, axis, before, after, mode) if before or after else node
    elif callable(mode) or not node.size or not all(map(np.isscalar, keywords.values())):
        return eager.run_on_numpy("pad", np.pad, (as_tensor(x), widths, mode), keywords)  # type: ignore[no-any-return]
    else:
        shape = tuple([extent + sum(pair) for extent, pair in zip(node.shape, widths, strict=True)])
        dtype = steps.result_dtype("pad", functools.partial(np.pad, pad_width=1, mode=mode, **keywords), (x,))
        return steps.record(
            "pad", functools.partial(np.pad, pad_width=widths, mode=mode, **keywords), (x,), shape, dtype
        )
    return wrap_like(node, x, "A") if type(x) is Tensor else wrap_array(node)
