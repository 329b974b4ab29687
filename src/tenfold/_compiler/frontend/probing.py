"""Running a region in Python for a moment just before it is compiled, to see the kinds of its values.

Many kinds cannot be inferred, such as that of an attribute, an item or the result of an unknown call. A probed version
of a function passes each value through a note, which adds its kind to `FunctionSource.seen`. No value is kept.
"""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tenfold._base import counters
from tenfold._compiler.frontend import faults, kinds, rewriting
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.frontend.trees import HIDDEN, at, call, load

PROBE = f"{HIDDEN}probe"  # a free variable that holds the function's `Probe`
_NOTED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.JoinedStr)
_DISPLAYS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
_ACCESS = ("__getattribute__", "__getattr__")
_WRITES = (ast.Store, ast.Del)
_MOST_NOTES, _MOST_CALLS = 100, 4  # for each node of the tree
_SECOND = dict[None, Any]().get  # gives its second argument at the speed of C, and replaces a spent note


class Prober(rewriting.Rewriter):
    """Writes the probed version of a tree."""

    free = (PROBE,)

    def unreplaced(self) -> rewriting.Rewriter:
        return Prober(self.source)

    def is_untouched(self, node: ast.expr) -> bool:
        return False

    def may_be_helper(self, node: ast.Call) -> bool:
        return node not in self.source.library_calls or not self._is_dotted(node.func, node)

    def _member(self, name: str, node: ast.AST, *arguments: ast.expr) -> ast.expr:
        return at(node, call(ast.Attribute(load(PROBE), name, ast.Load()), self._number(node), *arguments))

    def _number(self, node: ast.AST) -> ast.expr:
        return ast.Constant(self.source.numbers[node])

    def adopt(self, node: ast.Call, callee: ast.expr) -> ast.expr:
        return self._member("adopt", node, callee)

    def items(self, node: ast.For, turns: ast.expr) -> ast.expr:
        return self._member("items", node, turns)

    def visit(self, node: ast.AST) -> Any:
        parent = self.source.parents.get(node)
        if isinstance(node, ast.pattern) or (parent in self.source.library_calls and self._is_dotted(node, parent)):
            return node
        copy = super().visit(node)
        if isinstance(node, ast.comprehension):
            copy.iter = at(node.iter, self._member("items", node.target, copy.iter))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node not in self.replacements:
            copy.value = self._member("owner", node, copy.value)
        is_spec = isinstance(parent, ast.FormattedValue) and parent.format_spec is node
        if not isinstance(node, (*_NOTED, *_DISPLAYS)) or is_spec or type(getattr(node, "ctx", 0)) in _WRITES:
            return copy
        note = ast.Subscript(ast.Attribute(load(PROBE), "notes", ast.Load()), self._number(node), ast.Load())
        return at(node, call(note, ast.Constant(None), copy))

    def _is_dotted(self, node: ast.AST, parent: Any) -> bool:
        """Whether `node` is the callee of `parent` and is reached from a global, as in `np.linalg.inv(x)`."""
        is_function = parent.func is node
        while isinstance(node, ast.Attribute):
            node = node.value
        return is_function and isinstance(node, ast.Name) and node.id not in self.source.variables


class Round:
    """The probes of a region's function and of its helpers."""

    def __init__(self, adopt: Callable[[Round, Any, bool], Any]) -> None:
        self.adopt = adopt  # gives a helper's version, which is probed if the last argument says so
        self.probes: dict[FunctionSource, Probe] = {}
        self.size = 0  # how many nodes have been noted, which is about half of those that will be inlined
        # How many results of calls and operators were noted, and the elements in those that were arrays.
        self.operations = self.elements = 0

    def cells(self, source: FunctionSource) -> dict[str, CellType]:
        """The closure cells that a probed version of the source needs."""
        if source not in self.probes:
            self.probes[source] = Probe(source, self)
        return {PROBE: CellType(self.probes[source])}


