"""Run-time library: headers and buffers, and the GIL.

A header is native code's record of an array or an object. Its references are counted without the GIL. A run recycles
its headers and small buffers, so arrays that do not escape cost no heap traffic. A new header belongs to the run's
temporaries, which each statement drains at its end.
"""

from __future__ import annotations

from tenfold._compiler.native.layout import HEADER_BYTES, IS_WINDOWS, NO_MEMORY, SIZE_CLASSES, SLOT_BYTES
from tenfold._compiler.native.lowlevel import Word, c, call, inline, int32, leading_zeros, load32, stack

LARGE_BYTES = 1 << 22  # NumPy allocates arrays of this size or more, since it asks for huge pages
ROOMY_BYTES = 1 << 19  # above this size, an idle buffer of up to twice the size will do
MOST_POOLED_BYTES = 1 << 23  # idle buffers are kept between runs, since fresh pages cost more than most kernels
DEEPEST = 8  # how far `may_finalise` follows references
OBJECT_TYPE = 17  # NumPy's type number for objects. Records, which may hold them, have a later one.


@inline
def hold(run: Word) -> Word:
    """Take the GIL, which is then kept until a pause finds that it was not needed."""
    run.needed = 1
    if run.thread:
        c.PyEval_RestoreThread(run.thread)
        run.thread = 0


def let_go(run: Word) -> Word:
    """Release the GIL, if the run holds it."""
    if not run.thread:
        run.thread = c.PyEval_SaveThread()


@inline
def give_up(run: Word, why: Word) -> Word:
    run.why = why
    return 0


@inline
def new_header(run: Word) -> Word:
    header = run.spare
    if header:
        run.spare = header.next
    else:
        header = c.malloc(HEADER_BYTES)
        header.chain, run.headers = run.headers, header
    header.count, header.ndim = 1, -1
    header.object = header.parent = header.buffer = 0
    header.next, run.temporaries = run.temporaries, header
    return header


def new_view(run: Word, source: Word, ndim: Word, type_number: Word) -> Word:
    """A header for a view of `source`. The caller fills in the data, shape and strides."""
    header = new_header(run)
    header.ndim, header.type_number, header.writable = ndim, type_number, source.writable
    if source.parent:  # so that `x = x[1:]` makes no chain
        source = source.parent
    header.parent = source
    source.count += 1
    return header


@inline
def capacity(size_class: Word) -> Word:
    """The bytes in a buffer of this size class."""
    return (5 + (size_class & 3)) << ((size_class >> 2) - 2)


@inline
def reserve(run: Word, header: Word, nbytes: Word) -> Word:
    """Give a header a buffer. There are four size classes for each power of two."""
    last = max(nbytes, 64) - 1
    top = 63 - leading_zeros(last)
    size_class = 4 * top + ((last >> (top - 2)) & 3)
    buffer = run.pools[size_class]
    if not buffer and nbytes > ROOMY_BYTES:  # arrays that shrink would keep needing fresh pages
        larger, limit = size_class + 1, min(size_class + 5, SIZE_CLASSES)
        while not buffer and larger < limit:
            buffer = run.pools[larger]
            size_class, larger = larger if buffer else size_class, larger + 1
    if buffer:
        run.pools[size_class] = buffer[0]
        run.pooled -= capacity(size_class)
    elif IS_WINDOWS:  # whose aligned memory cannot be given to `free`
        buffer = c.malloc(capacity(size_class))
    elif nbytes > 1024:
        buffer = c.aligned_alloc(64, capacity(size_class))
    else:
        buffer = c.malloc(capacity(size_class))
    header.buffer = header.data = buffer
    header.size_class = size_class
    return buffer


def allocate(run: Word, type_number: Word, ndim: Word, shape: Word, order: Word, is_zeroed: Word) -> Word:
    """A new array. `order` lists its axes, the innermost first; 0 means C order."""
    header = new_header(run)
    nbytes = c.itemsizes[type_number]
    for step in range(ndim):
        axis = ndim - 1 - step
        if order:
            axis = order[step]
        extent = shape[axis]
        if leading_zeros(extent) + leading_zeros(nbytes) < 70:  # negative or absurd
            return give_up(run, NO_MEMORY)
        header.shape[axis], header.strides[axis] = extent, nbytes
        nbytes *= extent
    if not nbytes:
        for axis in range(ndim):
            header.strides[axis] = 0
    header.type_number, header.writable = type_number, 1
    if nbytes >= LARGE_BYTES:
        if run.is_task or not allocate_large(run, header, ndim, is_zeroed):
            return give_up(run, NO_MEMORY)
    elif not reserve(run, header, nbytes):
        return give_up(run, NO_MEMORY)
    elif is_zeroed:
        c.memset(header.data, 0, nbytes)
    header.ndim = ndim
    return header


