"""Running the shards of a plan as one Dask graph. Dask places the tasks, and redoes those of a worker that is lost."""

from __future__ import annotations

import functools
import io
import itertools
import marshal
import pickle
import uuid
import weakref
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import cloudpickle
import dask.config
import distributed
import numpy as np
from dask.task_spec import Task, TaskRef

from tenfold._base import buffers, dtypes
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import ArgumentError
from tenfold._base.options import options, setting
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.kinds import KINDS
from tenfold._graph.node import Kind, Node
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._graph.stored import stored_of
from tenfold._runtime.shards.graphs import is_given
from tenfold._runtime.shards.local import Local
from tenfold._runtime.shards.planning import ShardPlan
from tenfold._runtime.shards.running import PendingRead, owned, run_pass

_LIBRARY_BYTES = 200 * 10**6  # Python, Dask, LLVM and the files' libraries

_tokens: weakref.WeakKeyDictionary[Operation, str] = weakref.WeakKeyDictionary()


def _kind_named(name: str) -> Kind:
    return KINDS[name]


def _named(name: str) -> Operation:
    return OPERATIONS[name]


@functools.lru_cache(256)
def _revived(token: str) -> list[Operation]:
    return []


def _operation(token: str, *fields: Any) -> Operation:
    """A worker's copy of a custom operation. There is one for each token, since plans and kernels are cached by it."""
    known = _revived(token)
    known += [] if known else [Operation(*fields)]
    return known[0]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles kinds, operations and dtypes so that each has one object on a worker, where identity compares them."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.dtype) and value.isnative and dtypes.is_supported(value):
            return dtypes.supported, (value.name,)
        if type(value) is Kind:
            return _kind_named, (value.name,)
        if type(value) is CodeType:  # cloudpickle drops the file's name, which errors give
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is not Operation:
            return super().reducer_override(value)
        if OPERATIONS.get(value.name) is value:
            return _named, (value.name,)
        fields = value.name, value.reference, value.cost, value.expansions, value.exact, value.needs_dtypes
        return _operation, (
            _tokens.setdefault(value, uuid.uuid4().hex),
            *fields,
            value.typed_like,
            value.reference_effort,
        )


