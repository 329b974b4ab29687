"""Run-time library: running a kernel over operands of any shape, in the order that NumPy would use.

A task lists n operands, the output last: their addresses, and then for each axis their strides and their extents.
A kernel covers two axes: `kernel(context, addresses, inner, outer, inner_strides, outer_strides)`.
"""

from __future__ import annotations

from tenfold._compiler.native.layout import BAD_SHAPES, BUFFER_SIZE, FLOATING_POINT, MOST_DIMENSIONS, UNUSUAL_LAYOUT
from tenfold._compiler.native.lowlevel import (
    Word,
    c,
    call,
    inline,
    int32,
    load8,
    load16,
    load32,
    real_sum,
    stack,
    store8,
    store16,
    store32,
)
from tenfold._compiler.native.memory import allocate, give_up, let_go
from tenfold._compiler.native.runs import MOST_OPERANDS, has_errors

# The flags of `mode`, for a kernel.
MAY_FAIL = 1  # it can raise floating-point flags
IS_FUSED = 2  # it stands for several NumPy operations
ANY_ORDER = 4  # nobody will see the layout of its result
C_ORDER = 8
IS_COPY = 16
# The flags of `mode`, for a reduction.
IS_ORDERED = 1  # the order of its operations can change the result
ADDS_DOUBLES, PICKS_DOUBLE = 2, 4  # it is a sum of doubles, or their maximum or minimum
NARROW_BYTES = 256  # a longer row repays a call of NumPy's loop
SHORT_ROW = 8  # NumPy adds a shorter row in order, and not pairwise

THREADED_WORK = 1 << 18  # multiplications from which BLAS may use every core itself
LONG_WORK = 1 << 20  # elements that are worth releasing the GIL for


@inline
def strides_of(task: Word, n: Word, axis: Word) -> Word:
    """The address of the operands' n strides along an axis. Their n extents follow."""
    return task + 8 * n * (1 + 2 * axis)


@inline
def broadcast(task: Word, n: Word, ndim: Word, shape: Word, mode: Word) -> Word:
    """Broadcast the inputs together with `shape`, and return the size, or -1."""
    size = 1
    for axis in range(ndim):
        strides, extent = strides_of(task, n, axis), shape[axis]
        for operand in range(n - 1):
            own = strides[n + operand]
            if own == 1:
                strides[operand] = 0
            elif extent == 1:
                extent = own
            elif own != extent:
                return -1
        shape[axis] = extent
        size *= extent
    if not size and mode & IS_FUSED and mode & MAY_FAIL:  # NumPy still computes the parts that are not empty
        for operand in range(n - 1):
            own = 1
            for axis in range(ndim):
                own *= strides_of(task, n, axis)[n + operand]
            if own:
                return -1
    return size


def sort_axes(task: Word, n: Word, count: Word, ndim: Word, order: Word) -> Word:
    """Fill `order` with NumPy's order of axes for the first `count` operands, and say whether that is C order.

    The innermost axis comes first. Zero strides have no say, and C order wins where operands disagree.
    """
    is_c = 1
    for step in range(ndim):
        axis, position, earlier = ndim - 1 - step, step, step - 1
        own = strides_of(task, n, axis)
        while earlier >= 0:
            other, is_decided, goes_inside = strides_of(task, n, order[earlier]), 0, 1
            for operand in range(count):
                if own[operand] and other[operand]:
                    is_decided = 1
                    if abs(other[operand]) <= abs(own[operand]):
                        goes_inside = 0
            if is_decided:
                if not goes_inside:
                    break
                position, is_c = earlier, 0
            earlier -= 1
        for moved in range(step - position):
            order[step - moved] = order[step - moved - 1]
        order[position] = axis
    return is_c


