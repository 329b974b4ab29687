"""Reading einsum's subscripts."""

from __future__ import annotations

import functools
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tenfold._base.dtypes import Shape
from tenfold._base.errors import ArgumentError, ShapeError
from tenfold._tensor.arguments import integer

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_MOST_OPERANDS = 1024  # finding an order for them takes quadratic time


class Subscripts(NamedTuple):
    """Parsed subscripts. A label is a letter or, for an axis of an ellipsis, its negative index within the ellipsis."""

    inputs: tuple[tuple[Hashable, ...], ...]
    output: tuple[Hashable, ...]
    extents: dict[Hashable, int]


def from_lists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """NumPy's other form, in which each operand is followed by a list of integers, as subscripts and operands."""

    def spelt(labels: Any) -> str:
        numbers = [label if label is Ellipsis else integer(label, "a label of einsum") for label in labels]
        if any(number is not Ellipsis and not 0 <= number < len(_LETTERS) for number in numbers):
            raise ArgumentError(f"einsum: labels must be from 0 to {len(_LETTERS) - 1}, not {labels}")
        return "".join(["..." if number is Ellipsis else _LETTERS[number] for number in numbers])

    output = f"->{spelt(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(spelt, arguments[1::2])) + output, arguments[: len(arguments) // 2 * 2 : 2]


def _letters(spec: str, term: str) -> tuple[str, bool, str]:
    before, ellipsis, after = term.partition("...")
    for letter in before + after:
        if not letter.isalpha():
            raise ArgumentError(
                f"einsum {spec!r}: {letter!r} in {term!r} is not a label. Labels are letters, and one '...'."
            )
    return before, bool(ellipsis), after


def _input(spec: str, number: int, term: str, rank: int) -> tuple[Hashable, ...]:
    before, ellipsis, after = _letters(spec, term)
    unnamed = rank - len(before) - len(after)
    if unnamed < 0 or (unnamed and not ellipsis):
        raise ShapeError(f"einsum {spec!r}: {term!r} labels {rank - unnamed} axes, but operand {number} has {rank}")
    return (*before, *range(-unnamed, 0), *after)


@functools.lru_cache(1024)
def parse(spec: str, shapes: tuple[Shape, ...]) -> Subscripts:
    """The labels of each operand and of the output, checked against the operands' shapes."""
    if len(shapes) > _MOST_OPERANDS:
        raise ArgumentError(f"einsum takes at most {_MOST_OPERANDS} operands, not {len(shapes)}. Contract in stages.")
    terms, arrow, result = spec.replace(" ", "").partition("->")
    if terms.count(",") + 1 != len(shapes):
        raise ArgumentError(f"einsum {spec!r} has {terms.count(',') + 1} terms, but was given {len(shapes)} operands")
    inputs = tuple([_input(spec, i, term, len(shapes[i])) for i, term in enumerate(terms.split(","))])
    extents: dict[Hashable, int] = {}
    for number, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[Hashable, int] = {}
        for label, extent in zip(labels, shape, strict=True):
            known = own[label] if label in own else extents.get(label, 1)
            if known != extent and (label in own or 1 not in (known, extent)):
                name = f"label {label!r}" if isinstance(label, str) else f"axis {label} of the ellipsis"
                raise ShapeError(f"einsum {spec!r}: {name} has extent {extent} in operand {number}, but {known} before")
            own[label], extents[label] = extent, extent if known == 1 else known
    unnamed = sorted([label for label in extents if isinstance(label, int)])
    if not arrow:
        once = sorted([letter for letter, count in Counter(terms).items() if count == 1 and letter.isalpha()])
        return Subscripts(inputs, (*unnamed, *once), extents)
    before, ellipsis, after = _letters(spec, result)
    for letter, count in Counter(before + after).items():
        if count > 1 or letter not in extents:
            raise ArgumentError(
                f"einsum {spec!r}: output label {letter!r} {'repeats' if count > 1 else 'is in no input'}"
            )
    if unnamed and not ellipsis:
        raise ArgumentError(f"einsum {spec!r}: the output needs '...' for the {len(unnamed)} axes that it stands for")
    return Subscripts(inputs, (*before, *unnamed, *after), extents)
