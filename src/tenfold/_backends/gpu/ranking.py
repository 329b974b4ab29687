"""Top-k: a group finds its row's winners by radix selection, and only they are sorted.

A long row is cut into chunks, whose winners then compete in the same way. A position counts as the lowest digits of its
key, so no two elements tie.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tenfold._backends.gpu import sorting
from tenfold._backends.gpu.items import is_cheap
from tenfold._backends.gpu.jobs import THREADS, BoundAccess, Dispatch, Job, divided_up, whole
from tenfold._backends.gpu.points import Point, quotient_and_rest
from tenfold._backends.gpu.staging import Stages, converted, substituted
from tenfold._backends.gpu.teams import Team
from tenfold._backends.gpu.writer import LocalArray, Writer
from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, INT32, INT64, UINT32, DType
from tenfold._base.errors import UnsupportedError
from tenfold._kernels.kernel import Store
from tenfold._kernels.maths.floats import at_least, at_most
from tenfold._kernels.monoids import Monoid, State
from tenfold._kernels.values import Value, constant, select

_DIGIT_BITS = 11
_BINS = 1 << _DIGIT_BITS
_LONGEST_SORTED = 512  # a shorter row costs less to sort whole than its histograms would
_POSITION_BITS = 31
_CHUNK, _LEAST_SHRINKING = 1 << 15, 16  # a chunk is at least this long, and this many times as long as k
_IN_FLIGHT = 4  # loads that a thread starts before it waits for any
_EARLIER = ("earlier_keys", "earlier_places")


class _Selection(NamedTuple):
    outer: tuple[int, ...]
    inner: int
    key: DType
    is_first: bool  # the candidates are the row itself, rather than the winners of its chunks


def stages(job: Job, top: Value) -> list[Job | Dispatch]:
    """Find each row's candidates, sort them, and store the first k."""
    kernel, key = job.kernel, top.operands[0]
    outer, (inner,), ranks = job.axes(kernel.outer), job.axes(kernel.inner), kernel.rank - 1
    rows, length, k = job.count(kernel.outer), job.extents[inner], job.extents[ranks]
    if length >> _POSITION_BITS:
        raise UnsupportedError(f"on a GPU, top_k ranks fewer than 2**31 elements at once, not {length:,}. Rank parts.")
    dtype, parts = INT64 if key.dtype.itemsize == 8 else INT32, Stages(job)
    found: list[Job | Dispatch] = []
    if length <= _LONGEST_SORTED or 2 * k > length:
        kept, columns = length, [parts.scratch(each, (*outer, inner)) for each in (dtype, INT32)]
        pair = converted(key, dtype), converted(parts.position((inner,)), INT32)
        found.append(parts.job(list(map(Store, columns, pair)), kernel.outer | kernel.inner))
        keys, positions = (parts.bound_accesses[access] for access in columns)
    else:
        kept, earlier = k, dict[str, BoundAccess]()
        while length > k:
            span = max(_CHUNK, _LEAST_SHRINKING * k)
            chunks = max(length // span, 1)  # the last takes the rest too
            keys, positions = whole(dtype, rows * chunks * k), whole(INT32, rows * chunks * k)
            form, extras = (
                _Selection(outer, inner, dtype, not earlier),
                {sorting.KEYS: keys, sorting.POSITIONS: positions},
            )
            sizes = {"k": k, "length": length, "span": min(span, length), "chunks": chunks}
            found.append(Dispatch(_write, form, job, rows * chunks, extras | earlier, sizes))
            length, earlier = chunks * k, dict(zip(_EARLIER, (keys, positions), strict=True))
    strides = [1 if axis == ranks else stride * kept for axis, stride in enumerate(parts.row_major(outer))]
    winners = parts.load(parts.add(BoundAccess(positions.buffer, INT32, tuple(strides)), kernel.outer | 1 << ranks))
    last = parts.job(substituted(kernel.stores, {top: converted(winners, INT64)}), kernel.outer | 1 << ranks)
    return [*found, *sorting.dispatches(keys, positions, rows, kept), last]


def _pick_digit(writer: Writer, bins: LocalArray, wanted: Value) -> State:
    """The bin at which the running count reaches `wanted`, how many of its elements are wanted, and its count."""
    answer, own = writer.shared("answer", UINT32, 3), _BINS // THREADS
    counts = [writer.get([bins], writer.thread * own + each)[0] for each in range(own)]
    (before,), _ = Team(THREADS).scan(writer, Monoid("sum", UINT32, 1), (sum(counts[1:], counts[0]),))
    for each, count in enumerate(counts):
        with writer.when((before < wanted) & (wanted <= before + count)):
            for number, value in enumerate([(writer.thread * own + each).to(UINT32), wanted - before, count]):
                writer.put([answer], writer.number(number), [value])
        (before,) = writer.computed([before + count])
    writer.barrier()
    return tuple([writer.get([answer], writer.number(number))[0] for number in range(3)])


def _write(origin: Point, form: _Selection) -> None:
    """The template for radix selection, in which one group takes each chunk."""
    writer, unsigned = origin.writer, dtypes.unsigned_like(form.key)
    key = next(value for value in origin.kernel.values if value.op == "top").operands[0]
    key_bits, length, span = 8 * key.dtype.itemsize, writer.size("length"), writer.size("span")
    number, chunk = writer.computed(quotient_and_rest(writer.group, writer.size("chunks")))
    start = chunk * span + writer.thread
    (stop,) = writer.computed([select((chunk + 1).equals(writer.size("chunks")), length, (chunk + 1) * span)])
    row = origin.at(form.outer, number)
    row.hoist([key] if form.is_first else [])

    def candidates(stop: Value) -> Iterator[tuple[State, State, Value]]:
        """Each pair of key and position, two unsigned words that are least for the best, and whether it exists."""
        at_once = _IN_FLIGHT if is_cheap(origin.kernel) else 1
        with writer.loop(start, stop, at_once * THREADS) as first:
            wanted = [first + own * THREADS for own in range(at_once)]
            pairs = [pair_at(at_most(index, stop - 1)) for index in wanted]
            for index, (found, position) in zip(wanted, pairs, strict=True):
                words = (((1 << key_bits - 1) - 1) - found).bits_as(unsigned), position.to(unsigned)
                yield (found, position), words, index < stop

    def pair_at(index: Value) -> State:
        if form.is_first:
            return row.moved({form.inner: index})[key][0].to(form.key), index.to(INT32)
        return sorting.load_pair(writer, (form.key, INT32), number * length + index, _EARLIER)

    zero, key_rounds = constant(0, unsigned), divided_up(key_bits, _DIGIT_BITS)
    bins = writer.shared("bins", UINT32, _BINS, is_atomic=True)
    masks, prefixes = writer.variables((zero, zero)), writer.variables((zero, zero))
    progress = writer.variables((writer.size("k").to(UINT32), constant(False, BOOL)))
    with writer.loop(0, key_rounds + divided_up(_POSITION_BITS, _DIGIT_BITS)) as turn:
        in_key = turn < key_rounds
        above = select(in_key, key_bits - turn * _DIGIT_BITS, _POSITION_BITS - (turn - key_rounds) * _DIGIT_BITS)
        (shift,) = writer.computed([at_least(above - _DIGIT_BITS, 0).to(unsigned)])
        known, chosen, (wanted, is_done) = writer.read(masks), writer.read(prefixes), writer.read(progress)
        with writer.loop(writer.thread, _BINS, THREADS) as own:
            writer.put([bins], own, [constant(0, UINT32)])
        writer.barrier()
        for _, words, exists in candidates(select(is_done, 0, stop)):
            with writer.when(
                exists & (words[0] & known[0]).equals(chosen[0]) & (words[1] & known[1]).equals(chosen[1])
            ):
                writer.count(bins, (select(in_key, *words) >> shift & _BINS - 1).to(writer.index))
        writer.barrier()
        digit, still_wanted, there = _pick_digit(writer, bins, wanted)
        with writer.when(~is_done):
            for variables, old, new in ((masks, known, zero.like(_BINS - 1)), (prefixes, chosen, digit.to(unsigned))):
                moved = new << shift
                writer.assign(variables, (old[0] | select(in_key, moved, 0), old[1] | select(in_key, 0, moved)))
            writer.assign(progress, (still_wanted, still_wanted.equals(there)))
        writer.barrier()
    known, chosen = writer.read(masks), writer.read(prefixes)
    with writer.when(writer.thread.equals(0)):
        writer.put([bins], writer.number(0), [constant(0, UINT32)])
    writer.barrier()
    for pair, (high, low), exists in candidates(stop):
        high, low = high & known[0], low & known[1]
        with writer.when(exists & ((high < chosen[0]) | (high.equals(chosen[0]) & (low <= chosen[1])))):
            place = writer.count(bins, writer.number(0)).to(writer.index)
            # Borrowed memory may have changed since it was counted.
            with writer.when(place < writer.size("k")):
                sorting.store_pair(writer, writer.group * writer.size("k") + place, pair)
