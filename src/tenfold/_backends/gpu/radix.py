"""Grouping equal keys with a stable radix sort, eight bits at a time.

Each pass counts the digits in every tile of entries, scans those counts, and then moves the entries. A tile is first
put in order in shared memory, so that neighbouring threads write neighbouring elements.
"""

from __future__ import annotations

from tenfold._backends.gpu.jobs import THREADS, BoundAccess, Dispatch, Job, divided_up, whole
from tenfold._backends.gpu.staging import Stages
from tenfold._backends.gpu.teams import Team
from tenfold._backends.gpu.writer import LocalArray, Writer
from tenfold._base.dtypes import INT32, UINT32
from tenfold._kernels.kernel import Kernel, Reduction, Store
from tenfold._kernels.maths.floats import at_most
from tenfold._kernels.monoids import Monoid
from tenfold._kernels.values import Value, constant, select

_DIGIT_BITS = THREADS.bit_length() - 1  # so that each thread can look after one digit
_WARP = 32  # threads that rank their entries together, with a bit for each in one word
_OWN = THREADS // _WARP  # entries for each thread; a tile is then as long as the table of those words
_TILE = _OWN * THREADS
_ZERO = constant(0, UINT32)


def stages(keys: BoundAccess, count: int, bits: int) -> tuple[list[Job | Dispatch], BoundAccess, BoundAccess]:
    """The stages that sort int32 keys by their lowest bits, and where they leave the keys and their old positions."""
    tiles, found, positions = divided_up(count, _TILE), list[Job | Dispatch](), None
    for shift in range(0, max(bits, 1), _DIGIT_BITS):
        parts = Stages(Job(Kernel(2, 1, 2, (), ()), (THREADS, tiles), (), 3, (THREADS, tiles)))
        counts, running = (parts.scratch(UINT32, (0, 1)) for _ in range(2))
        scan = parts.job([Store(running, Value("scan", UINT32, (parts.load(counts),), Reduction("sum", 2)))], 1, 2)
        counted, scanned = (parts.bound_accesses[access]._replace(roams=True) for access in (counts, running))
        extras = {"keys": keys, "running": scanned, "new_keys": whole(INT32, count), "new_places": whole(INT32, count)}
        extras |= {"places": positions} if positions else {}
        sizes = {"count": count, "tiles": tiles, "shift": shift}
        found += [Dispatch(_write_counts, None, None, tiles, {"keys": keys, "counts": counted}, sizes), scan]
        found.append(Dispatch(_write_moves, positions is None, None, tiles, extras, sizes))
        keys, positions = extras["new_keys"], extras["new_places"]
    assert positions
    return found, keys, positions


def _own_entries(writer: Writer) -> list[Value]:
    """A warp has a run of the tile, and takes 32 neighbours at a time."""
    lane = writer.thread & _WARP - 1
    first = writer.group * _TILE + (writer.thread - lane) * _OWN + lane
    return list(writer.computed([first + own * _WARP for own in range(_OWN)]))


def _column(writer: Writer, name: str, entries: list[Value]) -> list[Value]:
    last = writer.size("count") - 1
    return [writer.load(name, INT32, at_most(entry, last) + writer.word("offset", name)) for entry in entries]


def _digit(writer: Writer, key: Value) -> Value:
    return ((key >> writer.size("shift").to(INT32)) & THREADS - 1).to(writer.index)


def _write_counts(writer: Writer, _: None) -> None:
    bins, entries = writer.shared("bins", UINT32, THREADS, is_atomic=True), _own_entries(writer)
    keys = _column(writer, "keys", entries)
    writer.put([bins], writer.thread, [_ZERO])
    writer.barrier()
    for entry, key in zip(entries, keys, strict=True):
        with writer.when(entry < writer.size("count")):
            writer.count(bins, _digit(writer, key))
    writer.barrier()
    index = writer.thread * writer.size("tiles") + writer.group + writer.word("offset", "counts")
    writer.store("counts", index, *writer.get([bins], writer.thread))


