"""A dry run on shapes, which estimates how large a call's array operations are. It runs none of the user's code.

A value is an integer, a shape, a tuple of values, a function or a module, or None where nothing is known.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import math
from itertools import zip_longest
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tenfold._compiler import normalising, rounded, trees
from tenfold._compiler.source import Unreadable, is_helper, package_of, source_of

UNKNOWN_TURNS = 300
MOST_NODES, MOST_DEPTH = 20_000, 6
_MAKERS = frozenset("zeros ones empty full ndarray rand randn random standard_normal".split())  # noqa: SIM905
_REDUCERS = frozenset("sum prod mean max min amax amin std var any all argmax argmin norm median".split())  # noqa: SIM905
_SIZED = frozenset(("size", "shape", "num"))


class Shape(NamedTuple):
    extents: tuple[int, ...]
    is_mask: bool = False


def abstract(value: Any, depth: int = 0) -> Any:
    cls = type(value)
    if issubclass(cls, np.ndarray):
        return Shape(tuple(map(rounded, value.shape)), value.dtype.kind == "b")
    if cls in (tuple, list):
        is_short = len(value) <= 8 and depth < 3
        return tuple([abstract(each, depth + 1) for each in value]) if is_short else Shape((rounded(len(value)),))
    if cls in (int, bool) or (issubclass(cls, np.generic) and value.dtype.kind in "iu"):
        return rounded(int(value))
    return value if cls.__dictoffset__ else None


def _shapes(values: Any) -> list[Shape]:
    if isinstance(values, Shape):
        return [values]
    return [shape for each in values for shape in _shapes(each)] if isinstance(values, tuple | list) else []


def _broadcast(shapes: list[Shape]) -> tuple[int, ...]:
    """Shapes that plainly do not broadcast belong to some other kind of call, for which the largest stands."""
    axes = list(zip_longest(*[shape.extents[::-1] for shape in shapes], fillvalue=1))
    if any([1 < extent < max(axis) / 2 for axis in axes for extent in axis]):
        return max([shape.extents for shape in shapes], key=math.prod)
    return tuple(map(max, axes))[::-1]


def _extents(value: Any) -> tuple[int, ...]:
    return tuple([max(each, 1) if type(each) is int else 1 for each in (value if type(value) is tuple else [value])])


class Estimate:
    def __init__(self) -> None:
        self.operations = 0.0
        self.elements = 0.0
        self.has_loops = False
        self.selects_in_loops = False  # whether a loop makes arrays whose size depends on a mask
        self._nodes = 0

    def run(self, function: FunctionType, values: dict[str, Any], weight: float = 1, depth: int = 0) -> Any:
        frame = _Frame(self, function, values, weight, depth)
        frame.block(source_of(function).body)
        return frame.result

    def count(self, weight: float, shape: Shape | None = None) -> Shape | None:
        self._nodes += 1
        self.operations += weight
        self.elements += weight * min(math.prod(shape.extents), 2**62) if shape else 0
        return shape if shape and shape.extents else None

    @property
    def is_spent(self) -> bool:
        return self._nodes > MOST_NODES


class _Frame:
    def __init__(
        self, total: Estimate, function: FunctionType, values: dict[str, Any], weight: float, depth: int
    ) -> None:
        self.total, self.function, self.values, self.weight, self.depth = total, function, values, weight, depth
        self.result: Any = None

    def block(self, statements: list[Any]) -> None:
        for node in statements:
            match node:
                case ast.Assign([target], value):
                    self.assign(target, self.value(value))
                case ast.AugAssign(target, op, value):
                    self.assign(target, self.value(ast.BinOp(target, op, value)))
                case ast.Return(ast.expr() as value):
                    result = self.value(value)
                    self.result = result if self.result is None or _shapes(result) else self.result
                case ast.For(target, iterable, body):
                    self.loop(target, None if normalising.is_while(node) else self.value(iterable), body)
                case ast.expr():
                    self.value(node)
                case _:
                    self.block(list(trees.children(node)))

    def loop(self, target: ast.expr, items: Any, body: list[Any]) -> None:
        item: Any
        turns, item = UNKNOWN_TURNS, None
        if isinstance(items, range):
            turns, item = max(0, (items.stop - items.start) // items.step), (items.start + items.stop) // 2
        elif shapes := _shapes(items) if type(items) is not tuple else []:
            turns, item = (*shapes[0].extents, 1)[0], Shape(shapes[0].extents[1:]) if shapes[0].extents[1:] else None
        elif type(items) is tuple and items:
            turns, item = len(items), items[0]
        outer, self.total.has_loops = self.weight, True
        self.weight *= min(turns, 10**9)
        self.assign(target, item)
        self.total.count(self.weight)
        self.block(body)
        self.weight = outer

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.values[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            rows = [Shape(value.extents[1:]) if isinstance(value, Shape) else None] * len(target.elts)
            for each, item in zip(target.elts, value if type(value) is tuple else rows, strict=False):
                self.assign(each, item)
        else:
            written = self.value(target)
            self.total.count(self.weight, written if isinstance(written, Shape) else None)

    def name(self, name: str) -> Any:
        function = self.function
        if name in self.values:
            return self.values[name]
        if name in (free := function.__code__.co_freevars) and function.__closure__:
            try:
                return abstract(function.__closure__[free.index(name)].cell_contents)
            except ValueError:
                return None
        return abstract(function.__globals__.get(name, vars(builtins).get(name)))

    def value(self, node: ast.AST | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value if type(value) is int else None
            case ast.Name(name):
                return self.name(name)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self.value, items))
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner), name)
            case ast.Subscript(ast.Attribute(_, "mgrid" | "ogrid"), ast.Tuple(keys)):
                return (self.subscript(None, keys),) * len(keys)
            case ast.Subscript(container, key):
                return self.subscript(self.value(container), key.elts if isinstance(key, ast.Tuple) else [key])
            case ast.Call():
                return self.call(node)
            case ast.ListComp(element, generators) | ast.GeneratorExp(element, generators):
                self.loop(generators[0].target, self.value(generators[0].iter), [element])
                return None
        operands = [self.value(each) for each in trees.children(node) if isinstance(each, ast.expr)]
        op = getattr(node, "op", None)
        if operands and all([type(each) is int for each in operands]) and isinstance(node, ast.BinOp | ast.UnaryOp):
            return _fold(op, *operands)
        if isinstance(op, ast.MatMult):
            return self.product(operands)
        shapes = _shapes(operands)
        is_mask = isinstance(node, ast.Compare) or (bool(shapes) and all([each.is_mask for each in shapes]))
        return self.total.count(self.weight, Shape(_broadcast(shapes), is_mask))

    def product(self, operands: list[Any]) -> Shape | None:
        if len(shapes := _shapes(operands)) != 2:
            return self.total.count(self.weight, Shape(_broadcast(shapes)))
        left, right = shapes[0].extents, shapes[1].extents
        self.total.count(self.weight, max(shapes, key=lambda shape: math.prod(shape.extents)))
        return self.total.count(self.weight, Shape(left[:-1] + right[-1:] * (len(right) > 1)))

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Shape):
            known = {"shape": owner.extents, "size": math.prod(owner.extents), "ndim": len(owner.extents)}
            return known.get(name, Shape(owner.extents[:: -1 if name == "T" else 1]) if name != "dtype" else None)
        if owner is None or type(owner) in (int, tuple, range):
            return None
        found = object.__getattribute__(owner, "__dict__").get(name)
        return found if type(found) is FunctionType else None if isinstance(found, np.ndarray) else abstract(found)

    def subscript(self, container: Any, keys: list[ast.expr]) -> Any:
        if type(container) is tuple:
            at = self.value(keys[0])
            return container[at] if type(at) is int and -len(container) <= at < len(container) else container
        rest, extents = list(container.extents) if isinstance(container, Shape) else [], list[int]()
        has_index = False
        for position, key in enumerate(keys):
            if isinstance(key, ast.Slice):
                low, high, step = (self.value(each) for each in (key.lower, key.upper, key.step))
                bounds = [each if type(each) is int else None for each in (low, high, step or None)]
                extents.append(len(range(rest.pop(0) if rest else min(bounds[1] or 1, 2**40))[slice(*bounds)]))
            elif _is_new_axis(key):
                extents.append(1)
            elif isinstance(key, ast.Constant) and key.value is ...:
                later = len([each for each in keys[position + 1 :] if not _is_new_axis(each)])
                extents, rest = extents + rest[: len(rest) - later], rest[len(rest) - later :]
            elif isinstance(index := self.value(key), Shape):
                self.total.selects_in_loops |= index.is_mask and self.weight > 1
                extents += [] if has_index else [math.prod(index.extents)] if index.is_mask else index.extents
                has_index = True  # later ones are broadcast with it
                del rest[: len(index.extents) if index.is_mask else 1]
            else:
                del rest[:1]
        self.total.count(self.weight * (not extents + rest))
        return Shape((*extents, *rest)) if extents + rest else None

    def call(self, node: ast.Call) -> Any:
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        owner = self.value(node.func.value) if isinstance(node.func, ast.Attribute) else None
        callee = self.attribute(owner, name) if isinstance(node.func, ast.Attribute) else self.value(node.func)
        arguments = [owner] * isinstance(owner, Shape)
        for each in node.args:
            value = self.value(each.value if isinstance(each, ast.Starred) else each)
            arguments += value if isinstance(each, ast.Starred) and type(value) is tuple else [value]
        keywords = {each.arg or "": self.value(each.value) for each in node.keywords}
        if (
            callee is None
            and owner is not None
            and type(method := inspect.getattr_static(type(owner), name, None)) is FunctionType
        ):
            callee, arguments = method, [owner, *arguments] if not isinstance(owner, Shape) else arguments
        while type(callee) is FunctionType and type(inner := vars(callee).get("__wrapped__")) is FunctionType:
            callee = inner
        if type(callee) is FunctionType and is_helper(callee, package_of(self.function)):
            try:
                given = {**dict(zip(source_of(callee).parameters, arguments, strict=False)), **keywords}
                if self.depth < MOST_DEPTH and not self.total.is_spent:
                    return self.total.run(callee, given, self.weight, self.depth + 1)
            except Unreadable:
                pass
        return self.library(name, arguments, keywords)

    def library(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        count, first, shapes = self.total.count, (*arguments, None)[0], _shapes(arguments)
        whole = [each for each in arguments if type(each) is int]
        sized = next((keywords[each] for each in keywords if each in _SIZED), None)
        if name in ("range", "arange") and len(whole) == len(arguments) and 0 < len(whole) < 4 and 0 not in whole[2:]:
            found = range(*whole)
            return (
                found
                if name == "range"
                else count(self.weight, Shape((max(0, (found.stop - found.start) // found.step),)))
            )
        if name == "len":
            return (
                (*first.extents, None)[0] if isinstance(first, Shape) else len(first) if type(first) is tuple else None
            )
        if name in ("enumerate", "zip", "reversed", "int", "float"):
            return first
        if name in ("dot", "matmul"):
            return self.product(arguments)
        if name in _REDUCERS and isinstance(first, Shape):
            count(self.weight, first)
            axis = keywords.get("axis", (*arguments, None, None)[1])
            axes = [each % len(first.extents) for each in _listed(axis) if first.extents] or range(len(first.extents))
            kept = [
                1 if at in axes else n for at, n in enumerate(first.extents) if at not in axes or "keepdims" in keywords
            ]
            return Shape(tuple(kept)) if kept else None
        if name in ("outer", "meshgrid", "kron"):
            grid = count(self.weight, Shape(tuple([math.prod(each.extents) for each in shapes])))
            return (grid,) * len(shapes) if name == "meshgrid" else grid
        if name == "reshape" and isinstance(first, Shape):
            given = arguments[1] if len(arguments) == 2 else tuple(arguments[1:])
            wanted = list(_extents(given))
            if -1 in (listed := list(given) if type(given) is tuple else [given]):
                wanted[listed.index(-1)] = math.prod(first.extents) // math.prod(wanted)
            return Shape(tuple(wanted))
        if sized is not None or name in ("linspace", "normal", "uniform", "integers", "randint"):
            extents = _extents(sized or (*arguments, None, None, None)[2])
        elif name in _MAKERS:
            extents = _extents(tuple(arguments) if name in ("rand", "randn") else first)
        else:
            extents = _extents((first, first)) if name in ("eye", "identity") else _broadcast(shapes)
        return count(
            self.weight, Shape(extents if extents != (1,) else (), name.startswith(("logical", "is", "less", "great")))
        )


def _is_new_axis(key: ast.expr) -> bool:
    return (isinstance(key, ast.Constant) and key.value is None) or "newaxis" in (
        getattr(key, "attr", ""),
        getattr(key, "id", ""),
    )


def _listed(value: Any) -> list[int]:
    return [each for each in (value if type(value) is tuple else [value]) if type(each) is int]


def _fold(op: Any, a: int, b: int = 0) -> int | None:
    match op:
        case ast.Add() | ast.Sub() | ast.USub():
            return a + b if isinstance(op, ast.Add) else a - b if isinstance(op, ast.Sub) else -a
        case ast.Mult() if abs(a * b) < 2**62:
            return a * b
        case ast.FloorDiv() | ast.Div() if b:
            return a // b
        case ast.Pow() if 0 <= b <= 62 and abs(a) < 2**62 and abs(a**b) < 2**62:
            return int(a**b)
    return None
