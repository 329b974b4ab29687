"""Running the shards of a plan in this process, one after another."""

from __future__ import annotations

from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

import psutil

from tenfold._base import buffers, counters
from tenfold._base.dtypes import Array
from tenfold._base.options import memory_limit
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._graph.stored import Spill, Stored, stored_of
from tenfold._runtime.shards.behind import Writer
from tenfold._runtime.shards.planning import ShardPlan
from tenfold._runtime.shards.running import PendingRead, owned, run_pass

_SMALLEST_WATCHED = 1 << 24  # bytes of a limit; below it, the libraries' own memory is all that would be seen


def _resident() -> int:
    return int(psutil.Process().memory_info().rss)


class Local:
    """The scheduler that does each piece of work at once."""

    keeps_lines = True

    def __init__(self, plan: ShardPlan, spare_bytes: int, bar: Any = None) -> None:
        self._plan, self._spare_bytes, self._bar = plan, spare_bytes, bar
        self._values: dict[Node, Array | Stored] = dict(plan.files)
        self._making: list[Node] = []
        self._reader = ThreadPoolExecutor(1, "tenfold read")  # its thread starts with the first read
        self._writer = Writer()
        self._start = _resident() if plan.uses_codecs and memory_limit() >= _SMALLEST_WATCHED else None

    def call(self, function: Callable[..., Any], *values: Any) -> Any:
        return function(*values)

    def step(self, value: Any) -> Any:
        return value

    def read(self, node: Node, box: Box, may_start: bool) -> Any:
        is_made = node in self._values and node not in self._making
        value: Any = self._values[node] if is_made else stored_of(node) or node.data
        if not isinstance(value, Stored):
            return value[boxes.key_of(box)]
        return PendingRead(value, box, self._reader.submit(copy_context().run, value.read, box) if may_start else None)

    def write(self, node: Node, box: Box, array: Array) -> None:
        if node not in self._values and node not in self._plan.in_memory:
            self._values[node] = Spill(node.shape, node.dtype)
        elif node not in self._values:
            self._values[node] = owned(array) if array.size == node.size else buffers.empty(node.shape, node.dtype)
        if isinstance(value := self._values[node], Stored):
            # The array is then held during the next shard, for which the plan has not allowed.
            if value.writes_behind and self._plan.peak_bytes + array.nbytes <= memory_limit():
                self._writer.start(value.write, box, array)
            else:
                self._writer.wait()
                value.write(box, array)
            counters.count("bytes_written", array.nbytes)
        elif array.size < node.size:
            value[boxes.key_of(box)] = array

    def advance(self, value: Any) -> None:
        buffers.trim(self._spare_bytes)
        # Each thread that decodes or encodes has a heap of its own, which would keep its largest use.
        if self._start is not None and _resident() - self._start > memory_limit() // 2:
            buffers.give_back()
        if self._bar is not None:
            self._bar.update()

    def flush(self) -> None:
        self._writer.wait()

    def close(self) -> None:
        """Wait for other threads, which must not touch a file once the plan has ended."""
        self._reader.shutdown(cancel_futures=True)
        self._writer.close()

    def result(self, node: Node) -> Array | None:
        value = self._values.get(node)
        return value.mapped() if isinstance(value, Spill) else None if isinstance(value, Stored) else value

    def run(self, kept: Container[Node]) -> dict[Node, Array]:
        try:
            return self._run_passes(kept)
        finally:
            self.close()

    def _run_passes(self, kept: Container[Node]) -> dict[Node, Array]:
        plan, found = self._plan, {}
        last = {stop: each for each in plan.passes for stop in each.stops}
        for each in plan.passes:
            self._making = [target.node for target in each.targets]
            run_pass(each, self, plan.runner)
            self.flush()
            for node in self._making:
                if node in kept and (array := self.result(node)) is not None:
                    found[node] = array
            for stop in each.stops:
                if last[stop] is each:
                    del self._values[stop]
        return found
