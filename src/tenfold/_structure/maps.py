"""Element-wise operations: the symmetries that survive each, and the tiles that stay zero."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tenfold._base import dtypes
from tenfold._graph import build, helpers
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import broadcast_shapes, row_major
from tenfold._graph.node import Node
from tenfold._graph.slots import is_traced
from tenfold._kernels.faults import can_fault
from tenfold._runtime.evaluation import data_of
from tenfold._structure import axes, edges, groups, moving, reading, sectors, sums, values
from tenfold._structure.axes import Tiling, grid_size
from tenfold._structure.groups import Element, SymmetryGroup
from tenfold._structure.memo import remembered
from tenfold._structure.sectors import Sectors
from tenfold._structure.tiles import (
    Packing,
    Structure,
    every_key,
    keys_of,
    numbers_of,
    occupied,
    packed,
    packing,
    representatives,
    stacked,
    suited,
)

_MOST_FILLED_BYTES = 1 << 32  # a result with no zero tiles that is larger than this is left to be streamed
_ALL, _EITHER, _BOTH = range(3)  # the tiles that a result has, given those of its operands

# Odd functions: f(-x) == -f(x). Only the first set holds for integers, whose least value is its own negative.
_ODD = {"negative", "positive", "conj"}, {"real", "imag", "cast", "sign", "rint", "trunc", "cbrt"}
_ODD[1].update(("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf", "deg2rad", "rad2deg"))
_EVEN = {"abs", "square", "fabs", "cos", "cosh", "isnan", "isinf", "isfinite"}
# No branch cut makes these depend on the sign of a zero, which tiles do not keep.
_ON_COMPLEX = {"add", "subtract", "multiply", "divide", "negative", "positive", "conj", "real", "imag", "cast", "abs"}
_ON_COMPLEX |= {"square", "where", "exp", "sin", "cos", "sinh", "cosh", "isnan", "isinf", "isfinite"}
_PRODUCTS = {"multiply", "logical_and", "bitwise_and"}


def _sign(node: Node, signs: Sequence[int]) -> int | None:
    """The sign that the result gains when its operands gain these signs, or None if there is no such rule."""
    name, is_floating = node.detail.name, all([dtypes.kind(x.dtype) in "fc" for x in (node.inputs[-1], node)])
    if min(signs) > 0 or name in _EVEN:
        return 1
    if name == "multiply" or (name == "divide" and signs[1] > 0):
        return math.prod(signs)
    if name in ("add", "subtract") or (name == "where" and signs[0] > 0):
        return signs[-1] if signs[-1] == signs[-2] else None
    return -1 if name in _ODD[0] or (name in _ODD[1] and is_floating) else None


def _element(node: Node, operand: Node, order: tuple[int, ...]) -> Element | None:
    """An operand's symmetry under this order of the result's axes, if it has one."""
    shape = (1,) * (len(order) - len(operand.shape)) + operand.shape
    if all([a == b or shape[a] == 1 for a, b in enumerate(order)]):
        return Element(order)
    if shape != tuple([shape[axis] for axis in order]):
        return None
    added = len(shape) - len(operand.shape)
    own = tuple([(a if shape[a] == 1 else b) - added for a, b in enumerate(order)][added:])
    known = next((each for each in sums.group_of(operand) if each.order == own), None)
    if known or operand.kind is TILED:
        return known
    return values.symmetry_under(operand, own, node.detail.name in ("multiply", "divide"))


def _without_zeros(node: Node) -> Sequence[Node]:
    """The operands, with a term or a branch that is zero replaced by the other one. Zero has every symmetry."""
    if node.detail.name in ("add", "subtract", "where"):
        for zero, other in (node.inputs[-2:], node.inputs[:-3:-1]):
            if other.kind is TILED and other.shape == node.shape and values.is_zero(zero):
                return *node.inputs[:-2], other, other
    return node.inputs


def _image(node: Node, operands: Sequence[Node], order: tuple[int, ...]) -> Element | None:
    """The result's symmetry under this order of its axes, if its operands' symmetries give it one."""
    signs, conjugations = {}, set()
    for operand in sorted(operands, key=lambda each: each.kind is not TILED):  # those cost nothing to ask
        if (own := _element(node, operand, order)) is None:
            return None
        signs[operand] = own.sign
        is_real_number = operand.size == 1 and operand.data is not None and not np.asarray(operand.data).imag.any()
        if operand.dtype.kind == "c" and not is_real_number:
            conjugations.add(own.conjugates)
    name, sign, conjugates = node.detail.name, _sign(node, [signs[x] for x in operands]), True in conjugations
    is_safe = not conjugations or name in _ON_COMPLEX or (min(signs.values()) > 0 and not conjugates)
    if sign is None or len(conjugations) > 1 or not is_safe:
        return None
    return Element(order, -sign if conjugates and name == "imag" else sign, conjugates)


def _group(node: Node, tiled: Sequence[Node], terms: sums.Terms) -> SymmetryGroup:
    group = sums.symmetry_of(terms, node) if terms else groups.trivial(len(node.shape))
    operands = _without_zeros(node)
    if len(offers := min([x.detail.group for x in tiled if x in operands], key=len)) <= len(group):
        return group
    # Closing what is found saves asking about the rest, and keeps it a group where rounding was allowed for.
    found = offers[:1]
    for order in [each.order for each in offers]:
        if all([each.order != order for each in found]) and (image := _image(node, operands, order)):
            found = groups.extended(found, image._replace(conjugates=image.conjugates and node.dtype.kind == "c"))
    return max(group, found, key=len)


def _keeps_zero(node: Node, tiled: Sequence[Node]) -> bool:
    """Whether the result is zero wherever all the tiled operands are."""
    others, name = [x for x in node.inputs if x not in tiled], node.detail.name
    if name in ("add", "subtract", "multiply", "negative", "conj", "cast") and all(map(values.is_zero, others)):
        return True
    if any(map(is_traced, others)):
        return False
    if name in ("multiply", "divide") and (scale := sums.scale_of(node)) and scale[0] in tiled:
        return True
    if all([x.size == 1 for x in others]):
        samples = [np.zeros((), x.dtype) if x in tiled else data_of(x).reshape(()) for x in node.inputs]
        return not data_of(helpers.record_map(node.detail, node.dtype, *map(build.adopt, samples)))
    if name == "divide" and node.inputs[0] in tiled:
        return values.has_no_zero(others[0])
    return name in _PRODUCTS and all(map(values.is_finite, others))


def _filling(node: Node, tiled: Sequence[Node]) -> int:
    if all([x.detail.is_full for x in tiled]) or not _keeps_zero(node, tiled):
        return _ALL
    are_unlike = len(tiled) == 2 and tiled[0].detail.packing is not tiled[1].detail.packing
    if node.detail.name in _PRODUCTS and are_unlike and all(map(values.is_finite, tiled)):
        return _BOTH
    return _ALL if any([x.detail.is_full for x in tiled]) else _EITHER


def _added(node: Node, tiled: Sequence[Node], tilings: Sequence[Tiling]) -> Packing | None:
    """The tiles where dense operands make the result non-zero by themselves. None if that is all, or is not known."""
    others = [x for x in node.inputs if x not in tiled]
    size = math.prod(broadcast_shapes((), *[x.shape for x in others]))
    if size == 1 or max(size, grid_size(tilings)) > values.MOST_READ or not all(map(values.can_read, others)):
        return None
    operands = [build.literal(0, x.dtype) if x in tiled else reading.dense(x, None) for x in node.inputs]
    if (mask := data_of(helpers.record_map(node.detail, node.dtype, *operands)) != 0).all():
        return None
    keys = occupied(mask, tilings)
    return packed(tilings, groups.trivial(len(tilings)), keys) if len(keys) < grid_size(tilings) else None


def _orders(group: SymmetryGroup) -> list[tuple[int, ...]]:
    return [each.order for each in group]


def _tilings(node: Node, structures: Sequence[Structure], group: SymmetryGroup, filling: int) -> tuple[Tiling, ...]:
    model = max(
        structures, key=lambda x: (any([t.is_chosen for t in x.tilings]), x.is_kept, not x.is_full, -math.prod(x.edges))
    )
    if filling == _ALL and not model.is_kept:
        alike = [each.tilings for each in structures if each.is_full and _orders(each.group) == _orders(group)]
        return alike[0] if alike else edges.for_symmetry(tuple(map(axes.whole, node.shape)), group, node.dtype.itemsize)
    tilings = list(model.tilings)
    for element in group[1:]:
        for axis, other in enumerate([model.tilings[each] for each in element.order]):
            if other.uncut is tilings[axis].uncut and not tilings[axis].is_chosen:
                tilings[axis] = axes.refined(tilings[axis], other)
    return tuple(tilings)


@remembered
def _packing(
    sources: tuple[tuple[Packing, moving.Reindexes], ...],
    tilings: tuple[Tiling, ...],
    group: SymmetryGroup,
    filling: int,
) -> Packing:
    """The result's packing. Where an operand's will do, that operand's buffer is read as it is."""
    numbers = None
    if filling != _ALL:
        covers = [np.unique(numbers_of(moving.cover(source, tilings, how), tilings)) for source, how in sources]
        numbers = functools.reduce(np.intersect1d if filling == _BOTH else np.union1d, covers)
    for own, how in sources:
        is_alike = (own.tilings, _orders(own.group), own.size) == (tilings, _orders(group), own.elements)
        if (
            is_alike
            and not any(how)
            and (own.is_full if numbers is None else np.array_equal(numbers, own.images.numbers))
        ):
            return packing(tilings, group, own.keys, own.offsets, own.strides, own.size)
    return packed(
        tilings,
        group,
        representatives(every_key(tilings) if numbers is None else keys_of(numbers, tilings), tilings, group),
    )