def _invoke(settings: dict[str, Any], function: bytes, *values: Any) -> Any:
    try:
        with options(**{**settings, "threads": settings["threads"] or distributed.get_worker().state.nthreads}):
            return pickle.loads(function)(*values)
    finally:
        buffers.trim(settings["memory_limit"] // 2)


def _same(value: Any) -> Any:
    return value


def _piece(box: Box, array: Array) -> Array:
    return np.array(array[boxes.key_of(box)], order="C")


def _assembled(shape: Shape, dtype: DType, box_pairs: list[tuple[Box, Box]], *blocks: Array) -> Array:
    if len(blocks) == 1:
        return np.asarray(blocks[0][boxes.key_of(box_pairs[0][1])])
    result = buffers.empty(shape, dtype)
    for (here, there), block in zip(box_pairs, blocks, strict=True):
        result[boxes.key_of(here)] = block[boxes.key_of(there)]
    return result


def _room(worker_bytes: int) -> int:
    """The memory for a worker's tasks.

    Dask pauses a worker at 80% of its limit. The libraries take a fixed part, and the rest is shared with
    idle buffers, the results that wait, and the copies that are being sent.
    """
    return min(max(int(0.8 * worker_bytes) - _LIBRARY_BYTES, worker_bytes // 4) // 3, worker_bytes // 4)


def capacity(client: Any, limit: int, sent_bytes: int) -> tuple[int, int]:
    """How many workers there are, and the memory for one task.

    There are none if the inputs to be sent would fill them. A worker cannot spill those, and would pause for ever.
    """
    if client.status != "running" or client.asynchronous:
        raise ArgumentError(f"cluster must be a synchronous Dask client that is running, but it is {client!r}")
    client.wait_for_workers(1)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    rooms = [_room(each["memory_limit"]) // each["nthreads"] for each in workers if each["memory_limit"]]
    if len(rooms) == len(workers) and 3 * sent_bytes > sum([each["memory_limit"] for each in workers]):
        return 0, limit
    return len(workers), min([limit, *rooms])


class Cluster:
    """The scheduler that records a plan's work as Dask tasks, and then submits them all at once."""

    keeps_lines = False

    def __init__(self, client: Any, plan: ShardPlan, kept: set[Node], room: int, bar: Any) -> None:
        self._client, self._plan, self._kept, self._bar = client, plan, kept, bar
        self._job, self._numbers = uuid.uuid4().hex, itertools.count()
        self._settings = {
            "compile": setting("compile"),
            "threads": setting("threads"),
            "device": "cpu",
            "memory_limit": room,
        }
        self._tasks: dict[Any, Any] = {}
        self._sent: dict[tuple[Node, Box], Any] = {}
        self._blocks: dict[Node, dict[Shape, tuple[Box, Any]]] = {}  # by their index in the grid
        self._edges = {target.node: target.block for each in plan.passes for target in each.targets}
        self._awaited: dict[Any, tuple[Node, Box] | None] = {}  # by key, with where an array that comes back belongs
        self._local = Local(plan, room)
        self._making: list[Node] = []
        self._writes = {
            node
            for node, file in plan.files.items()
            if file.is_shared and all(client.run(file.takes_shared_writes, self._edges[node]).values())
        }

    def call(self, function: Callable[..., Any], *values: Any) -> Any:
        _Pickler(packed := io.BytesIO()).dump(function)
        return Task(None, _invoke, self._settings, packed.getvalue(), *values)

    def step(self, value: Any) -> Any:
        name = "read" if is_given(self._making[0]) else self._making[0].name
        key = (f"tenfold {name}-{self._job}", next(self._numbers))
        self._tasks[key] = Task(key, _same, value)
        return TaskRef(key)

    def read(self, node: Node, box: Box, may_start: bool) -> Any:
        if node in self._blocks and not (is_given(node) and node in self._making):
            return self._from_blocks(node, box)
        if (stored := stored_of(node)) and stored.is_shared:
            return self.call(partial(PendingRead, stored.for_box(box), box))
        if (node, box) not in self._sent:
            # What is scattered dies with its worker, but the scheduler keeps a task's arguments.
            array = owned(stored.read(box)) if stored else np.asarray(node.data)[boxes.key_of(box)]
            key = f"tenfold input-{uuid.uuid4().hex}"
            self._sent[node, box] = self._client.submit(_same, np.asarray(array, order="C"), key=key)
        return TaskRef(self._sent[node, box].key)

    def _from_blocks(self, node: Node, box: Box) -> Any:
        box_pairs, values = [], []
        for part in boxes.tiles(box, self._edges[node]):
            home, block = self._blocks[node][self._grid_index(node, part)]
            there = boxes.within(part, home)
            if 2 * boxes.size_of(part) <= boxes.size_of(home):  # only that much need travel
                block, there = self.step(self.call(partial(_piece, there), block)), boxes.whole(boxes.shape_of(part))
            box_pairs.append((boxes.within(part, box), there))
            values.append(block)
        return self.call(partial(_assembled, boxes.shape_of(box), node.dtype, box_pairs), *values)

    def _grid_index(self, node: Node, box: Box) -> Shape:
        return tuple([span.start // edge for span, edge in zip(box, self._edges[node], strict=True)])

    def write(self, node: Node, box: Box, array: Any) -> None:
        if node in self._writes:
            write = partial(self._plan.files[node].write_shared, box)
            self._awaited[self.step(self.call(write, array)).key] = None
            return
        block = self.step(self.call(owned, array))
        self._blocks.setdefault(node, {})[self._grid_index(node, box)] = box, block
        if node in self._kept:
            self._awaited[block.key] = node, box

    def advance(self, value: Any) -> None:
        if type(value) is TaskRef and self._bar is not None:
            self._awaited[self.step(Task(None, bool, value)).key] = None

    def _submit(self) -> list[Any]:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            for each in self._plan.passes:
                self._making = [target.node for target in each.targets]
                run_pass(each, self, self._plan.runner)
            return list(self._client.get(self._tasks, list(self._awaited), sync=False))

    def run(self) -> dict[Node, Array]:
        futures: list[Any] = []
        try:
            futures = self._submit()
            if self._bar is not None:
                self._bar.reset(len(futures))
            for future in distributed.as_completed(futures, loop=self._client.loop):
                array = future.result()
                if home := self._awaited[future.key]:
                    self._local.write(*home, np.asarray(array, order="C").view(home[0].dtype))
                future.release()
                if self._bar is not None:
                    self._bar.update()
            self._local.flush()
        except BaseException:
            self._client.cancel(futures)
            raise
        finally:
            self._local.close()
            for future in self._sent.values():
                future.release()
        return {node: array for node in self._kept if (array := self._local.result(node)) is not None}
