"""Where a loop has got to, in a form that both Python and native code can carry on from.

A cursor is a walk and a turn number. A walk is what the loop iterates over: a sequence, or a `Walk` of sequences. Any
other iterable is held as its iterator, which remembers its own position.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tenfold._compiler import HEAP_TYPE


class Marker:
    """A named sentinel."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNBOUND = Marker("UNBOUND")  # the value of a variable that has none
FOREVER = Marker("FOREVER")  # the walk of a `while` loop


class Outcome(list[Any]):
    """What a region returns instead of a result, when it has exited or a guard has failed.

    The list holds the number and the slots of each exit, innermost first, and then the watched objects, a reason and an
    exception or None. It has no exits if a guard failed.
    """

    @property
    def has_exits(self) -> bool:
        return len(self) > 3

    @property
    def outermost(self) -> tuple[int, tuple[Any, ...]]:
        """The number and the slots of the exit from the region's own function."""
        return self[-5], self[-4]


class Walk(tuple[Any, ...]):
    """A call of `enumerate`, `zip`, `reversed` or `np.ndindex`, as the function and its arguments."""

    def __iter__(self) -> Iterator[Any]:
        return self[0](*self[1:])  # type: ignore[no-any-return]


def is_sequence(value: Any) -> bool:
    kind = type(value)
    return kind is range or kind is list or kind is tuple or kind is str or (kind is np.ndarray and value.ndim > 0)


def is_sized(walk: Any) -> bool:
    return type(walk) is Walk or is_sequence(walk)


def describe(function: Any, *arguments: Any) -> Any:
    """The result of a call at the head of a loop, or a `Walk` that stands for it."""
    if function is zip:
        is_known = bool(arguments) and all(map(is_sized, arguments))
    elif function is enumerate:
        is_known = 0 < len(arguments) < 3 and is_sized(arguments[0])
        is_known = is_known and all([type(start) is int for start in arguments[1:]])
    elif function is reversed and len(arguments) == 1 and type(arguments[0]) is not list:
        if is_sequence(arguments[0]):
            return arguments[0][::-1]
        is_known = False
    elif function is np.ndindex:
        shape = arguments[0] if len(arguments) == 1 and type(arguments[0]) is tuple else arguments
        if shape and all([type(extent) is int and extent >= 0 for extent in shape]):
            return Walk((function, *shape))
        is_known = False
    else:
        is_known = False
    if is_known:
        return Walk((function, *arguments))
    return function(*[iter(each) if type(each) is Walk else each for each in arguments])


def start(iterable: Any) -> Iterator[Any]:
    """An iterator over `iterable` that is safe to pass to `iter` again, which might restart a user's own iterator."""
    iterator: Iterator[Any] = iter(iterable)
    return map(next, itertools.repeat(iterator)) if type(iterator).__flags__ & HEAP_TYPE else iterator


def counts_up(walk: range) -> bool:
    """Whether a range rises by 1 from 0 or more.

    Such a range gets code of its own, in which an index needs no multiplication and no test of its sign.
    """
    return walk.start >= 0 and walk.step == 1


def flatten(walk: Any, leaves: list[Any]) -> Any:
    """Add a walk's leaves to the list, and return something that tells its structure apart from others."""
    if type(walk) is range:
        leaves += (walk.start, walk.stop, walk.step)
        return range, counts_up(walk)
    if type(walk) is Walk:
        return tuple([flatten(part, leaves) for part in walk[:]])
    leaves.append(walk)
    return None


def length(walk: Any) -> int:
    """The number of turns, or 0 if it is unknown."""
    if type(walk) is range:
        return max(0, -((walk.start - walk.stop) // walk.step))
    if type(walk) is not Walk:
        return len(walk) if is_sequence(walk) else 0
    if walk[0] is np.ndindex:
        return int(math.prod(walk[1:]))
    return length(walk[1]) if walk[0] is enumerate else min([length(each) for each in walk[1:]])


def iterator_at(walk: Any, turn: int) -> Iterator[Any]:
    """An iterator over a walk's items, from this turn on."""
    if walk is FOREVER:
        return itertools.repeat(None)
    if type(walk) is range:
        return iter(walk[turn:])
    if is_sequence(walk):
        iterator: Any = iter(walk)
        iterator.__setstate__(turn)
        return iterator  # type: ignore[no-any-return]
    if type(walk) is not Walk:
        return walk  # type: ignore[no-any-return]
    if walk[0] is zip:
        return zip(*[iterator_at(each, turn) for each in walk[1:]], strict=False)
    if walk[0] is enumerate:
        return enumerate(iterator_at(walk[1], turn), turn + sum(walk[2:]))
    return _indices_from(walk[1:], turn)


def _indices_from(shape: tuple[int, ...], turn: int) -> Iterator[tuple[int, ...]]:
    if turn >= math.prod(shape):
        return iter(())
    if len(shape) == 1:
        return zip(range(turn, shape[0]))
    first, rest = divmod(turn, math.prod(shape[1:]))
    return itertools.chain(
        ((first, *index) for index in _indices_from(shape[1:], rest)),
        itertools.chain.from_iterable(
            itertools.product((each,), *map(range, shape[1:])) for each in range(first + 1, shape[0])
        ),
    )
