"""Run-time library: entering and leaving a region, and what it does with Python in between.

A watch is an outside object that a region depends on, such as a global. Watches are read on entry, and read again
whenever Python code may have run. The region goes on only if every one is still the same object.
"""

from __future__ import annotations

import time

from tenfold._compiler.native.boxes import box, box_all, capture, capture_object, is_unchanged
from tenfold._compiler.native.layout import (
    ABSENT,
    ANY_TAG,
    BUFFER_SIZE,
    CLASS,
    CODE,
    CONTEXT,
    FIELD,
    FIXED,
    GETTER,
    GLOBAL,
    HAS_VERSIONS,
    INFINITY,
    INPUT,
    INSTANCE,
    IS_WINDOWS,
    KEY,
    MAGNITUDE,
    OBJECT,
    PYTHON,
    RUN_BYTES,
    SLOT_BYTES,
    TOO_LONG,
    VARIABLE,
    WATCH_WORDS,
)
from tenfold._compiler.native.lowlevel import Word, c, call, inline, int32, leading_zeros, load32, stack
from tenfold._compiler.native.memory import clear, drain, drop, empty, give_up, hold, let_go

CLOCK = getattr(time, "CLOCK_MONOTONIC", 0)
# Taking the GIL back from a busy thread costs a switch interval of 5 ms, so pauses without it are further apart.
HELD_NANOSECONDS, RELEASED_NANOSECONDS = 5_000_000, 40_000_000
MOST_OPERANDS = 64
TYPE_VERSION = PYTHON["type_version"]


def written_code(function: Word) -> Word:
    """A function's code as it was written, even if a trampoline has taken its place, or 0 for any other object."""
    if function.ob_type != c.function_type:
        return 0
    code = c.PyFunction_GetCode(function)
    names, constants = code.code_names, code.code_constants
    if names.ob_size and names.tuple_items[names.ob_size - 1] == c.trampoline_name:
        return constants.tuple_items[constants.ob_size - 1]
    return code


def fetch(how: Word, parent: Word, key: Word) -> Word:
    """Look up a watch's object without running Python code. It gives a borrowed reference, or ABSENT."""
    value = 0
    if how == KEY:
        value = c.PyDict_GetItem(parent, key)
    elif how == GLOBAL:
        value = c.PyDict_GetItem(parent, key)
        if not value:
            value = c.PyDict_GetItem(c.builtins, key)
    elif how == FIELD:
        value = (parent + key)[0]
    elif how == GETTER:
        value = call(key, parent)
    elif how == CODE:
        value = written_code(parent)
    elif how == CLASS:
        value = c._PyType_Lookup(parent, key)
    elif how == INSTANCE:
        names = c.PyObject_GenericGetDict(parent, 0)
        value = c.PyDict_GetItem(names, key)
        c.Py_DecRef(names)
    elif how == CONTEXT:
        found = stack(1)
        c.PyContextVar_Get(key, 0, found)
        value = found[0]
        c.Py_DecRef(value)
    elif parent.ob_type == c.tuple_type and key < parent.ob_size and -key <= parent.ob_size:
        value = parent.tuple_items[key + parent.ob_size if key < 0 else key]
    return value if value else ABSENT


@inline
def refetch(run: Word, watch: Word, parent: Word) -> Word:
    """Like `fetch`, but it reuses the last result if the dict or class still has the same version."""
    how, version = watch[0], 0
    if parent == ABSENT and how != CONTEXT:  # a context variable has no parent
        return ABSENT
    if how == FIELD:
        value = (parent + watch[2])[0]
        return value if value else ABSENT
    if how == INSTANCE:
        how, parent = KEY, c.PyObject_GenericGetDict(parent, 0)
        c.Py_DecRef(parent)
    if (how == KEY) | (how == GLOBAL):
        run.dicts[parent >> 12 & 7] |= 1 << (parent >> 6 & 63)
        version = max(parent.dict_version, c.builtins.dict_version if how == GLOBAL else 0)
    elif how == CLASS:
        version = load32(parent + TYPE_VERSION)
    if not HAS_VERSIONS or not version or version != watch[5]:
        watch[5], watch[6] = version, fetch(how, parent, watch[2])
    return watch[6]


