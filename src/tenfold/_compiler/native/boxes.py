"""Run-time library: converting between Python objects and variable slots. All of these need the GIL.

To capture an object is to put its value in a slot. To box a slot is to make an object of its value.
"""

from __future__ import annotations

from tenfold._compiler.native.layout import (
    ALIGNED,
    ARRAY,
    BOOL,
    BORROWED,
    COMPLEX,
    COMPOUND,
    CONSTANT,
    CONTAINERS,
    DIGIT_BASE,
    EMPTY,
    FLOAT,
    INFINITY,
    INT,
    MAGNITUDE,
    MOST_DIMENSIONS,
    NUMBER,
    OBJECT,
    ONE_DIGIT,
    OWNS_DATA,
    REUSED_BYTES,
    SHARED_INTS,
    SLOT_BYTES,
    WARNS_ON_WRITE,
    WRITEABLE,
)
from tenfold._compiler.native.lowlevel import Word, as_double, c, inline, int32, load8, load32, stack, store32
from tenfold._compiler.native.memory import capacity, drop, hold, new_header, new_view

TYPE_NUMBERS = 24
CONTAINER_COUNT = len(CONTAINERS)
SWAPPED = ord(">")  # the byte order of a dtype that is not native


@inline
def native_type_number(array: Word) -> Word:
    """An ndarray's type number, or -1 if native code does not handle its dtype or flags."""
    descr, flags = array.array_descr, load32(array + 64)
    number = load32(descr + 28)
    if number >= TYPE_NUMBERS or not c.descriptors[number] or load8(descr + 26) == SWAPPED or descr.descr_metadata:
        return -1
    return number if flags & (ALIGNED | WARNS_ON_WRITE) == ALIGNED else -1


def axisless_type(value: Word) -> Word:
    """The type number of an array with no axes, or else -1."""
    if value.ob_type != c.ndarray or load32(value + 24):
        return -1
    return native_type_number(value)


def capture_object(run: Word, slot: Word, value: Word) -> Word:
    """Put any object in a slot with the tag OBJECT. The slot borrows a temporary header, as after `capture`."""
    header = new_header(run)
    c.Py_IncRef(value)
    header.object, slot.tag, slot.first = value, OBJECT, header
    return header


@inline
def _recent(bits: Word) -> Word:
    """The address of the entry of `layout.RECENT_NUMBERS` for a number."""
    return c.recent_numbers + 16 * ((bits ^ bits >> 56 ^ bits >> 48 ^ bits >> 40 ^ bits >> 8) & 255)


def remember(value: Word, bits: Word) -> Word:
    """Note the object of a number that is being unboxed, so that one that is only passed on stays itself."""
    entry = _recent(bits)
    old = entry[0]
    if old != value:
        c.Py_IncRef(value)
        entry[0], entry[1] = value, bits
        c.Py_DecRef(old)


@inline
def recall(kind: Word, bits: Word) -> Word:
    """A new reference to the remembered object with this type and value, or else 0."""
    entry = _recent(bits)
    value = entry[0]
    if not value or entry[1] != bits or value.ob_type != kind:
        return 0
    c.Py_IncRef(value)
    return value


@inline
def overwrite(old: Word, slot: Word) -> Word:
    """Reuse the object of a number for the one that replaces it, if it would be freed. It gives 0 if it cannot."""
    kind, tag, bits, before = old.ob_type, slot.tag, slot.first, 0
    if tag == FLOAT and kind == c.float_type:
        before = old.ob_value
    elif tag == INT and kind == c.int_type and old.ob_size == ONE_DIGIT and bits > SHARED_INTS and bits < DIGIT_BASE:
        before = load32(old + 24)
    elif tag & 255 == NUMBER and kind == c.scalar_types[tag >> 8] and c.itemsizes[tag >> 8] == 8:
        before = old.ob_value
    else:
        return 0
    entry = _recent(bits)
    if entry[1] == bits and entry[0]:  # `box` may have the new number's own object
        return 0
    if old.ob_refcnt != 1:
        entry = _recent(before)
        if old.ob_refcnt != 2 or entry[0] != old:
            return 0
        entry[0], old.ob_refcnt = 0, 1
    if tag == INT:
        store32(old + 24, bits)
    else:
        old.ob_value = bits
    return 1


