"""Contracting two operands by a block program, in whichever way is estimated to be quicker."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenfold._backends.blocks.programs import FIRST_OPERAND, BlockProgram
from tenfold._base.dtypes import Array, DType
from tenfold._graph import build
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._structure import axes, groups, moving, reading, values
from tenfold._structure.axes import Tiling
from tenfold._structure.groups import SymmetryGroup
from tenfold._structure.memo import remembered
from tenfold._structure.products import matrices, pairs
from tenfold._structure.products.sides import COPIED, PRODUCT, Operand, sides_of, within
from tenfold._structure.products.terms import Labels, Term, symmetry_of
from tenfold._structure.tiles import Packing, Structure, packed, suited

_NEGLIGIBLE = 50_000  # nanoseconds; saving less is not worth planning a second way


def suits(left: Term, right: Term, output: Labels) -> bool:
    has_batch = any([label in left.labels and label in right.labels for label in output])
    return not has_batch and left.node.dtype.itemsize >= 4 and not any([reading.streams(x.node) for x in (left, right)])


def _merged(
    operands: Sequence[Operand], tilings: Mapping[int, Tiling], group: SymmetryGroup, fixed: frozenset[int]
) -> dict[int, Tiling]:
    """The tilings without the cuts that serve nothing here: in operands with no missing tile, and under no symmetry."""
    needed, summed = set(fixed), operands[0].summed
    shared = operands[0].summed_symmetries(summed) & operands[1].summed_symmetries(summed)
    needed |= {summed[axis] for each in shared for axis, other in enumerate(each.order) if axis != other}
    for operand in operands:
        needed |= {axis for each in within(group, operand) for axis, other in enumerate(each.order) if axis != other}
        if not operand.packing.is_full:
            needed |= set(operand.labels)
        elif math.prod([each.extent for each in operand.packing.tilings]) > 2 * matrices.CHUNK_ELEMENTS:
            needed |= set([label for label in operand.free if tilings[label].count > 1][:1])  # chunks are cut there
    return {label: each if label in needed else axes.whole(each.extent) for label, each in tilings.items()}


class _Weighted:
    """A program that multiplies an operand's tiles by the number of their images.

    That can overflow where no product does, which leaves the result not finite. Every image is then summed instead.
    """

    def __init__(self, program: BlockProgram, result: Packing, arguments: tuple[Any, ...]) -> None:
        self.program, self.result, self.arguments = program, result, arguments
        self.nbytes, self.peak_bytes = program.nbytes, program.peak_bytes

    @functools.cached_property
    def unweighted(self) -> tuple[Callable[..., Array], BlockProgram]:
        """The program without weights, and the one that lays out its result as this one's is."""
        program, own = _plan(*self.arguments, False)  # type: ignore[call-arg]
        return program, moving.copying(own, self.result, (None,) * len(own.tilings), self.program.dtype)

    def __call__(self, *operands: Array) -> Array:
        if np.isfinite(result := self.program(*operands)).all():
            return result
        program, copy = self.unweighted
        return copy(program(*operands))

    def __getstate__(self) -> dict[str, object]:
        return {"program": self.program, "unweighted": self.unweighted}


