"""Computing pending nodes: choosing the back end, and what else to compute with them.

The choice of back end depends on the graph alone, never on what is cached, so that results repeat.
The lock is given up while files are read or written and while a cluster works, so other threads may settle nodes then.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tenfold._backends.reference import TINY, ReferenceBackend, note_errors, settle_tiny
from tenfold._base import buffers, counters, locks, plugins
from tenfold._base.devices import HOST, Place, gpus
from tenfold._base.dtypes import Array
from tenfold._base.errstate import Modes
from tenfold._base.float_errors import Reporting, abandon, logged, logging_context, modes_of, noted, report
from tenfold._base.options import allows_numpy, memory_limit, options, setting
from tenfold._base.signals import uninterrupted
from tenfold._graph import slots, stored
from tenfold._graph.contractions import STANDARD
from tenfold._graph.layout import row_major
from tenfold._graph.node import (
    CONTRACT,
    GATHER,
    LIBRARY,
    MAP,
    REDUCE,
    SCAN,
    SCATTER,
    SLOT,
    TILED,
    TOP,
    UPDATE,
    VIEW,
    Node,
    rewriters,
)
from tenfold._graph.walk import pending_nodes
from tenfold._kernels.kernel import SHORT
from tenfold._runtime import holders, keeping, placement, unread_errors

if TYPE_CHECKING:
    from tenfold._backends.planned import PlannedBackend

# In elements that a ufunc would take: what finding and launching a known plan costs, in all and for each node.
_PLAN_EFFORT, _NODE_EFFORT = 200_000, 3000
_IRREGULAR_EFFORT, _SORTING_EFFORT = 4, 50  # for each element
_SLOW_EFFORT = 8  # NumPy has no vectors for half types, and starts a loop for each short row
_EFFORT_BY_TYPE = collections.defaultdict(lambda: 1, e=_SLOW_EFFORT, E=_SLOW_EFFORT, D=2)
_LEAST_DEFAULT_LIMIT = 1 << 26  # bytes; asking the system for more takes milliseconds
_LONG_PLAN = 64  # nodes
_PRODUCTS_PER_EFFORT = 8  # BLAS is quicker still, but then starts threads that compete with ours

_profiles = counters.active.get
lock = locks.lock
_reference, _reporting = ReferenceBackend(), Reporting()


@functools.cache
@uninterrupted()  # an import that is cut short can leave a package half made
def planned_backend() -> PlannedBackend:
    # Programs that stay small never pay for these imports.
    with counters.timed(counters.COMPILING, "load the compiler"):
        from tenfold._backends.cpu.device import CpuDevice
        from tenfold._backends.planned import PlannedBackend
        from tenfold._backends.watched import WatchedFitted, WatchedRun

        return PlannedBackend(CpuDevice(), WatchedRun, WatchedFitted)


def data_of(node: Node) -> Array:
    """`evaluate` for one node, by a shorter way if it and its history are tiny. From a GPU, the result is a copy."""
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
            return data_of(node.detail.dense(node))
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


def evaluate(outputs: Sequence[Node]) -> None:
    """Give each of these nodes its data, in one plan. A tiled one gets its tiles."""
    outputs = [node.stored for node in outputs] if rewriters else outputs
    with _reporting, lock:
        nodes = pending_nodes(outputs)
        effort = _effort(nodes, outputs)
        if nodes:
            counters.count_evaluation()
        readers = keeping.blocking_readers(nodes)
        if effort > _NODE_EFFORT and keeping.search_is_due(8 * effort):
            readers += keeping.pinning_readers(nodes)
        if readers:
            nodes.clear()
            evaluate_unasked([*outputs, *readers], None)
            nodes = pending_nodes(outputs)
            effort = _effort(nodes, outputs)
        if len(nodes) >= _LONG_PLAN:
            # Counting afresh from a read makes each step of a loop be cut at the same places, if at all.
            holders.Review.limit = 0
        _run(nodes, outputs, effort)


def evaluate_into(output: Node, file: stored.Stored) -> None:
    """Write a pending node of the host's to a file."""
    with _reporting, lock:
        nodes = pending_nodes([output])
        counters.count_evaluation()
        _effort(nodes, ())  # it refuses slots
        _settle_empty(nodes, [output])
        if gpus:
            placement.bring_inputs(nodes, HOST)
        _run_in_shards(nodes, [output], file)


def _run_in_shards(nodes: list[Node], outputs: Sequence[Node], file: stored.Stored | None = None) -> None:
    from tenfold._runtime.shards import jobs

    # Workers do not send back their floating-point errors.
    with options(cluster=None) if _are_strict(nodes) else counters.NOTHING:
        jobs.run(nodes, outputs, file)


def evaluate_unasked(outputs: Sequence[Node], cause: str | None, nodes: list[Node] | None = None) -> None:
    """Evaluate to save memory. An error belongs to whoever reads the tensor, and will be raised again then."""
    with _reporting, lock:
        count, outputs = len(outputs), slots.without_traced(outputs, nodes)
        if not outputs:
            return
        if cause:
            counters.count_evaluation(cause)
        lines = None
        try:
            nodes = nodes if nodes and len(outputs) == count else pending_nodes(outputs)
            lines = unread_errors.raising_lines(nodes, outputs) if _are_strict(nodes) else None
            _run(nodes, outputs, _effort(nodes, outputs))
        except Exception:
            holders.pending_roots(forget=set(outputs))
        if lines:
            unread_errors.leave_for_readers(outputs, lines)


def _run(nodes: list[Node], outputs: Sequence[Node], effort: int) -> None:
    if not gpus or not placement.touches_gpu(nodes):
        return _run_on_host(nodes, outputs, effort)
    nodes.clear()
    for place, group in placement.by_device(outputs).items():
        _run_at(place, group)