def capture(run: Word, slot: Word, value: Word) -> Word:
    """Put an object in a slot, with the tag of its kind. This must agree with `kinds.kind_of`."""
    kind = value.ob_type
    if kind == c.float_type and value.ob_value & MAGNITUDE <= INFINITY:
        slot.tag, slot.first = FLOAT, value.ob_value
        return remember(value, slot.first)
    if kind == c.int_type:
        overflow = stack(1)
        slot.tag, slot.first = INT, c.PyLong_AsLongLongAndOverflow(value, overflow)
        if not int32(overflow[0]):
            return remember(value, slot.first)
    elif kind == c.ndarray:
        ndim, number = load32(value + 24), native_type_number(value)
        if number >= 0 and ndim > 0 and ndim <= MOST_DIMENSIONS:
            header = capture_object(run, slot, value)
            header.data, header.ndim, header.type_number = value.array_data, ndim, number
            header.writable = load32(value + 64) & WRITEABLE != 0
            for axis in range(ndim):
                header.shape[axis], header.strides[axis] = value.array_shape[axis], value.array_strides[axis]
            slot.tag = ARRAY | number << 8 | ndim << 16
            return 0
    elif kind == c.bool_type:
        slot.tag, slot.first = BOOL, value == c.true_object
        return 0
    elif kind == c.complex_type:
        slot.tag, slot.first, slot.second = COMPLEX, value.ob_value, value.ob_imag
        return 0
    elif value == c.none_object or value == c.unbound_object:
        slot.tag, slot.first = CONSTANT if value == c.none_object else EMPTY, value
        return 0
    else:
        for index in range(CONTAINER_COUNT):
            if kind == c.container_types[index]:
                capture_object(run, slot, value)
                slot.tag = OBJECT | (index + 1) << 8
                return 0
        for number in range(TYPE_NUMBERS):
            if kind == c.scalar_types[number]:
                slot.tag, slot.first = NUMBER | number << 8, value.ob_value
                if c.itemsizes[number] > 8:
                    slot.second = value.ob_imag
                    return 0
                return remember(value, slot.first << 64 - 8 * c.itemsizes[number])
    capture_object(run, slot, value)


def box_header(run: Word, header: Word) -> Word:
    """A borrowed reference to a header's object. An ndarray is made only once, so aliases stay the same object."""
    if header.object:
        return header.object
    descr = c.descriptors[header.type_number]
    c.Py_IncRef(descr)
    flags = WRITEABLE if header.writable else 0
    array = c.PyArray_NewFromDescr(c.ndarray, descr, header.ndim, header.shape, header.strides, header.data, flags, 0)
    if not array:
        return c.none_object  # with MemoryError set
    if header.buffer:
        c.Py_IncRef(c.handler)
        array.array_handler, header.buffer = c.handler, 0
        store32(array + 64, load32(array + 64) | OWNS_DATA)
    else:
        base = box_header(run, header.parent)
        c.Py_IncRef(base)
        c.PyArray_SetBaseObject(array, base)
    header.object = array
    return array


def copy_view(run: Word, source: Word, record: Word) -> Word:
    header = new_view(run, source, record.ndim, record.type_number)
    header.data = record.data
    for axis in range(record.ndim):
        header.shape[axis], header.strides[axis] = record.shape[axis], record.strides[axis]
    return header