@remembered
def _plan(
    packings: tuple[Packing, ...],
    labels: tuple[tuple[int, ...], ...],
    group: SymmetryGroup,
    fixed: frozenset[int],
    dtype: DType,
    is_weighted: bool = True,
) -> tuple[BlockProgram | _Weighted, Packing]:
    """The result's labels are 0, 1 and so on. Those in `fixed` keep their tilings."""
    rank, tilings, program = len(group[0].order), dict[int, Tiling](), BlockProgram(dtype, 2)
    operands = [Operand(FIRST_OPERAND + at, each, labels[at], rank) for at, each in enumerate(packings)]
    for operand in operands:
        for label, own in zip(operand.labels, operand.packing.tilings, strict=True):
            tilings[label] = axes.refined(tilings.get(label, own), own)
    (left, right), count = sides_of(operands, tilings, group, is_weighted)
    if not count:
        return program, packed([tilings[x] for x in range(rank)], group, left.keys[:0, [0] * rank])
    apart = groups.closed([element for each in operands for element in within(group, each)], rank)
    # A later copy is quicker if the result's last axis is last in memory too.
    times = [
        pairs.time(a, b, count) * (0.9 if rank - 1 in b.operand.free else 1) for a, b in ((left, right), (right, left))
    ]
    left, right = (left, right) if times[0] <= times[1] else (right, left)
    time = min(times) * len(apart) / len(group)
    least = COPIED * sum([int(x.lengths @ x.depths) for x in (left, right)]) + PRODUCT * pairs.products(
        left, right, count
    )
    result = None
    if time > least + _NEGLIGIBLE:
        offers = [coarse := _merged(operands, tilings, group, fixed)]
        small, large = sorted(operands, key=lambda each: each.packing.size)
        in_place = coarse | dict(zip(large.labels, large.packing.tilings, strict=True))
        if small.packing.is_full and in_place != coarse:
            offers.append(in_place)  # the larger operand may then need no copy
        ways = [(matrices.Matrices(*sides_of(operands, each, apart, is_weighted)), each) for each in offers]
        gathered, chosen = min(ways, key=lambda each: each[0].time)
        if gathered.time < time:
            result = gathered.add_to(program, [chosen[x] for x in range(rank)], apart)
    result = result or pairs.add_to(program, left, right, [tilings[x] for x in range(rank)], group)
    program.size = result.size
    if len(left.among_summed) > 1 and dtype.kind in "fc":
        return _Weighted(program, result, (packings, labels, group, fixed, dtype)), result
    return program, result


def _aligned(term: Term, other: Term) -> moving.Source:
    """A term's tiles, with the slots of the other's on the axes that they share."""
    node, theirs = term.node, dict(zip(other.labels, other.node.detail.tilings, strict=True))
    own = node.detail.tilings if node.kind is TILED else tuple(map(axes.whole, node.shape))
    wanted = tuple(
        [
            x if theirs.get(label, x).uncut is x.uncut else theirs[label]
            for label, x in zip(term.labels, own, strict=True)
        ]
    )
    if wanted == own:
        return moving.source_of(node)
    return moving.source_of(reading.retiled(node, wanted)) if node.kind is TILED else moving.in_slots(node, wanted)


def contract(left: Term, right: Term, output: Labels, group: SymmetryGroup | None = None) -> Node | None:
    """The result, or None if it would have to be streamed. No label is in both operands and the output.

    `group` is the result's symmetry, if that has been found already.
    """
    left, right = sorted((left, right), key=lambda term: (term.node.kind is not TILED, -term.node.stored.size))
    sources = moving.source_of(left.node), _aligned(right, left)
    own = dict(zip(left.labels + right.labels, sources[0].tilings + sources[1].tilings, strict=True))
    numbers = {label: number for number, label in enumerate(dict.fromkeys(output + left.labels))}
    tilings, dtype = [own[label] for label in output], left.node.dtype
    program, packing = _plan(
        (sources[0].packing, sources[1].packing),
        tuple([tuple(map(numbers.__getitem__, term.labels)) for term in (left, right)]),
        suited(group or symmetry_of((left, right), output), tilings),
        frozenset([axis for axis, each in enumerate(tilings) if each.is_kept]),
        dtype,
    )
    structure = Structure([x if x.plain is y else y for x, y in zip(tilings, packing.tilings, strict=True)], packing)
    if not packing.size:
        return reading.zeros(structure, dtype)
    if reading.streams(program.peak_bytes):
        return None
    buffer = build.library(
        "multiply tiles", program, [each.buffer for each in sources], (packing.size,), dtype, is_native=True
    )
    depth = math.prod([each.extent for label, each in own.items() if label not in output])
    values.note_bound(buffer, 2 * depth * values.known_bound(left.node) * values.known_bound(right.node))
    return reading.tiled(structure, buffer)