def is_order_certain(task: Word, n: Word, ndim: Word, shape: Word) -> Word:
    """Whether NumPy, doing the operations one by one, would order the axes as all their inputs do together."""
    first, other, all_c, all_alike = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS), 1, 1
    sort_axes(task, n, 1, ndim, first)
    for operand in range(n - 1):
        all_c &= sort_axes(task + 8 * operand, n, 1, ndim, other)
        for axis in range(ndim):
            if other[axis] != first[axis] or (shape[axis] > 1 and not strides_of(task, n, axis)[operand]):
                all_alike = 0
    return all_c | all_alike


def coalesce(task: Word, n: Word, ndim: Word, shape: Word, order: Word, extents: Word, rows: Word) -> Word:
    """Join axes that are evenly spaced in every operand, and give the number of axes left.

    For each of those, `extents` gets its extent and `rows` the address of its strides.
    """
    count = 0
    for step in range(ndim):
        extent, strides = shape[order[step]], strides_of(task, n, order[step])
        if extent == 1:
            continue
        joins = count
        if count:
            for operand in range(n):
                if strides[operand] != rows[count - 1][operand] * extents[count - 1]:
                    joins = 0
                    break
        if joins:
            extents[count - 1] *= extent
        else:
            extents[count], rows[count] = extent, strides
            count += 1
    for missing in range(count, 2):
        extents[missing], rows[missing] = 1, strides_of(task, n, 0)
    return count


def visit(addresses: Word, n: Word, count: Word, extents: Word, rows: Word, kernel: Word, context: Word) -> Word:
    """Call a kernel on the two innermost of `count` coalesced axes, at each index of the others.

    It gives 1 if every call did, which says that there was no floating-point error.
    """
    if count <= 2:
        return call(kernel, context, addresses, extents[0], extents[1], rows[0], rows[1])
    own, strides, is_clean = stack(MOST_OPERANDS), rows[count - 1], 1
    for index in range(extents[count - 1]):
        for operand in range(n):
            own[operand] = addresses[operand] + index * strides[operand]
        is_clean &= visit(own, n, count - 1, extents, rows, kernel, context)
    return is_clean


@inline
def sweep(task: Word, n: Word, ndim: Word, shape: Word, order: Word, kernel: Word, context: Word) -> Word:
    """Run a kernel over every element of a task."""
    if ndim == 1:
        return call(kernel, context, task, shape[0], 1, task + 8 * n, task + 8 * n)
    extents, rows = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS)
    return visit(task, n, coalesce(task, n, ndim, shape, order, extents, rows), extents, rows, kernel, context)


@inline
def set_output(task: Word, n: Word, header: Word) -> Word:
    task[n - 1] = header.data
    for axis in range(header.ndim):
        strides_of(task, n, axis)[n - 1] = header.strides[axis]


@inline
def compute(run: Word, task: Word, n: Word, header: Word, order: Word, kernel: Word, context: Word, mode: Word) -> Word:
    """Run a kernel into `header`, and give that header, or 0 after a floating-point error."""
    set_output(task, n, header)
    for _ in range(2):  # the first flags may be left over from other code
        is_clean = sweep(task, n, header.ndim, header.shape, order, kernel, context)
        if is_clean or not mode & MAY_FAIL or not has_errors(run):
            return header
    return give_up(run, FLOATING_POINT)


def evaluate(run: Word, task: Word, n: Word, ndim: Word, number: Word, kernel: Word, context: Word, mode: Word) -> Word:
    """A new array of the kernel's results, or 0."""
    shape, order = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS)
    for axis in range(ndim):
        shape[axis], order[axis] = 1, ndim - 1 - axis
    size = broadcast(task, n, ndim, shape, mode)
    if size < 0:
        return give_up(run, BAD_SHAPES)
    if ndim > 1 and not mode & C_ORDER:
        sort_axes(task, n, n - 1, ndim, order)
        # NumPy also reuses a large temporary as the result, whatever its order.
        is_in_doubt = (mode & IS_FUSED) | (size >= BUFFER_SIZE)
        if is_in_doubt and not mode & ANY_ORDER and not is_order_certain(task, n, ndim, shape):
            return give_up(run, UNUSUAL_LAYOUT)
    header = allocate(run, number, ndim, shape, order, 0)
    if not header or not size:
        return header
    if size >= LONG_WORK:
        let_go(run)
    return compute(run, task, n, header, order, kernel, context, mode)


