"""The third stage of an evaluation: cutting work into shards if it reads files, outgrows memory or goes to a cluster.

The package `shards` is imported only when that may be so, since programs that stay small should not pay for it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from tenfold._base import buffers, counters
from tenfold._base.dtypes import Array
from tenfold._base.errors import NativeCodeError
from tenfold._base.locks import lock
from tenfold._base.options import memory_limit, options, setting
from tenfold._graph import stored
from tenfold._graph.kinds import MAP, VIEW
from tenfold._graph.node import Node
from tenfold._graph.walk import pending_nodes
from tenfold._runtime import planning
from tenfold._runtime.work import Work, drop_empty

_LEAST_DEFAULT_LIMIT = 1 << 26  # bytes; below it the system is not asked for the real limit, which takes milliseconds
_WIDEST_ELEMENT = 16  # bytes


class ShardRunner:
    """Gives each shard the last two stages of an evaluation, on the host. A cluster's workers are sent a copy."""

    def compute(self, outputs: Sequence[Node]) -> list[Array]:
        stored.read_files(pending_nodes(outputs))
        with lock:
            planning.plan(Work(outputs))()
        arrays: list[Any] = [node.data for node in outputs]
        return [x if x.flags.c_contiguous else buffers.copy_of(x, x.dtype) for x in arrays]

    def held_bytes(self, nodes: list[Node], outputs: Sequence[Node]) -> int:
        if setting("compile") != "never" and setting("backend") is None:
            results = [node for node in outputs if node.data is None]
            with contextlib.suppress(NativeCodeError):
                return planning.cpu_backend().fit(nodes, results)[0].buffer_bytes if results else 0
        last_reader = {operand: node for node in nodes for operand in node.inputs if operand.data is None}
        peak = live = 0
        for node in nodes:
            live += node.nbytes * (node.kind is not VIEW or node in outputs)
            peak = max(peak, live)
            live -= sum([x.nbytes for x in set(node.inputs) if last_reader.get(x) is node and x.kind is not VIEW])
        return peak


def _passes_limit(nbytes: int) -> bool:
    return nbytes > (setting("memory_limit") or _LEAST_DEFAULT_LIMIT) and nbytes > memory_limit()


def is_past_memory(node: Node) -> bool:
    """Whether the node is too large to compute for the sake of a part."""
    return is_too_large(node.nbytes)


def may_stream(node: Node) -> bool:
    """Whether the node is too large to hold, or is yet to be read from files."""
    return is_past_memory(node) or (bool(stored.alive) and stored.any_is_file(pending_nodes([node])))


def is_large_constant(node: Node) -> bool:
    """Whether the node is one number, repeated too often to hold. Any shard of it is quicker made than read."""
    if node.data is not None or node.kind not in (MAP, VIEW) or not is_past_memory(node):
        return False
    nodes = pending_nodes([node])
    return all([x.kind in (MAP, VIEW) and all([y.size == 1 or y.data is None for y in x.inputs]) for x in nodes])


def is_too_large(nbytes: int) -> bool:
    """Whether an operand and a result of this size would not fit together."""
    return _passes_limit(2 * nbytes)


def is_needed(nodes: list[Node], outputs: Sequence[Node]) -> bool:
    """Whether these nodes, which are on the host, must run in shards."""
    is_local = not stored.alive and setting("cluster") is None
    if is_local and not _passes_limit(_WIDEST_ELEMENT * sum([node.size for node in nodes])):
        return False
    from tenfold._runtime.shards import jobs

    drop_empty(nodes, outputs)
    return bool(nodes) and jobs.needs_shards(nodes, outputs, ShardRunner())


def run(work: Work, files: Sequence[stored.Stored] = ()) -> None:
    """Settle the outputs, or else write each to its file."""
    from tenfold._runtime.shards import jobs

    drop_empty(work.nodes, work.outputs)
    # Workers do not send back their floating-point errors.
    with options(cluster=None) if work.is_strict else counters.NOTHING:
        jobs.run(work.nodes, work.outputs, ShardRunner(), files)
