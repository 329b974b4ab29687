"""The order of a pass's work, which is the same here and on a cluster, and the functions that do it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Protocol

from tenfold._base import buffers, counters
from tenfold._base.dtypes import Array, Shape
from tenfold._graph import build
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored
from tenfold._runtime.shards.mergers import Carry, Gathering, Merger, Requests, State
from tenfold._runtime.shards.needs import Needs
from tenfold._runtime.shards.passes import ShardPass
from tenfold._runtime.shards.portable import ShardGraph
from tenfold._runtime.shards.runner import Runner


class Scheduler(Protocol):
    """Does a pass's work, or records it for a cluster. Its values are arrays and states, or promises of them."""

    keeps_lines: bool  # whether shards keep their nodes' source lines, which are large to send

    def call(self, function: Callable[..., Any], *values: Any) -> Any:
        """The function must not change its arguments."""

    def step(self, value: Any) -> Any:
        """The same value, as one that may be read many times and anywhere."""

    def read(self, node: Node, box: Box, may_start: bool) -> Any:
        """An array, or a `PendingRead`, which may be started now on another thread."""

    def write(self, node: Node, box: Box, array: Any) -> None: ...

    def advance(self, value: Any) -> None:
        """Note that this value completes a shard."""


class PendingRead(NamedTuple):
    """A read that waits until it is needed."""

    stored: Stored
    box: Box
    started: Future[Array] | None = None

    def read(self) -> Array:
        array = self.started.result() if self.started else self.stored.read(self.box)
        counters.count("bytes_read", array.nbytes)
        return array


def _reader(values: Sequence[Any]) -> Callable[[int], Node]:
    return lambda number: build.borrow(x.read() if type(x := values[number]) is PendingRead else x)


def _states(runner: Runner, shard_graph: ShardGraph, counts: Sequence[int], *values: Any) -> list[State]:
    counters.count("shards")
    arrays = iter(runner.compute(shard_graph.graph(_reader(values))))
    return [list(itertools.islice(arrays, count)) for count in counts]


def _requests(
    runner: Runner, shard_graph: ShardGraph, merger: Gathering, box: Box, edges: Shape, *values: Any
) -> Requests:
    return merger.requests(box, edges, runner.compute(shard_graph.graph(_reader(values), slice(1, None))))


def _supplied(
    runner: Runner,
    shard_graph: ShardGraph,
    merger: Gathering,
    window: int,
    inner: Box,
    requests: Requests,
    *values: Any,
) -> list[State]:
    counters.count("shards")
    return [
        merger.supplied(
            requests, window, inner, lambda: runner.compute(shard_graph.graph(_reader(values), slice(1)))[0]
        )
    ]


def _merged(runner: Runner, mergers: Sequence[Merger], left: list[State], right: list[State]) -> list[State]:
    return [merger.merge(runner, *pair) for merger, *pair in zip(mergers, left, right, strict=True)]


def _last(merger: Carry, states: list[State]) -> list[State]:
    return [merger.last(states[0])]


def _finished(runner: Runner, merger: Merger, number: int, states: list[State]) -> Array:
    return merger.finish(runner, states[number])


def owned(array: Array) -> Array:
    """An array that owns its memory. A shard's result may be a view of a mapped file, or of much more memory."""
    return array if buffers.owns_memory(array) else buffers.copy_of(array, array.dtype)


def _inputs_of(each: ShardPass, scheduler: Scheduler) -> Iterator[tuple[Needs, list[Any]]]:
    """What each shard needs and reads. The reads of the next shard have been asked for by then."""
    waiting = []
    for shard in range(each.shards):
        needs = each.needs(shard)
        waiting.append((needs, [scheduler.read(node, box, each.reads_ahead(node)) for node, box in needs.reads]))
        if shard:
            yield waiting.pop(0)
    yield waiting.pop()


def _states_of(
    each: ShardPass, shards: range, inputs: Iterator[tuple[Needs, list[Any]]], scheduler: Scheduler, runner: Runner
) -> Iterator[Any]:
    """The states of the shards of one group."""
    first, requests = each.targets[0], None
    for shard in shards:
        (needs, values), (box, inner) = next(inputs), first.boxes(shard)
        shard_graph, counts = needs.portable(scheduler.keeps_lines)
        function = partial(_states, runner, shard_graph, counts)
        if isinstance(first.merger, Gathering):
            if requests is None:
                sorting = partial(_requests, runner, shard_graph, first.merger, box, first.edges[len(box) :])
                requests = scheduler.step(scheduler.call(sorting, *values))
            function, values = (
                partial(_supplied, runner, shard_graph, first.merger, shard - shards.start, inner),
                [requests, *values],
            )
        states = [scheduler.call(function, *values)]
        del values
        states[0] = states[0] if each.steps == len(each.targets) == 1 else scheduler.step(states[0])
        scheduler.advance(states[0])
        yield states.pop()  # a name for it here would hold it during the next shard


def _in_pairs(states: Iterable[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """Merge states in a fixed tree, which rounds as little as pairwise summation and leaves few of them waiting."""
    waiting: list[Any] = []
    for count, state in enumerate(states, 1):
        for _ in range((count & -count).bit_length() - 1):
            state = merge(waiting.pop(), state)
        waiting.append(state)
        del state
    while len(waiting) > 1:
        waiting[-2:] = [merge(*waiting[-2:])]
    return waiting[0]


def run_pass(each: ShardPass, scheduler: Scheduler, runner: Runner) -> None:
    merging = partial(_merged, runner, [target.merger for target in each.targets])

    def merge(left: Any, right: Any) -> Any:
        return scheduler.step(scheduler.call(merging, left, right))

    def finish(shard: int, states: Any) -> None:
        for number, target in enumerate(each.targets):
            scheduler.write(
                target.node,
                target.boxes(shard)[0],
                scheduler.call(partial(_finished, runner, target.merger, number), states),
            )

    inputs = _inputs_of(each, scheduler)
    for first in range(0, each.shards, each.steps):
        shards = range(first, first + each.steps)
        if not isinstance(merger := each.targets[0].merger, Carry):
            finish(first, _in_pairs(_states_of(each, shards, inputs, scheduler, runner), merge))
            continue
        carried, following = None, _states_of(each, shards, inputs, scheduler, runner)
        for shard in shards:
            states = next(following)
            finish(shard, states if carried is None else scheduler.call(merging, carried, states))
            last = scheduler.step(scheduler.call(partial(_last, merger), states))
            carried = last if carried is None else merge(carried, last)
            del states
