"""What the body sees while it is traced: slots in place of arrays, and copies of whatever holds those.

Functions, modules' variables and objects are copied rather than changed, so other threads never meet a slot.
"""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tenfold._api.fuse.names import MOST_ITEMS, package_of, search
from tenfold._api.skeletons import forms, places
from tenfold._api.skeletons.forms import ARRAY, ARRAYS, CONTAINER, NUMBER, OBJECT, SEEN, Form, Reading
from tenfold._api.skeletons.places import MISSING, Place
from tenfold._api.tensor import Tensor, are_traced, wrap, wrap_array
from tenfold._base import dtypes
from tenfold._graph import slots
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
        self.slots: list[Node] = []  # for each of the reading's values
        self.tensors: list[Tensor] = []  # likewise
        self.guards: list[Guard] = []
        self.watched: list[Watched] = []
        self.containers: list[tuple[Any, Any, list[Any]]] = []  # a list or dict, its copy, and that one's contents
        self.originals: dict[int, Any] = {}  # by the stand-in's id
        self.generators: list[Any] = []  # NumPy's
        self.codes: set[CodeType] = set()
        self.attributes: set[str] = set()
        self._given: dict[Any, Any] = {}  # by the original's id
        self._packages: set[str] = set()
        self._globals: dict[int, tuple[dict[str, Any], set[str]]] = {}

    def survey(self, function: Any, objects: list[Any]) -> None:
        """Learn which attributes a call may read. It comes before any stand-in for the function or these objects."""
        self._packages.add(package := package_of(function))
        self.attributes |= search(function, package, objects)[1]

    def read(self, value: Any, label: str, static: bool) -> tuple[Form, Iterator[Tensor]]:
        """The form, and a slot for each new array or number."""
        form, first = self.reading.form(value, label, static), len(self.slots)
        for leaf in self.reading.values[first:]:
            kind, *facts = Reading().form(leaf, label)
            if kind is ARRAY:
                self.slots.append(slots.slot(facts[0], facts[2], facts[1], label))
                self.tensors.append(self._note(leaf, wrap_array(self.slots[-1])))
            else:
                self.slots.append(slots.slot((), np.dtype(facts[0]), None, label, weak=isinstance(facts[0], type)))
                self.tensors.append(wrap(self.slots[-1]))
        return form, iter(self.tensors[first:])

    def substitute(self, value: Any, form: Form, tensors: Iterator[Tensor], is_argument: bool) -> Any:
        if form[0] is ARRAY or form[0] is NUMBER:
            return next(tensors)
        if form[0] is SEEN:
            return self._given.get(id(value), value)
        if form[0] is not CONTAINER:
            return self.of_object(value) if form[0] is OBJECT else value
        old = forms.items_of(value)
        new = [self.substitute(item, own, tensors, is_argument) for item, own in zip(old, form[3], strict=True)]
        if not is_argument and forms.are_same(old, new):
            return value
        given = forms.like(value, new)
        if not isinstance(value, tuple):
            self.containers.append((value, self._note(value, given), forms.contents_of(given)))
        return given

    def of_object(self, value: Any) -> Any:
        if id(value) in self._given or id(value) in self.originals:
            return self._given.get(id(value), value)
        kind = type(value)
        if kind is MethodType:
            return MethodType(self.of_object(value.__func__), self.of_object(value.__self__))
        if kind is FunctionType:
            return self._of_function(value) if package_of(value) in self._packages else value
        if (random := sys.modules.get("numpy.random")) and kind in (random.Generator, random.RandomState):
            self.generators.append(value)
        is_own = kind is SimpleNamespace or any([package_of(base) in self._packages for base in kind.__mro__[:-1]])
        return self._of_instance(value) if is_own and not isinstance(value, type) else value

    def _note(self, original: Any, given: Any) -> Any:
        self._given[id(original)], self.originals[id(given)] = given, original
        return given

    def _follow(self, place: Place) -> tuple[Any, Any]:
        """Guard a place. The result is its value, and the stand-in for that."""
        if not _is_followed(value := place.read()):
            self.guards.append(Guard(place, None, value))
            return value, self.of_object(value)
        form, tensors = self.read(value, place.name, static=True)
        self.guards.append(Guard(place, form, None))
        return value, self.substitute(value, form, tensors, is_argument=False)

    def _mirror(self, place: Place, inner: Place) -> None:
        original, given = self._follow(place)
        if given is not MISSING:
            inner.write(given)
        self.watched.append(Watched(place, original, inner, given))

    def _of_function(self, function: Any) -> Any:
        code, real = function.__code__, function.__globals__
        self.codes.add(code)
        variables, followed = self._globals.setdefault(id(real), (real.copy(), set()))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        unseen = {name: cell for name, cell in cells.items() if id(cell) not in self._given}
        for cell in unseen.values():
            self._note(cell, CellType())
        closure = tuple([self._given[id(cell)] for cell in cells.values()])
        made = self._note(function, FunctionType(code, variables, None, function.__defaults__, closure))
        made.__kwdefaults__, made.__dict__ = function.__kwdefaults__, function.__dict__
        for name, cell in unseen.items():
            self._mirror(places.in_cell(cell, name), places.in_cell(self._given[id(cell)], name))
        for name in sorted(places.uses(code).globals):
            if name not in followed and (name in real or name not in function.__builtins__):
                followed.add(name)
                self._mirror(places.in_dictionary(real, name), places.in_dictionary(variables, name))
        return made

    def _of_instance(self, instance: Any) -> Any:
        self._note(instance, instance)  # for an object that leads back to itself
        found = []
        for name in sorted({*self.attributes, "__call__"}):
            member = inspect.getattr_static(instance, name, MISSING)
            if type(member) is MemberDescriptorType or name in getattr(instance, "__dict__", ()):
                is_data = True
            else:
                body = inspect.unwrap(getattr(member, "fget", member))
                self.codes.update([body.__code__] if isinstance(body, FunctionType) else ())
                is_data = not hasattr(member, "__get__") and not name.startswith("__")
            if is_data and not (member is MISSING and hasattr(type(instance), "__getattr__")):
                found.append((place := places.in_object(instance, name), *self._follow(place)))
        # It is copied only if it must be, so that the body's other changes to it are not lost.
        changed = [(place.name, given) for place, original, given in found if given is not original]
        made = self._note(instance, copy.copy(instance)) if changed else instance
        for name, given in changed:
            object.__setattr__(made, name, given)
        self.watched += [Watched(place, old, places.in_object(made, place.name), new) for place, old, new in found]
        return made

    def is_only_counted(self, name: str) -> bool:
        """Whether no traced code reads a variable of this name, except to add a constant to it."""
        return not any([name in places.uses(code).read for code in self.codes])
