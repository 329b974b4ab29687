"""Run-time library: dicts, slices and objects of plain classes. None of this runs Python code."""

from __future__ import annotations

from tenfold._compiler.native.gathering import INT64
from tenfold._compiler.native.layout import NO_MEMORY
from tenfold._compiler.native.lowlevel import Word, c, call, int32, stack
from tenfold._compiler.native.memory import give_up, hold, new_header


def get_attribute(owner: Word, name: Word) -> Word:
    """A borrowed reference to an attribute, or 0 if there is none."""
    c.box_count[0] += 1
    value = c.PyObject_GenericGetAttr(owner, name)
    if not value:
        c.PyErr_Clear()
    c.Py_DecRef(value)
    return value


def has_method(owner: Word, name: Word, function: Word, bound_to: Word) -> Word:
    """Whether looking up a method gives this function, so that no attribute of the object itself hides it."""
    value = c.PyObject_GenericGetAttr(owner, name)
    if not value:
        c.PyErr_Clear()
        return 0
    is_found = (value == function) & (bound_to == 0)
    if value.ob_type == c.method_type:
        is_found = (c.PyMethod_Function(value) == function) & (c.PyMethod_Self(value) == bound_to)
    c.Py_DecRef(value)
    return is_found


def new_instance(run: Word, cls: Word) -> Word:
    """A temporary header for a new object of the class, whose `__init__` has not run."""
    hold(run)
    header = new_header(run)
    header.object = call(c.new_object, cls, c.empty_tuple, 0)
    if not header.object:
        c.PyErr_Clear()
        return give_up(run, NO_MEMORY)
    return header


def dict_item(entries: Word, position: Word, key: Word) -> Word:
    """The value at a position in a dict, or 0 if its key is not this very object. The position must exist."""
    found = stack(3)
    found[0] = 0
    for _ in range(position + 1):
        c.PyDict_Next(entries, found, found + 8, found + 16)
    return found[2] if found[1] == key else 0


def slice_bounds(value: Word, bounds: Word) -> Word:
    """Store a slice's start, stop and step in `bounds`, with the extremes for None.

    It gives 0 unless each is None, an int or an int64.
    """
    for index in range(3):
        part = (value + 16)[index]
        if part != c.none_object and part.ob_type != c.int_type and part.ob_type != c.scalar_types[INT64]:
            return 0
    if int32(c.PySlice_Unpack(value, bounds, bounds + 8, bounds + 16)):
        c.PyErr_Clear()
        return 0
    return 1
