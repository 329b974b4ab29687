"""Making contraction nodes."""

from __future__ import annotations

import itertools

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, FLOAT32, UINT8, DType
from tenfold._base.source import caller
from tenfold._graph import build
from tenfold._graph.elementwise import cast
from tenfold._graph.indexed import split_axis
from tenfold._graph.kinds import CONTRACT, VIEW
from tenfold._graph.kinds.contractions import Contraction, Semiring
from tenfold._graph.layout import Layout, checked_size, permute, row_major, subscript
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.recording import has_tiles, record
from tenfold._graph.reductions import combine, reduce

# With a result this small and a depth this great, threads take chunks of the depth.
_SMALL_RESULT, _SHARED_DEPTH, _CHUNKS = 1 << 14, 1 << 13, 32
# With fewer rows or less depth than these, mirroring a symmetric product would cost more than it saves.
_FEWEST_MIRRORED, _SHALLOWEST_MIRRORED, _BANDS, _BAND_MULTIPLE = 400, 800, 4, 16
_ON_BYTES = Semiring("max", OPERATIONS["bitwise_and"], 0, "min")


def working_dtype(dtype: DType) -> DType:
    return FLOAT32 if dtypes.is_half(dtype) else dtype


def contract(left: Node, right: Node, how: Contraction, may_copy: bool = True) -> Node:
    """A contraction. The operands have one dtype, which is no half type, and both have the whole summed axis."""
    semiring, (*shape, depth) = how.semiring, how.domain
    size = checked_size(result := tuple(shape), left.dtype)
    if not depth or not size:
        return build.beside(build.full(result, semiring.zero, left.dtype), (left, right))
    if left.dtype is BOOL and semiring.add in ("sum", "max") and semiring.multiply.name in ("multiply", "logical_and"):
        # Vectors of bools live in the few mask registers.
        return cast(contract(cast(left, UINT8), cast(right, UINT8), how._replace(semiring=_ON_BYTES), may_copy), BOOL)
    if may_copy and depth >= _SHARED_DEPTH and size <= _SMALL_RESULT and max(left.size, right.size) < size * depth:
        return _contract_in_chunks(left, right, how)
    is_deep = size >= _FEWEST_MIRRORED**2 and depth >= max(_SHALLOWEST_MIRRORED, result[0] // 2)
    if may_copy and is_deep and (matrix := _times_its_transpose(left, right, how)):
        return _contract_upper_part(*matrix, semiring)
    return record(CONTRACT, how, (left, right), result, size, left.dtype, caller())


def _times_its_transpose(left: Node, right: Node, how: Contraction) -> tuple[Node, Layout] | None:
    """If the product is `x @ x.T`, on the host and dense: the base of `x`, and its layout there."""
    sides = []
    for node, axes, own in ((left, how.left_axes, 0), (right, how.right_axes, 1)):
        if len(how.domain) != 3 or sorted(axes) != [own, 2] or node.place.accelerator is not None:
            return None
        is_view = node.kind is VIEW and node.data is None
        base, layout = (node.inputs[0], node.detail) if is_view else (node, row_major(node.shape))
        sides.append((base, permute(layout, (axes.index(own), axes.index(2)))))
    return sides[0] if sides[0] == sides[1] and not has_tiles([sides[0][0]]) else None


def _contract_upper_part(base: Node, layout: Layout, semiring: Semiring) -> Node:
    """`x @ x.T` from bands of rows that start on the diagonal, which is five eighths of the work."""
    rows, depth = layout.shape
    edges = [rows * number // _BANDS // _BAND_MULTIPLE * _BAND_MULTIPLE for number in range(_BANDS)] + [rows]
    bands: list[Node] = []
    whole = []
    for start, stop in itertools.pairwise(edges):
        sides = [build.view(base, subscript(layout, (slice(start, end),))) for end in (stop, rows)]
        how = Contraction(semiring, (0, 2), (1, 2), (stop - start, rows - start, depth))
        mirrored = [
            build.view(band, permute(subscript(row_major(band.shape), (..., slice(start - at, stop - at))), (1, 0)))
            for at, band in zip(edges, bands, strict=False)
        ]
        bands.append(contract(sides[0], sides[1], how, may_copy=False))
        whole.append(build.concat([*mirrored, bands[-1]], 1))
    return build.concat(whole, 0)


def _contract_in_chunks(left: Node, right: Node, how: Contraction) -> Node:
    last = len(how.domain) - 1
    chunks, rests, moved = [], [], []
    for node, axes in ((left, how.left_axes), (right, how.right_axes)):
        summed = axes.index(last)
        chunk, rest = split_axis(node, summed, _CHUNKS)
        chunks.append(chunk)
        rests.append(rest)
        moved.append((*[axis + 1 for axis in axes[:summed]], 0, *[axis + 1 for axis in axes[summed:]]))
    length = rests[0].shape[how.left_axes.index(last)]
    domain = (_CHUNKS, *how.domain[:-1], (how.domain[-1] - length) // _CHUNKS)
    partial = contract(chunks[0], chunks[1], Contraction(how.semiring, moved[0], moved[1], domain), may_copy=False)
    rest = contract(rests[0], rests[1], how._replace(domain=(*how.domain[:-1], length)), may_copy=False)
    return combine(how.semiring.add, reduce(how.semiring.add, partial, (0,)), rest)
