"""Rewriting a function's body into fewer forms, with the same meaning and line numbers.

Afterwards every loop is a `for` over one name, with no `else`, and a statement stores to memory at most once. So a
statement can be left to Python at any point before that store.
"""

from __future__ import annotations

import ast
import itertools
import sys
from typing import Any

from tenfold._compiler.frontend import trees
from tenfold._compiler.frontend.trees import HIDDEN, at, load, store

FOREVER = f"{HIDDEN}forever"  # what a `while` loop iterates over
WALKS = frozenset(("enumerate", "zip", "reversed", "ndindex"))  # calls that may turn out to be a `Walk`


def is_while(loop: ast.For) -> bool:
    return isinstance(loop.iter, ast.Name) and loop.iter.id == FOREVER


def _is_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all([isinstance(each, ast.Name) for each in target.elts])
    return isinstance(target, ast.Name)


def _comparisons(test: ast.AST) -> list[ast.AST]:
    """The comparisons that Python jumps on directly, in order."""
    if isinstance(test, ast.BoolOp | ast.IfExp) or (isinstance(test, ast.UnaryOp) and type(test.op) is ast.Not):
        return [found for part in ast.iter_child_nodes(test) for found in _comparisons(part)]
    return [test] if isinstance(test, ast.Compare) else []


def _is_plain(call: ast.Call) -> bool:
    """Whether it unpacks no arguments."""
    return not any([isinstance(x, ast.Starred) for x in call.args]) and all([x.arg for x in call.keywords])


def _starting_at(attribute: ast.Attribute, node: ast.expr) -> ast.expr:
    """Move a node to the line of an attribute's name, as Python does, so that what replaces it is on that line too."""
    if (line := attribute.end_lineno or 0) > node.lineno:
        node.lineno, node.col_offset = line, max((attribute.end_col_offset or 0) - len(attribute.attr), 0)
    return node


def _set(origin: ast.AST, flag: str, value: bool) -> ast.stmt:
    return at(origin, ast.Assign([store(flag)], ast.Constant(value)))


class Normaliser:
    def __init__(self, class_name: str | None, first_parameter: str | None, outside: set[str]) -> None:
        self.prefix = f"_{class_name.lstrip('_')}" if class_name and class_name.strip("_") else ""
        self.first_parameter = first_parameter
        self.outside = outside  # the names that are declared global or nonlocal
        self.numbers = itertools.count()
        self.flags: list[str | None] = []  # for each enclosing loop, the variable that says if its `else` is to run

    def mangle(self, name: str) -> str:
        """The name as Python spells it inside the class, where `__x` becomes `_Class__x`."""
        return self.prefix + name if name.startswith("__") and not name.endswith("__") else name

    def temporary(self) -> str:
        return f"{HIDDEN}{next(self.numbers)}"

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return trees.rebuild(ast.Module(statements, []), self.visit).body

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.expr() if not self.prefix and node.lineno == node.end_lineno:
                return node
            case ast.For() | ast.While():
                return self.loop(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return node
            case ast.Break() | ast.Continue() if flag := self.flags[-1]:
                return [_set(node, flag, isinstance(node, ast.Continue)), trees.replace(node)]
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return at(node, ast.Pass())
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return self.visit(at(node, ast.Assign([target], value)))
            case ast.Assign(targets, value):
                return self.assignment(node, [self.visit(each) for each in targets], self.visit(value))
            case ast.Assert(test) if sys.version_info < (3, 12):
                # The error is raised at the last comparison, and must be even if a probe wraps that in a call.
                return ast.copy_location(trees.rebuild(node, self.visit), (node, *_comparisons(test))[-1])
            case ast.Name(name):
                return trees.replace(node, id=self.mangle(name))
            case ast.Attribute(value, name):
                return _starting_at(node, trees.replace(node, value=self.visit(value), attr=self.mangle(name)))
            case ast.Call(ast.Name("super") as function, [], []) if self.prefix and self.first_parameter:
                return at(node, trees.call(function, load("__class__"), load(self.first_parameter)))
            case ast.Call(ast.Attribute() as method) if _is_plain(node):
                return _starting_at(method, trees.rebuild(node, self.visit))
        return trees.rebuild(node, self.visit)

    def assignment(self, origin: ast.AST, targets: list[ast.expr], value: ast.expr) -> list[ast.stmt]:
        """Split an assignment, through temporaries, into statements that each store to memory at most once."""
        first = targets[0]
        is_unpacking = isinstance(first, ast.Tuple | ast.List)
        is_local = _is_names(first) and self.outside.isdisjoint(trees.free_names(first))
        if len(targets) == 1 and (is_local or not is_unpacking):
            return [at(origin, ast.Assign(targets, value))]
        if len(targets) > 1:
            names = [self.temporary()]
            head: ast.expr = store(names[0])
            pairs = [(target, names[0]) for target in targets]
        else:
            assert isinstance(first, ast.Tuple | ast.List)
            names = [self.temporary() for _ in first.elts]
            parts: list[ast.expr] = []
            pairs = []
            for target, name in zip(first.elts, names, strict=True):
                is_starred = isinstance(target, ast.Starred)
                parts.append(ast.Starred(store(name), ast.Store()) if is_starred else store(name))
                pairs.append((target.value if isinstance(target, ast.Starred) else target, name))
            head = ast.copy_location(ast.Tuple([at(first, part) for part in parts], ast.Store()), first)
        statements: list[ast.stmt] = [at(origin, ast.Assign([head], value))]
        for target, name in pairs:
            statements += self.assignment(origin, [target], at(origin, load(name)))
        return [*statements, at(origin, ast.Delete([ast.Name(name, ast.Del()) for name in names]))]

    def loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        """Rewrite a loop as a `for` over one name. Its `else` becomes an `if` on a flag, after the loop."""
        flag = self.temporary() if node.orelse else None
        target: ast.expr
        if isinstance(node, ast.While):
            target, iterable = store(f"{HIDDEN}turn"), load(FOREVER)
            test = at(node.test, ast.UnaryOp(ast.Not(), self.visit(node.test)))
            head: list[ast.stmt] = [at(node, ast.If(test, [ast.Break()], []))]
        else:
            target, iterable, head = self.visit(node.target), self.visit(node.iter), []
            if not isinstance(target, ast.Name) or target.id in self.outside:
                name = self.temporary()
                head, target = self.assignment(target, [target], at(target, load(name))), store(name)
        self.flags.append(flag)
        loop = at(node, ast.For(target, iterable, head + self.block(node.body), []))
        self.flags.pop()
        if flag is None:
            return [loop]
        loop.body.append(_set(node, flag, True))  # a `finally` or a `with` can cancel a `break`
        return [_set(node, flag, True), loop, at(node, ast.If(load(flag), self.block(node.orelse), []))]