class Probe:
    """What the probed version of one function calls. Nodes are given by their numbers in the source."""

    def __init__(self, source: FunctionSource, round: Round) -> None:
        self.source, self.round = source, round
        self.notes = _Notes(self)
        self.calls: collections.Counter[Hashable] = collections.Counter()

    def adopt(self, number: int, callee: Any) -> Any:
        function = callee.__func__ if type(callee) is MethodType else callee
        key = number, id(function.__code__ if type(function) is FunctionType else type(function))
        self.calls[key] += 1
        return self.round.adopt(self.round, callee, self.calls[key] <= _MOST_CALLS)

    def owner(self, number: int, value: Any) -> Any:
        """The object from which to read an attribute.

        For a property this is a stand-in that holds the result of the getter's probed version, so that the getter is
        probed too.
        """
        cls, node = type(value), self.source.nodes_in[None][number]
        if self.calls[number] < _MOST_NOTES and isinstance(node, ast.Attribute):
            self.calls[number] += 1
            member, access, fallback = (kinds.class_attribute(cls, name) for name in (node.attr, *_ACCESS))
            if (
                type(member) is property
                and member.fget
                and access is object.__getattribute__
                and fallback is kinds.MISSING
            ):
                return SimpleNamespace(**{node.attr: self.adopt(number, member.fget)(value)})
        return value

    def items(self, number: int, iterable: Iterable[Any]) -> Iterator[Any]:
        if isinstance(loop := self.source.nodes_in[None][number], ast.For):
            self.source.seen.setdefault((loop.iter, "item"), set())
        return map(functools.partial(self.notes[number], None), iterable)


class _Notes(dict[int, Callable[[None, Any], Any]]):
    """For each node's number, a function that notes a value's kind and gives the value back."""

    def __init__(self, probe: Probe) -> None:
        self.source, self.round = probe.source, probe.round

    def __missing__(self, number: int) -> Callable[[None, Any], Any]:
        source, left = self.source, _MOST_NOTES
        node = source.nodes_in[None][number]
        self.round.size += 1

        def note(_: None, value: Any) -> Any:
            nonlocal left
            if (left := left - 1) < 0:
                self[number] = _SECOND
                return value
            if isinstance(node, ast.Call | ast.BinOp):
                self.round.operations += 1
                self.round.elements += value.size if type(value) is np.ndarray else 0
            try:
                _record(source, node, value)
            except RecursionError:
                pass
            except Exception as error:
                line = f"{source.code.co_filename}:{source.node.lineno}"
                counters.note(faults.report(error, line), line)
            return value

        self[number] = note
        return note


def _add(source: FunctionSource, key: Hashable, value: Any, depth: int = 0) -> None:
    """Note a value's kind under `key`, and those of a short tuple's or list's items under `(key, position)`."""
    seen, kind = source.seen.setdefault(key, set()), kinds.exact_kind(value)
    if kind not in seen and isinstance(kind, kinds.InstanceKind):
        kinds.note_attributes(value)
    seen.add(kind)
    if type(value) in (tuple, list) and len(value) <= kinds.MOST_PARTS and depth < 2:
        for position, part in enumerate(value if type(value) is tuple or depth == 0 else ()):
            _add(source, (key, position), part, depth + 1)


def _record(source: FunctionSource, node: ast.AST, value: Any) -> None:
    """Note the kind of a node's value, and whatever else the code around the node will need to know of it."""
    parent = source.parents.get(node)
    if isinstance(parent, ast.comprehension) and node is parent.target:
        _add(source, (parent.iter, "item"), value)
    elif isinstance(node, ast.For):
        return _add(source, (node.iter, "item"), value)
    _add(source, node, value, 0 if isinstance(parent, ast.comprehension) else 2)
    if isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple | ast.List):
        _add(source, parent.targets[0], value)
    elif isinstance(parent, ast.Attribute | ast.Subscript) and isinstance(source.parents.get(parent), ast.AugAssign):
        # The old value of a target is no expression, so it is looked for in its owner.
        if type(parent.ctx) is ast.Store and parent.value is node:
            is_item = isinstance(parent, ast.Subscript)
            for old in kinds.some_items([value]) if is_item else kinds.own_attribute([value], parent.attr):  # type: ignore[union-attr]
                _add(source, parent, old, 2)
    elif type(value) is dict and isinstance(parent, ast.keyword) and not parent.arg:
        source.seen.setdefault((source.parents[parent], "keywords"), set()).add(tuple(value))
        for name, item in value.items():
            _add(source, (source.parents[parent], "keyword", name), item)
    elif type(value) is list or type(value) is tuple:
        user = source.parents.get(parent) if isinstance(parent, ast.keyword | ast.Starred | ast.Tuple) else parent
        if isinstance(user, ast.Call | ast.Subscript | ast.BinOp | ast.Compare):
            source.seen.setdefault((user, "length"), set()).add(min(len(value), kinds.MOST_PARTS + 1))
            _add(source, (user, "part"), value)
            for item in value[:4]:
                _add(source, (node, "item"), item)
        if isinstance(user, ast.Call | ast.BinOp | ast.Subscript) and (kind := kinds.array_kind(value)):
            source.seen.setdefault((user, "array"), set()).add(kind)
