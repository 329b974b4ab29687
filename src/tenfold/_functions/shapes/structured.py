"""Making tensors that have symmetry or sparsity, and choosing their tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.devices import CPU
from tenfold._base.dtypes import INT64, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._graph import build
from tenfold._graph.elementwise import cast
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._structure import axes, groups, reading, sectors
from tenfold._structure.axes import Tiling
from tenfold._structure.building import Builder, enable_rules, without_zeros
from tenfold._structure.tiles import Structure, packed, representatives, suited
from tenfold._tensor.arguments import Integers, checked_dtype, checked_shape, integer
from tenfold._tensor.devices import placed
from tenfold._tensor.operands import as_node, is_scipy_sparse, to_ndarray
from tenfold._tensor.tensor import Tensor, wrap, wrap_array


def declared(value: Any, dtype: DType | None, symmetry: Any, sparsity: Any, tolerance: Any, device: Any) -> Tensor:
    """`asarray` with a symmetry, a sparsity or a SciPy sparse array."""
    device = value._place if device is None and type(value) is Tensor else device
    if type(value) is Tensor and (node := as_node(value)).kind is TILED and not node.detail.is_full:
        node = node if dtype is None else cast(node, dtype)
        if sparsity is None:  # only the symmetry is new
            sparsity = sectors.declaration_of(node.detail)
        builder = Builder(node.shape, node.dtype, symmetry, "auto" if sparsity is None else sparsity, tolerance)
        return wrap_array(placed(reading.compact(builder.from_tiles(node)), device))
    source: Any = value.tocoo(copy=True) if is_scipy_sparse(value) else to_ndarray(value, dtype)
    dtype = dtypes.supported(source.dtype) if dtype is None else dtype
    builder = Builder(source.shape, dtype, symmetry, sparsity, tolerance)
    if builder.is_trivial:
        node = build.capture(source.toarray() if is_scipy_sparse(source) else source, dtype)
    elif is_scipy_sparse(source):
        source.sum_duplicates()
        node = builder.from_coordinates(np.stack(source.coords, axis=1).astype(INT64), source.data.astype(dtype))
    else:
        node = builder.from_array(source.astype(dtype, copy=False))
    return wrap_array(placed(reading.compact(node), device))


def from_blocks(
    shape: Integers,
    fn: Callable[[tuple[slice, ...]], Any],
    dtype: Any = None,
    *,
    symmetry: Any = None,
    sparsity: Any = None,
    tolerance: float | None = None,
    device: Any = None,
) -> Tensor:
    """Build a symmetric or sparse tensor block by block, without ever holding its dense form.

    `fn(slices)` receives one slice for each axis. It returns that block as an ndarray or a SciPy sparse array, or None
    if the block is zero. The default dtype is float64.

    `fn` is not asked for mirror images, so only blocks on a diagonal are checked for symmetry. As in `asarray`,
    `tolerance` is the most that mirrored elements may differ by. Its default depends on the magnitudes seen so far.

    With `Sectors`, `fn` is asked for each allowed block. If the labels alternate along an axis, a block consists of
    many short ranges. `fn` is then asked for a range that covers several of them, and the elements that belong to other
    sectors are ignored.
    """
    found, checked = checked_dtype(dtype), checked_shape(shape)
    if not callable(fn):
        raise DTypeError(f"from_blocks needs a function of a tuple of slices, not {fn!r}")
    if not checked:
        raise ShapeError("from_blocks needs a shape with at least one axis")
    builder = Builder(checked, found, symmetry, sparsity, tolerance)
    if builder.is_trivial:
        return wrap(placed(build.full(checked, 0, found), device))
    node = builder.from_blocks(lambda slices: block.toarray() if is_scipy_sparse(block := fn(slices)) else block)
    return wrap(placed(reading.compact(node), device))


def filled(shape: Shape, value: Node, symmetry: Any, sparsity: Any) -> Node:
    """`full` with a symmetry or a sparsity."""
    if value.size != 1:
        return declared(wrap_array(build.broadcast_to(value, shape)), None, symmetry, sparsity, None, None)._read()
    builder, value = Builder(shape, value.dtype, symmetry, sparsity, None), build.reshape(value, ())
    return build.broadcast_to(value, shape) if builder.is_trivial else reading.compact(builder.filled(value))


def zeros_like(model: Node, dtype: DType) -> Node:
    """Zeros in the tiles of a tiled node."""
    old = model.detail
    group = tuple([x for x in groups.derived(old.group, dtype.kind == "c") if x.sign > 0 or dtype.kind not in "bu"])
    keys = old.keys if len(group) == len(old.group) else representatives(old.packing.image_keys, old.tilings, group)
    return reading.compact(reading.zeros(Structure(old.tilings, packed(old.tilings, group, keys), old.sparsity), dtype))


def diagonal_ones(shape: Shape, offset: int, dtype: DType, symmetry: Any, sparsity: Any) -> Node:
    """`eye` with a symmetry or a sparsity."""
    rows = np.arange(max(-offset, 0), min(shape[0], shape[1] - offset), dtype=INT64)
    if (builder := Builder(shape, dtype, symmetry, sparsity, None)).is_trivial:
        return build.full(shape, 0, dtype)
    return reading.compact(builder.from_coordinates(np.stack([rows, rows + offset], axis=1), np.ones(len(rows), dtype)))


def _tiling(edge: Any, axis: int, old: Tiling) -> Tiling:
    """An edge cuts each sector. Bounds are taken as they are, and keep the labels if they include the sectors' ends."""
    extent, sectors = old.extent, old.by_sector
    if not np.iterable(edge):
        if (edge := integer(edge, "a tile's edge")) < 1:
            raise ArgumentError(f"a tile's edge must be at least 1, not {edge}")
        return sectors.recut(axes.cut(sectors.bounds, min(edge, extent)).bounds, is_chosen=True)
    bounds = np.array([integer(bound, "a tile's bound") for bound in edge], INT64)
    if len(bounds) < 2 or bounds[0] != 0 or bounds[-1] != extent or np.diff(bounds).min() < 1:
        raise ShapeError(f"the bounds of axis {axis} must rise from 0 to {extent}, unlike {bounds.tolist()}")
    if sectors.order is not None or not np.isin(sectors.bounds, bounds).all():
        sectors = axes.whole(extent)
    return sectors.recut(bounds, is_chosen=True)


