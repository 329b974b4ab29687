"""Running a function's body once on slots, and noting all that a replay must check and do."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._api.fuse.names import package_of
from tenfold._api.scope import scope
from tenfold._api.skeletons import forms, places
from tenfold._api.skeletons.forms import ARRAYS
from tenfold._api.skeletons.places import MISSING, Place
from tenfold._api.skeletons.recording import Recording
from tenfold._api.skeletons.stand_ins import StandIns, is_dense
from tenfold._api.tensor import Tensor, are_traced, as_node, wrap
from tenfold._base import dtypes
from tenfold._base.dtypes import DType
from tenfold._base.errors import TraceError
from tenfold._graph import slots
from tenfold._graph.node import Node, WeakNode

_MOST_SEARCHED = 10_000  # objects inside one that the body returns


class Argument(NamedTuple):
    value: Any
    label: str
    static: bool


# From the outputs, and a reading's values and its mutable ones, a builder makes something that the body made.
Builder: TypeAlias = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]


class Trace:
    def __init__(self, function: Any, arguments: list[Argument], names: list[str]) -> None:
        """The last arguments are keywords, with these names."""
        self.draws: list[Callable[[], Any]] = []
        self.written: dict[int, int] = {}  # which value each of some outputs replaces
        self.needs_body = False  # it writes to an array with gaps, whose reshapes are not the views that they seemed
        self.asks_for_order = False  # it may have taken such an array to be contiguous already
        self.effects: list[Builder] = []
        self._drawn: list[Node] = []
        self._outputs: list[Node] = []
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._stand_ins = stand_ins = StandIns()
        self.reading = stand_ins.reading
        read = [stand_ins.read(*argument) for argument in arguments]
        stand_ins.survey.add(function, [argument.value for argument in arguments])
        given = [stand_ins.substitute(each.value, *taken) for each, taken in zip(arguments, read, strict=True)]
        body, count = stand_ins.of_object(function), len(given) - len(names)
        if "random" in stand_ins.survey.attributes:
            np.random.get_state()  # NumPy loads this module when it is first named
        states = self._random_states()
        earlier = scope.makes_tensors, scope.package
        scope.trace, scope.makes_tensors, scope.package = self, True, package_of(function)
        try:
            result = body(*given[:count], **dict(zip(names, given[count:], strict=True)))
            if self._random_states()[: len(states)] != states:
                raise TraceError(
                    f"{function!r} draws random numbers that every replay would repeat. "
                    "Pass them as an argument, draw them from tenfold.random, or use @ten.fuse."
                )
            self.build = self._builder(result)
        finally:
            scope.trace, (scope.makes_tensors, scope.package) = None, earlier
            self._find_effects()
        self.guards = stand_ins.guards
        self._find_writes()
        self.weak_outputs = {number for number, node in enumerate(self._outputs) if type(node) is WeakNode}
        replaced = {number: index for number, index in self.written.items() if _is_row_major(stand_ins.slots[index])}
        self.recording = Recording([*stand_ins.slots, *self._drawn], self._outputs, replaced)
        del self._stand_ins, self._numbers, self._outputs

    def inline(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Call another skeleton's body as part of this trace."""
        self._stand_ins.survey.add(function, [*arguments, *keywords.values()])
        given = [self._stand_ins.of_object(value) for value in arguments[:1]]
        return self._stand_ins.of_object(function)(*given, *arguments[1:], **keywords)

    def draw(self, take: Callable[[], Any], dtype: DType) -> Tensor:
        """A number that is taken anew for each replay."""
        self.draws.append(take)
        self._drawn.append(slots.slot((), dtype, label="a random number"))
        return wrap(self._drawn[-1])

    def _random_states(self) -> list[str]:
        survey = self._stand_ins.survey
        is_named = "random" in survey.attributes or any(
            ["random" in places.uses(code).globals for code in survey.codes]
        )
        shared = [sys.modules[name] for name in ("numpy.random", "random") if is_named and name in sys.modules]
        getters = [
            getattr(each, "get_state", None) or getattr(each, "getstate", None) for each in shared + survey.generators
        ]
        return [
            repr(get() if get else each.bit_generator.state)
            for each, get in zip(shared + survey.generators, getters, strict=True)
        ]

    def _output(self, value: Any) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._outputs), value  # it holds the value, so that the id stays taken
            self._outputs.append(as_node(value))
        return self._numbers[id(value)][0]

    def _builder(self, value: Any) -> Builder:
        original = self._stand_ins.originals.get(id(value), MISSING)
        if (place := self.reading.place_of(original)) is not None:
            return lambda outputs, values, mutable: mutable[place]
        if original is not MISSING:
            find = places.weakly(original)
            return lambda *_: find()
        if type(value) in ARRAYS and dtypes.is_supported(value.dtype):
            number = self._output(value)
            return lambda outputs, values, mutable: outputs[number]
        if forms.is_container(value):
            model, parts = forms.like(value, [None] * len(value)), list(map(self._builder, forms.items_of(value)))
            return lambda *facts: forms.like(model, [part(*facts) for part in parts])
        if isinstance(value, Iterator):
            raise TraceError(
                f"a skeleton cannot return a {type(value).__name__}, which works only once. Return a list."
            )
        if not _holds_traced(value):
            return lambda *_: value
        fields = self._builder({name: getattr(value, name) for name in places.fields_of(value)})

        def build(*facts: Any) -> Any:
            made = copy.copy(value)
            for name, field in fields(*facts).items():
                object.__setattr__(made, name, field)
            return made

        return build

    def _find_effects(self) -> None:
        """The body's assignments to what it names, and its changes to lists and dicts."""
        for place, original, inner, given in self._stand_ins.watched:
            if (now := inner.read()) is not given:
                if place.read() is not original:
                    place.write(original)
                self.effects.append(_assignment(place.write, self._builder(now)))
        for original, given, contents in self._stand_ins.containers:
            if not forms.are_same(contents, forms.contents_of(given)):
                self.effects.append(_refill(self.reading.place_of(original), self._builder(copy.copy(given))))
        # A tally counts traces, as people who keep one expect. But results that are collected must all be there.
        for place, before, inner in self._stand_ins.tallies:
            if type(now := inner.read()) is int:
                place.write(now)
            elif type(now) is list and _holds_traced(added := now[before:]):
                del now[before:]
                self.effects.append(_assignment(functools.partial(_extend, place), self._builder(added)))

    def _find_writes(self) -> None:
        stand_ins = self._stand_ins
        reshapes = self.asks_for_order or not stand_ins.survey.attributes.isdisjoint(("reshape", "ravel"))
        for index, (slot, tensor) in enumerate(zip(stand_ins.slots, stand_ins.tensors, strict=True)):
            if not tensor._is_scalar and tensor._base_node is not stand_ins.unwritten[index]:
                self.written[len(self._outputs)] = index
                self._outputs.append(tensor._read())
                self.needs_body |= reshapes and stand_ins.unwritten[index] is slot and not _is_row_major(slot)


def _is_row_major(slot: Node) -> bool:
    return is_dense(slot, range(len(slot.shape)))


def _holds_traced(value: Any) -> bool:
    waiting, seen = [value], set[int]()
    for each in waiting:
        if type(each) is not Tensor and id(each) not in seen and len(seen) < _MOST_SEARCHED:
            seen.add(id(each))
            waiting += (
                forms.items_of(each) if forms.is_container(each) else [getattr(each, n) for n in places.fields_of(each)]
            )
    return are_traced(waiting)


def _extend(place: Place, items: list[Any]) -> None:
    place.read().extend(items)


def _assignment(write: Callable[[Any], None], build: Builder) -> Builder:
    return lambda *facts: write(build(*facts))


def _refill(place: Any, build: Builder) -> Builder:
    def refill(outputs: Sequence[Any], values: Sequence[Any], mutable: Sequence[Any]) -> None:
        container, contents = mutable[place], build(outputs, values, mutable)
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(contents)

    return refill
