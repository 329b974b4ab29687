"""Ordinary ndarrays whose memory is recycled, since fresh pages cost more than most kernels that fill them.

NumPy calls the handler (NEP 49) with the GIL held, and a fork holds it too, so the list of idle blocks needs no lock.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
import math
import mmap
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tenfold._backends.cpu import jit
from tenfold._base.buffers import ALIGNMENT, SMALLEST_POOLED
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.locks import lock

MOST_IDLE_BYTES, _MOST_IDLE_BLOCKS = 1 << 27, 64
# A fresh block frees idle blocks of the same total size, so that the peak does not grow. This much may stay idle, for
# sizes that alternate.
LEFT_IDLE_BYTES = 1 << 24
_SMALLEST_HUGE = 1 << 22  # bytes from which a block asks for huge pages, as in NumPy
_SET_HANDLER = 304  # in NumPy's table of C functions, which is part of its stable ABI

# The two words before a block's data are its size and what malloc gave. The state is the number of idle blocks, their
# bytes, and then their addresses, oldest first.
_SOURCE = """
define internal i64 @size_of(ptr %data) nounwind noinline {
  %at = getelementptr i64, ptr %data, i64 -2
  %size = load i64, ptr %at
  ret i64 %size
}

define internal void @release(ptr %data) nounwind {
  %at = getelementptr ptr, ptr %data, i64 -1
  %block = load ptr, ptr %at
  call void @free(ptr %block)
  ret void
}

define internal ptr @take(ptr %state, i64 %place) nounwind {
  %count = load i64, ptr %state
  %bytes.at = getelementptr i64, ptr %state, i64 1
  %bytes = load i64, ptr %bytes.at
  %idle = getelementptr ptr, ptr %state, i64 2
  %at = getelementptr ptr, ptr %idle, i64 %place
  %data = load ptr, ptr %at
  %size = call i64 @size_of(ptr %data)
  %fewer = sub i64 %count, 1
  %less = sub i64 %bytes, %size
  store i64 %fewer, ptr %state
  store i64 %less, ptr %bytes.at
  %next = getelementptr ptr, ptr %at, i64 1
  %later = sub i64 %fewer, %place
  %moved = mul i64 %later, 8
  call ptr @memmove(ptr %at, ptr %next, i64 %moved)
  ret ptr %data
}

define internal void @trim(ptr %state, i64 %most.bytes, i64 %most.blocks) nounwind {
entry:
  %bytes.at = getelementptr i64, ptr %state, i64 1
  br label %look
look:
  %count = load i64, ptr %state
  %bytes = load i64, ptr %bytes.at
  %many = icmp sgt i64 %count, %most.blocks
  %much = icmp sgt i64 %bytes, %most.bytes
  %over = or i1 %many, %much
  br i1 %over, label %drop, label %done
drop:
  %oldest = call ptr @take(ptr %state, i64 0)
  call void @release(ptr %oldest)
  br label %look
done:
  ret void
}

; The latest block that fits is the likeliest to be in cache.
define ptr @allocate(ptr %state, i64 %wanted) nounwind {
entry:
  %count = load i64, ptr %state
  %idle = getelementptr ptr, ptr %state, i64 2
  %slack = lshr i64 %wanted, 4
  br label %search
search:
  %after = phi i64 [%count, %entry], [%place, %compare]
  %place = sub i64 %after, 1
  %none = icmp eq i64 %after, 0
  br i1 %none, label %fresh, label %compare
compare:
  %at = getelementptr ptr, ptr %idle, i64 %place
  %candidate = load ptr, ptr %at
  %size = call i64 @size_of(ptr %candidate)
  %waste = sub i64 %size, %wanted
  %fits = icmp ule i64 %waste, %slack
  br i1 %fits, label %reuse, label %search
reuse:
  %reused = call ptr @take(ptr %state, i64 %place)
  ret ptr %reused
fresh:
  %bytes.at = getelementptr i64, ptr %state, i64 1
  %bytes = load i64, ptr %bytes.at
  %rest = sub i64 %bytes, %wanted
  %kept = call i64 @llvm.smax.i64(i64 %rest, i64 LEFT_IDLE)
  call void @trim(ptr %state, i64 %kept, i64 MOST_BLOCKS)
  %padded = add i64 %wanted, PADDING
  %block = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %refuse, label %label
refuse:
  ret ptr null
label:
  %start = ptrtoint ptr %block to i64
  %beyond = add i64 %start, PADDING
  %aligned = and i64 %beyond, -ALIGNMENT
  %data = inttoptr i64 %aligned to ptr
  %size.at = getelementptr i64, ptr %data, i64 -2
  %block.at = getelementptr ptr, ptr %data, i64 -1
  store i64 %wanted, ptr %size.at
  store ptr %block, ptr %block.at
  %huge = icmp uge i64 %wanted, SMALLEST_HUGE
  br i1 %huge, label %advise, label %done
advise:
  %page = and i64 %aligned, -PAGE_BYTES
  ADVISE
  br label %done
done:
  ret ptr %data
}

