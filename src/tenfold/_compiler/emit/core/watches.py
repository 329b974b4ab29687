"""The outside objects that a region reads: its inputs, globals, cells and attributes.

Every read of the outside world goes through this table, which the run-time library checks on entry and after any
Python code. A name that the region assigns, or that was seen to change under it, is volatile: it is read at each use.
"""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import Any

from tenfold._compiler.frontend.kinds import MISSING, class_attribute
from tenfold._compiler.native import layout, linking


@dataclass(eq=False)
class OutsideRead:
    """One watch: how to find an outside object from its parent, and what must stay true of it."""

    how: int  # one of the ways of finding it in `layout`, such as GLOBAL or ITEM
    parent: int  # the number of the watch whose object it is found in
    key: Any
    sample: Any  # the object at the time of compiling
    name: str  # what the user calls it
    is_pinned: bool = False  # whether it must be the very object that the sample is
    tag: int = 0  # if not 0, the object is captured in a slot on entry, and must have this tag


class Watches:
    """A region's table of watches. A watch's number is its position in the table."""

    def __init__(self) -> None:
        self.rows = [OutsideRead(layout.CONTEXT, 0, linking.ERROR_STATE, None, "NumPy's error state")]
        self._numbers: dict[tuple[int, int, Any], int] = {}

    def __getitem__(self, number: int) -> OutsideRead:
        return self.rows[number]

    def add(self, how: int, parent: int, key: Any, sample: Any, name: str = "", pin: bool = False) -> int:
        """The number of the watch for this read, which is added if it is new."""
        identity = (how, parent, id(key) if how == layout.FIXED else key)
        if (number := self._numbers.get(identity)) is None:
            number = self._numbers[identity] = len(self.rows)
            self.rows.append(OutsideRead(how, parent, key, sample, name))
        self.rows[number].is_pinned |= pin or sample is MISSING
        return number

    def fixed(self, value: Any) -> int:
        """Add a watch that always holds this object, to serve as the parent of others."""
        return self.add(layout.FIXED, 0, value, value)

    def getter(self, parent: int, function: str, attribute: str, pin: bool = False) -> int:
        """Watch an attribute through a CPython function that gives a borrowed reference, or NULL for None."""
        sample = getattr(self[parent].sample, attribute)
        key = linking.python_address(function)
        return self.add(layout.GETTER, parent, key, MISSING if sample is None else sample, attribute, pin)

    def class_of(self, parent: int) -> type:
        """The class of a watched object, which is guarded from now on."""
        cls = type(self[parent].sample)
        self.add(layout.FIELD, parent, layout.PYTHON["ob_type"], cls, pin=True)
        return cls

    def look(self, how: int, parent: int, key: Any) -> Any:
        """What the run-time library's `fetch` would find in the parent's sample."""
        owner = self[parent].sample
        match how:
            case layout.GLOBAL:
                return owner.get(key, vars(builtins).get(key, MISSING))
            case layout.KEY:
                return owner.get(key, MISSING)
            case layout.CLASS:
                return class_attribute(owner, key)
            case layout.INSTANCE:
                return object.__getattribute__(owner, "__dict__").get(key, MISSING)
            case layout.ITEM:
                return owner[key] if -len(owner) <= key < len(owner) else MISSING
        try:
            return owner.cell_contents
        except ValueError:
            return MISSING

    def table(self) -> tuple[Any, list[Any]]:
        """The words that the run-time library reads, and the objects that they point to."""
        words, kept = [0], []  # first comes how long a run may last, in nanoseconds, or 0
        for row in self.rows:
            is_object = row.how == layout.FIXED or type(row.key) is not int
            required = 0 if not row.is_pinned else layout.ABSENT if row.sample is MISSING else id(row.sample)
            words += [row.how, row.parent, id(row.key) if is_object else row.key, required, row.tag, 0, 0]
            kept += [row.key, row.sample if row.is_pinned else None]
        return linking.words(words), kept