def _run_at(place: Place, outputs: Sequence[Node]) -> None:
    if place.accelerator is not None:
        placement.settle_unsuitable(outputs, place, functools.partial(_run_at, HOST))
    nodes = pending_nodes(outputs)
    # A GPU's kernels do not look for floating-point errors. A loop moves its data back when it next runs there.
    if place.accelerator is None or _are_strict(nodes):
        place = HOST
        placement.bring_inputs(nodes, place)
        _run_on_host(nodes, outputs, _effort(nodes, outputs))
    elif results := results_to_plan(nodes, outputs):
        placement.bring_inputs(nodes, place)
        placement.backend_for(place).run(nodes, results)


def backend_at(place: Place) -> PlannedBackend:
    return planned_backend() if place.accelerator is None else placement.backend_for(place.firm)


def is_past_memory(node: Node) -> bool:
    """Whether it is too large to compute for the sake of a part."""
    return 2 * node.nbytes > (setting("memory_limit") or _LEAST_DEFAULT_LIMIT) and 2 * node.nbytes > memory_limit()


def needs_shards(nodes: list[Node], outputs: Sequence[Node]) -> bool:
    """Empty nodes are settled, unless the answer is plain."""
    if not stored.alive and setting("cluster") is None:
        most = 16 * sum([node.size for node in nodes])
        if most <= (setting("memory_limit") or _LEAST_DEFAULT_LIMIT) or most <= memory_limit():
            return False
    from tenfold._runtime.shards import jobs  # programs that stay small never pay for these imports

    _settle_empty(nodes, outputs)
    return bool(nodes) and jobs.needs_shards(nodes, outputs)


def _run_on_host(nodes: list[Node], outputs: Sequence[Node], effort: int) -> None:
    if needs_shards(nodes, outputs):
        _run_in_shards(nodes, outputs)
    else:
        _run_whole(nodes, outputs, effort)


def run_whole(outputs: Sequence[Node]) -> None:
    """On the host, with no thought of limits or of other tensors. The caller holds the lock."""
    nodes = pending_nodes(outputs)
    _run_whole(nodes, outputs, _effort(nodes, outputs))


def _run_whole(nodes: list[Node], outputs: Sequence[Node], effort: int) -> None:
    choice = setting("compile")
    if (backend := setting("backend")) is not None:
        from tenfold._backends import plugged  # few programs get here

        if results := results_to_plan(nodes, outputs):
            plugged.run(plugins.resolve(backend), nodes, results)
    elif (
        choice == "never"
        or _wants_underflow(nodes)
        or (choice == "auto" and effort <= _PLAN_EFFORT + _NODE_EFFORT * len(nodes))
    ):
        _reference.run(nodes, outputs)
    elif results := results_to_plan(nodes, outputs):
        planned_backend().run(nodes, results)


def _wants_underflow(nodes: list[Node]) -> bool:
    """Only NumPy can report it."""
    return Modes.have_been_strict and any([(x := modes_of(node.source)) and x.reports_underflow for node in nodes])


def _are_strict(nodes: list[Node]) -> bool:
    """Whether any was written where a floating-point error is more than one of NumPy's usual warnings."""
    found = {modes_of(node.source) for node in nodes} if Modes.have_been_strict else ()
    return any([modes and modes.is_strict for modes in found])


def _settle_empty(nodes: list[Node], outputs: Sequence[Node]) -> None:
    if not all([node.size for node in nodes]):
        for node in nodes:
            if not node.size:
                node.settle(np.empty(node.shape, node.dtype))
        del node
        nodes[:] = pending_nodes(outputs)


def results_to_plan(nodes: list[Node], outputs: Sequence[Node]) -> list[Node]:
    """What a plan for the outputs should store. Empty nodes, which need no kernel, are settled and leave the list."""
    _settle_empty(nodes, outputs)
    return [*[node for node in outputs if node.data is None], *keeping.worth_keeping(nodes)]


def _effort(nodes: list[Node], outputs: Sequence[Node]) -> int:
    """The elements that NumPy would go through and a kernel could."""
    effort = 0
    for node in nodes:
        kind = node.kind
        if kind is MAP:
            effort += node.size * max(node.detail.reference_effort, _EFFORT_BY_TYPE[node.dtype.char])
        elif kind is REDUCE:
            (operand,) = node.inputs
            has_short_rows = node.size > 1 and operand.shape[-1] <= SHORT
            effort += operand.size * (_SLOW_EFFORT if has_short_rows else _EFFORT_BY_TYPE[operand.dtype.char])
        elif kind is CONTRACT:
            products, semiring = math.prod(node.detail.domain), node.detail.semiring
            by_blas = semiring == STANDARD and node.dtype.kind in "fc"
            effort += (
                products // _PRODUCTS_PER_EFFORT + node.inputs[0].size + node.inputs[1].size
                if by_blas
                else 2 * products
            )
        elif kind is SCATTER:
            effort += _IRREGULAR_EFFORT * node.inputs[1].size
        elif kind is TOP:
            effort += _SORTING_EFFORT * node.inputs[0].size
        elif kind is GATHER or kind is SCAN:
            effort += _IRREGULAR_EFFORT * node.size
        elif kind is UPDATE:
            effort += node.detail.size
        elif kind is VIEW:
            effort += 0 if node.inputs[0].shape else node.size
        elif kind is SLOT:
            slots.refuse_to_read(node)
        elif kind is not LIBRARY:
            effort += node.size
    for node in outputs:
        if node.kind is VIEW and node.data is None and node.detail != row_major(node.shape):
            effort += node.size
    return effort
