"""Cells that stand for the caller's arrays during a fused call.

A cell covers its array's stretch of memory and the tensor has the array's own strides, so exactly those operations
that give views in NumPy give views here. Once the call is over, a cell that is still alive is an ordinary one.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tenfold._api.cell import Cell, Marks, captured, data_to_write, marked, store
from tenfold._api.exports import anchor_of, anchored
from tenfold._api.fuse.loans import lend, recall
from tenfold._api.tensor import Tensor, wrap
from tenfold._base import buffers
from tenfold._base.dtypes import BOOL, Array
from tenfold._base.source import Source
from tenfold._graph import build
from tenfold._graph.layout import Layout, row_major, view_of
from tenfold._graph.node import UPDATE, Node
from tenfold._runtime.evaluation import data_of, evaluate, lock

# Beyond this many pending writes it is better to compute the updated array than to store each value.
_MOST_REPLAYED = 4
_LARGEST_COPIED = 256  # bytes; a loan costs more than such a copy


class Write(NamedTuple):
    """Something owed to the caller: `value` goes into `regions` of `memory`."""

    memory: Array
    regions: list[Layout]
    value: Node
    is_whole: bool  # the value is all of the updated memory, not the regions' contents
    where: Node | None = None  # which elements of its one region

    @property
    def nodes(self) -> list[Node]:
        return [self.value] if self.where is None else [self.value, self.where]


def deliver(writes: list[Write], loans: list[Node]) -> None:
    """Compute the writes, recall the loans, and only then change the memory. It empties both lists."""
    try:
        if pending := [node for write in writes for node in write.nodes if node.data is None]:
            evaluate(pending)
            pending.clear()
        copies = [pair for write in writes for pair in _copies(write)]
    except BaseException:
        recall(loans)
        raise
    writes.clear()
    try:
        recall(loans)
    finally:
        for copy in copies:
            store(*copy)


def _copies(write: Write) -> list[tuple[Array, Array, Node | None]]:
    data = data_of(write.value)
    if anchor_of(data) is not None:  # it may be memory that another write is about to change
        data = buffers.copy_of(data, data.dtype)
    return [
        (view_of(write.memory, part), view_of(data, part) if write.is_whole else data, write.where)
        for part in write.regions
    ]


class ArgumentCell(Cell):
    __slots__ = ("memory",)

    memory: Array | None  # the caller's, until the call ends

    @property
    def owns_value(self) -> bool:
        return self.memory is None


class LazyCell(ArgumentCell):
    """For a dense array that nothing else in the call overlaps. Writes are recorded, and delivered at the end."""

    __slots__ = ("_loan", "_marked", "_written")

    def __init__(self, memory: Array) -> None:
        super().__init__(lend(memory))
        self.memory = memory
        self._loan: Node | None = self._node
        self._written: dict[Layout, None] = {}
        self._marked: dict[Layout, Tensor] = {}  # masks of regions that are written in part

    def write(self, region: Layout, value: Node, marks: Marks | None = None) -> None:
        super().write(region, value, marks)
        if self.memory is None or self.exported_memory() is not None or region in self._written:
            return
        if marks is None:
            self._written[region] = None
            self._marked.pop(region, None)
        else:
            earlier = self._marked[region]._read() if region in self._marked else build.full(region.shape, False, BOOL)
            self._marked[region] = wrap(marks(earlier))

    def owed(self) -> list[Write]:
        """Only what was written is copied back: the rest may be huge, or another thread's to write."""
        assert self.memory is not None
        if self._node is self._loan:
            return []
        with lock:
            node = self._node
            latest: dict[Layout, Node] = {}
            for _ in range(_MOST_REPLAYED):
                if node.kind is not UPDATE or node.data is not None:
                    break
                latest.setdefault(node.detail, node.inputs[1])
                node = node.inputs[0]
        if node is self._loan and not self._marked:
            return [Write(self.memory, [region], latest[region], False) for region in reversed(latest)]
        whole = row_major(self.memory.shape)
        if whole in self._written:
            return [Write(self.memory, [whole], self._node, True)]
        partial = [
            Write(self.memory, [region], self._node, True, mask._read()) for region, mask in self._marked.items()
        ]
        return [Write(self.memory, list(self._written), self._node, True), *partial]

    def writes_cheaply(self) -> bool:
        return super().writes_cheaply() if self.memory is None else self._node is self._loan

    def memory_to_write(self) -> Array:
        return self.memory if self._ports and self.memory is not None else super().memory_to_write()

    def port_array(self, layout: Layout) -> Array:
        return (
            view_of(self.memory, layout)
            if self._node is self._loan and self.memory is not None
            else super().port_array(layout)
        )

    def memory_to_export(self) -> Array:
        if self.memory is None:
            return super().memory_to_export()
        writes = self.owed()
        evaluate([node for write in writes for node in write.nodes])  # so that an error leaves the cell as it was
        loans = [self._take_loan()]
        self._node = self._loan = lend(self.memory)
        deliver(writes, loans)
        return self.memory

    def end(self) -> Node:
        """Give up the caller's memory. The result is the loan to recall."""
        self.memory = self._export = None
        return self._take_loan()

    def _take_loan(self) -> Node:
        loan, self._loan = self._loan, None
        assert loan is not None
        self._written.clear()
        self._marked.clear()
        return loan