def _is_laid_like(node: Node, structure: Structure) -> bool:
    """Whether a node's buffer has the same elements in the same places."""
    own, other = node.detail.packing, structure.packing
    if own is not other and (own.tilings, own.size, _orders(own.group)) != (
        other.tilings,
        other.size,
        _orders(other.group),
    ):
        return False
    is_same = own is other or own is packing(
        other.tilings, own.group, other.keys, other.offsets, other.strides, other.size
    )
    return is_same and not any(moving.reindexes(node.detail.tilings, structure.tilings))


def _computed(node: Node, operands: dict[Node, Node]) -> Node:
    result = helpers.record_map(node.detail, node.dtype, *map(operands.__getitem__, node.inputs))
    result.source = node.source
    return result


def _in_stacks(node: Node, operands: dict[Node, Node], structure: Structure) -> Node:
    """Apply it to padded stacks, which are read by ordinary kernels, and so can be streamed."""
    structure = stacked(structure.tilings, structure.group, structure.keys)
    stacks = {x: reading.read_as(each, structure) if each.shape else each for x, each in operands.items()}
    is_risky = can_fault(node.detail.name, node.inputs[-1].dtype, node.dtype)
    if is_risky and (mask := reading.inside(structure.positions())) is not None:  # padding must have no errors
        harmless = 0 if node.detail.name == "atanh" else 1
        stacks |= {
            x: reading.mapped("where", mask, each, harmless)
            for x, each in stacks.items()
            if x.size > 1 and x.dtype.kind != "b"
        }
    return reading.from_stack(
        structure, build.broadcast_to(_computed(node, stacks), (len(structure.keys), *structure.edges))
    )


