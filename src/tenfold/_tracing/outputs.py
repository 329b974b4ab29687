"""The commit script of a trace, which makes the objects that the recorded code leaves, and stores them."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tenfold._base.errors import NativeCodeError
from tenfold._functions.indexing.picks import PickedCell
from tenfold._functions.shapes import parts
from tenfold._functions.shapes.parts import PartCell
from tenfold._graph.layout import Layout, view_of
from tenfold._graph.node import Node
from tenfold._tensor.tensor import Tensor
from tenfold._tracing import costs, postponed
from tenfold._tracing.arrays import memory_node
from tenfold._tracing.replays import runs_natively
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import (
    Block,
    BoundFunction,
    Break,
    Closure,
    Input,
    MadeObject,
    MaskedValue,
    Method,
    PartialFunction,
    Ref,
    Super,
    TracedArray,
    Untraceable,
)


def _view(whole: Any, order: tuple[int, ...], layout: Layout, part: str | None, is_writable: bool) -> Any:
    """Make, at replay, a view of an array that the graph has computed."""
    memory = whole.transpose(order)
    if type(whole) is Tensor:
        view = memory._view(layout, is_writable)
        return getattr(parts, part)(view) if part else view
    array = view_of(memory, layout)
    array = getattr(array, part) if part else array
    array.flags.writeable = is_writable
    return array


def _compact(values: Any, mask: Any) -> Any:
    from tenfold._backends.cpu.compaction import compact

    if type(values) is np.ndarray and runs_natively():
        with contextlib.suppress(NativeCodeError):
            return compact(values, mask)
    return values[mask]


class OutputScript:
    """The lines of a commit script that build objects, and the arrays that those need from the graph."""

    def __init__(self, r: Recorder) -> None:
        self.r, self.constant = r, r.script.constant
        self.lines: list[str] = []
        self.postponed: list[Node] = []
        self.compacted: list[TracedArray] = []  # the operands of each `x[mask]`, read after the graph's writes
        self.seconds = 0.0  # the estimated time of compacting
        self.made: list[tuple[Node, tuple[int, ...]]] = []  # the graph's new arrays, each with its order of axes
        self._names: dict[int, str] = {}  # by the id of a value or a block, which the recorder keeps alive

    def _let(self, key: Any, text: str) -> str:
        name = self._names[id(key)] = f"t{len(self._names)}"
        self.lines.append(f"{name} = {text}")
        return name

    def _all(self, values: Any) -> str:
        return "".join([f"{self.text(each)}, " for each in values])

    def text(self, value: Any) -> str:
        """An expression for a value. Each object is built only once, so shared objects stay shared."""
        constant = self.constant
        if id(value) in self._names:
            return self._names[id(value)]
        match value:
            case Ref(_, register) | TracedArray(real=Ref(_, register)):
                return register
            case TracedArray():
                return self._array(value)
            case tuple():
                items = f"({self._all(value)})"
                return self._let(value, items if type(value) is tuple else f"{constant(type(value))}._make({items})")
            case list():
                return self._let(value, f"[{self._all(value)}]")
            case deque():
                return f"[{self._all(value)}]"
            case dict():
                return self._let(
                    value, f"{{{''.join([f'{constant(k)}: {self.text(x)}, ' for k, x in value.items()])}}}"
                )
            case slice():
                return f"slice({self._all((value.start, value.stop, value.step))})"
            case MadeObject(cls, fields):
                name = self._let(
                    value, f"{constant(cls)}()" if cls is SimpleNamespace else f"object.__new__({constant(cls)})"
                )
                for key, each in fields.items():
                    self.lines.append(f"object.__setattr__({name}, {constant(key)}, {self.text(each)})")
                return name
            case BoundFunction(function, owner):
                return f"{constant(MethodType)}({self._all((function, owner))})"
            case Method(owner, name):
                return self.r.script.attribute(self.text(owner), name)
            case Iterator():
                raise Untraceable(f"{self.r.location} leaves a generator or an iterator behind, which works only once")
            case MaskedValue() if value.operands and all([memory_node(x) is node for x, node in value.operands]):
                self.seconds += costs.COMPACTING * value.mask.size
                self.compacted += [x for x, _ in value.operands]
                return self._let(value, f"{constant(_compact)}({self._all([x for x, _ in value.operands])})")
            case MaskedValue() | Closure() | PartialFunction() | Super():
                raise Break(f"it leaves a {type(value).__name__.lower()} behind")
        if type(value).__name__.startswith("dict_") or type(value).__module__ == "tenfold.random":
            raise Break(f"it leaves a {type(value).__name__} behind")
        return constant(value)

    def _array(self, array: TracedArray) -> str:
        block, tensor = array.memory, array.tensor
        if isinstance(block, Input) or (tensor._node is None and type(tensor._cell.root) is PickedCell):
            raise Break("it leaves a view behind that only the graph has")
        if id(block) not in self._names:
            node = tensor._base_node
            if block.constructor and block.constructor[0] is node:  # NumPy may never touch its pages
                self._let(block, block.constructor[1])
            else:
                self._let(block, f"made[{len(self.made)}]" + "[()]" * tensor._is_scalar)
                self.made.append((node, block.order))
        whole = self._names[id(block)]
        if array.is_owner:
            return whole
        part = tensor._cell._part if type(tensor._cell) is PartCell else None
        order, part_text, is_writable = map(self.constant, (block.order, part, tensor._writable))
        return self._let(
            array,
            f"{self.constant(_view)}({whole}, {order}, {self.constant(tensor._layout)}, {part_text}, {is_writable})",
        )

    def variable(self, value: Any, is_alone: bool, values_of: dict[Node, str]) -> str:
        """As `text`, for a local variable. If nothing else refers to a huge array, it is postponed."""
        if is_alone and isinstance(value, TracedArray) and isinstance(block := value.memory, Block) and value.is_owner:
            node = value.tensor._base_node
            inputs = None if block.constructor or id(block) in self._names else postponed.inputs_if_worth_it(node)
            if inputs is not None:
                graph = self.constant(postponed.PostponedGraph(node, block.order, inputs))
                self.postponed.append(node)
                # Its copies are taken before the graph writes to anything.
                return self.r.script.let(
                    f"{self.constant(postponed.Postponed)}({graph}, [{', '.join(map(values_of.__getitem__, inputs))}])"
                )
        return self.text(value)