class Ledger:
    """What the eager cells over one stretch of memory have lent and exported."""

    __slots__ = ("exports", "loans")

    def __init__(self) -> None:
        self.loans: dict[tuple[int, Layout], Node] = {}
        self.exports: list[weakref.ref[Array]] = []

    def is_exported(self) -> bool:
        return any(export() is not None for export in self.exports)

    def take_loans(self) -> list[Node]:
        loans = list(self.loans.values())
        self.loans.clear()
        return loans


class EagerCell(ArgumentCell):
    """For any other array: each view that is read is a loan of its own, and each write is made at once.

    A lazy update would have to copy the gaps of a strided array, and would not be seen through an overlapping one.
    The node never enters the graph.
    """

    __slots__ = ("_argument", "ledger")

    def __init__(self, memory: Array, argument: Layout, ledger: Ledger) -> None:
        super().__init__(build.adopt(memory))
        self.memory = memory
        self._argument = argument
        self.ledger = ledger

    def read(self, layout: Layout, source: Source | None = None) -> Node:
        if self.memory is None:
            return super().read(layout, source)
        self._before_use()
        with lock:
            if (node := self.ledger.loans.get((id(self), layout))) is not None:
                return node
            array = view_of(self.memory, layout)
            if array.nbytes <= _LARGEST_COPIED or not build.is_borrowable(array) or self.ledger.is_exported():
                return captured(array)
            node = self.ledger.loans[id(self), layout] = lend(array)
            return node

    def write(self, region: Layout, value: Node, marks: Marks | None = None) -> None:
        if self.memory is None:
            return super().write(region, value, marks)
        self._before_use()
        data_to_write(region, value)
        with lock:
            deliver([Write(self.memory, [region], value, False, marked(region, marks))], self.ledger.take_loans())

    def writes_cheaply(self) -> bool:
        return self.memory is not None or super().writes_cheaply()

    def array(self, layout: Layout) -> Array:
        return super().array(layout).astype(self._node.dtype, copy=False)

    def memory_to_export(self) -> Array:
        if self.memory is None:
            return super().memory_to_export()
        recall(self.ledger.take_loans())
        # Every export of this cell is a view of this array, and keeps it alive.
        memory = anchored(self.memory)
        self.ledger.exports = [weakref.ref(memory), *[each for each in self.ledger.exports if each() is not None]]
        return memory

    def end(self) -> None:
        """Move to a copy. Only the argument's own elements are copied, so the gaps cost no memory."""
        assert self.memory is not None
        copy = np.zeros(self.memory.shape, self._node.dtype)
        view_of(copy, self._argument)[...] = view_of(self.memory, self._argument)
        self._node = build.adopt(copy)
        self.memory = self._export = None


def has_layout(array: Array) -> bool:
    """Whether the strides are whole elements, as they are except in a field of packed records."""
    return array.flags.forc or not any(stride % array.itemsize for stride in array.strides)


def cell_for(array: Array, ledger: Ledger | None) -> tuple[ArgumentCell, Layout]:
    """`ledger` is shared with the arguments that may overlap this one, if there are any."""
    flags = array.flags
    is_lazy = ledger is None and flags.aligned and array.dtype.isnative
    if flags.c_contiguous and (is_lazy or not array.size):
        return LazyCell(array), row_major(array.shape)
    strides = tuple([stride // array.itemsize for stride in array.strides])
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, strides, strict=True)]
    layout = Layout(array.shape, strides, -sum([reach for reach in reaches if reach < 0]))
    flips: list[Any] = [slice(None, None, -1 if stride < 0 else 1) for stride in strides]
    forwards = array[(*flips, ...)]
    in_order = forwards.transpose(sorted(range(array.ndim), key=lambda axis: -abs(strides[axis])))
    if is_lazy and in_order.flags.c_contiguous:
        return LazyCell(in_order), layout
    stretch = as_strided(forwards, (sum(map(abs, reaches)) + 1,), (array.itemsize,))
    return EagerCell(stretch, layout, ledger or Ledger()), layout
