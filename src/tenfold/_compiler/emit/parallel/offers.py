"""Offering a loop's turns to the pool and to vectors, before the loop runs them in order."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import Compound, Value
from tenfold._compiler.emit.parallel import tasks, vectors
from tenfold._compiler.frontend import independence

_MOST_SHARED_LEVELS = 2  # of a nest; each has a copy of all that is inside it


class SideBySide:
    """The ways in which a loop's turns may run at once. Only thorough code has them."""

    def __init__(self, e: Emitter, node: Any, walk: Value, first_turn: str, is_task: bool) -> None:
        self.e, self.node, self.walk, source = e, node, walk, e.frame.source
        is_range = isinstance(node, ast.For) and isinstance(walk, Compound) and walk.maker is range
        is_eligible = is_range and e.knowledge.is_thorough and not (e.frame.function or e.frame.is_pure)
        last = independence.last_turns(source, node) if is_eligible else None
        may_share = last is not None and not e.is_isolated and e.shared_loops < _MOST_SHARED_LEVELS
        partitions = independence.partitions(source, node) if may_share else []
        self.last_turns = 0 if is_task else last or 0
        self.shared = tasks.SharedLoop(e, partitions, first_turn) if partitions else None
        may_vectorise = last is not None and independence.has_stores_by_turn(source, node)
        self.vectors = vectors.VectorLoop(e, first_turn) if may_vectorise else None

    def offer(self, counter: str, count: str, go_to: Callable[[str], object]) -> bool:
        """At the loop's head, write the code that takes several turns. Say whether the counter may then have moved."""
        f, walk = self.e.f, self.walk
        if not (self.shared or self.vectors):
            return False
        assert isinstance(walk, Compound)
        stop = f.sub(count, self.last_turns)
        if self.shared and not self.shared.offer(self.node, walk, f.get(counter), stop, go_to):
            self.shared = None
        pause_at = self.shared.next_turn if self.shared else None
        if self.vectors and not self.vectors.offer(self.node, walk, counter, stop, pause_at):
            self.vectors = None
        return bool(self.shared or self.vectors)

    @contextlib.contextmanager
    def in_order(self) -> Iterator[None]:
        """Write the loop's own body."""
        e, uses = self.e, self.e.draft.python_uses
        e.shared_loops += bool(self.shared)
        try:
            yield
        finally:
            e.shared_loops -= bool(self.shared)
        e.draft.has_native_loop |= uses == e.draft.python_uses


Emitter.side_by_side = SideBySide
