"""Run-time library: running a loop's independent turns on the thread pool.

Turns go in batches of a few milliseconds, and a batch in tasks. A task cannot exit to Python, so it fails instead. It
first saves its part of each array that it writes. After a failure, the tasks from the first unfinished one on are
undone, and the loop runs their turns in order. So no error can see the writes of a later turn.
"""

from __future__ import annotations

from tenfold._compiler.native.elementwise import copy_rows, sort_axes, strides_of, sweep
from tenfold._compiler.native.layout import MOST_DIMENSIONS, OWNS_DATA, PYTHON, RUN_BYTES
from tenfold._compiler.native.lowlevel import Word, c, call, inline, load32, stack
from tenfold._compiler.native.memory import empty_pools, let_go
from tenfold._compiler.native.runs import catch, clock, is_current, pause, unlock

# The words of a loop's record, which outlasts its runs. It has the picoseconds of a turn or 0, how many more runs stay
# on one thread, the batches in a row that have failed, and whether to share however little work there is.
PACE, SKIPS, FAILURES, IS_FORCED = range(4)
# The words of one run's context. NEXT is the turn at which to call `share` again. Turns have been timed from the turn
# TIMED, at the time SINCE. The loop's variable is START + STEP * turn. WRITTEN and READ give lists that end with 0.
NEXT, TIMED, SINCE, MAY_GO_ON, TASK, START, STEP, WRITTEN, READ, VALUES = range(10)
# The words for a written array: a header-like record of it, and of the part that may be written, the axis of the turns,
# the offset of their indices, and the header that owns the memory.
WHOLE, PART, AXIS, OFFSET, OWNER = range(5)
WRITTEN_WORDS = 5
# The words of a batch.
RUN, CONTEXT, FIRST, STOP, EACH, SAVED, TURN_BYTES, LAST_START, HAS_FAILED, STATES = range(10)
UNTOUCHED, UNFINISHED, FINISHED = range(3)
# The words that Python gives for the pool.
RESTART, SHARED, THREADS, IS_ALONE, TASK_WORK = range(5)

# Nanoseconds: the least that is timed, the least work that is shared, a batch, and when a task gives up for Ctrl-C.
LEAST_TIMED, LEAST_SHARED, BATCH, LONGEST = 2000, 40_000, 5_000_000, 60_000_000
PICOSECONDS_A_BYTE = 120  # turns must take longer than this for each byte that they save
MOST_SAVED, MOST_KEPT = 1 << 21, 1 << 19  # bytes: for a batch, and in a worker's pools afterwards
MOST_THREADS, TASKS_A_THREAD = 64, 8
FLAGS = PYTHON["array_flags"]
WORKER_BYTES = RUN_BYTES + 128  # so that no two share a cache line


def limit_of(array: Word, sign: Word) -> Word:
    """The address just past an array's highest byte, or for a negative sign that of its lowest."""
    address = array.data + (c.itemsizes[array.type_number] if sign > 0 else 0)
    for axis in range(array.ndim):
        address += sign * max(0, sign * array.strides[axis] * (array.shape[axis] - 1))
    return address


@inline
def are_apart(first: Word, second: Word) -> Word:
    return (limit_of(first, 1) <= limit_of(second, -1)) | (limit_of(second, 1) <= limit_of(first, -1))


def is_partitioned(array: Word, owner: Word) -> Word:
    """Whether no two of an array's elements overlap, and no other process or mapping can see them."""
    for axis in range(array.ndim):
        needed = c.itemsizes[array.type_number]
        for other in range(array.ndim):
            if other != axis and abs(array.strides[other]) <= abs(array.strides[axis]):
                needed += abs(array.strides[other]) * (array.shape[other] - 1)
        if array.shape[axis] > 1 and abs(array.strides[axis]) < needed:
            return 0
    value = (owner.parent if owner.parent else owner).object
    while value and value.ob_type == c.ndarray and value.array_base:
        value = value.array_base
    if not value or (value.ob_type == c.ndarray and load32(value + FLAGS) & OWNS_DATA):
        return 1


