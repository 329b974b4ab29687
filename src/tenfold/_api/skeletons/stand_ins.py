"""What the body sees while it is traced: slots in place of arrays, and copies of whatever holds those.

Functions, modules' variables and objects are copied rather than changed, so other threads never meet a slot.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from tenfold._api.fuse.constructors import stand_in_for
from tenfold._api.fuse.names import MOST_ITEMS, package_of
from tenfold._api.skeletons import forms, places
from tenfold._api.skeletons.forms import ARRAY, ARRAYS, CONTAINER, NUMBER, OBJECT, SEEN, Form, Reading
from tenfold._api.skeletons.places import MISSING, Place
from tenfold._api.skeletons.survey import Survey
from tenfold._api.tensor import Tensor, are_traced, wrap, wrap_array
from tenfold._base import dtypes
from tenfold._base.devices import ANYWHERE
from tenfold._graph import build, slots
from tenfold._graph.layout import Layout, is_row_major, permute, row_major
from tenfold._graph.node import Node


class Guard(NamedTuple):
    """With a form, the place must have that form. Without, it must hold this value or an equal constant."""

    place: Place
    form: Form | None
    value: Any

    def holds(self, reading: Reading) -> bool:
        found = self.place.read()
        if self.form is not None:
            return _is_followed(found) and reading.form(found, self.place.name, static=True) == self.form
        return found is self.value or (forms.constant_form(found) or 0) == forms.constant_form(self.value)


class Watched(NamedTuple):
    place: Place
    original: Any
    inner: Place  # where the body has it
    given: Any


def _is_followed(value: Any) -> bool:
    """Whether a named value is guarded by its form."""
    if not forms.is_container(value):
        return type(value) in ARRAYS and dtypes.is_supported(value.dtype)
    if len(value) > MOST_ITEMS or len(leaves := list(forms.leaves_of(value))) > MOST_ITEMS:
        return False
    return not are_traced(leaves)


class StandIns:
    def __init__(self) -> None:
        self.reading = Reading()
        self.survey = Survey()  # it must have been told of whatever needs a stand-in
        self.slots: list[Node] = []  # for each of the reading's values
        self.tensors: list[Tensor] = []  # likewise
        self.unwritten: list[Node] = []  # likewise, the node that the tensor's cell has until it is written
        self.guards: list[Guard] = []
        self.watched: list[Watched] = []
        self.tallies: list[tuple[Place, Any, Place]] = []  # a place, its list's length or its number, and the inner one
        self.containers: list[tuple[Any, Any, list[Any]]] = []  # a list or dict, its copy, and that one's contents
        self.originals: dict[int, Any] = {}  # by the stand-in's id
        self._given: dict[Any, Any] = {}  # by the original's id
        self._globals: dict[int, tuple[dict[str, Any], set[str]]] = {}

    def read(self, value: Any, label: str, static: bool) -> tuple[Form, Iterator[Tensor]]:
        """The form, and a slot for each new array or number."""
        form, first = self.reading.form(value, label, static), len(self.slots)
        for leaf in self.reading.values[first:]:
            kind, *facts = Reading().form(leaf, label)
            if kind is ARRAY:
                slot = slots.slot(facts[0], facts[2], facts[1], label)
            else:
                slot = slots.slot((), np.dtype(facts[0]), None, label, weak=isinstance(facts[0], type))
            slot.place = leaf._place if type(leaf) is Tensor else ANYWHERE
            self.slots.append(slot)
            self.tensors.append(self._note(leaf, _in_memory_order(slot)) if kind is ARRAY else wrap(slot))
            self.unwritten.append(self.tensors[-1]._base_node)
        return form, iter(self.tensors[first:])

    def substitute(self, value: Any, form: Form, tensors: Iterator[Tensor]) -> Any:
        if form[0] is ARRAY or form[0] is NUMBER:
            return next(tensors)
        if form[0] is SEEN:
            return self._given.get(id(value), value)
        if form[0] is not CONTAINER:
            return self.of_object(value) if form[0] is OBJECT else value
        items = zip(forms.items_of(value), form[3], strict=True)
        given = forms.like(value, [self.substitute(item, own, tensors) for item, own in items])
        if not isinstance(value, tuple):
            self.containers.append((value, self._note(value, given), forms.contents_of(given)))
        return given

    def of_object(self, value: Any) -> Any:
        if id(value) in self._given or id(value) in self.originals:
            return self._given.get(id(value), value)
        kind = type(value)
        if kind is MethodType:
            return MethodType(self.of_object(value.__func__), self.of_object(value.__self__))
        if kind is functools.partial:
            function, arguments, keywords = (self._part(value, name) for name in ("func", "args", "keywords"))
            return self._note(value, functools.partial(function, *arguments, **keywords))
        if kind is FunctionType:
            return self._of_function(value) if package_of(value) in self.survey.packages else value
        return self._of_instance(value) if self.survey.is_own(value) else value

    def _note(self, original: Any, given: Any) -> Any:
        self._given[id(original)], self.originals[id(given)] = given, original
        return given

    def _follow(self, place: Place) -> tuple[Any, Any]:
        """Guard a place. The result is its value, and the stand-in for that."""
        if not _is_followed(value := place.read()):
            self.guards.append(Guard(place, None, value))
            return value, stand_in_for(self.of_object(value))
        form, tensors = self.read(value, place.name, static=True)
        self.guards.append(Guard(place, form, None))
        return value, self.substitute(value, form, tensors)

    def _part(self, owner: Any, name: str) -> Any:
        """One that is never assigned, so that only arrays in it need a guard."""
        value = getattr(owner, name)
        is_fixed = all([forms.constant_form(leaf) for leaf in forms.leaves_of(value)])
        return value if is_fixed else self._follow(places.in_object(owner, name))[1]

    def _mirror(self, place: Place, inner: Place) -> None:
        if type(value := place.read()) in (int, list, dict) and self.survey.is_only_tallied(place.name):
            self.tallies.append((place, len(value) if type(value) is list else value, inner))
            return inner.write(value)
        original, given = self._follow(place)
        if given is not inner.read():
            inner.write(given)
        self.watched.append(Watched(place, original, inner, given))

    def _of_function(self, function: Any) -> Any:
        code, real = function.__code__, function.__globals__
        variables, followed = self._globals.setdefault(
            id(real), ({"isinstance": stand_in_for(isinstance), **real}, set())
        )
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        unseen = {name: cell for name, cell in cells.items() if id(cell) not in self._given}
        for cell in unseen.values():
            self._note(cell, CellType())
        closure = tuple([self._given[id(cell)] for cell in cells.values()])
        made = self._note(function, FunctionType(code, variables, None, None, closure))
        made.__defaults__, made.__kwdefaults__ = (
            self._part(function, name) for name in ("__defaults__", "__kwdefaults__")
        )
        made.__dict__ = function.__dict__
        for name, cell in unseen.items():
            self._mirror(places.in_cell(cell, name), places.in_cell(self._given[id(cell)], name))
        for name in sorted(places.uses(code).globals):
            if name not in followed and (name in real or name not in function.__builtins__):
                followed.add(name)
                self._mirror(places.in_dictionary(real, name), places.in_dictionary(variables, name))
        return made

    def _of_instance(self, instance: Any) -> Any:
        found = [places.in_object(instance, name) for name in self.survey.data_of(instance)]
        # One that holds only constants keeps its identity.
        is_copied = any([(value := place.read()) is not MISSING and not forms.constant_form(value) for place in found])
        made = self._note(instance, copy.copy(instance) if is_copied else instance)
        for place in found:
            self._mirror(place, places.in_object(made, place.name))
        return made


def _in_memory_order(slot: Node) -> Tensor:
    """With the strides of a dense array in any order of axes, so that the same reshapes are views as in NumPy."""
    order = sorted(range(len(slot.shape)), key=lambda axis: -slot.detail.strides[axis])
    if order == sorted(order) or not is_dense(slot, order):
        return wrap_array(slot)
    return wrap(build.view(slot, permute(row_major(slot.shape), order))).transpose(np.argsort(order).tolist())


def is_dense(slot: Node, order: Sequence[int]) -> bool:
    shape, strides, _ = permute(Layout(slot.shape, slot.detail.strides, 0), order)
    return is_row_major(shape, strides, slot.dtype)