def _half(cell: Value) -> Value:
    """The shift of a cell's 16-bit tally within its word. Whole words would not fit WebGPU's shared memory."""
    return ((cell & 1) << 4).to(UINT32)


def _tally(writer: Writer, tallies: LocalArray, cell: Value) -> Value:
    return writer.get([tallies], cell >> 1)[0] >> _half(cell) & 0xFFFF


def _ranks(writer: Writer, table: LocalArray, tallies: LocalArray, cells: list[Value]) -> list[Value]:
    """For each entry, how many earlier ones of its warp have its digit. A cell is a warp's place for one digit."""
    ranks, (bit,) = list[Value](), writer.computed([constant(1, UINT32) << (writer.thread & _WARP - 1).to(UINT32)])
    for cell in cells:
        writer.count(table, cell, bit)
        writer.barrier(_WARP)
        (peers,), before = writer.get([table], cell), _tally(writer, tallies, cell)
        ranks += writer.computed([before + Value("count_ones", UINT32, (peers & bit - 1,))])
        writer.barrier(_WARP)
        with writer.when((peers & bit - 1).equals(0)):
            writer.put([table], cell, [_ZERO])
            writer.count(tallies, cell >> 1, Value("count_ones", UINT32, (peers,)) << _half(cell))
        writer.barrier(_WARP)
    return ranks


def _write_moves(writer: Writer, is_first: bool) -> None:
    table = writer.shared("table", UINT32, _TILE, is_atomic=True)
    tallies = writer.shared("tallies", UINT32, _TILE // 2, is_atomic=True)
    entries, count = _own_entries(writer), writer.size("count")
    keys = _column(writer, "keys", entries)
    positions = [entry.to(INT32) for entry in entries] if is_first else _column(writer, "places", entries)
    row = writer.thread * writer.size("tiles") + writer.word("offset", "running")
    earlier = writer.load("running", UINT32, row + writer.group - (writer.group > 0).to(writer.index))
    everywhere = writer.load("running", UINT32, row + writer.size("tiles") - 1)
    slots = writer.computed([writer.thread + own * THREADS for own in range(_OWN)])
    for each in (table, tallies):
        for slot in slots[: each.length // THREADS]:
            writer.put([each], slot, [_ZERO])
    writer.barrier()
    # Entries past the end have the last digit, and so stay past the end.
    digits = [select(entry < count, _digit(writer, key), THREADS - 1) for entry, key in zip(entries, keys, strict=True)]
    cells = list(writer.computed([(writer.thread & -_WARP) * _OWN + digit for digit in digits]))
    ranks = _ranks(writer, table, tallies, cells)
    writer.barrier()
    # Now a thread's slots are the cells of its digit. The table gets where each cell's entries start in the tile.
    counts = writer.computed([_tally(writer, tallies, slot) for slot in slots])
    totals = sum(counts[1:], counts[0]), everywhere
    (start, lesser), _ = Team(THREADS).scan(writer, Monoid("sum", UINT32, 2), totals)
    writer.put([tallies], writer.thread, [lesser + select(writer.group > 0, earlier, 0) - start])
    for slot, own in zip(slots, counts, strict=True):
        writer.put([table], slot, [start])
        start += own
    writer.barrier()
    places = [(writer.get([table], cell)[0] + rank).to(writer.index) for cell, rank in zip(cells, ranks, strict=True)]

    def in_order(column: list[Value]) -> list[Value]:
        writer.barrier()
        for place, value in zip(places, column, strict=True):
            writer.put([table], place, [value.bits_as(UINT32)])
        writer.barrier()
        return [writer.get([table], slot)[0].bits_as(INT32) for slot in slots]

    for slot, key, position in zip(slots, in_order(keys), in_order(positions), strict=True):
        with writer.when(writer.group * _TILE + slot < count):
            index = writer.get([tallies], _digit(writer, key))[0].bits_as(INT32).to(writer.index) + slot
            for name, value in (("new_keys", key), ("new_places", position)):
                writer.store(name, index + writer.word("offset", name), value)
