"""What users say of a tensor: its symmetries, and the threshold below which values are dropped."""

from __future__ import annotations

import itertools
import numbers
import operator
from dataclasses import dataclass
from typing import Any, ClassVar

from tenfold._base.dtypes import DType, Shape
from tenfold._base.errors import ArgumentError, AxisError, DTypeError, ShapeError
from tenfold._structure import groups
from tenfold._structure.groups import Element, SymmetryGroup


def _integers(axes: Any, usage: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, axes))
    except TypeError:
        raise DTypeError(f"the axes must be integers, as in {usage}, not {axes!r}") from None


@dataclass(frozen=True)
class Permutation:
    """The tensor equals `sign * tensor.transpose(axes)`, conjugated if `conjugate` is set."""

    __module__ = "tenfold"

    axes: tuple[int, ...]
    sign: int = 1
    conjugate: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", _integers(self.axes, "Permutation((1, 0))"))
        if sorted(self.axes) != list(range(len(self.axes))) or self.sign not in (1, -1):
            raise ArgumentError(f"a permutation has each axis from 0 once and a sign of 1 or -1, unlike {self}")

    def _generators(self, rank: int) -> list[Element]:
        if len(self.axes) != rank:
            raise ShapeError(f"{self} does not suit a tensor with {rank} axes")
        return [Element(self.axes, int(self.sign), bool(self.conjugate))]


@dataclass(frozen=True, init=False, repr=False)
class _Exchange:
    axes: tuple[int, ...]
    _effect: ClassVar[tuple[int, bool]]

    def __init__(self, *axes: int) -> None:
        object.__setattr__(self, "axes", _integers(axes, f"{type(self).__name__}(0, 1)") or (-2, -1))
        if len(self.axes) < 2 or (self._effect[1] and len(self.axes) > 2):
            raise ArgumentError(f"{self} needs two axes{'' if self._effect[1] else ' or more'}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.axes))})"

    def _generators(self, rank: int) -> list[Element]:
        for axis in self.axes:
            if not -rank <= axis < rank:
                raise AxisError(axis, rank, repr(self))
        axes = [axis % rank for axis in self.axes]
        if len(set(axes)) < len(axes):
            raise ArgumentError(f"{self} repeats an axis")
        swaps = [{a: b, b: a} for a, b in itertools.pairwise(axes)]
        return [Element(tuple([swap.get(axis, axis) for axis in range(rank)]), *self._effect) for swap in swaps]


class Symmetric(_Exchange):
    """Exchanging any two of these axes, by default the last two, changes nothing."""

    __module__, _effect = "tenfold", (1, False)


class Antisymmetric(_Exchange):
    """Exchanging any two of these axes, by default the last two, changes the sign."""

    __module__, _effect = "tenfold", (-1, False)


class Hermitian(_Exchange):
    """Exchanging these two axes, by default the last two, conjugates."""

    __module__, _effect = "tenfold", (1, True)


def generators_of(symmetry: Any, shape: Shape, dtype: DType) -> list[tuple[Any, Element]]:
    """The group elements that generate a declared symmetry, each paired with the declaration that it comes from."""
    found = []
    for each in () if symmetry is None else symmetry if isinstance(symmetry, (list, tuple)) else [symmetry]:
        if not isinstance(each, (_Exchange, Permutation)):
            raise DTypeError(f"a symmetry is Symmetric, Antisymmetric, Hermitian or Permutation, not {each!r}")
        for element in each._generators(len(shape)):
            if tuple([shape[axis] for axis in element.order]) != shape:
                raise ShapeError(f"{each} relates axes of unequal length in shape {shape}")
            if element.sign < 0 and dtype.kind in "bu":
                raise DTypeError(f"{each} needs numbers with a sign, not {dtype}")
            found.append((each, element._replace(conjugates=element.conjugates and dtype.kind == "c")))
    return found


def declarations_of(group: SymmetryGroup) -> tuple[Any, ...]:
    """A few declarations that generate the group, with exchanges first."""
    chosen: list[Element] = []
    reached, rank = {group[0]}, len(group[0].order)
    moved = {each: [axis for axis, other in enumerate(each.order) if axis != other] for each in group}
    for element in sorted(group, key=lambda each: (len(moved[each]), moved[each])):
        if element not in reached:
            chosen.append(element)
            reached = set(groups.closed(chosen, rank))
    kinds = {kind._effect: kind for kind in (Symmetric, Antisymmetric, Hermitian)}
    return tuple(
        [kinds[x[1:]](*moved[x]) if len(moved[x]) == 2 and x[1:] in kinds else Permutation(*x) for x in chosen]
    )


@dataclass(frozen=True)
class Threshold:
    """Values whose magnitude is below `eps` may become zero, once, when the tensor is made."""

    __module__ = "tenfold"

    eps: float

    def __post_init__(self) -> None:
        if not isinstance(self.eps, numbers.Real) or not 0 <= self.eps < float("inf"):
            raise ArgumentError(f"a threshold must be a finite number that is not negative, not {self.eps!r}")
