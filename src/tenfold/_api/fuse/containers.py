"""Swapping the arrays inside tuples, lists and dicts for tensors, and back.

The body gets a copy of any container that holds an array, so other threads never see tensors in the caller's.
What it changes in a copy is changed in the original afterwards.
"""

from __future__ import annotations

import copy
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

ATOMS = frozenset([type(None), bool, int, float, complex, str, bytes, slice, range, *np.sctypeDict.values()])
_CONTAINERS = (tuple, list, dict)
_PLAIN = frozenset([*_CONTAINERS, OrderedDict, defaultdict])


def is_plain(value: Any) -> bool:
    """Whether a copy can stand in for it. Other subclasses have state and behaviour of their own."""
    return type(value) in _PLAIN or (isinstance(value, tuple) and hasattr(value, "_make"))


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def leaves(values: Iterable[Any], opens_subclasses: bool = False) -> list[Any]:
    """Everything in the values, and in containers among them, that is not a container, a number or a string."""
    found, seen = [], set()
    pending = list(values)
    for value in pending:
        if not isinstance(value, _CONTAINERS) or not (opens_subclasses or is_plain(value)):
            if type(value) not in ATOMS:
                found.append(value)
        elif id(value) not in seen:
            seen.add(id(value))
            if not ATOMS.issuperset(map(type, items := _items(value))):
                pending += items
    return found


def _like(original: Any, items: list[Any]) -> Any:
    return original._make(items) if hasattr(original, "_make") else tuple(items)


def _same(left: list[Any], right: list[Any]) -> bool:
    return len(left) == len(right) and all(map(operator.is_, left, right))


class Swaps:
    """One call's stand-ins: tensors for arrays, and copies for the containers that hold them."""

    __slots__ = ("_given", "_mutable", "_originals", "_restored")

    def __init__(self) -> None:
        self._given: dict[int, Any] = {}  # by the original's id
        self._originals: dict[int, Any] = {}  # by the stand-in's id
        self._mutable: list[tuple[Any, Any, list[Any], list[Any]]] = []  # original, given, its first keys and items
        self._restored: dict[int, tuple[Any, Any]] = {}

    def add(self, original: Any, stand_in: Any) -> None:
        self._given[id(original)] = stand_in
        self._originals[id(stand_in)] = original

    def give(self, value: Any) -> Any:
        """What the body sees in place of this argument."""
        if (given := self._given.get(id(value))) is not None:
            return given
        if not isinstance(value, _CONTAINERS) or not is_plain(value):
            return value
        given = self._given[id(value)] = value  # for a container that holds itself
        keys = list(value) if isinstance(value, dict) else []
        old = _items(value)
        new = old if ATOMS.issuperset(map(type, old)) else [self.give(item) for item in old]
        if new is not old and not _same(old, new):
            if isinstance(value, dict):
                given = copy.copy(value)
                given.update(zip(keys, new, strict=True))
            else:
                given = _like(value, new) if isinstance(value, tuple) else new.copy()
            self.add(value, given)
        if not isinstance(value, tuple):
            self._mutable.append((value, given, keys, new))
        return given

    def changed(self) -> list[Any]:
        """The lists and dicts among the arguments that the body has changed, as it saw them."""
        return [
            given
            for _, given, keys, items in self._mutable
            if not _same(items, _items(given)) or (keys and not _same(keys, list(given)))
        ]

    def restore(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        """What the caller sees in place of this value. Lists and dicts are converted in place."""
        if (original := self._originals.get(id(value))) is not None:
            return original
        if not isinstance(value, _CONTAINERS):
            return value if type(value) in ATOMS else convert(value)
        if id(value) not in self._restored:
            self._restored[id(value)] = value, value  # it holds the value, so that the id stays taken
            old = _items(value)
            new = old if ATOMS.issuperset(map(type, old)) else [self.restore(item, convert) for item in old]
            if not isinstance(value, tuple):
                keys = list(value) if isinstance(value, dict) else range(len(old))
                for key, before, after in zip(keys, old, new, strict=True) if new is not old else ():
                    if before is not after:
                        value[key] = after
            elif not _same(old, new):
                self._restored[id(value)] = value, _like(value, new)
        return self._restored[id(value)][1]

    def restore_arguments(self, changed: list[Any], convert: Callable[[Any], Any]) -> None:
        """Make the body's changes in the caller's containers, touching no more of them than it must."""
        changed_ids = set(map(id, changed))
        for original, given, keys, items in self._mutable:
            if id(given) not in changed_ids:
                continue
            if given is original:
                self.restore(given, convert)
            elif isinstance(given, list):
                kept = len(items) if _same(items, given[: len(items)]) else 0
                tail = [self.restore(item, convert) for item in given[kept:]]
                original[len(original) if kept else 0 :] = tail
            else:
                before = dict(zip(keys, items, strict=True))
                if not _same(keys, list(given)[: len(keys)]):
                    original.clear()
                    before.clear()
                for key, item in given.items():
                    if key not in before or before[key] is not item:
                        original[key] = self.restore(item, convert)