@inline
def reach(task: Word, n: Word, ndim: Word, shape: Word, operand: Word, sign: Word) -> Word:
    """The address of an operand's highest element, or for a negative sign its lowest."""
    address = task[operand]
    for axis in range(ndim):
        address += sign * max(0, sign * strides_of(task, n, axis)[operand] * (shape[axis] - 1))
    return address


def overlaps_output(task: Word, n: Word, ndim: Word, shape: Word) -> Word:
    low, high = reach(task, n, ndim, shape, n - 1, -1) - 16, reach(task, n, ndim, shape, n - 1, 1) + 16
    for operand in range(n - 1):
        if reach(task, n, ndim, shape, operand, 1) > low and reach(task, n, ndim, shape, operand, -1) < high:
            return 1


def assign(run: Word, task: Word, n: Word, ndim: Word, number: Word, kernel: Word, context: Word, mode: Word) -> Word:
    """Store the kernel's results in the last operand. If it returns 0, nothing was stored."""
    shape, order, pair = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS), stack(2 + 4 * MOST_DIMENSIONS)
    pair[1] = task[n - 1]
    for axis in range(ndim):
        strides = strides_of(task, n, axis)
        shape[axis], strides_of(pair, 2, axis)[1] = strides[2 * n - 1], strides[n - 1]
        if shape[axis] > 1 and not strides[n - 1]:
            return give_up(run, UNUSUAL_LAYOUT)
    size = broadcast(task, n, ndim, shape, mode)
    for axis in range(ndim):
        if size < 0 or shape[axis] != strides_of(task, n, axis)[2 * n - 1]:
            return give_up(run, BAD_SHAPES)
    if not size:
        return 1
    order[0] = 0
    if ndim > 1:
        sort_axes(pair + 8, 2, 1, ndim, order)
    if size >= LONG_WORK:
        let_go(run)
    if not mode & MAY_FAIL:
        if not overlaps_output(task, n, ndim, shape):
            sweep(task, n, ndim, shape, order, kernel, context)
            return 1
        if mode & IS_COPY and ndim == 1 and size > 1 and task[2] != task[3] and task[2] * task[3] >= 0:
            return give_up(run, UNUSUAL_LAYOUT)  # NumPy may read what it has just written
    spare = allocate(run, number, ndim, shape, order, 0)
    if not spare or not compute(run, task, n, spare, order, kernel, context, mode):
        return 0
    pair[0] = spare.data
    for axis in range(ndim):
        strides_of(pair, 2, axis)[0] = spare.strides[axis]
    sweep(pair, 2, ndim, shape, order, copy_rows, c.itemsizes[number])
    return 1


@inline
def copy_item(target: Word, source: Word, nbytes: Word) -> Word:
    if nbytes == 8:
        target[0] = source[0]
    elif nbytes == 4:
        store32(target, load32(source))
    elif nbytes == 16:
        target[0], target[1] = source[0], source[1]
    elif nbytes == 1:
        store8(target, load8(source))
    elif nbytes == 2:
        store16(target, load16(source))
    else:
        c.memcpy(target, source, nbytes)


def copy_rows(itemsize: Word, addresses: Word, inner: Word, outer: Word, steps: Word, strides: Word) -> Word:
    """A kernel that copies its first operand to its second."""
    source_step, target_step = steps[0], steps[1]
    for row in range(outer):
        source, target = addresses[0] + row * strides[0], addresses[1] + row * strides[1]
        if source_step == itemsize and target_step == itemsize:
            c.memcpy(target, source, inner * itemsize)
        elif itemsize == 8:
            for index in range(inner):
                (target + index * target_step)[0] = (source + index * source_step)[0]
        else:
            for index in range(inner):
                copy_item(target + index * target_step, source + index * source_step, itemsize)


