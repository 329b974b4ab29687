"""`x[mask]` with no branch on single elements. NumPy's loop mispredicts at each change from true to false."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from tenfold._backends.cpu import jit
from tenfold._backends.cpu.allocator import owned
from tenfold._base.buffers import address_of
from tenfold._base.dtypes import Array
from tenfold._base.locks import lock

_WORD = 8  # elements that are taken together, unless their part of the mask is all false or all true


def _element(number: int, kind: str) -> str:
    """LLVM text for one element of a word. It is always stored, and the next overwrites it if it was not selected."""
    return f"""
  %from{number} = getelementptr {kind}, ptr %source, i64 {number}
  %value{number} = load {kind}, ptr %from{number}, align 1
  %to{number} = getelementptr {kind}, ptr %out, i64 %count{number}
  store {kind} %value{number}, ptr %to{number}, align 1
  %bits{number} = and i64 %word, {0xFF << 8 * number if number < 7 else -1 << 56}
  %true{number} = icmp ne i64 %bits{number}, 0
  %step{number} = zext i1 %true{number} to i64
  %count{number + 1} = add i64 %count{number}, %step{number}"""


def _source(kind: str) -> str:
    """LLVM text for the loop. It stops before a word could overrun either array, and stores how far it got in each."""
    return f"""
define void @compact(ptr %out, ptr %values, ptr %mask, ptr %limits) nounwind {{
entry:
  %room.at = getelementptr i64, ptr %limits, i64 1
  %size = load i64, ptr %limits
  %room = load i64, ptr %room.at
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %look], [%next, %whole], [%next, %mixed]
  %count0 = phi i64 [0, %entry], [%count0, %look], [%most, %whole], [%count{_WORD}, %mixed]
  %next = add i64 %index, {_WORD}
  %most = add i64 %count0, {_WORD}
  %has.input = icmp sle i64 %next, %size
  %has.room = icmp sle i64 %most, %room
  %goes.on = and i1 %has.input, %has.room
  br i1 %goes.on, label %look, label %done
look:
  %word.at = getelementptr i8, ptr %mask, i64 %index
  %word = load i64, ptr %word.at, align 1
  %source = getelementptr {kind}, ptr %values, i64 %index
  switch i64 %word, label %mixed [i64 0, label %test  i64 {0x0101010101010101}, label %whole]
whole:
  %target = getelementptr {kind}, ptr %out, i64 %count0
  %all = load <{_WORD} x {kind}>, ptr %source, align 1
  store <{_WORD} x {kind}> %all, ptr %target, align 1
  br label %test
mixed:{"".join([_element(number, kind) for number in range(_WORD)])}
  br label %test
done:
  store i64 %index, ptr %limits
  store i64 %count0, ptr %room.at
  ret void
}}
"""


@functools.cache
def _function(itemsize: int) -> tuple[Any, Any]:
    with lock:
        code = jit.Unit(lambda: (_source(f"i{8 * itemsize}"), ["compact"]), is_kernel=False).code
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(code.addresses[0]), code


def compact(values: Array, mask: Array) -> Array:
    """`values[mask]`, for row-major arrays of the same shape."""
    values, mask = values.reshape(-1), mask.reshape(-1)
    out = owned((int(np.count_nonzero(mask)),), values.dtype)
    limits = (ctypes.c_int64 * 2)(len(values), len(out))
    _function(values.itemsize)[0](address_of(out), address_of(values), address_of(mask), limits)
    rest = values[limits[0] :][mask[limits[0] :]]
    if limits[1] + len(rest) != len(out):  # another thread has changed the mask
        return values[mask]
    out[limits[1] :] = rest
    return out
