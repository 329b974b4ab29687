"""Which code a call may run, and so which attributes it may read. None of the user's code is run to find out."""

from __future__ import annotations

import functools
import inspect
import sys
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

from tenfold._api.fuse.names import MOST_ITEMS, Decorated, package_of
from tenfold._api.skeletons import forms, places
from tenfold._api.skeletons.places import MISSING

# Code that names one of these may read attributes that it does not name.
_READ_ANY = frozenset(("getattr", "vars", "copy", "deepcopy", "replace", "asdict", "astuple"))
_READ_ANY_ATTRIBUTES = frozenset(("__dict__", "replace", "asdict", "astuple"))
_NOT_ON_CALLS = frozenset(
    ("__init__", "__post_init__", "__new__", "__repr__", "__str__", "__eq__", "__hash__", "__del__")
)


class Survey:
    def __init__(self) -> None:
        self.codes: set[CodeType] = set()
        self.attributes: set[str] = set()
        self.packages: set[str] = set()
        self.generators: list[Any] = []  # of random numbers, other than tenfold's
        self._reads_any = False
        self._seen: dict[int, Any] = {}
        self._instances: list[Any] = []

    def add(self, function: Any, values: list[Any]) -> None:
        self.packages.add(package_of(function))
        waiting = [function, *values]
        while waiting:
            while waiting:
                if id(value := waiting.pop()) not in self._seen:
                    self._seen[id(value)] = value
                    waiting += self._leads(value)
            # Each new piece of code may name more attributes of the objects so far.
            members = [member for each in self._instances for member in self._members(each)]
            waiting = [member for member in members if id(member) not in self._seen]

    def is_own(self, value: Any) -> bool:
        """Whether it is an instance whose attributes are followed."""
        bases = () if isinstance(value, type) or forms.constant_form(value) else type(value).__mro__[:-1]
        return type(value) is SimpleNamespace or any([package_of(base) in self.packages for base in bases])

    def data_of(self, instance: Any) -> list[str]:
        """The names, in order, of its attributes that are no methods and that the code may read or assign."""
        own, found = getattr(instance, "__dict__", {}), []
        for name in sorted({*self.attributes, *(places.fields_of(instance) if self._reads_any else ())}):
            member = inspect.getattr_static(instance, name, MISSING)
            is_plain = not hasattr(member, "__get__") and not name.startswith("__")
            is_computed = member is MISSING and hasattr(type(instance), "__getattr__")
            if (type(member) is MemberDescriptorType or name in own or is_plain) and not is_computed:
                found.append(name)
        return found

    def is_only_tallied(self, name: str) -> bool:
        """Whether all that the code does with this name is to add 1 to it or to an item of it, or to append to it."""
        uses = list(map(places.uses, self.codes))
        return any([name in each.tallied for each in uses]) and not any([name in each.used for each in uses])

    def _leads(self, value: Any) -> list[Any]:
        if isinstance(value, (MethodType, staticmethod, classmethod)):
            return [value.__func__, getattr(value, "__self__", None)]
        if isinstance(value, functools.partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, (property, functools.cached_property)):
            return [getattr(value, name, None) for name in ("fget", "fset", "func")]
        if isinstance(value, Decorated):
            return [value._function]
        if type(value) is FunctionType:
            return self._named_by(value) if package_of(value) in self.packages else []
        if forms.is_container(value):
            return forms.items_of(value) if len(value) <= MOST_ITEMS else []
        if isinstance(value, _generator_types()):
            self.generators.append(value)
        elif self.is_own(value) or (isinstance(value, type) and package_of(value) in self.packages):
            self._instances.append(value)
        return []

    def _named_by(self, function: FunctionType) -> list[Any]:
        self.codes.add(function.__code__)
        uses = places.uses(function.__code__)
        self.attributes |= uses.attributes
        self._reads_any |= bool(uses.globals & _READ_ANY or uses.attributes & _READ_ANY_ATTRIBUTES)
        cells = [places.in_cell(cell, "").read() for cell in function.__closure__ or ()]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return [*map(function.__globals__.get, uses.globals), *cells, *defaults]

    def _members(self, value: Any) -> list[Any]:
        is_class = isinstance(value, type)
        methods = [
            member
            for base in (value if is_class else type(value)).__mro__[:-1]
            for name, member in vars(base).items()
            if name in self.attributes or (name.startswith("__") and callable(member) and name not in _NOT_ON_CALLS)
        ]
        return methods + ([] if is_class else [getattr(value, name, None) for name in self.data_of(value)])


def _generator_types() -> tuple[type, ...]:
    names = {"numpy.random": ("Generator", "RandomState"), "random": ("Random",)}
    return tuple(
        [getattr(sys.modules[module], name) for module in names if module in sys.modules for name in names[module]]
    )