def turn_bytes(context: Word, first: Word, stop: Word) -> Word:
    """The bytes that each of these turns may write, or 0 if they may not run side by side."""
    total, written = 0, context[WRITTEN]
    while written[WHOLE]:
        array, part, axis, read = written[WHOLE], written[PART], written[AXIS], context[READ]
        low = context[START] + context[STEP] * first + written[OFFSET]
        high = low + context[STEP] * (stop - 1 - first)
        if min(low, high) < 0 or max(low, high) >= array.shape[axis] or not is_partitioned(array, written[OWNER]):
            return 0
        while read[0]:
            if read[0] != array and not are_apart(read[0], array):
                return 0
            read += 8
        nbytes = c.itemsizes[part.type_number]
        for other in range(part.ndim):
            nbytes *= 1 if other == axis else part.shape[other]
        total, written = total + nbytes, written + 8 * WRITTEN_WORDS
    return total


def save(batch: Word, task: Word, is_undoing: Word) -> Word:
    """Copy what a task may write to its place among the saved bytes, or back from there."""
    context, pair = batch[CONTEXT], stack(2 + 4 * MOST_DIMENSIONS)
    shape, order, written = stack(MOST_DIMENSIONS), stack(MOST_DIMENSIONS), context[WRITTEN]
    first, saved = batch[FIRST] + task * batch[EACH], batch[SAVED] + task * batch[EACH] * batch[TURN_BYTES]
    while written[WHOLE]:
        part, axis = written[PART], written[AXIS]
        for other in range(part.ndim):
            shape[other] = part.shape[other]
            strides_of(pair, 2, other)[is_undoing] = part.strides[other] * (context[STEP] if other == axis else 1)
        shape[axis], nbytes = min(batch[EACH], batch[STOP] - first), c.itemsizes[part.type_number]
        pair[is_undoing] = part.data + (context[START] + context[STEP] * first + written[OFFSET]) * part.strides[axis]
        pair[1 - is_undoing] = saved
        sort_axes(pair + 8 * is_undoing, 2, 1, part.ndim, order)
        for step in range(part.ndim):
            strides_of(pair, 2, order[step])[1 - is_undoing] = nbytes
            nbytes *= shape[order[step]]
        if nbytes:
            sweep(pair, 2, part.ndim, shape, order, copy_rows, c.itemsizes[part.type_number])
        saved, written = saved + nbytes, written + 8 * WRITTEN_WORDS


def run_task(batch: Word, frame: Word, task: Word, worker: Word, states: Word, turn: Word) -> Word:
    """The pool calls this. Each thread's scratch memory is a run of its own."""
    if batch[HAS_FAILED] or (task and clock() > batch[LAST_START]):
        return 0
    run, first = batch[RUN], batch[FIRST] + task * batch[EACH]
    worker.errors, worker.watched, worker.watch_slots = run.errors, run.watched, run.watch_slots
    worker.thread, worker.is_task, worker.deadline = 1, 1, batch[LAST_START] + LONGEST
    save(batch, task, 0)
    batch[STATES + task] = UNFINISHED
    if call(batch[CONTEXT][TASK], worker, batch[CONTEXT], first, min(first + batch[EACH], batch[STOP])):
        batch[STATES + task] = FINISHED
    else:
        batch[HAS_FAILED] = 1
    if worker.pooled > MOST_KEPT:
        empty_pools(worker)


def ask_for_pool(run: Word, context: Word) -> Word:
    """The pool's words with its workers awake, or 0."""
    unlock(run)
    answer = c.PyObject_Vectorcall(c.find_pool, 0, 0, 0)
    if not answer:
        context[MAY_GO_ON] = 0
        return catch(run)
    pool = c.PyLong_AsLongLong(answer)
    c.Py_DecRef(answer)
    context[MAY_GO_ON] = is_current(run)  # a signal handler may have run
    return pool if context[MAY_GO_ON] else 0