def _in_tiles(node: Node, tiled: Sequence[Node], structure: Structure) -> Node:
    if not len(structure.keys):
        return reading.zeros(structure, node.dtype)
    operands = {x: x if x in tiled else reading.dense(x, None if x.size == 1 else "broadcasting") for x in node.inputs}
    operands |= {x: build.reshape(each, ()) for x, each in operands.items() if x.size == 1}
    ready = {x: x.inputs[0] for x in tiled if _is_laid_like(x, structure)}
    others = [each for x, each in operands.items() if each.shape and x not in ready]
    nbytes = structure.packing.size * node.dtype.itemsize
    if others and (any(map(reading.streams, (*others, *ready))) or reading.streams(nbytes)):
        return _in_stacks(node, operands, structure)
    shape = structure.packing.shape if others else next(iter(ready.values())).shape
    for x, each in operands.items():
        if each.shape:
            operands[x] = build.reshape(ready.get(x) or moving.read(each, structure.tilings, structure.packing), shape)
    return reading.tiled(structure, _computed(node, operands))


def _as_one_tile(node: Node) -> Node:
    """The dense result, marked so that later terms may give the sum a symmetry."""
    buffer = _computed(node, {x: reading.dense(x, node.name) for x in node.inputs})
    own = moving.one_tile(row_major(node.shape), node.size)
    return reading.tiled(Structure(own.tilings, own), buffer)


