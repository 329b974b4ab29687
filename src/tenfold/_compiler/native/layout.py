"""The records that native code reads: CPython's, NumPy's and our own. All offsets are in bytes."""

from __future__ import annotations

import array
import collections
import ctypes
import functools
import sys
import sysconfig
from types import GeneratorType

import numpy as np

MOST_DIMENSIONS = 8
BUFFER_SIZE = 8192  # NumPy's default, in elements
REUSED_BYTES = 256 * 1024  # NumPy computes into a temporary of this size, and may swap the operands to do so
SIZE_CLASSES = 96  # how many sizes of buffer a run keeps pools for

DTYPES = [np.dtype(name) for name in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()]  # noqa: SIM905

# A variable slot is a tag and two words of payload. If the tag is odd, the slot owns the header in the first word.
SLOT_WORDS = 3
SLOT_BYTES = 8 * SLOT_WORDS
EMPTY, OBJECT, CONSTANT, ARRAY, NUMBER, BOOL, INT, FLOAT, COMPLEX, COMPOUND = 0, 1, 2, 3, 4, 6, 8, 10, 12, 14
# An OBJECT of one of these classes has the class's position, counted from 1, in the second byte of its tag.
CONTAINERS = (list, tuple, str, dict, set, array.array, bytes, bytearray, collections.deque)
# The first word is a header that a caller owns, and the second is 0 or a header-like record of a view of it.
BORROWED = 16
# The tags NUMBER and ARRAY have NumPy's type number in their second byte, and ARRAY has the rank in its third.
# COMPOUND has the length in its second byte. Its words are the address of its parts' slots, and the function that
# makes it from them.

# How a watch finds its object, given its parent's. Those up to FIXED have no parent, and are read only on entry.
# VARIABLE is an input that comes in a cell, so that the region can take it out: see `runs.take_over`.
INPUT, VARIABLE, FIXED, GLOBAL, KEY, FIELD, GETTER, INSTANCE, CLASS, ITEM, CONTEXT, CODE = range(12)
ABSENT = 1  # stands for an object that was not found
# A watch's words are: how it finds its object, its parent's number, the key, the object required, the tag required,
# the parent's version at the last look-up, and the object found then.
WATCH_WORDS = 7
# Whether every change to a dict or a class gives it a version that nothing has had before.
HAS_VERSIONS = int(sys.version_info < (3, 13))
IS_WINDOWS = int(sys.platform == "win32")
ANY_TAG = -1

# Why the run-time library gave up.
BAD_SHAPES, FLOATING_POINT, UNUSUAL_LAYOUT, NO_MEMORY, BAD_INDEX, TOO_LONG = 1, 2, 3, 4, 5, 6
FLOATING_POINT_ERROR = "a floating-point error, which NumPy reports"

# The word before the digits of a positive int that has only one. No CPython shares an int above `SHARED_INTS`.
ONE_DIGIT, DIGIT_BASE, SHARED_INTS = 1 if sys.version_info < (3, 12) else 8, 1 << 30, 1024

# A double's bits without the sign, and those of infinity.
MAGNITUDE, INFINITY = 0x7FFF_FFFF_FFFF_FFFF, 0x7FF0_0000_0000_0000
WRITEABLE, OWNS_DATA, ALIGNED, WARNS_ON_WRITE = 0x400, 0x4, 0x100, 1 << 31  # an ndarray's flags

SPARE_RUNS = ctypes.c_int64()  # the address of the first run that is not in use
RECENT_NUMBERS = (ctypes.c_int64 * 512)()  # 256 pairs of a number's object and its bits, by a hash of the bits
SHARED_TURNS = ctypes.c_int64()  # counts the turns that have run on the pool
BOXES = ctypes.c_int64()  # counts the objects that native code has made, held or looked into


def _record(names: str) -> dict[str, int]:
    """The offset of each field, in a record of one word for each name."""
    return {name: 8 * index for index, name in enumerate(names.split())}


