"""The operands of a contraction: whether their zeros can be skipped, and the symmetry of the result."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._structure import groups, sums, values
from tenfold._structure.groups import Element, SymmetryGroup

Labels: TypeAlias = tuple[Hashable, ...]
DenseEinsum: TypeAlias = Callable[[Sequence[Node], Sequence[Labels], Labels], Node]

_MOST_TRIED = 20_000  # partial matches in the search for symmetries


class Term(NamedTuple):
    """An operand of a contraction, with a label for each axis."""

    node: Node
    labels: Labels


class _Operand(NamedTuple):
    """A term with its axes in the order of its origin's, so that transposes of one array look alike."""

    array: int
    is_conjugated: bool
    group: SymmetryGroup
    labels: Labels


@functools.lru_cache(1024)
def _symmetry(operands: tuple[_Operand, ...], output: Labels, is_complex: bool) -> SymmetryGroup:
    found, budget = [], itertools.count(-_MOST_TRIED)

    def search(
        index: int,
        renaming: dict[Hashable, Hashable],
        left: Sequence[_Operand],
        sign: int,
        conjugations: frozenset[bool],
    ) -> None:
        if index == len(operands):
            found.append(Element(tuple([output.index(renaming[x]) for x in output]), sign, True in conjugations))
            return
        array, is_conjugated, group, labels = operands[index]
        for number, other in enumerate(left):
            for element in group if other.array == array and next(budget) < 0 else ():
                images = dict(zip(labels, [other.labels[axis] for axis in element.order], strict=True))
                fits = all([renaming.get(x, y) == y and (x in output) == (y in output) for x, y in images.items()])
                flags = conjugations | {is_complex and element.conjugates ^ is_conjugated ^ other.is_conjugated}
                merged = renaming | images
                if fits and len(flags) < 2 and len(set(merged.values())) == len(merged):
                    search(index + 1, merged, [*left[:number], *left[number + 1 :]], sign * element.sign, flags)

    search(0, {}, operands, 1, frozenset())
    return groups.generated(found, len(output), is_complex) if next(budget) < 0 else groups.trivial(len(output))


@functools.lru_cache(1024)
def _reordered(group: SymmetryGroup, order: tuple[int, ...]) -> SymmetryGroup:
    return tuple(groups.on_axes(group, order))


def symmetry_of(terms: Sequence[Term], output: Labels) -> SymmetryGroup:
    """The symmetry group of a contraction's result.

    Its elements are the renamings of the labels that turn each operand, by an element of that operand's group, into an
    operand that is the same array.
    """
    arrays, operands = dict[Hashable, int](), []
    for node, labels in terms:
        token, axes, is_conjugated = sums.origin_of(node)
        order = sorted(range(len(axes)), key=axes.__getitem__)
        group = _reordered(node.detail.group, tuple(order)) if node.kind is TILED else groups.trivial(len(axes))
        array = arrays.setdefault((token, *sorted(axes)), len(arrays))
        operands.append(_Operand(array, is_conjugated, group, tuple([labels[axis] for axis in order])))
    if len(arrays) == len(terms) and all([len(each.group) == 1 for each in operands]):
        return groups.trivial(len(output))
    return _symmetry(tuple(operands), output, terms[0].node.dtype.kind == "c")


def skips_safely(nodes: Sequence[Node]) -> bool:
    """Whether missing tiles can be skipped. They must meet only finite numbers, or the dense result would have NaN."""
    sparse = [index for index, x in enumerate(nodes) if x.kind is TILED and not x.detail.is_full]
    return all([values.is_finite(x) for index, x in enumerate(nodes) if set(sparse) - {index}])