def numpy_rows(loop: Word, addresses: Word, inner: Word, outer: Word, steps: Word, strides: Word) -> Word:
    """A kernel that runs one of NumPy's inner loops: its function, context, data and number of operands."""
    own, count = stack(4), stack(1)
    for row in range(outer):
        count[0] = inner
        for operand in range(loop[3]):
            own[operand] = addresses[operand] + row * strides[operand]
        call(loop[0], loop[1], own, count, steps, loop[2])


def reduce_rows(loop: Word, addresses: Word, inner: Word, outer: Word, steps: Word, strides: Word) -> Word:
    """A kernel that reduces its first operand into its second, with one of NumPy's inner loops."""
    own, count, own_steps = stack(3), stack(1), stack(3)
    own_steps[0], own_steps[1], own_steps[2] = steps[1], steps[0], steps[1]
    for row in range(outer):
        count[0], own[1] = inner, addresses[0] + row * strides[0]
        own[0] = own[2] = addresses[1] + row * strides[1]
        call(loop[0], loop[1], own, count, own_steps, loop[2])


def add_short_rows(unused: Word, addresses: Word, inner: Word, outer: Word, steps: Word, strides: Word) -> Word:
    """A kernel that adds rows too short for NumPy's pairwise sum as NumPy would, but without a call for each."""
    source, target, step, target_step = addresses[0], addresses[1], steps[0], steps[1]
    for _ in range(outer):
        if target_step:
            for index in range(inner):
                address = target + index * target_step
                address[0] = real_sum(address[0], (source + index * step)[0])
        else:
            total = source[0]
            for index in range(1, inner):
                total = real_sum(total, (source + index * step)[0])
            target[0] = real_sum(target[0], total)
        source, target = source + strides[0], target + strides[1]


def accumulate(run: Word, array: Word, axis: Word, loop: Word) -> Word:
    """Accumulate along an axis with one of NumPy's inner loops, in place. The array must be new and in C order."""
    own, count, steps, blocks, step = stack(3), stack(1), stack(3), 1, array.strides[axis]
    for earlier in range(axis):
        blocks *= array.shape[earlier]
    steps[0] = steps[1] = steps[2] = step
    has_errors(run)  # this clears the flags
    for block in range(blocks if array.shape[axis] > 1 else 0):
        for lane in range(step // c.itemsizes[array.type_number]):
            own[0] = array.data + block * step * array.shape[axis] + lane * c.itemsizes[array.type_number]
            own[1] = own[2] = own[0] + step
            count[0] = array.shape[axis] - 1
            call(loop[0], loop[1], own, count, steps, loop[2])
    if has_errors(run):
        return give_up(run, FLOATING_POINT)
    return 1


def copy(run: Word, source: Word, mode: Word) -> Word:
    task = stack(2 + 4 * MOST_DIMENSIONS)
    task[0] = source.data
    for axis in range(source.ndim):
        strides = strides_of(task, 2, axis)
        strides[0], strides[2] = source.strides[axis], source.shape[axis]
    return evaluate(run, task, 2, source.ndim, source.type_number, copy_rows, c.itemsizes[source.type_number], mode)


def reduction_result(run: Word, task: Word, source: Word, shape: Word, order: Word, dropped: Word) -> Word:
    """Allocate a reduction's result without the `dropped` axes, and put its strides in the task."""
    own_shape, own_order, positions = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS)
    ndim = count = 0
    for axis in range(source.ndim):
        positions[axis], own_shape[ndim] = ndim, shape[axis]
        ndim += 1 - (dropped >> axis & 1)
    for step in range(source.ndim):
        own_order[count] = positions[order[step]]
        count += 1 - (dropped >> order[step] & 1)
    result = allocate(run, source.type_number, ndim, own_shape, own_order, 0)
    if result:
        for axis in range(source.ndim):
            strides_of(task, 2, axis)[1] = 0 if shape[axis] == 1 else result.strides[positions[axis]]
    return result