# A header holds an object, an array, or both. `shape` and `strides` are stored in it, not pointed to.
HEADER = _record("count next chain object parent buffer size_class data ndim type_number writable shape")
HEADER["strides"] = HEADER["shape"] + 8 * MOST_DIMENSIONS
HEADER_BYTES = HEADER["strides"] + 8 * MOST_DIMENSIONS
# A run is one call of a region. `dicts` and `pools` are stored in it too.
RUN = _record(
    "next_run spare headers temporaries thread needed deadline errors why error outcome "
    "watches watch_count watched watch_slots pooled depth fuel lock started workers is_task has_finalised dicts"
)
RUN["pools"] = RUN["dicts"] + 64
RUN_BYTES = RUN["pools"] + 8 * SIZE_CLASSES
PYTHON = {
    **{"ob_type": 8, "ob_size": 16, "ob_item": 24, "ob_value": 16, "ob_imag": 24, "tuple_items": tuple.__basicsize__},
    **{"ob_refcnt": 0, "dict_keys": 32, "dict_values": 40, "key_count": 24},
    **{"type_traverse": 184, "type_weak_offset": 208, "type_finaliser": 392},
    **{"dict_version": 24, "type_order": 344, "type_version": 384, "code_constants": 24, "code_names": 32},
    **{"array_data": 16, "array_ndim": 24, "array_shape": 32, "array_strides": 40, "array_descr": 56},
    **{
        "array_base": 48,
        "array_flags": 64,
        "array_handler": 88,
        "descr_order": 26,
        "descr_number": 28,
        "descr_itemsize": 40,
        "descr_metadata": 56,
    },
}
FIELDS = {**HEADER, **RUN, **PYTHON, **_record("tag first second")}
IN_LINE = frozenset(("shape", "strides", "dicts", "pools", "tuple_items"))  # reading these gives their address


def peek(address: int, kind: type[ctypes.c_int64 | ctypes.c_int32] = ctypes.c_int64) -> int:
    return kind.from_address(address).value


@functools.cache
def is_as_expected() -> bool:
    """Whether this Python and NumPy lay their objects out as above. If not, nothing is compiled."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little":
        return False
    if sysconfig.get_config_var("Py_GIL_DISABLED") or object.__basicsize__ != 16:
        return False
    array, items, number = np.zeros((3, 5), np.int32), [None], np.int64(77)
    pair, at, descr = (items, array), id(array), id(array.dtype)
    return (
        peek(at + PYTHON["array_data"]) == array.ctypes.data
        and peek(at + PYTHON["array_descr"]) == descr
        and peek(id(row := array[0]) + PYTHON["array_base"]) == id(row.base)
        and peek(at + PYTHON["array_ndim"], ctypes.c_int32) == 2
        and peek(at + PYTHON["array_flags"], ctypes.c_int32) == array.flags.num
        and peek(peek(at + PYTHON["array_shape"]) + 8) == 5
        and peek(peek(at + PYTHON["array_strides"])) == 20
        and np.ndarray.__basicsize__ >= PYTHON["array_handler"] + 8
        and peek(descr + PYTHON["descr_number"], ctypes.c_int32) == array.dtype.num
        and peek(descr + PYTHON["descr_itemsize"]) == 4
        and peek(descr + PYTHON["descr_metadata"]) == 0
        and peek(id(number) + PYTHON["ob_value"]) == 77
        and peek(id(largest := DIGIT_BASE - 1) + PYTHON["ob_size"]) == ONE_DIGIT
        and peek(id(largest) + 24, ctypes.c_int32) == largest
        and peek(id(pair) + PYTHON["tuple_items"] + 8) == at
        and peek(peek(id(items) + PYTHON["ob_item"])) == id(None)
        and peek(id(code := peek.__code__) + PYTHON["code_constants"]) == id(code.co_consts)
        and peek(id(code) + PYTHON["code_names"]) == id(code.co_names)
        and peek(id(bool) + PYTHON["type_order"]) == id(bool.__mro__)
        and peek(id(np.ndarray) + PYTHON["type_weak_offset"]) == np.ndarray.__weakrefoffset__
        and [bool(peek(id(cls) + PYTHON["type_finaliser"])) for cls in (GeneratorType, list)] == [True, False]
        and (not HAS_VERSIONS or _are_versions_as_expected())
    )


def _are_versions_as_expected() -> bool:
    names, cls, seen = dict[str, int](), type("Sample", (), {}), set()
    for number in range(2):
        names["x"] = cls.x = number  # type: ignore[attr-defined]
        hasattr(cls, "x")  # a look-up gives the class a version
        seen |= {(0, peek(id(names) + PYTHON["dict_version"])), (1, peek(id(cls) + PYTHON["type_version"]))}
    return len(seen) == 4
