"""Matching the sectors of a contraction's operands: their labels must agree, and their directions are made to.

Labels and directions never decide a value, since products go by the tiles that are stored. They decide only what the
result says of itself. So directions that cannot be made to agree are no error.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tenfold._base.errors import ArgumentError
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._runtime.evaluation import data_of
from tenfold._structure import groups, reading, sectors, sums, values
from tenfold._structure.axes import Tiling, grid_size, whole
from tenfold._structure.products.terms import Labels, Term
from tenfold._structure.tiles import Structure, occupied, packed

_Axes: TypeAlias = tuple[tuple[Tiling, ...], ...]  # of each operand, or none for a dense one

_MOST_GUESSES = 6  # ways to label a dense operand that are tried
_MOST_LEGS = 6  # of a joined axis whose every choice of directions is tried


def _with_axes(node: Node, tilings: tuple[Tiling, ...]) -> Node:
    if node.kind is not TILED or tilings == node.detail.tilings:
        return node
    structure = Structure(tilings, node.detail.packing)
    structure.origin = sums.origin_of(node)
    return reading.tiled(structure, node.inputs[0])


def _guesses(term: Term, known: dict[Hashable, Tiling]) -> Iterator[tuple[Tiling, ...]]:
    """Labels for an operator: each summed axis has its partner's, and hands them to a free axis of the same length."""
    extents = dict(zip(term.labels, term.node.shape, strict=True))
    summed = [x for x in term.labels if x in known and extents[x] > 1]
    free = [x for x in term.labels if x not in known and extents[x] > 1]
    if not summed or (free and sorted(map(extents.__getitem__, free)) != sorted(map(extents.__getitem__, summed))):
        return
    given = {x: whole(1) for x in term.labels} | {x: known[x].reversed for x in summed}
    for sources in itertools.islice(itertools.permutations(summed, len(free)), 120):
        if all([extents[a] == extents[b] for a, b in zip(free, sources, strict=True)]):
            found = given | {a: known[b].inferred for a, b in zip(free, sources, strict=True)}
            yield tuple(map(found.__getitem__, term.labels))


def _in_sectors(term: Term, known: dict[Hashable, Tiling]) -> Node | None:
    """A dense operand in tiles, if its zeros show that it conserves what the axes that it meets do."""
    node, guesses = term.node, list(itertools.islice(_guesses(term, known), _MOST_GUESSES))
    if not guesses or not values.can_read(node) or (mask := np.asarray(data_of(node) != 0)).all():
        return None
    for guess in guesses:
        if len(keys := occupied(mask, guess)) == grid_size(guess):
            continue
        found = packed(guess, groups.trivial(len(guess)), keys)
        is_equal = not sectors.model_charges(guess) and sectors.are_equal(keys, guess).all()
        if tilings := guess if is_equal else sectors.conserving(found, guess):
            result = reading.stored_as(node, Structure(tilings, found))
            result.detail.origin = sums.origin_of(node)
            return result
    return None


def _with_inferred(terms: Sequence[Term], output: Labels) -> list[Term]:
    """The terms, with dense ones in sectors where they can be. Those may then hand labels on to others."""
    found, waiting = list(terms), [at for at, each in enumerate(terms) if each.node.kind is not TILED]
    while waiting and output:
        tiled = [(each.labels, each.node.detail.tilings) for each in found if each.node.kind is TILED]
        known = {x: own for pair in tiled for x, own in zip(*pair, strict=True) if own.labels and x not in output}
        made = {at: node for at in waiting if (node := _in_sectors(found[at], known))}
        for at, node in made.items():
            found[at] = Term(node, found[at].labels)
        waiting = [at for at in waiting if made and at not in made]
    return found


def _is_declared(tiling: Tiling) -> bool:
    return tiling.labels is not None and not tiling.labels.is_inferred


def _match_if_turned(first: Tiling, second: Tiling) -> bool:
    """Whether joined axes differ only by the directions that their legs had."""
    ours, theirs = ([leg for leg in each.factors if leg.extent > 1] for each in (first, second))
    if ours and [x.extent for x in ours] == [x.extent for x in theirs]:
        return all(map(sectors.orientations, ours, theirs))
    return any(
        sectors.orientations(sectors.turned([own], signs)[0], other)
        for own, other in ((first, second), (second, first))
        if 1 < len(own.factors) <= _MOST_LEGS
        for signs in itertools.product((1, -1), repeat=len(own.factors))
    )


