"""Run-time library: dicts, slices and objects of plain classes. None of this runs Python code."""

from __future__ import annotations

from tenfold._compiler.native.boxes import box, overwrite
from tenfold._compiler.native.gathering import INT64
from tenfold._compiler.native.instances import ARE_INLINE, IS_TAGGED, NAMES
from tenfold._compiler.native.layout import NO_MEMORY
from tenfold._compiler.native.lowlevel import Word, c, call, inline, int32, load8, stack
from tenfold._compiler.native.memory import drop, give_up, hold, new_header


@inline
def shared_values(owner: Word) -> Word:
    """The array of an instance's values, or 0 if it no longer uses its class's table of names. See `instances`."""
    entries = owner[-3]
    if ARE_INLINE:
        if load8(owner + 19):  # whether the array is in use
            return owner + 24
    elif IS_TAGGED:
        if entries & 1:
            return entries + 1
    elif owner[-4]:
        return owner[-4]
    if entries and entries.dict_keys == (owner.ob_type + NAMES)[0]:
        return entries.dict_values + 8 * ARE_INLINE


@inline
def address_at(owner: Word, place: Word) -> Word:
    """The address of the word that holds the attribute at a place, or 0 if it must be looked up."""
    if place > 0:
        values = shared_values(owner)
        return values + 8 * (place - 1) if values else 0
    return owner - place if place else 0


def get_attribute(owner: Word, name: Word, place: Word) -> Word:
    """A borrowed reference to an attribute, or 0 if there is none."""
    address = address_at(owner, place)
    if address and address[0]:
        return address[0]
    c.box_count[0] += 1
    value = c.PyObject_GenericGetAttr(owner, name)
    if not value:
        c.PyErr_Clear()
    c.Py_DecRef(value)
    return value


def own_attribute(owner: Word, name: Word) -> Word:
    """A borrowed reference to what an object's dict has under a name, or else 0."""
    entries = c.PyObject_GenericGetDict(owner, 0)
    if not entries:
        c.PyErr_Clear()
        return 0
    c.Py_DecRef(entries)
    return c.PyDict_GetItem(entries, name)


def set_attribute(run: Word, owner: Word, name: Word, place: Word, slot: Word) -> Word:
    hold(run)
    address = address_at(owner, place)
    if address:  # noqa: SIM108, since this language evaluates both sides of a conditional expression
        old = address[0]
    else:
        old = own_attribute(owner, name)
    if old and overwrite(old, slot):
        return 0
    c.Py_IncRef(old)
    value = box(run, slot)
    address = address_at(owner, place)  # boxing can start a collection, whose finalisers may change the owner
    if address and address[0] and (place < 0 or not owner[-3] or owner[-3] & 1):  # no dict has to learn of the change
        address[0], value = value, address[0]
    else:
        c.PyObject_GenericSetAttr(owner, name, value)
    c.Py_DecRef(value)
    drop(run, old)


def has_method(owner: Word, name: Word, count: Word, function: Word, bound_to: Word) -> Word:
    """Whether looking up a method gives this function, so that no attribute of the object itself hides it.

    Unless `count` is negative, the first `count` names in the class's table do not include this one.
    """
    if count >= 0 and shared_values(owner) and (owner.ob_type + NAMES)[0].key_count == count:
        return 1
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
