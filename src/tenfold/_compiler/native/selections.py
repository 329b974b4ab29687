"""Run-time library: gathers, scatters and masks. Indices are first checked, and turned into byte offsets."""

from __future__ import annotations

import numpy as np

from tenfold._compiler.native.elementwise import coalesce, copy_item, strides_of
from tenfold._compiler.native.layout import BAD_INDEX, MOST_DIMENSIONS
from tenfold._compiler.native.lowlevel import Word, c, inline, int32, load8, load32, stack, trailing_zeros
from tenfold._compiler.native.memory import allocate_vector, give_up

INT64, INT32 = np.dtype(np.int64).num, np.dtype(np.int32).num
# A job moves the selected blocks of an array to or from packed memory. Its words are the packed memory's address and
# stride, the bytes in a block, the number of blocks, and whether they go into the array.
PACKED, STEP, NBYTES, COUNT, IS_STORE = range(5)
LOW_BITS = 0x7F7F7F7F7F7F7F7F
ONES = 0x0101010101010101


def index_offsets(run: Word, earlier: Word, indices: Word, extent: Word, stride: Word) -> Word:
    """The offsets of a vector of indices along one axis, added to those of the earlier axes if there are any."""
    count, step, number, offsets = indices.shape[0], indices.strides[0], indices.type_number, earlier
    if not earlier:
        offsets = allocate_vector(run, INT64, count, 8)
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


def count_row(mask: Word, extent: Word, step: Word) -> Word:
    """How many elements of one row of a mask are true."""
    found, words = 0, extent >> 3 if step == 1 else 0
    words &= -4
    for index in range(words >> 2):
        at = mask + 32 * index
        found += (true_bytes(at[0]) + true_bytes(at[1]) + true_bytes(at[2]) + true_bytes(at[3])) * ONES >> 56
    for index in range(8 * words, extent):
        found += load8(mask + index * step) != 0
    return found


@inline
def move(job: Word, address: Word, done: Word, nbytes: Word) -> Word:
    """Copy one block between `address` and position `done` of the packed memory."""
    if job[IS_STORE]:
        copy_item(address, job[PACKED] + done * job[STEP], nbytes)
    else:
        copy_item(job[PACKED] + done * job[STEP], address, nbytes)


@inline
def pack_pair(bits: Word, items: Word, packed: Word, done: Word) -> Word:
    """Pack two items with no branch: each is stored, and the next overwrites it unless it is selected."""
    packed[done] = items[0]
    done += bits & 1
    packed[done] = items[1]
    return done + (bits >> 8 & 1)


@inline
def pack_word(word: Word, items: Word, packed: Word, done: Word) -> Word:
    """Pack those of eight 8-byte items that a word of the mask selects, and give the new count."""
    if word == ONES:
        out = packed + 8 * done
        out[0], out[1], out[2], out[3] = items[0], items[1], items[2], items[3]
        out[4], out[5], out[6], out[7] = items[4], items[5], items[6], items[7]
        return done + 8
    if word:
        word = true_bytes(word)
        done = pack_pair(word >> 16, items + 16, packed, pack_pair(word, items, packed, done))
        done = pack_pair(word >> 48, items + 48, packed, pack_pair(word >> 32, items + 32, packed, done))
    return done


def move_row(job: Word, mask: Word, address: Word, extent: Word, step: Word, stride: Word, done: Word) -> Word:
    """Move the blocks that one row of a mask selects, and give the count of blocks done so far.

    The count is checked as it goes, since another thread may have changed the mask.
    """
    nbytes, count, words, index = job[NBYTES], job[COUNT], extent >> 3 if step == 1 else 0, 0
    if nbytes == 8 and stride == 8 and job[STEP] == 8 and not job[IS_STORE]:
        packed = job[PACKED]
        while index < words and done + 8 <= count:
            done = pack_word(mask[index], address + 64 * index, packed, done)
            index += 1
    while index < words:
        word, start = mask[index], index
        index += 1
        if word == ONES and stride == nbytes and job[STEP] == nbytes:
            while index < words and mask[index] == ONES:
                index += 1
            length, own, packed = min(8 * (index - start), count - done), address + 8 * start * stride, job[PACKED]
            packed += done * nbytes
            c.memcpy(own if job[IS_STORE] else packed, packed if job[IS_STORE] else own, length * nbytes)
            done += length
        elif word:
            word = true_bytes(word)
            while word and done < count:
                move(job, address + (8 * start + (trailing_zeros(word) >> 3)) * stride, done, nbytes)
                done, word = done + 1, word & (word - 1)
    for index in range(8 * words, extent):
        if load8(mask + index * step) and done < count:
            move(job, address + index * stride, done, nbytes)
            done += 1
    return done


def visit_mask(job: Word, mask: Word, address: Word, count: Word, extents: Word, rows: Word, done: Word) -> Word:
    extent, step, stride = extents[count - 1], rows[count - 1][0], rows[count - 1][1]
    if count > 1:
        for index in range(extent):
            done = visit_mask(job, mask + index * step, address + index * stride, count - 1, extents, rows, done)
        return done
    if job:
        return move_row(job, mask, address, extent, step, stride, done)
    return done + count_row(mask, extent, step)


def apply_mask(job: Word, mask: Word, data: Word, strides: Word) -> Word:
    """Move the selected blocks to or from packed memory, as the job says. With no job, it only counts them."""
    task, order = stack(2 + 4 * MOST_DIMENSIONS), stack(MOST_DIMENSIONS)
    extents, rows = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS)
    for axis in range(mask.ndim):
        strides_of(task, 2, axis)[0], strides_of(task, 2, axis)[1] = mask.strides[axis], strides[axis]
        order[axis] = mask.ndim - 1 - axis
    count = max(1, coalesce(task, 2, mask.ndim, mask.shape, order, extents, rows))
    return visit_mask(job, mask.data, data, count, extents, rows, 0)


def apply_offsets(job: Word, offsets: Word, data: Word) -> Word:
    """Move the blocks at these byte offsets to or from packed memory, as the job says."""
    items, packed, step, nbytes = offsets.data, job[PACKED], job[STEP], job[NBYTES]
    if nbytes != 8:
        for index in range(job[COUNT]):
            move(job, data + items[index], index, nbytes)
    elif job[IS_STORE]:
        for index in range(job[COUNT]):
            (data + items[index])[0] = (packed + index * step)[0]
    else:
        for index in range(job[COUNT]):
            packed[index] = (data + items[index])[0]