def publish(run: Word, how: Word, parent: Word, key: Word, slot: Word) -> Word:
    """Assign to a global or a cell."""
    value = box(run, slot)
    if how == GLOBAL:
        old = c.PyDict_GetItem(parent, key)
        c.Py_IncRef(old)
        c.PyDict_SetItem(parent, key, value)
        c.Py_DecRef(value)
    else:
        old, parent.ob_value = parent.ob_value, value
    drop(run, old)


def enter(watches: Word, count: Word, watched: Word, slots: Word, inputs: Word) -> Word:
    """Start a run, and read its watches. Its `why` is not 0 if a guard failed. Watch 0 is NumPy's error state."""
    run = c.spare_runs[0]
    if run:
        c.spare_runs[0] = run.next_run
    else:
        run = c.calloc(1, RUN_BYTES)
    run.watches, run.watched, run.watch_slots = watches, watched, slots
    run.watch_count = run.deadline = run.error = run.outcome = run.depth = run.has_finalised = 0
    run.why = 1
    c.memset(run.dicts, 0, 64)
    c.memset(slots, 0, SLOT_BYTES * count)
    for index in range(count):
        watch = watches + 8 * WATCH_WORDS * index
        value = watch[2]
        if watch[0] == INPUT or watch[0] == VARIABLE:
            value = inputs[value]
        elif watch[0] != FIXED:
            value = refetch(run, watch, watched[watch[1]])
        if watch[3] and value != watch[3]:
            run.why = -1 - index if watch[0] > FIXED else 1
            return run
        if watch[4]:
            if value == ABSENT:
                return run
            slot = slots + SLOT_BYTES * index
            if watch[0] != VARIABLE:
                capture(run, slot, value)
            elif value.ob_value:
                capture(run, slot, value.ob_value)
            if slot.tag & 1:
                slot.first.count += 1
            if slot.tag != watch[4] and watch[4] != ANY_TAG:
                return run
        watched[index], run.watch_count = value, index + 1
        if value != ABSENT:
            c.Py_IncRef(value)
    state = c.PyCapsule_GetPointer(watched[0], c.error_state_name)
    modes = load32(state)
    run.errors = (modes & 7 != 0) | (modes >> 3 & 7 != 0) << 1 | (modes >> 9 & 7 != 0) << 3
    # Underflow is not looked for, and the size of NumPy's buffers can change the order of a sum.
    run.why = (modes >> 6 & 7 != 0) | (state[1] != BUFFER_SIZE)
    return run


def take_over(run: Word, number: Word, slot: Word) -> Word:
    """Move a VARIABLE watch's object from its cell to the variable's slot, so that assigning to that frees it."""
    source, cell = run.watch_slots + SLOT_BYTES * number, run.watched[number]
    if source.tag & 1:
        slot.tag, slot.first = source.tag, source.first
        source.tag = cell.ob_value = 0
        c.Py_DecRef(slot.first.object)
        drain(run)


def is_current(run: Word) -> Word:
    """Whether every watch still has the same object, and no live array has had its layout or flags changed."""
    if run.has_finalised:
        hold(run)
    elif run.thread:  # the GIL is released, so this thread has run no Python code
        return 1
    run.has_finalised = 0
    for index in range(run.watch_count):
        watch = run.watches + 8 * WATCH_WORDS * index
        if watch[0] > FIXED and refetch(run, watch, run.watched[watch[1]]) != run.watched[index]:
            run.why = -1 - index
            return 0
    header = run.headers
    while header:
        if header.count and header.object and header.ndim > 0 and not is_unchanged(header):
            return 0
        header = header.chain
    return 1


def is_current_after_store(run: Word, entries: Word) -> Word:
    """Like `is_current`, after a store to the dict `entries`. It checks nothing if that dict cannot be watched.

    `run.dicts` is a bit set, which has a hash of the address of each watched dict.
    """
    if run.dicts[entries >> 12 & 7] >> (entries >> 6 & 63) & 1 or entries == c.builtins:
        return is_current(run)
    return 1


