"""Computing pending nodes. An evaluation has five stages, which `_compute` goes through in order:

1. Collect the pending nodes that the outputs need (`work`).
2. Place each output on its device (`placement`).
3. Cut the work into shards if it cannot run whole (`sharding`). Each shard then goes through the last two stages.
4. Plan it, on the back end that suits it (`planning`).
5. Run the plan.

The lock is given up while files are read or written and while a cluster works, so other threads may settle nodes then.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold._backends.reference import note_errors, settle_tiny
from tenfold._base import buffers, counters
from tenfold._base.devices import gpus
from tenfold._base.dtypes import Array
from tenfold._base.float_errors import Reporting, abandon, logged, logging_context, noted, report
from tenfold._base.locks import lock
from tenfold._base.options import allows_numpy
from tenfold._graph import slots, stored
from tenfold._graph.kinds import MAP, TILED, VIEW
from tenfold._graph.node import TINY, Node
from tenfold._graph.recording import Tiles, tiles_exist
from tenfold._graph.slots import open_tapes
from tenfold._runtime import holders, keeping, placement, planning, sharding, unread_errors
from tenfold._runtime.work import Work

_LONG_PLAN = 64  # nodes; a read of this many restarts the count towards the next review

_profiles = counters.active.get
_reporting = Reporting()


def evaluate(outputs: Sequence[Node]) -> None:
    """Give each of these nodes its data, in one plan. A tiled node gets its tiles."""
    if open_tapes and slots.taping.tape:  # its nodes must keep their history
        outputs = [node for node in outputs if not slots.is_traced(node)]
    with _reporting, lock:
        _compute(_collect([node.stored for node in outputs] if tiles_exist else outputs))


def _compute(work: Work) -> None:
    for part in placement.split(work):
        if part.place.accelerator is None and sharding.is_needed(part.nodes, part.outputs):
            sharding.run(part)
        else:
            planning.plan(part)()


def _collect(outputs: Sequence[Node]) -> Work:
    """Unread tensors that would force a copy, or that keep old arrays alive, are computed along with the outputs."""
    work = Work(outputs)
    if work.nodes:
        counters.count_evaluation()
    readers = keeping.blocking_readers(work.nodes)
    if work.effort > planning.NODE_EFFORT and keeping.search_is_due(8 * work.effort):
        readers += keeping.pinning_readers(work.nodes)
    if readers:
        work.nodes.clear()
        evaluate_unasked([*outputs, *readers], None)
        work = Work(outputs)  # empty, unless that evaluation met an error which the outputs may have to raise
    if len(work.nodes) >= _LONG_PLAN:
        # Counting afresh from a read makes each step of a loop be cut at the same operations, if at all.
        holders.Review.limit = 0
    return work


def evaluate_into(outputs: Sequence[Node], files: Sequence[stored.Stored]) -> None:
    """Write each of these pending views on the host to its file, in one plan."""
    with _reporting, lock:
        counters.count_evaluation()
        sharding.run(placement.on_host(Work(outputs)), files)


def evaluate_unasked(outputs: Sequence[Node], cause: str | None, nodes: list[Node] | None = None) -> None:
    """Evaluate to save memory. An error belongs to whoever reads the tensor, and will be raised again then."""
    with _reporting, lock:
        count, outputs = len(outputs), slots.without_traced(outputs, nodes)
        if not outputs:
            return
        if nodes and len(outputs) < count:
            nodes.clear()
        if cause:
            counters.count_evaluation(cause)
        lines = None
        try:
            work = Work(outputs, nodes)
            lines = unread_errors.raising_lines(work.nodes, outputs) if work.is_strict else None
            _compute(work)
        except Exception:
            holders.pending_roots(forget=set(outputs))
        if lines:
            unread_errors.leave_for_readers(outputs, lines)


def data_of(node: Node) -> Array:
    """`evaluate` for one node, by a shorter way if it and its history are tiny. From a GPU, the result is a copy."""
    if open_tapes and (tape := slots.taping.tape) and slots.is_traced(node):
        return tape.read(node)
    if (
        node.data is None
        and node.size <= TINY
        and node.place.accelerator is None
        and allows_numpy()
        and not _profiles()
    ):
        try:
            with lock:
                inputs = node.inputs
                # One operation on data is written out, since each call here adds a twentieth to its cost.
                if node.kind is MAP and len(inputs) == 2 and inputs[0].data is not None and inputs[1].data is not None:
                    data = logging_context().run(node.detail.reference, inputs[0].data, inputs[1].data)
                    node.data, node.inputs = data if len(node.shape) == 1 else np.asarray(data, None, "C"), ()
                    if logged:
                        note_errors(node)
                elif node.kind is not VIEW and node.kind is not TILED:
                    if stored.alive:
                        stored.read_files(_tiny_history(node))
                    logging_context().run(settle_tiny, node)
                del inputs
        except BaseException as error:
            abandon(error)
            raise
        if noted:
            report()
    if node.data is None:
        if node.kind is TILED:
            buffers.require(node.nbytes)
            return data_of(Tiles.dense(node))
        buffers.require(node.nbytes)  # it could be spilled, but NumPy is about to read it all
        evaluate((node,))
    return np.asarray(node.data) if gpus else node.data  # type: ignore[return-value]


def _tiny_history(root: Node) -> list[Node]:
    """The pending nodes that `settle_tiny` can reach."""
    nodes, seen = [root], {root}
    for node in nodes:
        for operand in node.inputs:
            if operand.data is None and operand.size <= TINY and operand not in seen:
                seen.add(operand)
                nodes.append(operand)
    return nodes