def _ways(first: Tiling, second: Tiling, names: tuple[str, str]) -> tuple[int, ...]:
    """As `sectors.orientations`, but it raises if the declared labels differ whatever the directions."""
    if ways := sectors.orientations(first, second):
        return ways
    if not _is_declared(first) or not _is_declared(second) or _match_if_turned(first, second):
        return ()
    raise ArgumentError(
        f"the sectors of a contraction do not match: {names[0]} has {sectors.described(first)}, "
        f"but {names[1]} has {sectors.described(second)}. {sectors.first_difference(first, second)}."
    )


def _signs_to_keep(axes: _Axes, labels: tuple[Labels, ...], output: Labels, signs: dict[int, int]) -> int:
    """-1 if these operands, which are reversed or not together, had better all be reversed once more.

    Most free axes keep their directions. In a tie the first gets 1, so the order of the operands does not matter.
    """
    free = [
        (output.index(x), own.labels.direction * sign, sign)
        for at, sign in signs.items()
        for x, own in zip(labels[at], axes[at], strict=False)
        if x in output and own.labels and own.labels.direction
    ]
    kept = sum([each[2] for each in free])
    if kept or not free:
        return -1 if kept < 0 else 1
    return min(free)[1]


@functools.lru_cache(1024)
def _reversals(axes: _Axes, labels: tuple[Labels, ...], output: Labels) -> tuple[_Axes, tuple[int, ...]]:
    """The axes with whole operands reversed so that summed ones are opposite, and the operands where that fails."""
    places: dict[Hashable, list[tuple[int, int]]] = {}
    for index, own in enumerate(axes):
        for axis, tiling in enumerate(own):
            if tiling.labels and labels[index][axis] not in output:
                places.setdefault(labels[index][axis], []).append((index, axis))
    signs, sets, failed = [1] * len(axes), list(range(len(axes))), list[int]()
    for found in places.values():
        for (first, ours), (second, theirs) in itertools.pairwise(found):
            names = f"axis {ours} of operand {first}", f"axis {theirs} of operand {second}"
            if len(ways := _ways(axes[first][ours], axes[second][theirs], names)) > 1 or len(found) > 2:
                continue
            if not ways or (sets[first] == sets[second] and signs[first] * signs[second] != ways[0]):
                failed += first, second
                continue
            if signs[first] * signs[second] != ways[0]:
                signs = [-sign if each == sets[second] else sign for sign, each in zip(signs, sets, strict=True)]
            sets = [sets[first] if each == sets[second] else each for each in sets]
    for own_set in set(sets):
        members = {at: signs[at] for at, each in enumerate(sets) if each == own_set}
        again = _signs_to_keep(axes, labels, output, members)
        signs = [sign * again if at in members else sign for at, sign in enumerate(signs)]
    turned = [own if sign > 0 else tuple([x.reversed for x in own]) for own, sign in zip(axes, signs, strict=True)]
    return tuple(turned), tuple(failed)


def oriented(terms: Sequence[Term], output: Labels) -> list[Term]:
    """Check the terms' sectors, and change directions so that each summed axis leaves one term and enters another."""
    if not any([x.labels for node, _ in terms if node.kind is TILED for x in node.detail.tilings]):
        return list(terms)
    terms, labels = _with_inferred(terms, output), tuple([each.labels for each in terms])
    axes, failed = _reversals(
        tuple([node.detail.tilings if node.kind is TILED else () for node, _ in terms]), labels, output
    )
    while failed:
        turns = [
            (x, at) for at in dict.fromkeys(failed) for x in sectors.turns(terms[at].node.detail.packing, axes[at])
        ]
        offers = [
            _reversals((*axes[:at], turn.tilings, *axes[at + 1 :]), labels, output)
            for turn, at in sorted(turns, key=lambda each: each[0][:2])
        ]
        best = min(offers, key=lambda each: len(each[1]), default=(axes, failed))
        axes, failed = best if len(best[1]) < len(failed) else (axes, ())
    return [Term(_with_axes(term.node, own), term.labels) for term, own in zip(terms, axes, strict=True)]
