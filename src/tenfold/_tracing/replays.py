"""A trace's graph, and one run of it. A run that declines has changed nothing."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenfold._base.errors import NativeCodeError
from tenfold._base.errstate import Modes
from tenfold._base.options import setting
from tenfold._base.source import Origin
from tenfold._graph.kinds import UPDATE
from tenfold._graph.layout import Layout, is_row_major, row_major, view_of
from tenfold._graph.node import Node
from tenfold._tensor.operands import are_traced
from tenfold._tensor.tensor import Tensor, wrap_array
from tenfold._tracing import costs, errors
from tenfold._tracing.graphs import TracedGraph, fresh_array

if TYPE_CHECKING:
    from tenfold._runtime.routines import Routine


class Write(NamedTuple):
    """A result that is the new value of an input. The numbers are positions in the graph's outputs and inputs."""

    result: int
    slot: int
    parts: list[Layout]  # only these are copied back, since the rest may be another thread's to write


def _written_parts(node: Node, slot: Node) -> list[Layout]:
    """The parts of a slot that a chain of updates writes. Any other new value covers the whole slot."""
    found: dict[Layout, None] = {}
    while node.kind is UPDATE:
        found[node.detail], node = None, node.inputs[0]
    return [*found] if node is slot else [row_major(slot.shape)]


def runs_natively() -> bool:
    return setting("device") == "cpu" and setting("backend") is None and setting("compile") != "never"


