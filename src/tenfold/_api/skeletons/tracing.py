"""Running a function's body once on slots, and noting all that a replay must check and do."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._api.skeletons import forms
from tenfold._api.skeletons.forms import ARRAYS, CONTAINER, Form, Reading
from tenfold._api.skeletons.places import MISSING
from tenfold._api.skeletons.recording import Recording
from tenfold._api.skeletons.stand_ins import Guard, StandIns
from tenfold._api.tensor import Tensor, are_traced, as_node, wrap
from tenfold._base import dtypes
from tenfold._base.dtypes import DType
from tenfold._base.errors import TraceError
from tenfold._graph import slots
from tenfold._graph.layout import is_row_major
from tenfold._graph.node import Node, WeakNode


class Argument(NamedTuple):
    value: Any
    label: str
    static: bool


# From the outputs, and a reading's values and its mutable ones, a builder makes something that the body made.
Builder: TypeAlias = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]


class _Scope(threading.local):
    trace: Trace | None = None


scope = _Scope()


class Trace:
    def __init__(self, function: Any, arguments: list[Argument], names: list[str]) -> None:
        """The last arguments are keywords, with these names."""
        self.draws: list[Callable[[], Any]] = []
        self.written: dict[int, int] = {}  # which value each of some outputs replaces
        self.effects: list[Builder] = []
        self._drawn: list[Node] = []
        self._outputs: list[Node] = []
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._stand_ins = stand_ins = StandIns()
        self.reading = stand_ins.reading
        read = [stand_ins.read(*argument) for argument in arguments]
        stand_ins.survey(function, self.reading.objects)
        given = [
            each.value
            if each.static and form[0] is not CONTAINER and not isinstance(each.value, ARRAYS)
            else stand_ins.substitute(each.value, form, tensors, is_argument=True)
            for each, (form, tensors) in zip(arguments, read, strict=True)
        ]
        body, count = stand_ins.of_object(function), len(given) - len(names)
        states = self._random_states()
        scope.trace = self
        try:
            result = body(*given[:count], **dict(zip(names, given[count:], strict=True)))
            if self._random_states()[: len(states)] != states:
                raise TraceError(
                    f"{function!r} draws from NumPy's random numbers, which every replay would repeat. "
                    "Pass them as an argument, draw them from tenfold.random, or use @ten.fuse."
                )
            self.build = self._builder(result)
        finally:
            scope.trace = None
            self._find_effects()
        self.guards = [guard for guard in map(self._settled, stand_ins.guards) if guard is not None]
        self._find_writes()
        self.weak_outputs = {number for number, node in enumerate(self._outputs) if type(node) is WeakNode}
        replaced = {number: index for number, index in self.written.items() if _is_dense(stand_ins.slots[index])}
        self.recording = Recording([*stand_ins.slots, *self._drawn], self._outputs, replaced)
        del self._stand_ins, self._numbers, self._outputs

    def inline(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Call another skeleton's body as part of this trace."""
        self._stand_ins.survey(function, [*arguments, *keywords.values()])
        given = [self._stand_ins.of_object(value) for value in arguments[:1]]
        return self._stand_ins.of_object(function)(*given, *arguments[1:], **keywords)

    def draw(self, take: Callable[[], Any], dtype: DType) -> Tensor:
        """A number that is taken anew for each replay."""
        self.draws.append(take)
        self._drawn.append(slots.slot((), dtype, label="a random number"))
        return wrap(self._drawn[-1])

    def _random_states(self) -> list[str]:
        stand_ins = self._stand_ins
        shared = [np.random.get_state(legacy=False)] if "random" in stand_ins.attributes else []
        own = [
            each.get_state() if hasattr(each, "get_state") else each.bit_generator.state
            for each in stand_ins.generators
        ]
        return list(map(repr, shared + own))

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
            return lambda *_: original
        if type(value) in ARRAYS and dtypes.is_supported(value.dtype):
            number = self._output(value)
            return lambda outputs, values, mutable: outputs[number]
        if forms.is_container(value):
            model, parts = forms.like(value, [None] * len(value)), list(map(self._builder, forms.items_of(value)))
            return lambda *facts: forms.like(model, [part(*facts) for part in parts])
        if not are_traced(forms.leaves_of(dict(getattr(value, "__dict__", {})))):
            return lambda *_: value
        fields = self._builder(dict(vars(value)))

        def build(*facts: Any) -> Any:
            made = copy.copy(value)
            vars(made).update(fields(*facts))
            return made

        return build

    def _find_effects(self) -> None:
        """The body's assignments to what it names, and its changes to lists and dicts."""
        for place, original, inner, given in self._stand_ins.watched:
            if (now := inner.read()) is given or now is MISSING:
                continue
            if type(now) in (int, float) and type(given) is type(now) and self._stand_ins.is_only_counted(place.name):
                place.write(now)
                continue
            if original is not MISSING:
                place.write(original)
            self.effects.append(_assignment(place.write, self._builder(now)))
        for original, given, contents in self._stand_ins.containers:
            if not forms.are_same(contents, forms.contents_of(given)):
                self.effects.append(_refill(self.reading.place_of(original), self._builder(copy.copy(given))))

    def _settled(self, guard: Guard) -> Guard | None:
        if guard.form is None:
            return (
                None
                if type(guard.value) in (int, float) and self._stand_ins.is_only_counted(guard.place.name)
                else guard
            )
        # A list of plain values that the body itself changes, such as a log, would never match again.
        value = guard.place.read()
        if guard.form[0] is CONTAINER and not _has_values(guard.form) and not guard.holds(Reading()):
            return Guard(guard.place, None, value)
        return guard

    def _find_writes(self) -> None:
        for index, (slot, tensor) in enumerate(zip(self._stand_ins.slots, self._stand_ins.tensors, strict=True)):
            if not tensor._is_scalar and (node := tensor._read()) is not slot:
                self.written[len(self._outputs)] = index
                self._outputs.append(node)


def _is_dense(slot: Node) -> bool:
    return is_row_major(slot.shape, slot.detail.strides, slot.dtype)


def _has_values(form: Form) -> bool:
    return (
        any(map(_has_values, form[3])) if form[0] is CONTAINER else form[0] in (forms.ARRAY, forms.NUMBER, forms.SEEN)
    )


def _assignment(write: Callable[[Any], None], build: Builder) -> Builder:
    return lambda *facts: write(build(*facts))


def _refill(place: Any, build: Builder) -> Builder:
    def refill(outputs: Sequence[Any], values: Sequence[Any], mutable: Sequence[Any]) -> None:
        container, contents = mutable[place], build(outputs, values, mutable)
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(contents)

    return refill