def catch(run: Word) -> Word:
    """Keep the present exception, for the continuation to raise."""
    parts = stack(3)
    c.PyErr_Fetch(parts, parts + 8, parts + 16)
    c.PyErr_NormalizeException(parts, parts + 8, parts + 16)
    if parts[2]:
        c.PyException_SetTraceback(parts[1], parts[2])
    run.error = parts[1]
    c.Py_DecRef(parts[0])
    c.Py_DecRef(parts[2])


def keep(run: Word, slot: Word, value: Word, is_typed: Word) -> Word:
    """Put an object in an empty slot, which owns it. Unless `is_typed`, even a number stays an object."""
    c.box_count[0] += 1
    if is_typed:
        capture(run, slot, value)
    else:
        capture_object(run, slot, value)
    if slot.tag & 1:
        slot.first.count += 1


def object_in(slot: Word) -> Word:
    """The object that a slot with the plain tag OBJECT holds, or else None."""
    if slot.tag == OBJECT:
        return slot.first.object
    return c.none_object


def code_in(slot: Word) -> Word:
    """The code object of the function in a slot, or 0 if the slot holds no function."""
    return written_code(object_in(slot))


def make_object(run: Word, slot: Word, source: Word) -> Word:
    """Box the value in `source`, and keep the object in `slot`."""
    value = box(run, source)
    keep(run, slot, value, 1)
    c.Py_DecRef(value)


def call_method(owner: Word, name: Word) -> Word:
    arguments = stack(1)
    arguments[0] = owner
    result = c.PyObject_VectorcallMethod(name, arguments, 1, 0)
    c.Py_DecRef(result)
    return result


@inline
def unlock(run: Word) -> Word:
    """Get ready to run Python code, which may draw from the generator whose lock the run holds."""
    hold(run)
    if run.lock:
        call_method(run.lock, c.release_name)
        run.lock = 0


def lock(run: Word, generators_lock: Word) -> Word:
    """Take a random generator's lock, until the next pause or until Python code runs. It gives 0 if interrupted."""
    unlock(run)
    if not call_method(generators_lock, c.acquire_name):
        return catch(run)
    run.lock = generators_lock
    return 1


def call_python(run: Word, function: Word, operands: Word, count: Word, slot: Word, is_typed: Word) -> Word:
    """Call a function on boxed operands, and keep its result in an empty slot. It gives 0 if the function raised."""
    unlock(run)
    values = stack(MOST_OPERANDS)
    for index in range(count):
        values[index] = box(run, operands + SLOT_BYTES * index)
    value = c.PyObject_Vectorcall(function, values, count, 0)
    if not value:
        catch(run)
    for index in range(count):
        c.Py_DecRef(values[index])
    if value:
        keep(run, slot, value, is_typed)
        c.Py_DecRef(value)
    return value


def forget_error(run: Word) -> Word:
    """Drop the caught exception. Python is about to repeat the call, and will raise it on the right line."""
    c.Py_DecRef(run.error)
    run.error = 0


def next_item(run: Word, iterator: Word, slot: Word, is_typed: Word) -> Word:
    """Keep an iterator's next item in an empty slot. It gives 0 at the end, or if the iterator raised."""
    unlock(run)
    value = c.PyIter_Next(iterator)
    if value:
        keep(run, slot, value, is_typed)
        c.Py_DecRef(value)
    elif c.PyErr_Occurred():
        catch(run)
    return value


def draw_real(run: Word, method: Word) -> Word:
    """The bits of `random.random()`."""
    hold(run)
    value = c.PyObject_Vectorcall(method, 0, 0, 0)
    if not value:
        return 0  # with MemoryError set
    bits = value.ob_value
    c.Py_DecRef(value)
    return bits


def draw_below(run: Word, get_bits: Word, limit: Word) -> Word:
    """A random integer below `limit`. Like `random.randrange`, it draws the limit's number of bits until they fit."""
    hold(run)
    arguments, drawn = stack(1), limit
    arguments[0] = c.PyLong_FromLongLong(64 - leading_zeros(limit))  # a small int, so never freed
    while drawn >= limit:
        value = c.PyObject_Vectorcall(get_bits, arguments, 1, 0)
        drawn = c.PyLong_AsLongLong(value)
        c.Py_DecRef(value)
    c.Py_DecRef(arguments[0])
    return drawn


