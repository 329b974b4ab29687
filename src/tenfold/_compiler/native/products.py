"""Run-time library: `dot` and `matmul` where an operand is a matrix."""

from __future__ import annotations

from tenfold._compiler.native.boxes import box_header, capture
from tenfold._compiler.native.elementwise import C_ORDER, MAY_FAIL, call_loop, evaluate
from tenfold._compiler.native.layout import ARRAY, BAD_SHAPES, FLOATING_POINT, SLOT_WORDS, UNUSUAL_LAYOUT
from tenfold._compiler.native.lowlevel import Word, c, inline, stack
from tenfold._compiler.native.memory import allocate, give_up
from tenfold._compiler.native.runs import unlock

# The words of `how`, which describes a product. LOOP is `matmul`'s inner loop, DOT is `np.dot` or 0, and OUTER is a
# kernel for outer products or 0.
LOOP, DOT, OUTER, OUTER_CONTEXT, IS_COMPLEX = range(5)
LONG_OUTER = 64  # the fewest elements for which an outer product uses that kernel


@inline
def suits_blas(array: Word) -> Word:
    """Whether `dot` and `matmul` would give this array to BLAS in the same way."""
    itemsize, rows, step = c.itemsizes[array.type_number], array.shape[0], array.strides[0]
    if array.data & (itemsize - 1):
        return 0
    if array.ndim == 1:
        return (rows > 1) & (step > 0) & (step & (itemsize - 1) == 0)
    columns, inner = array.shape[1], array.strides[1]
    is_c = ((columns == 1) | (inner == itemsize)) & ((rows == 1) | (step == columns * itemsize))
    is_fortran = ((rows == 1) | (step == itemsize)) & ((columns == 1) | (inner == rows * itemsize))
    return (is_c | is_fortran) & (rows * columns > 1)


def call_strictly(run: Word, function: Word, left: Word, right: Word, ndim: Word) -> Word:
    """Call a function on two arrays. It gives a temporary header, or 0 after any floating-point error."""
    if run.is_task:
        return 0
    unlock(run)
    arguments, slot = stack(2), stack(SLOT_WORDS)
    arguments[0], arguments[1] = box_header(run, left), box_header(run, right)
    token = c.PyContextVar_Set(c.error_state, c.raising_state)
    value = c.PyObject_Vectorcall(function, arguments, 2, 0)
    c.PyErr_Clear()
    c.PyContextVar_Reset(c.error_state, token)
    c.Py_DecRef(token)
    if not value:
        return give_up(run, FLOATING_POINT)
    capture(run, slot, value)
    c.Py_DecRef(value)
    if slot.tag != ARRAY | left.type_number << 8 | ndim << 16:
        return give_up(run, UNUSUAL_LAYOUT)
    return slot.first


def outer_product(run: Word, how: Word, left: Word, right: Word) -> Word:
    task = stack(15)
    c.memset(task, 0, 120)
    task[0], task[3], task[6], task[9], task[12] = left.data, left.strides[0], left.shape[0], 0, 1
    task[1], task[4], task[7], task[10], task[13] = right.data, 0, 1, right.strides[1], right.shape[1]
    return evaluate(run, task, 3, 2, left.type_number, how[OUTER], how[OUTER_CONTEXT], MAY_FAIL | C_ORDER)


def multiply(run: Word, how: Word, left: Word, right: Word) -> Word:
    """The product of two arrays as a new array, or 0."""
    depth, ndim = right.shape[0], left.ndim + right.ndim - 2
    if left.shape[left.ndim - 1] != depth:
        return give_up(run, BAD_SHAPES)
    # An operand of one element is a scalar to `dot`. An outer product of reals is the same whoever computes it.
    if how[DOT] and not (suits_blas(left) and suits_blas(right) and (depth > 1 or not how[IS_COMPLEX])):
        return call_strictly(run, how[DOT], left, right, ndim)
    extents, strides, addresses, shape = stack(4), stack(9), stack(3), stack(2)
    rows, columns = left.shape[0] if left.ndim == 2 else 1, right.shape[1] if right.ndim == 2 else 1
    if how[OUTER] and depth == 1 and rows * columns >= LONG_OUTER:
        return outer_product(run, how, left, right)
    shape[0], shape[1] = rows if left.ndim == 2 else columns, columns
    result = allocate(run, left.type_number, ndim, shape, 0, 0)
    if not result:
        return 0
    extents[0], extents[1], extents[2], extents[3] = 1, rows, depth, columns
    strides[0] = strides[1] = strides[2] = 0
    strides[3], strides[4] = left.strides[0] if left.ndim == 2 else 0, left.strides[left.ndim - 1]
    strides[5], strides[6] = right.strides[0], right.strides[1] if right.ndim == 2 else 0
    strides[7] = result.strides[0] if left.ndim == 2 else 0
    strides[8] = result.strides[ndim - 1] if right.ndim == 2 else 0
    addresses[0], addresses[1], addresses[2] = left.data, right.data, result.data
    return result if call_loop(run, how[LOOP], 3, addresses, extents, strides, rows * depth * columns, 0) else 0
