"""The statements at which traces may begin. Each keeps a decision for every kind of values that it has met."""

from __future__ import annotations

from tenfold._compiler.tiers.resuming import contents
from tenfold._features.fuse.decisions import WORTH_RECORDING, Arrival, Decision
from tenfold._features.fuse.signatures import MEDIUM, holds_array
from tenfold._features.fuse.statements import Statement

MOST_DECISIONS = 12
_MOST_UNREPEATED = 4
_WORTH_RECORDING_AGAIN = 0.02  # about twice what it takes to record and plan a few statements
_MOST_LOOKS = 3  # for arrays, at a statement that has had none


class TraceStart:
    """A statement at which traces may begin, with its decisions."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.decisions: list[Decision] = []
        self.is_off = False  # whether it has stopped looking for traces
        self.looks = 0  # how often it has been reached with no arrays to record

    @property
    def is_full(self) -> bool:
        return len(self.decisions) >= MOST_DECISIONS

    @property
    def _keeps_changing(self) -> bool:
        """Whether it has had several traces, and the shapes of none have come again."""
        uses = [each.uses for each in self.decisions if each.trace]
        return len(uses) >= _MOST_UNREPEATED and max(uses) <= 1

    def record(self, call: Arrival) -> Decision | None:
        """Decide what to do for the call's present values, by recording as many statements as possible."""
        least = _WORTH_RECORDING_AGAIN if self._keeps_changing else WORTH_RECORDING if self.is_full else 0.0
        if max([each.saving for each in self.decisions], default=0.0) < least:
            self.is_off = not any([each.trace for each in self.decisions])
            return None
        if not call.is_asked_for and not call.has_postponed and not self._reads_arrays(call):
            self.looks += 1
            self.is_off = self.looks >= _MOST_LOOKS and not self.decisions
            return None
        from tenfold._features.fuse.recording import attempt  # this loads all the functions of tensors

        statements: list[Statement] = self.statement.following
        while isinstance(found := attempt(call, statements, bool(self.decisions)), int):
            statements = statements[:found]
        self.is_off = found is None and not self.decisions
        if found is not None:
            found.missed = sum([each.saving for each in self.decisions if each.price])  # all sizes share their kernels
            found.line = f"{call.statements.source.code.co_filename}:{self.statement.node.lineno}"
        if found is not None and not self.is_full:
            self.decisions = [*self.decisions, found]
        return found

    def _reads_arrays(self, call: Arrival) -> bool:
        """Whether the statement names an array from which it could make a large one. This is quicker than recording."""
        cells, outside = dict(zip(call.statements.variables, call.cells, strict=True)), call.function.__globals__
        cells |= zip(call.function.__code__.co_freevars, call.function.__closure__ or (), strict=True)
        values = [contents(cells[name]) if name in cells else outside.get(name) for name in self.statement.names]
        return any([holds_array(each, MEDIUM) for each in values])
