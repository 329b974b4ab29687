"""One fused call on tensors: lend the arguments, run the body, compute all in one plan, and give the memory back.

Reference counts tell what outlives the call, so the order in which references are dropped matters here.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from tenfold._api import exports, ports
from tenfold._api.fuse.arguments import ArgumentCell, EagerCell, LazyCell, Ledger, Write, cell_for, deliver, has_layout
from tenfold._api.fuse.containers import Swaps, leaves
from tenfold._api.fuse.names import READ_BUFFERS, module_of, search
from tenfold._api.fuse.namespaces import Copies
from tenfold._api.fuse.overlap import overlapping_groups
from tenfold._api.fuse.results import Results
from tenfold._api.scope import scope
from tenfold._api.tensor import Tensor, view
from tenfold._base import counters, dtypes
from tenfold._base.dtypes import BOOL
from tenfold._base.source import caller
from tenfold._graph.node import INPUT, Node
from tenfold._runtime.evaluation import evaluate

_LENT_TYPES = (np.ndarray, np.memmap)
# NumPy shuffles anything but an ndarray by swapping its items, which duplicates rows that are views. The others are
# builtins that need a buffer, and modules that the body imports.
_NEED_NDARRAYS = frozenset(
    ("shuffle", *READ_BUFFERS, "pandas", "hashlib", "scipy.sparse", "scipy.sparse.linalg", "scipy.optimize")
)
# These treat whatever is not an ndarray otherwise, some of them silently.
_MISTAKE_TENSORS = ("pandas", "scipy.sparse", "scipy.optimize", "numpy.testing", "hashlib")
_PARTS = frozenset(("sparse", "optimize", "testing"))  # which their packages load late
_TAKE_TENSORS = ("numpy", "tenfold", "builtins", "math", "functools", "types", "collections", "itertools", "operator")
_WANT_INTEGERS = frozenset(("random", "fftfreq", "rfftfreq"))
_READ_BYTES = frozenset(("view", "tobytes", "byteswap", "newbyteorder"))


def call_on_tensors(function: Any, package: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    is_outermost = scope.cells is None
    if is_outermost:
        scope.cells = {}
    try:
        return _Call(function, package, (*arguments, *keywords.values()), is_outermost).run(
            function, arguments, keywords
        )
    finally:
        if is_outermost:
            exports.end_scope()


def _note_real_numpy(function: Any, why: str) -> None:
    word = {"STORE_GLOBAL": "global", "DELETE_GLOBAL": "global", "LOAD_BUILD_CLASS": "class"}.get(why, why)
    counters.note(f"np.zeros, np.asarray and the like give ndarrays here, since it uses {word}", (function.__code__, 0))


def _obstacle(value: Any, is_argument: bool) -> str | None:
    """Why tensors could not stand in for ndarrays beside this value."""
    if type(value) not in _LENT_TYPES:
        is_foreign = hasattr(type(value), "__array__") and not isinstance(value, Tensor | np.generic)
        return f"a {type(value).__name__}" if is_foreign else None
    if value.dtype.hasobject:  # tensors might be stored in it
        return f"dtype {value.dtype}"
    return "a field of packed records" if is_argument and not has_layout(value) else None


class _Call:
    __slots__ = (
        "arrays",
        "cells",
        "first_serial",
        "gives_tensors",
        "is_plain",
        "package",
        "result",
        "swaps",
        "wants_scalars",
    )

    def __init__(self, function: Any, package: str, values: tuple[Any, ...], is_outermost: bool) -> None:
        self.first_serial = Node(INPUT, None, (), (), 1, BOOL, None).serial
        self.swaps = Swaps()
        self.cells: list[ArgumentCell] = []
        self.result: Any = None
        self.is_plain = self.wants_scalars = False
        self.package = package
        found = leaves(values)
        self.arrays = {id(x): x for x in found if type(x) in _LENT_TYPES and dtypes.is_supported(x.dtype)}
        others = [value for value in found if id(value) not in self.arrays]
        self.gives_tensors = any([isinstance(value, Tensor) for value in others])
        obstacle = self._lend(others, *search(function, package, others), is_outermost)
        if obstacle is not None and (self.arrays or not self.gives_tensors):
            self.is_plain = True
            counters.count_numpy_step(f"the whole fused call, because of {obstacle},", caller())

    def _lend(
        self, others: list[Any], named: list[Any], attributes: set[str], modules: set[str], is_outermost: bool
    ) -> str | None:
        """Make a tensor for each array, or say why the call must run on plain NumPy."""
        for name in attributes & _NEED_NDARRAYS:
            return name
        for module in modules | {f"{module}.{name}" for module in {"numpy", *modules} for name in attributes & _PARTS}:
            if module.startswith(_MISTAKE_TENSORS):
                return module
        others_used = {module.partition(".")[0] for module in modules} - {self.package, *_TAKE_TENSORS}
        self.wants_scalars = not self.gives_tensors and bool(others_used or attributes & _WANT_INTEGERS)
        if not _READ_BYTES.isdisjoint(attributes) and not all([x.dtype.isnative for x in self.arrays.values()]):
            return "the bytes of a byte-swapped argument"
        for value in (*self.arrays.values(), *others, *named):
            if obstacle := _obstacle(value, id(value) in self.arrays):
                return obstacle
        sees_tensors = any([isinstance(value, Tensor) for value in named])  # tensor arguments are among them
        if sees_tensors and not is_outermost and any(exports.anchor_of(a) is not None for a in self.arrays.values()):
            return "an argument that may be a tensor's export"
        outside = {id(value): value for value in named if isinstance(value, np.ndarray)}
        groups = overlapping_groups({**self.arrays, **outside}.values())
        mixed = [group for group in groups if any(id(array) in outside for array in group)]
        if outside and not self.arrays.keys().isdisjoint([*outside, *[id(a) for group in mixed for a in group]]):
            return "an argument that overlaps an array which the function names"
        shared = {}
        for group in groups:
            shared.update(dict.fromkeys(map(id, group), Ledger()))
        for key, array in self.arrays.items():
            cell, layout = cell_for(np.asarray(array), shared.get(key))
            self.cells.append(cell)
            assert cell.memory is not None
            self.swaps.add(array, view(cell, layout, cell.memory.flags.writeable))
        return None

    def run(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        give, copies = self.swaps.give, Copies(module_of(function), _note_real_numpy)
        earlier = scope.makes_tensors, scope.wants_scalars, scope.package
        scope.makes_tensors, scope.wants_scalars, scope.package = not self.is_plain, self.wants_scalars, self.package
        try:
            body = function if self.is_plain else copies.of_callable(function)
            self.result = body(*map(give, arguments), **{name: give(value) for name, value in keywords.items()})
        finally:
            del give
            scope.makes_tensors, scope.wants_scalars, scope.package = earlier
            copies.end()
            ports.close_all()
            self._finish()
        return self.result

    def _finish(self) -> None:
        writes = [write for cell in self.cells if type(cell) is LazyCell for write in cell.owed()]
        loans: list[Node] = []
        try:
            self._convert(writes, loans)
        finally:
            del self.swaps
            self._end_cells(loans)
            deliver(writes, loans)

    def _convert(self, writes: list[Write], loans: list[Node]) -> None:
        memories = {id(cell): cell.memory for cell in self.cells if cell.memory is not None}
        results = Results(self.arrays.values(), memories, self.first_serial, loans)
        changed = self.swaps.changed()
        if not self.gives_tensors:
            results.want([value for value in leaves((self.result, *changed), True) if isinstance(value, Tensor)])
        if results.nodes or writes:
            evaluate([*results.nodes.values(), *[node for write in writes for node in write.nodes]])
        if changed:
            self.swaps.restore_arguments(changed, results.convert)
        self.result = self.swaps.restore(self.result, results.convert)

    def _end_cells(self, loans: list[Node]) -> None:
        eager = []
        while self.cells:
            cell = self.cells.pop()
            if isinstance(cell, LazyCell):
                loans.append(cell.end())
            elif isinstance(cell, EagerCell):
                loans += cell.ledger.take_loans()
                eager.append(weakref.ref(cell))
            del cell
        for reference in eager:
            if (survivor := reference()) is not None:
                survivor.end()
