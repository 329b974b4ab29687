"""Teams: the threads of a group that share a row, and how they combine what each has found."""

from __future__ import annotations

from typing import NamedTuple

from tenfold._backends.gpu.jobs import THREADS
from tenfold._backends.gpu.writer import Writer
from tenfold._kernels.monoids import Monoid, State, pick
from tenfold._kernels.values import Value

_MOST_PARTNERS = 8  # whose totals a thread reads from shared memory between two barriers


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

    def _combine(self, writer: Writer, monoid: Monoid, total: State, before: State | None) -> None:
        """Replace each thread's total by the team's. `before` gathers the totals of the earlier lanes."""

        def precede(is_earlier: Value, other: State) -> None:
            if before is not None:
                earlier = writer.read(before)
                writer.assign(before, pick(is_earlier, monoid.merge(other, earlier), earlier))

        distance = self.rows if self.is_across else 1
        end = distance * self.lanes
        while distance < min(end, writer.limits.subgroup):
            own, is_later = writer.read(total), (writer.thread & distance).differs(0)
            other = tuple([writer.declare(writer.dialect.shuffle(x.dtype, x.detail, distance), x.dtype) for x in own])
            precede(is_later, other)
            writer.assign(total, _merged(monoid, own, other, is_later))
            distance *= 2
        while distance < end:
            tables = [writer.shared(("exchange", part), x.dtype, THREADS) for part, x in enumerate(total)]
            reach = min(distance * _MOST_PARTNERS, end)
            (own_place,) = writer.computed([writer.thread & reach - distance])
            writer.put(tables, writer.thread, writer.read(total))
            writer.barrier()
            writer.assign(total, writer.get(tables, writer.thread - own_place))
            with writer.loop(distance, reach, distance) as place:
                precede(own_place.equals(place), so_far := writer.read(total))
                writer.assign(total, monoid.merge(so_far, writer.get(tables, writer.thread - own_place + place)))
            writer.barrier()
            distance = reach

    def reduce(self, writer: Writer, monoid: Monoid, state: State) -> State:
        """The whole team's total, with the same bits in each thread."""
        self._combine(writer, monoid, total := writer.variables(state), None)
        return writer.read(total)

    def scan(self, writer: Writer, monoid: Monoid, state: State) -> tuple[State, State]:
        """The total of the earlier lanes, and of all."""
        total, before = writer.variables(state), writer.variables(monoid.scan_identity())
        self._combine(writer, monoid, total, before)
        return writer.read(before), writer.read(total)


def _merged(monoid: Monoid, own: State, other: State, is_later: Value) -> State:
    if monoid.name == "sum":
        return monoid.merge(own, other)
    return monoid.merge(pick(is_later, other, own), pick(is_later, own, other))