def retile(x: Any, /, edges: Any) -> Tensor:
    """Return the same tensor, cut into tiles of your choice.

    `edges` is one tile length for all axes, or has an entry for each axis. An entry is a tile length, or a list of tile
    boundaries from 0 to the length of the axis.

    Without `retile`, tenfold chooses lengths that are powers of two. For a symmetry, it takes the largest tiles with
    which the tensor stores at most 1.38 times its distinct elements, unless the tiles would then average under 32
    elements. For a sparse tensor, it takes the length that minimises the stored bytes plus 4 KB for each tile.
    """
    node = as_node(x)
    each = list(edges) if np.iterable(edges) else [edges] * len(node.shape)
    if len(each) != len(node.shape):
        raise ShapeError(f"{len(each)} edges do not suit a tensor of shape {node.shape}")
    if node.size < 2 or node.place.device != CPU:
        return wrap_array(node)
    old = node.detail.tilings if node.kind is TILED else map(axes.whole, node.shape)
    tilings = list(map(_tiling, each, range(len(each)), old))
    if node.kind is TILED and len(suited(node.detail.group, tilings)) < len(node.detail.group):
        raise ShapeError(f"axes that a symmetry relates need the same edges, unlike {edges}")
    enable_rules()
    result = reading.retiled(node, tilings)
    return wrap(
        without_zeros(result) if node.kind is TILED and (node.detail.sparsity or not node.detail.is_full) else result
    )
