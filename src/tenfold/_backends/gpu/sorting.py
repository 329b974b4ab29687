"""Sorting rows of (key, position) pairs: greatest key first, and then least position.

It is a bitonic network whose every comparison puts the better pair first, so a row needs no padding in memory. Steps
within a block run in shared memory, and each wider one is a dispatch.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold._backends.gpu.jobs import THREADS, BoundAccess, Dispatch, divided_up
from tenfold._backends.gpu.points import quotient_and_rest
from tenfold._backends.gpu.writer import Writer
from tenfold._base.dtypes import DType
from tenfold._kernels.monoids import State, pick
from tenfold._kernels.values import Value, constant, select

KEYS, POSITIONS = COLUMNS = ("keys", "places")
_BLOCK = 4 * THREADS


def dispatches(keys: BoundAccess, positions: BoundAccess, rows: int, count: int) -> list[Dispatch]:
    """The dispatches that sort `rows` rows of `count` pairs in place."""
    padded = 1 << (count - 1).bit_length()
    extras = {
        name: BoundAccess(bound.buffer, bound.dtype, (), roams=True)
        for name, bound in ((KEYS, keys), (POSITIONS, positions))
    }
    form, sizes = (keys.dtype, positions.dtype), {"count": count, "padded": padded, "total": rows * padded}

    def in_blocks(first: int, last: int) -> Dispatch:
        groups = divided_up(rows * padded, _BLOCK)
        return Dispatch(_write_blocks, form, None, groups, extras, sizes | {"first": first, "last": last})

    found = [in_blocks(2, min(padded, _BLOCK))] * (count > 1)
    for power in range(_BLOCK.bit_length(), padded.bit_length()):
        for distance in range(power - 1, _BLOCK.bit_length() - 2, -1):
            step = {"run": 1 << power, "distance": 1 << distance}
            found.append(Dispatch(_write_step, form, None, rows * padded // (2 * THREADS), extras, sizes | step))
        found.append(in_blocks(1 << power, 1 << power))
    return found


def _partners(pair: Value, run: Value, distance: Value) -> tuple[Value, Value]:
    """The two positions that a thread compares. The first step of merging a run compares it with its mirror image."""
    lower = pair + (pair & -distance)
    return lower, select((distance + distance).equals(run), lower ^ (run - 1), lower + distance)


def _in_memory(writer: Writer, padded_position: Value) -> State:
    """The index in memory of a position among the padded rows, and whether it exists."""
    row, column = quotient_and_rest(padded_position, writer.size("padded"))
    exists = (column < writer.size("count")) & (padded_position < writer.size("total"))
    return writer.computed([row * writer.size("count") + column, exists])


def load_pair(writer: Writer, form: Sequence[DType], index: Value, names: Sequence[str] = COLUMNS) -> State:
    columns = zip(names, form, strict=True)
    return tuple([writer.load(name, dtype, index + writer.word("offset", name)) for name, dtype in columns])


def store_pair(writer: Writer, index: Value, pair: State) -> None:
    for name, value in zip(COLUMNS, pair, strict=True):
        writer.store(name, index + writer.word("offset", name), value)


def _beats(pair: State, other: State) -> Value:
    return (pair[0] > other[0]) | (pair[0].equals(other[0]) & (pair[1] < other[1]))


def _write_step(writer: Writer, form: Sequence[DType]) -> None:
    positions = _partners(writer.position_in_grid, writer.size("run"), writer.size("distance"))
    (lower, _), (upper, exists) = (_in_memory(writer, position) for position in positions)
    with writer.when(exists):
        first, second = load_pair(writer, form, lower), load_pair(writer, form, upper)
        with writer.when(_beats(second, first)):
            store_pair(writer, lower, second)
            store_pair(writer, upper, first)


def _write_blocks(writer: Writer, form: Sequence[DType]) -> None:
    tables = [writer.shared(name, dtype, _BLOCK) for name, dtype in zip(COLUMNS, form, strict=True)]
    key_bits, position_bits = (8 * dtype.itemsize - 1 for dtype in form)
    worst = constant(-(1 << key_bits), form[0]), constant((1 << position_bits) - 1, form[1])
    with writer.loop(writer.thread, _BLOCK, THREADS) as own:
        index, exists = _in_memory(writer, writer.group * _BLOCK + own)
        writer.put(tables, own, pick(exists, load_pair(writer, form, select(exists, index, 0)), worst))
    writer.barrier()
    with writer.loop(writer.size("first"), writer.size("last") + 1, doubles=True) as run:
        widest = select(run > _BLOCK, _BLOCK, run)
        with writer.loop(2, widest + 1, doubles=True) as share:
            distance = quotient_and_rest(widest, share)[0]
            for pair in range(0, _BLOCK // 2, THREADS):
                lower, upper = writer.computed(_partners(writer.thread + pair, run, distance))
                first, second = writer.get(tables, lower), writer.get(tables, upper)
                with writer.when(_beats(second, first)):
                    writer.put(tables, lower, second)
                    writer.put(tables, upper, first)
            writer.barrier()
    with writer.loop(writer.thread, _BLOCK, THREADS) as own:
        index, exists = _in_memory(writer, writer.group * _BLOCK + own)
        with writer.when(exists):
            store_pair(writer, index, writer.get(tables, own))