def clock() -> Word:
    parts = stack(2)
    if IS_WINDOWS:
        c.QueryPerformanceCounter(parts)
        c.QueryPerformanceFrequency(parts + 8)
        parts[0], parts[1] = parts[0] // parts[1], parts[0] % parts[1] * 1_000_000_000 // parts[1]
    else:
        c.clock_gettime(CLOCK, parts)
    return parts[0] * 1_000_000_000 + parts[1]


def pause(run: Word) -> Word:
    """Let signal handlers and other threads run, if that is due. It returns whether the region may go on."""
    now = clock()
    if run.is_task:
        return now < run.deadline
    if not run.deadline:
        run.started, run.deadline, run.needed = now, now + HELD_NANOSECONDS // 5, 0
    if now < run.deadline:
        return 1
    if run.watches[-1] and now - run.started > run.watches[-1]:  # the word that `Linkable.limit_runs` sets
        return give_up(run, TOO_LONG)
    was_needed = run.needed
    unlock(run)
    result = c.PyObject_Vectorcall(c.poll, 0, 0, 0)  # the interpreter does both on entering any function
    if not result:
        catch(run)
        return 0
    c.Py_DecRef(result)
    if not is_current(run):
        return 0
    run.needed, run.deadline = 0, now + (HELD_NANOSECONDS if was_needed else RELEASED_NANOSECONDS)
    if not was_needed:
        let_go(run)
    return 1


def record(run: Word, value: Word) -> Word:
    """Append an object to the run's outcome, which takes over the reference."""
    if not run.outcome:
        run.outcome = c.PyObject_Vectorcall(c.outcome_type, 0, 0, 0)
    c.PyList_Append(run.outcome, value)
    c.Py_DecRef(value)


def unwind(run: Word, number: Word, slots: Word, count: Word, tables: Word) -> Word:
    """Add an exit's number and its function's slots to the outcome. `tables` has the tags that were not stored."""
    unlock(run)
    pair = tables + 8 * tables[number]
    while pair[0] >= 0:
        (slots + SLOT_BYTES * pair[0]).tag, pair = pair[1], pair + 16
    record(run, c.PyLong_FromLongLong(number))
    record(run, box_all(run, slots, count))
    clear(run, slots, count)


def take_result(run: Word, slot: Word) -> Word:
    value = box(run, slot)
    empty(run, slot)
    return value


def leave(run: Word, value: Word, count: Word) -> Word:
    """End a run, and give `value`, or the outcome if `value` is 0. `count` is the number of watches."""
    unlock(run)
    if not value:
        objects = c.PyTuple_New(run.watch_count)
        for index in range(run.watch_count):
            each = c.none_object if run.watched[index] == ABSENT else run.watched[index]
            c.Py_IncRef(each)
            objects.tuple_items[index] = each
        record(run, objects)
        record(run, c.PyLong_FromLongLong(run.why))
        if run.error:
            record(run, run.error)
        else:
            c.Py_IncRef(c.none_object)
            record(run, c.none_object)
        value = run.outcome
    clear(run, run.watch_slots, count)
    drain(run)
    for index in range(run.watch_count):
        if run.watched[index] != ABSENT:
            c.Py_DecRef(run.watched[index])
    run.next_run, c.spare_runs[0] = c.spare_runs[0], run
    if c.PyErr_Occurred():
        c.Py_DecRef(value)
        return 0
    return value


def has_errors(run: Word) -> Word:
    """Whether the processor has flagged an error that NumPy would report. It clears the flags."""
    return int32(c.PyUFunc_getfperr()) & run.errors


def is_new_error(run: Word, result: Word, left: Word, right: Word) -> Word:
    """Whether a double is infinite or NaN, and its operands do not explain that. All are given as bits."""
    result, operand = result & MAGNITUDE, max(left & MAGNITUDE, right & MAGNITUDE)
    if result > INFINITY:
        return (operand <= INFINITY) & (run.errors >> 3)
    return (result == INFINITY) & (operand < INFINITY) & (run.errors & 3 != 0)