def box(run: Word, slot: Word) -> Word:
    """A new reference to an object that has a slot's value."""
    hold(run)
    kind, value = slot.tag & 255, 0
    c.box_count[0] += 1
    if kind == FLOAT:
        value = recall(c.float_type, slot.first)
        if not value:
            value = c.PyFloat_FromDouble(as_double(slot.first))
    elif kind == INT:
        value = recall(c.int_type, slot.first)
        if not value:
            value = c.PyLong_FromLongLong(slot.first)
    elif kind == NUMBER:
        size = c.itemsizes[slot.tag >> 8]
        if size <= 8:
            value = recall(c.scalar_types[slot.tag >> 8], slot.first << 64 - 8 * size)
        if not value:
            value = c.PyArray_Scalar(slot + 8, c.descriptors[slot.tag >> 8], 0)
    elif kind == COMPLEX:
        value = c.PyComplex_FromDoubles(as_double(slot.first), as_double(slot.second))
    elif kind == COMPOUND and slot.second == c.list_type:
        value = c.PyList_New(slot.tag >> 8)
        for index in range(slot.tag >> 8 if value else 0):
            value.ob_item[index] = box(run, slot.first + SLOT_BYTES * index)
    elif kind == COMPOUND:
        value = box_all(run, slot.first, slot.tag >> 8)
        if slot.second:
            parts = value  # no maker is written in Python, where a signal's handler could raise
            if slot.second == c.walk_type:
                value = c.PyObject_CallOneArg(slot.second, parts)
            else:
                value = c.PyObject_Call(slot.second, parts, 0)
            c.Py_DecRef(parts)
    else:
        if kind == BORROWED and slot.second:
            value = box_header(run, copy_view(run, slot.first, slot.second))
        elif kind & 1 or kind == BORROWED:
            value = box_header(run, slot.first)
        elif kind == BOOL:
            value = c.true_object if slot.first & 1 else c.false_object
        else:
            value = slot.first if kind == CONSTANT else c.unbound_object
        c.Py_IncRef(value)
    if not value:
        value = c.none_object  # with MemoryError set
        c.Py_IncRef(value)
    return value


def box_all(run: Word, slots: Word, count: Word) -> Word:
    values = c.PyTuple_New(count)
    for index in range(count):
        values.tuple_items[index] = box(run, slots + SLOT_BYTES * index)
    return values


def is_unchanged(header: Word) -> Word:
    """Whether a header still matches its ndarray, whose shape, dtype and flags Python code can assign to."""
    array = header.object
    if array.array_data != header.data or load32(array + 24) != header.ndim:
        return 0
    if native_type_number(array) != header.type_number or (load32(array + 64) & WRITEABLE != 0) != header.writable:
        return 0
    for axis in range(header.ndim):
        if array.array_shape[axis] != header.shape[axis] or array.array_strides[axis] != header.strides[axis]:
            return 0
    return 1


def append(run: Word, items: Word, slot: Word) -> Word:
    value = box(run, slot)
    failed = int32(c.PyList_Append(items, value))
    c.Py_DecRef(value)
    if failed:
        c.PyErr_Clear()
    return failed == 0


def replace_item(run: Word, items: Word, index: Word, slot: Word) -> Word:
    if not overwrite(items.ob_item[index], slot):
        value = box(run, slot)
        if index < items.ob_size:  # boxing can start a collection, whose finalisers may change the list
            value, items.ob_item[index] = items.ob_item[index], value
        drop(run, value)


def replace_entry(run: Word, entries: Word, slots: Word) -> Word:
    """Store in a dict, given the slots of a key and a value. It gives 0 if that fails, and has then done nothing."""
    key, value = box(run, slots), box(run, slots + SLOT_BYTES)
    old = c.PyDict_GetItem(entries, key)
    c.Py_IncRef(old)
    failed = int32(c.PyDict_SetItem(entries, key, value))
    if failed:
        c.PyErr_Clear()
    c.Py_DecRef(key)
    c.Py_DecRef(value)
    drop(run, old)
    return failed == 0


def character(run: Word, text: Word, index: Word) -> Word:
    """A temporary header for `text[index]`."""
    header = new_header(run)
    header.object = c.PyUnicode_FromOrdinal(c.PyUnicode_ReadChar(text, index))
    return header


def are_equal_texts(left: Word, right: Word) -> Word:
    if left == right:
        return 1
    return int32(c.PyUnicode_Compare(left, right)) == 0


def may_be_reused(slot: Word) -> Word:
    """Whether NumPy would compute an operator's result into this value, if nothing else referred to it."""
    if not slot.tag & 1 or slot.first.parent:
        return 0
    header = slot.first
    if not header.object:
        return capacity(header.size_class) >= REUSED_BYTES
    array = header.object
    if array.ob_type != c.ndarray or not load32(array + 64) & OWNS_DATA:
        return 0
    nbytes = array.array_descr.descr_itemsize
    for axis in range(load32(array + 24)):
        nbytes *= array.array_shape[axis]
    return nbytes >= REUSED_BYTES