def allocate_vector(run: Word, type_number: Word, extent: Word, itemsize: Word) -> Word:
    """Like `allocate`, but quicker for the commonest case, an array with one axis."""
    if extent <= 0 or extent >= LARGE_BYTES // 16:
        shape = stack(1)
        shape[0] = extent
        return allocate(run, type_number, 1, shape, 0, 0)
    header = new_header(run)
    if not reserve(run, header, extent * itemsize):
        return give_up(run, NO_MEMORY)
    header.ndim, header.type_number, header.writable = 1, type_number, 1
    header.shape[0], header.strides[0] = extent, itemsize
    return header


def allocate_large(run: Word, header: Word, ndim: Word, is_zeroed: Word) -> Word:
    """Have NumPy allocate a header's data. It gives 0 if that fails."""
    hold(run)
    descr = c.descriptors[header.type_number]
    c.Py_IncRef(descr)
    if is_zeroed:  # NumPy's zeros leave the pages untouched
        array = c.PyArray_Zeros(ndim, header.shape, descr, 0)
    else:
        array = c.PyArray_NewFromDescr(c.ndarray, descr, ndim, header.shape, header.strides, 0, 0, 0)
    if not array:
        c.PyErr_Clear()
        return 0
    for axis in range(ndim):
        array.array_strides[axis] = header.strides[axis]
    c.PyArray_UpdateFlags(array, 3)
    header.object, header.data = array, array.array_data
    return 1


def may_finalise(value: Word, depth: Word) -> Word:
    """Whether releasing this reference may run Python code: a `__del__`, a `finally` or a weak reference's callback."""
    kind = value.ob_type
    if value.ob_refcnt != 1:
        return 0
    if kind.type_finaliser or depth == DEEPEST or (kind.type_weak_offset and (value + kind.type_weak_offset)[0]):
        return 1
    if kind == c.ndarray:
        if load32(value.array_descr + 28) >= OBJECT_TYPE:
            return 1
        if value.array_base:
            return may_finalise(value.array_base, depth + 1)
    if int32(c.PyObject_IS_GC(value)):
        return int32(call(kind.type_traverse, value, may_finalise, depth + 1))


@inline
def drop(run: Word, value: Word) -> Word:
    """Release a reference to one of the user's objects, and note if the watches must then be checked."""
    if value and value.ob_refcnt == 1 and may_finalise(value, 0):
        run.has_finalised = 1
    c.Py_DecRef(value)


@inline
def recycle(run: Word, header: Word) -> Word:
    """Put an unused header and its buffer back in the run's pools, and release its object and its parent."""
    value, parent, buffer = header.object, header.parent, header.buffer
    header.next, run.spare = run.spare, header
    if buffer:
        if run.pooled > MOST_POOLED_BYTES:
            empty_pools(run)
        buffer[0], run.pools[header.size_class] = run.pools[header.size_class], buffer
        run.pooled += capacity(header.size_class)
    if value:
        hold(run)
        drop(run, value)
    if parent:
        parent.count -= 1
        if not parent.count:
            destroy(run, parent)


def destroy(run: Word, header: Word) -> Word:
    """`recycle` as a real call, since a function that is always inlined cannot call itself."""
    recycle(run, header)


@inline
def release(run: Word, header: Word) -> Word:
    header.count -= 1
    if not header.count:
        recycle(run, header)


@inline
def empty(run: Word, slot: Word) -> Word:
    """Empty a slot, and release the header that it owns, if any."""
    tag, slot.tag = slot.tag, 0
    if tag & 1:
        release(run, slot.first)


def drain(run: Word) -> Word:
    """Release the run's temporaries."""
    while run.temporaries:
        header = run.temporaries
        run.temporaries = header.next
        release(run, header)


def clear(run: Word, slots: Word, count: Word) -> Word:
    for index in range(count):
        empty(run, slots + SLOT_BYTES * index)


def empty_pools(run: Word) -> Word:
    for size_class in range(SIZE_CLASSES):
        while run.pools[size_class]:
            buffer = run.pools[size_class]
            run.pools[size_class] = buffer[0]
            c.free(buffer)
    run.pooled = 0


# A buffer that escapes belongs to its ndarray, whose memory handler has these four functions.


def handler_malloc(context: Word, nbytes: Word) -> Word:
    return c.malloc(nbytes)


def handler_calloc(context: Word, count: Word, itemsize: Word) -> Word:
    return c.calloc(count, itemsize)


def handler_realloc(context: Word, buffer: Word, nbytes: Word) -> Word:
    return c.realloc(buffer, nbytes)


def handler_free(context: Word, buffer: Word, nbytes: Word) -> Word:
    c.free(buffer)