class Replay:
    """A trace's graph, ready to run on the caller's arrays.

    Its slots and results have their axes in the order of their memory.
    """

    def __init__(
        self, slots: Sequence[Node], made: Sequence[tuple[Node, tuple[int, ...]]], written: Sequence[tuple[Node, Node]]
    ) -> None:
        """`made` has each new array with the order of its axes, and `written` a slot with its new value."""
        self.graph = TracedGraph(slots, [*[node for node, _ in made], *[node for _, node in written]])
        self.writes = [
            Write(at, slots.index(x), _written_parts(node, x)) for at, (x, node) in enumerate(written, len(made))
        ]
        self.orders = {at: order for at, (_, order) in enumerate(made) if order != tuple(sorted(order))}
        self.count = len(made)  # the number of new arrays, which come first among the results
        self.may_need_numpy = False  # whether the graph may meet an error that only NumPy can confirm
        self.is_huge = False  # whether NumPy may lack the memory to do the same
        self.has_room_for_copies = True  # whether it may copy the arrays that it writes
        self.is_native = (
            runs_natively() and self.graph.is_runnable and not self.graph.is_on_gpu and not self.graph.has_library_calls
        )

    @functools.cached_property
    def routine(self) -> Routine:
        from tenfold._runtime.routines import Routine  # this loads the planner

        dense = {write.result: self.graph.inputs[write.slot] for write in self.writes if self._is_dense(write)}
        return Routine(self.graph.inputs, self.graph.outputs, dense, reports_errors=True)

    @functools.cached_property
    def _always_copies(self) -> bool:
        """Whether writes must go to copies, since a run may decline or would keep Ctrl-C waiting too long."""
        return self.may_need_numpy or not self.routine.is_brief

    @property
    def _made_in_place(self) -> Collection[int]:
        """The results that are written straight into the caller's arrays, when nothing overlaps or may raise."""
        direct = [write.result for write in self._unread if self._is_dense(write)]
        return () if self._always_copies else (*self.routine.in_place, *direct)

    @property
    def seconds(self) -> float:
        """An estimate of one run."""
        outputs, copied = self.graph.outputs, [x for x in self.writes if x.result not in self._made_in_place]
        nbytes = sum([sum([each.size for each in x.parts]) * outputs[x.result].dtype.itemsize for x in copied])
        return self.routine.seconds + costs.copying(nbytes)

    def bytes_needed(self, with_copies: bool = False) -> int:
        """The memory that a run needs beyond its inputs."""
        own = () if with_copies else self._made_in_place
        return self.routine.temporary_bytes + sum(
            [x.nbytes for at, x in enumerate(self.graph.outputs) if at not in own]
        )

    def _is_dense(self, write: Write) -> bool:
        slot = self.graph.inputs[write.slot]
        return is_row_major(slot.shape, slot.detail.strides, slot.dtype)

    def run(self, values: list[Any], is_shared: Any, may_decline: bool = True) -> list[Any] | None:
        """Make the writes and return the new arrays, or return None to decline.

        `is_shared` says that a written array overlaps another input.
        """
        modes, is_optional = Modes.current(), may_decline
        if modes.reports_underflow and may_decline and not self.is_huge:
            return None
        routine, given, destinations, arranged = self.routine, values, {}, {}
        if self.writes:
            if is_shared or self._always_copies or modes.may_raise:
                if may_decline and not self.has_room_for_copies:
                    return None
                given, is_changed = self._with_copies(values), False
            else:
                destinations, is_changed = self._direct(values), True
            may_decline &= not (is_changed and (destinations or routine.in_place))
        try:
            for number, order in self.orders.items():
                arranged[number], destinations[number] = _allocate(self.graph.outputs[number], order)
            results, found = routine.run_reporting(given, destinations)
        except NativeCodeError:
            self.is_native = False
            return self.run_anywhere(values, False, is_optional)
        except (IndexError, MemoryError):  # both come before any write
            if is_optional:
                return None
            raise
        if found and not self._report(errors.reported(found, modes), modes, may_decline):
            return None
        for write in self.writes:
            if (result := results[write.result]) is not (target := values[write.slot]):
                _copy_back(target, result, write.parts)
        for number, array in arranged.items():
            results[number] = array
        return results

    def _with_copies(self, values: list[Any]) -> list[Any]:
        copied = {write.slot for write in self.writes if write.result in self.routine.in_place}
        return [value.copy() if at in copied else value for at, value in enumerate(values)]

    def _direct(self, values: list[Any]) -> dict[int, Any]:
        return {w.result: values[w.slot] for w in self._unread if values[w.slot].flags.c_contiguous}

    @functools.cached_property
    def _unread(self) -> list[Write]:
        """The writes to inputs whose old elements the routine does not read."""
        return [write for write in self.writes if self.graph.inputs[write.slot] not in self.routine.reads]

    def _report(self, reports: list[tuple[Origin, str, str]], modes: Modes, may_decline: bool) -> bool:
        """Report the errors, and say whether the results stand. NumPy must rerun one that raises or has no name."""
        is_unclear = any([origin.operation is None for origin, _, _ in reports])
        if reports and may_decline and not self.is_huge and (is_unclear or modes.may_raise):
            return False
        for origin, mode, message in reports:
            if mode == "raise":
                raise FloatingPointError(message)
            errors.warn(origin, message)
        return True

    def run_anywhere(self, values: list[Any], gives_tensors: bool, may_decline: bool = True) -> list[Any] | None:
        """Like `run`, but on any device or back end, with tensors among the values, or with calls left to NumPy."""
        graph, targets = self.graph, [values[write.slot] for write in self.writes]
        is_lazy = gives_tensors or are_traced(values)
        if may_decline and not is_lazy and not Modes.current().only_warn:
            return None
        try:
            results = graph.run(values, at_once=not is_lazy or any([type(each) is not Tensor for each in targets]))
        except (IndexError, ValueError):  # from a library call or an index; NumPy raises it on the right line
            if is_lazy or not may_decline:
                raise
            return None
        made = [wrap_array(node) if is_lazy else np.asarray(fresh_array(node)) for node in results[: self.count]]
        for write, target in zip(self.writes, targets, strict=True):
            if type(target) is Tensor:
                target._write(results[write.result])
            else:
                _copy_back(target, np.asarray(fresh_array(results[write.result])), write.parts)
        return [
            x.transpose(np.argsort(self.orders[at]).tolist()) if at in self.orders else x for at, x in enumerate(made)
        ]


def _allocate(node: Node, order: tuple[int, ...]) -> tuple[Any, Any]:
    """A new array with its memory in this order, and the view of it that the routine writes."""
    from tenfold._backends.cpu.allocator import owned

    array = owned(tuple([node.shape[order.index(axis)] for axis in range(len(order))]), node.dtype, order)
    return array, array.transpose(order)


def _copy_back(target: Any, result: Any, parts: list[Layout]) -> None:
    if row_major(target.shape) in parts or not target.flags.c_contiguous:
        target[...] = result
    else:
        for part in parts:
            view_of(target, part)[...] = view_of(result, part)