def apply(node: Node) -> Node | None:
    """The rule for a map: apply it to the stored tiles. None means that it reads the dense form."""
    tiled = list(dict.fromkeys([x for x in node.inputs if x.kind is TILED and x.shape == node.shape]))
    if not tiled or node.size == 1:
        return None
    terms, structures = sums.of_map(node, node.shape), [x.detail for x in tiled]
    group, added = _group(node, tiled, terms), None
    if node.detail.name == "where" and set(operands := _without_zeros(node)[1:]) <= set(tiled):
        deciding = [x.detail for x in dict.fromkeys(operands)]  # the condition only chooses between zeros
        filling = _ALL if any([each.is_full for each in deciding]) else _EITHER
    else:
        deciding, filling = structures, _filling(node, tiled)
    if filling == _ALL and not any([each.is_full for each in structures]):
        added = _added(node, tiled, _tilings(node, structures, group, _EITHER))
        filling = _EITHER if added else _ALL
    if filling == _ALL and node.nbytes > _MOST_FILLED_BYTES * len(group):
        return None
    if filling == _ALL and len(group) == 1 and not any([each.is_kept for each in structures]):
        if not (terms and sums.can_gain(node.shape, group)) or reading.streams(node):
            return None
        result = _as_one_tile(node)
    else:
        tilings = _tilings(node, structures, group, filling)
        group, plain = suited(group, tilings), tuple([each.plain for each in tilings])
        sources = tuple([(each.packing, moving.reindexes(each.tilings, tilings)) for each in deciding])
        sources += ((added, (None,) * len(plain)),) if added else ()
        if node.detail.name == "conj":  # as the charges of a bra are opposite to those of its ket
            tilings = tuple([each.reversed for each in tilings])
        found = _packing(sources, plain, group, filling)
        if filling != _ALL and sectors.differ_in_direction(structures[0].tilings, structures[-1].tilings):
            tilings = sectors.conserving(found, tilings) or tilings
        result = _in_tiles(node, tiled, Structure(tilings, found))
    made, first = result.detail, structures[0]
    made.terms = terms if sums.can_gain(node.shape, made.group) else ()
    if node.detail.name == "conj":
        origin = sums.origin_of(tiled[0])
        made.origin = origin._replace(is_conjugated=origin.is_conjugated ^ (node.dtype.kind == "c"))
    if isinstance(first.sparsity, Sectors) and (made.tilings, made.packing) == (first.tilings, first.packing):
        made.sparsity = first.sparsity
    return result
