"""Splitting a statement around the calls that may not be recorded, so that such a call costs only itself.

Each part goes into a variable of its own, which is emptied when it is read. So temporaries live no longer than they
did, and NumPy can still compute into them.
"""

from __future__ import annotations

import ast
import itertools
from typing import Any

import numpy as np

from tenfold._compiler.frontend import trees
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.frontend.trees import TAKEN

# The calls that can probably be recorded. This guess by name decides only where a trace may begin and end.
_RECORDED = frozenset(
    [
        *[name for name, value in vars(np).items() if type(value) is np.ufunc and not value.signature],
        *"len range isinstance super sum mean max min roll where zeros ones empty zeros_like ones_like".split(),  # noqa: SIM905
        *"reshape transpose astype copy clip".split(),  # noqa: SIM905
    ]
)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.AugAssign, ast.Subscript, ast.Attribute)


def has_operations(node: ast.AST) -> bool:
    return any([isinstance(each, _OPERATIONS) for each in trees.walk([node])])


def _is_computed(node: ast.expr) -> bool:
    """Whether an expression may be worth a trace by itself."""
    if isinstance(node, ast.GeneratorExp | ast.Lambda | ast.Slice):
        return False
    return any([isinstance(each, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Call) for each in trees.walk([node])])


def _is_boundary(node: ast.expr) -> bool:
    """Whether an operation probably cannot be recorded, so that the statement is split around it."""
    match node:
        case ast.Call(function):
            return getattr(function, "attr", getattr(function, "id", "")) not in _RECORDED
        case ast.BinOp(_, ast.MatMult()):
            return True
        case ast.Subscript(_, key):
            return isinstance(key, ast.Compare | ast.Call | ast.UnaryOp) and _is_computed(key)
    return False


def _operands(node: ast.expr) -> list[ast.expr]:
    """The operands of an expression that are always evaluated, in order."""
    match node:
        case ast.Call(function, arguments, keywords):
            is_spread = any([isinstance(x, ast.Starred) for x in arguments] + [not x.arg for x in keywords])
            return [] if is_spread else [function, *arguments, *[each.value for each in keywords]]
        case ast.BoolOp(_, [first, *_]) | ast.IfExp(first):
            return [first]
        case ast.Compare(left, _, [right, *_]):
            return [left, right]
        case ast.BinOp() | ast.UnaryOp() | ast.Subscript() | ast.Attribute() | ast.Tuple() | ast.List():
            found: Any = trees.children(node)
            return [] if any([isinstance(each, ast.Starred) for each in found]) else found
    return []


class Splitter:
    def __init__(self, source: FunctionSource) -> None:
        self.source, self.names, self._numbers = source, list[str](), itertools.count()
        self.library_functions = {call.func for call in source.library_calls}
        self.plain_functions = self.library_functions - {call.func for call in source.spread_calls}  # need no hook
        self._parts: list[ast.stmt] = []

    def split(self, node: ast.stmt) -> list[ast.stmt]:
        self._parts = []
        last: ast.stmt
        match node:
            case ast.Assign([ast.Name() | ast.Tuple()], value) | ast.Expr(value):
                last = trees.replace(node, value=self._visit(value))
            case ast.AugAssign(ast.Name() as target, _, value) if self._is_steady(target):
                last = trees.replace(node, value=self._visit(value, is_root=False))
            case ast.Return(ast.expr() as value) if has_operations(value):
                last = trees.replace(node, value=self._hoist(self._visit(value)))
            case ast.Assign(_, value) if _is_computed(value):
                last = trees.replace(node, value=self._hoist(self._visit(value)))
            case ast.If(test):
                last = trees.replace(node, test=self._test(test))
            case _:
                last = node
        return [*self._parts, last if self._parts else node]

    def _test(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return trees.replace(node, operand=self._test(node.operand))
        if isinstance(node, ast.BoolOp):
            return trees.replace(node, values=[self._test(node.values[0]), *node.values[1:]])
        has_calls = any([isinstance(each, ast.Call) for each in trees.walk([node])])
        return self._hoist(self._visit(node)) if has_calls and not isinstance(node, ast.IfExp) else node

    def _hoist(self, node: ast.expr) -> ast.expr:
        """Move an expression into an assignment of its own, and give the variable that replaces it."""
        self.names.append(name := f"{TAKEN}{next(self._numbers)}")
        self._parts.append(trees.at(node, ast.Assign([trees.store(name)], node)))
        return trees.at(node, trees.load(name))

    def _is_steady(self, node: ast.expr) -> bool:
        """Whether no call can change an expression's value, so that it may be evaluated later than it was."""
        source = self.source
        if isinstance(node, ast.Name):
            is_own = node.id in source.variables and node.id not in source.shared | source.named_in_expressions
            return is_own or node.id.startswith(TAKEN) or node in self.library_functions
        is_of_module = node in self.library_functions and getattr(getattr(node, "value", 0), "id", "") in (
            "np",
            "numpy",
        )
        return isinstance(node, ast.Constant) or is_of_module

    def _has_boundary(self, node: ast.expr) -> bool:
        return _is_boundary(node) or any(map(self._has_boundary, _operands(node)))

    def _visit(self, node: ast.expr, is_root: bool = True) -> ast.expr:
        """Hoist the boundaries in an expression and their operands, keeping the order of evaluation."""
        operands, is_boundary = _operands(node), _is_boundary(node)
        are_apart = [is_boundary and _is_computed(x) and not isinstance(x, ast.Attribute | ast.Tuple) for x in operands]
        wanted = [is_apart or self._has_boundary(x) for x, is_apart in zip(operands, are_apart, strict=True)]
        last = max([at for at, is_wanted in enumerate(wanted) if is_wanted], default=-1)
        changed = {}
        for at, operand in enumerate(operands[: last + 1]):
            part = self._visit(operand, is_root=False)
            is_taken = getattr(part, "id", "").startswith(TAKEN)
            changed[operand] = (
                self._hoist(part)
                if not is_taken and (are_apart[at] or (at < last and not self._is_steady(part)))
                else part
            )

        def change(child: Any) -> Any:
            return trees.rebuild(child, change) if isinstance(child, ast.keyword) else changed.get(child, child)

        node = trees.rebuild(node, change) if changed else node
        return self._hoist(node) if is_boundary and not is_root else node
