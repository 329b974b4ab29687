"""The version of a function in which any run of statements may be replaced by a trace.

Before each statement it asks its `Frame` for the number of the next one that Python must run. Each loop is there twice:
turns that have no use for traces go to a second copy, which the compiler can take over.
"""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any

from tenfold._compiler.frontend import normalising, rewriting, trees
from tenfold._compiler.frontend.trees import HIDDEN, TAKEN, at, call, load, store
from tenfold._features.fuse.splitting import has_operations
from tenfold._features.fuse.statements import Statement, Statements

ENTER = f"{HIDDEN}enter"  # a free variable whose value makes the call's `dispatching.Frame`
_FRAME, _NEXT, _REST = f"{HIDDEN}frame", f"{HIDDEN}next", f"{HIDDEN}rest"


def _frame(name: str, *arguments: Any) -> ast.expr:
    """An attribute of the call's `Frame`, which is called if there are arguments."""
    member = ast.Attribute(load(_FRAME), name, ast.Load())
    return (
        call(member, *[x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]) if arguments else member
    )


def _is(left: ast.expr, op: ast.cmpop, number: int) -> ast.expr:
    return ast.Compare(left, [op], [ast.Constant(number)])


def may_begin_trace(statement: Statement) -> bool:
    if isinstance(statement.node, ast.Return | ast.Raise | ast.Assert | ast.If | ast.Try | ast.With):
        return False  # the statements within a block have their own chance
    return has_operations(statement.node) and not (
        isinstance(statement.node, ast.For) and normalising.is_while(statement.node)
    )


class _Writer:
    def __init__(self, statements: Statements) -> None:
        self.statements, self.cold = statements, rewriting.Rewriter(statements.source)
        self.positions = {name: number for number, name in enumerate(statements.variables)}

    def block(self, block: list[Statement]) -> list[ast.stmt]:
        return [at(statement.node, self.statement(statement)) for statement in block]

    def statement(self, statement: Statement) -> ast.stmt:
        """A statement inside a test that skips it if a trace has already done its work."""
        test, body = _is(load(_NEXT), ast.LtE(), statement.number), self.parts(statement)
        if may_begin_trace(statement):
            reached = ast.NamedExpr(store(_NEXT), _frame("reach", statement.number))
            test = ast.BoolOp(ast.And(), [test, _is(reached, ast.Eq(), statement.number)])
        elif not statement.reads.isdisjoint(self.positions):
            body.insert(0, ast.If(_frame("postpones"), [ast.Expr(_frame("force", statement.number))], []))
        return ast.If(test, body, [])

    def parts(self, statement: Statement) -> list[ast.stmt]:
        node, blocks = statement.node, [self.block(each) for each in statement.blocks]

        def head(part: Any) -> Any:
            return part and self.visit(part, statement.number)

        match node:
            case ast.If(test):
                return [trees.replace(node, test=head(test), body=blocks[0], orelse=blocks[1])]
            case ast.With(items):
                return [trees.replace(node, items=[*map(head, items)], body=blocks[0])]
            case ast.Try(_, handlers):
                handlers = [trees.replace(each, body=body) for each, body in zip(handlers, blocks[1:], strict=False)]
                return [trees.replace(node, body=blocks[0], handlers=handlers, orelse=blocks[-2], finalbody=blocks[-1])]
            case ast.For():
                return [self.loop(statement, node, blocks[0])]
        if any([isinstance(each, ast.For) for each in trees.walk([node])]):
            return self.cold.block([node])
        return [head(node)]

    def loop(self, statement: Statement, node: ast.For, body: list[ast.stmt]) -> ast.stmt:
        """A loop whose turns may use traces. Its `else` has the cold copy, which takes any turns that are left."""
        forever = ast.Attribute(load(rewriting.HOOKS), "forever", ast.Load())
        turns = _frame("turns", statement.number, forever if normalising.is_while(node) else self.cold.walk(node.iter))
        rest = [call(ast.Attribute(load(_REST), "pop", ast.Load())) for _ in ("walk", "turn")]
        cold = ast.If(ast.NamedExpr(store(_REST), _frame("rest", statement.number)), [self.cold.loop(node, *rest)], [])
        restart = ast.Assign([store(_NEXT)], ast.Constant(0))
        return at(node, ast.For(node.target, at(node.iter, turns), [restart, *body], [cold]))

    def visit(self, node: Any, number: int) -> Any:
        """A copy in which callees go through `Frame.adopt`, and split-off parts are read by `Frame.take`."""
        if isinstance(node, ast.Name) and node.id.startswith(TAKEN) and isinstance(node.ctx, ast.Load):
            return at(node, _frame("take", self.positions[node.id]))
        if (
            isinstance(node, trees.DEFINITIONS)
            or node in self.statements.source.closures
            or not isinstance(node, ast.expr | ast.stmt | ast.keyword | ast.withitem)
        ):
            return node
        copy: Any = trees.rebuild(node, lambda child: self.visit(child, number))
        if isinstance(node, ast.Call) and node.func not in self.statements.splitter.plain_functions:
            copy.func = at(node.func, _frame("adopt", number, copy.func))
        return copy


def dispatching_code(statements: Statements) -> CodeType:
    source = statements.source
    variables = ast.Lambda(trees.parameters([]), ast.Tuple([*map(load, statements.variables)], ast.Load()))
    body: list[ast.stmt] = [
        ast.Assign([store(_FRAME)], call(load(ENTER), variables)),
        ast.Assign([store(_NEXT)], ast.Constant(0)),
        *[rewriting.open_cells(source)] * bool(source.loops),
        *_Writer(statements).block(statements.body),
    ]
    free = [*source.code.co_freevars, rewriting.HOOKS, ENTER]
    return rewriting.compile_function(source, rewriting.signature(source), body, free)
