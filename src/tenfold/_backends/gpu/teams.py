"""Teams: the threads of a group that share a row, and how they combine what each has found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tenfold._backends.gpu.jobs import THREADS
from tenfold._backends.gpu.writer import Writer
from tenfold._kernels.monoids import Monoid, State, pick
from tenfold._kernels.values import Value


class Team(NamedTuple):
    """The threads that share a row. Every thread of the group must call each method, since they have barriers."""

    lanes: int  # a power of two
    is_across: bool = False  # neighbouring threads have neighbouring rows, rather than one row

    @property
    def rows(self) -> int:
        return THREADS // self.lanes

    def row_and_lane(self, writer: Writer) -> State:
        fast = self.rows if self.is_across else self.lanes
        high, low = writer.thread >> fast.bit_length() - 1, writer.thread & fast - 1
        row, lane = (low, high) if self.is_across else (high, low)
        return writer.computed([writer.group * self.rows + row, lane])

    def _rounds(self, writer: Writer, variables: State) -> Iterator[tuple[State, State, Value]]:
        """A butterfly. Each round gives the own state, the partner's, and whether this thread is the later."""
        distance = self.rows if self.is_across else 1
        end = distance * self.lanes
        while distance < min(end, writer.limits.subgroup):
            own = writer.read(variables)
            other = [writer.declare(writer.dialect.shuffle(x.dtype, x.detail, distance), x.dtype) for x in own]
            yield own, tuple(other), (writer.thread & distance).differs(0)
            distance *= 2
        if distance < end:
            tables = [writer.shared(("exchange", part), x.dtype, THREADS) for part, x in enumerate(variables)]
            with writer.loop(distance, end, doubles=True) as far:
                writer.put(tables, writer.thread, own := writer.read(variables))
                writer.barrier()
                partner = writer.get(tables, writer.thread ^ far)
                writer.barrier()
                yield own, partner, (writer.thread & far).differs(0)

    def reduce(self, writer: Writer, monoid: Monoid, state: State) -> State:
        """The whole team's total, with the same bits in each thread."""
        total = writer.variables(state)
        for own, other, is_later in self._rounds(writer, total):
            writer.assign(total, _merged(monoid, own, other, is_later))
        return writer.read(total)

    def scan(self, writer: Writer, monoid: Monoid, state: State) -> tuple[State, State]:
        """The total of the earlier lanes, and of all."""
        total, before = writer.variables(state), writer.variables(monoid.scan_identity())
        for own, other, is_later in self._rounds(writer, total):
            earlier = writer.read(before)
            writer.assign(before, pick(is_later, monoid.merge(other, earlier), earlier))
            writer.assign(total, _merged(monoid, own, other, is_later))
        return writer.read(before), writer.read(total)


def _merged(monoid: Monoid, own: State, other: State, is_later: Value) -> State:
    if monoid.name == "sum":
        return monoid.merge(own, other)
    return monoid.merge(pick(is_later, other, own), pick(is_later, own, other))
