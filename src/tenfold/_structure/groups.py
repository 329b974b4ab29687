"""Groups of symmetries. An element says that a tensor equals a transpose of itself, perhaps negated or conjugated."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tenfold._base.errors import ArgumentError

MOST_ELEMENTS = 720  # every order of six axes


class Element(NamedTuple):
    """One symmetry: the tensor equals `sign * transpose(order)`, conjugated if `conjugates` is set."""

    order: tuple[int, ...]
    sign: int = 1
    conjugates: bool = False

    @property
    def is_plain(self) -> bool:
        return self.sign == 1 and not self.conjugates


SymmetryGroup: TypeAlias = tuple[Element, ...]  # sorted, so the identity is first; no two share an order


@functools.cache
def trivial(rank: int) -> SymmetryGroup:
    return (Element(tuple(range(rank))),)


def closed(generators: Sequence[Element], rank: int) -> SymmetryGroup:
    """The group that these elements generate."""
    found = list(trivial(rank))
    known = {found[0].order: found[0]}
    for order, sign, conjugates in found:
        for other in generators:
            product = Element(tuple([order[x] for x in other.order]), sign * other.sign, conjugates ^ other.conjugates)
            if product.order not in known:
                known[product.order] = product
                found.append(product)
            elif known[product.order] != product:
                raise ArgumentError(f"the symmetries contradict each other about the order of axes {product.order}")
        if len(found) > MOST_ELEMENTS:
            raise ArgumentError(f"the symmetries form a group of more than {MOST_ELEMENTS} elements. Declare fewer.")
    return tuple(sorted(found))


def derived(elements: Iterable[Element], is_complex: bool) -> SymmetryGroup:
    """A group from elements that are closed already. Any that would force values to be zero or real are left out."""
    found = {each._replace(conjugates=each.conjugates and is_complex) for each in elements}
    if len({each.order for each in found}) < len(found):
        found = {each for each in found if each.is_plain}
    return tuple(sorted(found))


def generated(elements: Iterable[Element], rank: int, is_complex: bool) -> SymmetryGroup:
    """As `derived`, for true symmetries that may not be closed, as when two copies of an array know different ones."""
    chosen, group = list[Element](), trivial(rank)
    orders = {group[0].order}
    for element in derived(elements, is_complex):
        if element.order not in orders:
            with contextlib.suppress(ArgumentError):
                group = closed([*chosen, element], rank)
                chosen, orders = [*chosen, element], {each.order for each in group}
    return group


@functools.lru_cache(1024)
def extended(group: SymmetryGroup, element: Element) -> SymmetryGroup:
    """The group with one more element, unless that would force values to be zero or real."""
    try:
        return closed([*group, element], len(element.order))
    except ArgumentError:
        return group


def keeping(group: SymmetryGroup, treatments: Sequence[object]) -> SymmetryGroup:
    """The subgroup that moves each axis only to one with an equal entry in `treatments`."""
    return tuple([x for x in group if all([treatments[a] == treatments[b] for a, b in enumerate(x.order)])])


def on_axes(group: Iterable[Element], sources: Sequence[int | None]) -> list[Element]:
    """The same elements, on a result's axes. `sources` has the operand's axis for each, or None for a new axis."""
    result_axis = {source: axis for axis, source in enumerate(sources)}
    return [
        each._replace(
            order=tuple([axis if x is None else result_axis[each.order[x]] for axis, x in enumerate(sources)])
        )
        for each in group
    ]