def run_batch(run: Word, batch: Word, pool: Word) -> Word:
    """Run a batch, and give the first turn that is not done."""
    threads, count, row, words = min(pool[THREADS], MOST_THREADS), batch[STOP] - batch[FIRST], stack(7), stack(8)
    if not run.workers:
        run.workers = c.calloc(MOST_THREADS, WORKER_BYTES)
    batch[SAVED] = c.malloc(count * batch[TURN_BYTES])
    if not batch[SAVED] or not run.workers:
        batch[HAS_FAILED] = 1
        c.free(batch[SAVED])
        return batch[FIRST]
    batch[EACH] = (count - 1) // (TASKS_A_THREAD * threads) + 1
    tasks, batch[HAS_FAILED], batch[LAST_START] = (count - 1) // batch[EACH] + 1, 0, clock() + 2 * BATCH
    c.memset(batch + 8 * STATES, UNTOUCHED, 8 * tasks)
    row[0], row[1], row[2], row[3], row[4], row[5], row[6] = run_task, batch, tasks, pool[TASK_WORK], WORKER_BYTES, 0, 1
    words[2], words[3], words[4], words[5], words[6], words[7] = pool[SHARED], row, 1, 0, run.workers, threads - 1
    if pool[IS_ALONE]:  # otherwise the GIL keeps other threads from writing what might be undone
        let_go(run)
    call(pool[RESTART], words)
    done = 0
    while done < tasks and batch[STATES + done] == FINISHED:
        done += 1
    for task in range(done, tasks):
        if batch[STATES + task] != UNTOUCHED:
            save(batch, task, 1)
    c.free(batch[SAVED])
    return min(batch[FIRST] + done * batch[EACH], batch[STOP])


def share(run: Word, loop: Word, context: Word, turn: Word, stop: Word) -> Word:
    """Run turns up to `stop` on the pool if that pays, and give the next turn. The first calls only time the turns."""
    now, batch, first = clock(), stack(STATES + TASKS_A_THREAD * MOST_THREADS), turn
    if context[SINCE] and now - context[SINCE] >= LEAST_TIMED:
        loop[PACE] = 1000 * (now - context[SINCE]) // (turn - context[TIMED]) + 1
    context[MAY_GO_ON], batch[RUN], batch[CONTEXT], batch[HAS_FAILED] = 1, run, context, 0
    while stop - turn > 1 and context[MAY_GO_ON] and not batch[HAS_FAILED]:
        pace = 1000 * BATCH // 4 if loop[IS_FORCED] else loop[PACE]
        if not pace or stop - turn < 1000 * LEAST_SHARED // pace or pace > 1000 * LONGEST // 2:
            break
        nbytes = turn_bytes(context, turn, stop)
        if nbytes and 2 * nbytes <= MOST_SAVED and pace > nbytes * PICOSECONDS_A_BYTE:
            pool = ask_for_pool(run, context)
        else:
            pool = 0
        if not pool:
            context[NEXT], loop[SKIPS] = -1, 0 if loop[IS_FORCED] else 8
            return turn
        count = min(pool[THREADS] * max(1000 * BATCH // pace, 1), MOST_SAVED // nbytes)
        batch[FIRST], batch[STOP], batch[TURN_BYTES], now = turn, min(turn + count, stop), nbytes, clock()
        turn = run_batch(run, batch, pool)
        c.shared_turns[0] += turn - batch[FIRST]
        loop[FAILURES] = min(loop[FAILURES] + 1, 10) if batch[HAS_FAILED] else 0
        loop[PACE] = 1000 * (clock() - now) * min(pool[THREADS], count) // max(turn - batch[FIRST], 1) + 1
        context[MAY_GO_ON] = pause(run)
    wait = 1
    if batch[HAS_FAILED]:
        wait, loop[SKIPS], loop[PACE] = batch[EACH] << loop[FAILURES], (1 << 2 * loop[FAILURES]) >> 5, 0
    elif context[SINCE]:  # later turns may take longer
        wait = 4 * (first - context[TIMED])
    if turn == first and wait >= stop - turn and not batch[HAS_FAILED] and not loop[IS_FORCED]:
        loop[SKIPS], loop[PACE] = 64 if context[SINCE] else 0, 0
    context[NEXT], context[TIMED], context[SINCE] = turn + wait, turn, clock()
    return turn
