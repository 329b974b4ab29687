"""Run-time library: an array from nested lists and tuples of numbers or arrays, when it has the expected kind."""

from __future__ import annotations

import numpy as np

from tenfold._compiler.native.boxes import native_type_number
from tenfold._compiler.native.elementwise import copy_item
from tenfold._compiler.native.layout import MOST_DIMENSIONS
from tenfold._compiler.native.lowlevel import Word, c, inline, int32, load32, real_of, stack, store8
from tenfold._compiler.native.memory import allocate, hold

BOOLEAN, INT64, FLOAT64 = np.dtype(bool).num, np.dtype(np.int64).num, np.dtype(np.float64).num
# The words of a job: the next element's address, the expected type number, and whether some item has had that type.
TARGET, NUMBER, HAS_TYPE = range(3)


@inline
def items_in(value: Word) -> Word:
    """The address of the items of a list or a tuple, or 0."""
    if value.ob_type == c.list_type:
        return value.ob_item if value.ob_item else 1
    return value.tuple_items if value.ob_type == c.tuple_type else 0


@inline
def put_number(job: Word, value: Word) -> Word:
    """Store a number as the job's next element. It gives 0 if the number does not suit the job's type."""
    kind, number, target = value.ob_type, job[NUMBER], job[TARGET]
    job[TARGET] += c.itemsizes[number]
    if kind == c.scalar_types[number] or (kind == c.float_type and number == FLOAT64):
        copy_item(target, value + 16, c.itemsizes[number])
    elif kind == c.bool_type and number == BOOLEAN:
        store8(target, value == c.true_object)
    elif number != INT64 and number != FLOAT64:
        return 0
    elif kind == c.int_type or kind == c.scalar_types[INT64]:
        word = value.ob_value
        if kind == c.int_type:
            overflow = stack(1)
            word = c.PyLong_AsLongLongAndOverflow(value, overflow)
            if int32(overflow[0]):
                return 0
        target[0] = real_of(word) if number == FLOAT64 else word
        if number == FLOAT64:
            return 1
    else:
        return 0
    job[HAS_TYPE] = 1
    return 1


def put_elements(job: Word, data: Word, ndim: Word, shape: Word, strides: Word) -> Word:
    itemsize = c.itemsizes[job[NUMBER]]
    for index in range(shape[0]):
        if ndim > 1:
            put_elements(job, data + index * strides[0], ndim - 1, shape + 8, strides + 8)
        else:
            copy_item(job[TARGET], data + index * strides[0], itemsize)
            job[TARGET] += itemsize


def put_items(job: Word, value: Word, ndim: Word, shape: Word) -> Word:
    """Store the elements of an array or of nested sequences. It gives 0 if their shape or type is wrong."""
    if value.ob_type == c.ndarray:
        if native_type_number(value) != job[NUMBER] or load32(value + 24) != ndim:
            return 0
        for axis in range(ndim):
            if value.array_shape[axis] != shape[axis]:
                return 0
        put_elements(job, value.array_data, ndim, shape, value.array_strides)
        job[HAS_TYPE] = 1
        return 1
    items = items_in(value)
    if not items or value.ob_size != shape[0]:
        return 0
    for index in range(shape[0]):
        if ndim > 1:
            if not put_items(job, items[index], ndim - 1, shape + 8):
                return 0
        elif not put_number(job, items[index]):
            return 0
    return 1


def gather(run: Word, sequence: Word, number: Word, ndim: Word, is_imposed: Word) -> Word:
    """A new array of a sequence's items, with this type number and rank, or 0.

    Unless the type `is_imposed`, it must be the one that NumPy would choose.
    """
    hold(run)
    shape, job, value, axis = stack(MOST_DIMENSIONS), stack(3), sequence, 0
    while axis < ndim:
        if value.ob_type == c.ndarray and load32(value + 24) == ndim - axis:
            c.memcpy(shape + 8 * axis, value.array_shape, 8 * (ndim - axis))
            break
        if not items_in(value) or (not value.ob_size and ndim > 1):
            return 0
        shape[axis] = value.ob_size
        axis += 1
        if axis < ndim:
            value = items_in(value)[0]
    header = allocate(run, number, ndim, shape, 0, 0)
    if not header:
        return 0
    job[TARGET], job[NUMBER], job[HAS_TYPE] = header.data, number, is_imposed | (shape[0] == 0) & (number == FLOAT64)
    if put_items(job, sequence, ndim, shape) and job[HAS_TYPE]:
        return header