define void @give_back(ptr %state, ptr %data, i64 %ignored) nounwind {
entry:
  %absent = icmp eq ptr %data, null
  br i1 %absent, label %done, label %weigh
weigh:
  %size = call i64 @size_of(ptr %data)
  %room = sub i64 MOST_BYTES, %size
  %fits = icmp sge i64 %room, 0
  br i1 %fits, label %keep, label %drop
drop:
  call void @release(ptr %data)
  br label %done
keep:
  %others = sub i64 MOST_BLOCKS, 1
  call void @trim(ptr %state, i64 %room, i64 %others)
  %count = load i64, ptr %state
  %bytes.at = getelementptr i64, ptr %state, i64 1
  %bytes = load i64, ptr %bytes.at
  %idle = getelementptr ptr, ptr %state, i64 2
  %at = getelementptr ptr, ptr %idle, i64 %count
  store ptr %data, ptr %at
  %more = add i64 %count, 1
  %total = add i64 %bytes, %size
  store i64 %more, ptr %state
  store i64 %total, ptr %bytes.at
  br label %done
done:
  ret void
}

define ptr @allocate_zeros(ptr %state, i64 %count, i64 %each) nounwind {
entry:
  %wanted = mul i64 %count, %each
  %data = call ptr @allocate(ptr %state, i64 %wanted)
  %failed = icmp eq ptr %data, null
  br i1 %failed, label %done, label %clear
clear:
  call ptr @memset(ptr %data, i32 0, i64 %wanted)
  br label %done
done:
  ret ptr %data
}

define ptr @resize(ptr %state, ptr %old, i64 %wanted) nounwind {
entry:
  %data = call ptr @allocate(ptr %state, i64 %wanted)
  %failed = icmp eq ptr %data, null
  %absent = icmp eq ptr %old, null
  %stop = or i1 %failed, %absent
  br i1 %stop, label %done, label %move
move:
  %size = call i64 @size_of(ptr %old)
  %common = call i64 @llvm.smin.i64(i64 %size, i64 %wanted)
  call ptr @memmove(ptr %data, ptr %old, i64 %common)
  call void @give_back(ptr %state, ptr %old, i64 0)
  br label %done
done:
  ret ptr %data
}
declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @memmove(ptr, ptr, i64)
declare ptr @memset(ptr, i32, i64)
declare i32 @madvise(i64, i64, i32)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
"""

_state = (ctypes.c_int64 * (2 + _MOST_IDLE_BLOCKS))()


class _Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("allocator", ctypes.c_void_p * 5))


def _source() -> str:
    text, advises = _SOURCE, sys.platform == "linux" and _multiarray_umath._get_madvise_hugepage()
    numbers = {
        "ADVISE": f"call i32 @madvise(i64 %page, i64 %wanted, i32 {mmap.MADV_HUGEPAGE})" if advises else "",
        "LEFT_IDLE": LEFT_IDLE_BYTES,
        "MOST_BLOCKS": _MOST_IDLE_BLOCKS,
        "MOST_BYTES": MOST_IDLE_BYTES,
        "PADDING": ALIGNMENT + 16,
        "ALIGNMENT": ALIGNMENT,
        "SMALLEST_HUGE": _SMALLEST_HUGE,
        "PAGE_BYTES": mmap.PAGESIZE,
    }
    for name, value in numbers.items():
        text = text.replace(name, str(value))
    return text


UNIT = jit.Unit(lambda: (_source(), ["allocate", "allocate_zeros", "resize", "give_back"]), is_kernel=False)


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@functools.cache
def _new_context() -> Callable[[], contextvars.Context]:
    """A function that gives a context in which NumPy allocates through our handler.

    NumPy keeps its handler in a context variable, and entering a context takes a tenth of the time of setting that.
    """
    anything, address = ctypes.py_object, ctypes.c_void_p
    with lock:
        code = UNIT.code
    handler, name = _Handler(b"tenfold", 1, (ctypes.addressof(_state), *code.addresses)), b"mem_handler"
    # An array calls its handler when it is freed, which may be after this module has gone.
    _python("Py_IncRef", None, anything)((code, handler, name, _state))
    capsule = _python("PyCapsule_New", anything, address, ctypes.c_char_p, address)(
        ctypes.addressof(handler), name, None
    )
    table = _python("PyCapsule_GetPointer", ctypes.POINTER(address), anything, address)(
        _multiarray_umath._ARRAY_API, None
    )
    context = contextvars.Context()
    context.run(ctypes.PYFUNCTYPE(anything, anything)(table[_SET_HANDLER]), capsule)
    return context.copy  # only one thread may be in a context


def idle_bytes() -> int:
    return int(_state[1])


def recycled(shape: Shape, dtype: DType) -> Array:
    """`owned`, for a row-major array that is known to be large."""
    return _new_context()().run(np.empty, shape, dtype)


def owned(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Array:
    """As `np.empty`. `order` lists the axes from the outermost in memory to the innermost."""
    if order is None:
        return (np.empty if math.prod(shape) * dtype.itemsize < SMALLEST_POOLED else recycled)(shape, dtype)
    strides, nbytes = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis], nbytes = nbytes, nbytes * shape[axis]
    if nbytes < SMALLEST_POOLED:
        return np.ndarray(shape, dtype, None, 0, strides)
    return _new_context()().run(np.ndarray, shape, dtype, None, 0, strides)