def reduce(
    run: Word, source: Word, axes: Word, dropped: Word, loop: Word, identity: Word, mode: Word, columns: Word
) -> Word:
    """A new array that reduces the axes in a bit mask, or 0. With no identity, it starts from the first element.

    `columns` is 0, or a kernel that combines packed rows into one.
    """
    ndim, itemsize = source.ndim, c.itemsizes[source.type_number]
    task, shape, order = stack(2 + 4 * MOST_DIMENSIONS), stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS)
    extents, rows, size, kept = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS), 1, 1
    for axis in range(ndim):
        extent = source.shape[axis]
        shape[axis] = 1 if axes >> axis & 1 else extent
        strides_of(task, 2, axis)[0] = 0 if extent == 1 else source.strides[axis]
        size, kept = size * extent, kept * shape[axis]
        if not identity and not extent and axes >> axis & 1:
            return give_up(run, BAD_SHAPES)
    sort_axes(task, 2, 1, ndim, order)
    result = reduction_result(run, task, source, shape, order, dropped)
    if not result:
        return 0
    if size >= LONG_WORK:
        let_go(run)
    for _ in range(2):  # the first flags may be left over from other code
        task[0], task[1] = source.data, result.data
        if identity:
            for index in range(kept):
                copy_item(result.data + index * itemsize, identity, itemsize)
        elif size:
            sweep(task, 2, ndim, shape, order, copy_rows, itemsize)
        if not size:
            return result
        count = coalesce(task, 2, ndim, source.shape, order, extents, rows)
        if mode & IS_ORDERED and count > 1 and not rows[0][1] and not rows[1][1]:
            # NumPy gathers such rows into a buffer, and reduces them as one.
            if kept > 1 or size > BUFFER_SIZE or not (identity or mode & PICKS_DOUBLE):
                return give_up(run, UNUSUAL_LAYOUT)
            source = copy(run, source, ANY_ORDER)
            if not source:
                return 0
            result = reduce(run, source, axes, dropped, loop, identity, mode, columns)
            if result and not identity and not result.data[0] << 1:  # the order decides which zero is picked
                return give_up(run, UNUSUAL_LAYOUT)
            return result
        if not identity and extents[0] * kept == size and not rows[0][1]:
            task[0], extents[0] = task[0] + rows[0][0], extents[0] - 1
        is_packed = (rows[0][0] == itemsize) & (rows[0][1] == itemsize)
        if columns and count > 1 and is_packed and not rows[1][1] and extents[0] * itemsize <= NARROW_BYTES:
            visit(task, 2, count, extents, rows, columns, 0)
        elif mode & ADDS_DOUBLES and extents[0] < SHORT_ROW:
            visit(task, 2, count, extents, rows, add_short_rows, 0)
        elif extents[0]:
            visit(task, 2, count, extents, rows, reduce_rows, loop)
        if not has_errors(run):
            return result
    return give_up(run, FLOATING_POINT)


def call_loop(
    run: Word, loop: Word, n: Word, addresses: Word, extents: Word, strides: Word, work: Word, fatal: Word
) -> Word:
    """Run a generalised ufunc's loop once, and return whether it had no floating-point error.

    The `fatal` flags count whatever the error state is.
    """
    own = stack(4)
    if work >= THREADED_WORK and run.is_task:
        return 0
    if work >= LONG_WORK:
        let_go(run)
    for _ in range(2):
        for operand in range(n):  # the loop may move them
            own[operand] = addresses[operand]
        call(loop[0], loop[1], own, extents, strides, loop[2])
        if not int32(c.PyUFunc_getfperr()) & (run.errors | fatal):
            return 1
    return give_up(run, FLOATING_POINT)
