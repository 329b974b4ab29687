"""Run-time library: gathers, scatters and masks. Each first turns its index into a list of byte offsets."""

from __future__ import annotations

import numpy as np

from tenfold._compiler.native.layout import BAD_INDEX, MOST_DIMENSIONS
from tenfold._compiler.native.lowlevel import Word, inline, int32, load8, load32, stack, trailing_zeros
from tenfold._compiler.native.memory import allocate, give_up
from tenfold._compiler.native.sweeps import coalesce, copy_item, strides_of

INT64, INT32, UINT32 = np.dtype(np.int64).num, np.dtype(np.int32).num, np.dtype(np.uint32).num
LOW_BITS = 0x7F7F7F7F7F7F7F7F
ONES = 0x0101010101010101


@inline
def new_offsets(run: Word, count: Word) -> Word:
    shape = stack(1)
    shape[0] = count
    return allocate(run, INT64, 1, shape, 0, 0)


def index_offsets(run: Word, earlier: Word, indices: Word, extent: Word, stride: Word) -> Word:
    """The offsets of a vector of indices along one axis, added to those of the earlier axes if there are any."""
    count, step, number, offsets = indices.shape[0], indices.strides[0], indices.type_number, earlier
    if not earlier:
        offsets = new_offsets(run, count)
    if not offsets or offsets.shape[0] != count:
        return give_up(run, BAD_INDEX)
    address, out = indices.data, offsets.data
    for position in range(count):
        index = load32(address)
        if number == INT64:
            index = address[0]
        elif number == INT32:
            index = int32(index)
        index += extent if index < 0 else 0
        if index < 0 or index >= extent:
            return give_up(run, BAD_INDEX)
        out[position] = index * stride + (out[position] if earlier else 0)
        address += step
    return offsets


@inline
def true_bytes(word: Word) -> Word:
    """A word with 1 in each byte that is not zero."""
    return (((word & LOW_BITS) + LOW_BITS) | word) >> 7 & ONES


def scan_mask(mask: Word, offset: Word, count: Word, extents: Word, rows: Word, out: Word, found: Word) -> Word:
    """Count the true elements, and list their offsets if `out` is not 0."""
    extent, step, stride = extents[count - 1], rows[count - 1][0], rows[count - 1][1]
    if count > 1:
        for index in range(extent):
            found = scan_mask(mask + index * step, offset + index * stride, count - 1, extents, rows, out, found)
        return found
    words = extent >> 3 if step == 1 else 0
    if out:
        for index in range(words):
            word = mask[index]
            if word:
                word = true_bytes(word)
                while word:
                    out[found] = offset + (8 * index + (trailing_zeros(word) >> 3)) * stride
                    found, word = found + 1, word & (word - 1)
    else:
        for index in range(words):
            found += true_bytes(mask[index]) * ONES >> 56
    for index in range(8 * words, extent):
        if load8(mask + index * step):
            if out:
                out[found] = offset + index * stride
            found += 1
    return found


def mask_offsets(run: Word, mask: Word, strides: Word) -> Word:
    """The mask must be the region's own, or another thread could change it between the two passes."""
    task, order = stack(2 + 4 * MOST_DIMENSIONS), stack(MOST_DIMENSIONS)
    extents, rows = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS)
    for axis in range(mask.ndim):
        strides_of(task, 2, axis)[0], strides_of(task, 2, axis)[1] = mask.strides[axis], strides[axis]
        order[axis] = mask.ndim - 1 - axis
    count = max(1, coalesce(task, 2, mask.ndim, mask.shape, order, extents, rows))
    offsets = new_offsets(run, scan_mask(mask.data, 0, count, extents, rows, 0, 0))
    if offsets:
        scan_mask(mask.data, 0, count, extents, rows, offsets.data, 0)
    return offsets


def gather(offsets: Word, source: Word, target: Word, nbytes: Word) -> Word:
    items = offsets.data
    for index in range(offsets.shape[0]):
        copy_item(target + index * nbytes, source + items[index], nbytes)


def scatter(offsets: Word, target: Word, source: Word, step: Word, nbytes: Word) -> Word:
    items = offsets.data
    for index in range(offsets.shape[0]):
        copy_item(target + items[index], source + index * step, nbytes)
