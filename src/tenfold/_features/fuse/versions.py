"""The version of a function in which any run of statements may be replaced by a trace.

Before each statement it asks its `Frame` for the number of the next one that Python must run. Each loop is there twice:
turns that have no use for traces go to a second copy, which the compiler can take over.
"""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any

from tenfold._compiler.frontend import normalising, rewriting, trees
from tenfold._compiler.frontend.trees import HIDDEN, at, call, load, store
from tenfold._features.fuse.splitting import has_operations
from tenfold._features.fuse.steps import Statement, Steps
from tenfold._tracing.interpreter.expressions import TAKEN

ENTER = f"{HIDDEN}enter"  # a free variable that makes a frame
_FRAME, _NEXT, _REST = f"{HIDDEN}frame", f"{HIDDEN}next", f"{HIDDEN}rest"


def _frame(name: str, *arguments: Any) -> ast.expr:
    member = ast.Attribute(load(_FRAME), name, ast.Load())
    return (
        call(member, *[x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]) if arguments else member
    )


def _is(left: ast.expr, op: ast.cmpop, number: int) -> ast.expr:
    return ast.Compare(left, [op], [ast.Constant(number)])


def may_begin_trace(step: Statement) -> bool:
    if isinstance(step.node, ast.Return | ast.Raise | ast.Assert | ast.If | ast.Try | ast.With):
        return False  # the statements within a block have their own chance
    return has_operations(step.node) and not (isinstance(step.node, ast.For) and normalising.is_while(step.node))


class _Writer:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.cold = steps, rewriting.Rewriter(steps.source)
        self.places = {name: number for number, name in enumerate(steps.variables)}

    def block(self, block: list[Statement]) -> list[ast.stmt]:
        return [at(step.node, self.step(step)) for step in block]

    def step(self, step: Statement) -> ast.stmt:
        test, body = _is(load(_NEXT), ast.LtE(), step.number), self.statements(step)
        if may_begin_trace(step):
            reached = ast.NamedExpr(store(_NEXT), _frame("reach", step.number))
            test = ast.BoolOp(ast.And(), [test, _is(reached, ast.Eq(), step.number)])
        elif not step.reads.isdisjoint(self.places):
            body.insert(0, ast.If(_frame("postpones"), [ast.Expr(_frame("force", step.number))], []))
        return ast.If(test, body, [])

    def statements(self, step: Statement) -> list[ast.stmt]:
        node, blocks = step.node, [self.block(each) for each in step.blocks]

        def head(part: Any) -> Any:
            return part and self.visit(part, step.number)

        match node:
            case ast.If(test):
                return [trees.replace(node, test=head(test), body=blocks[0], orelse=blocks[1])]
            case ast.With(items):
                return [trees.replace(node, items=[*map(head, items)], body=blocks[0])]
            case ast.Try(_, handlers):
                handlers = [trees.replace(each, body=body) for each, body in zip(handlers, blocks[1:], strict=False)]
                return [trees.replace(node, body=blocks[0], handlers=handlers, orelse=blocks[-2], finalbody=blocks[-1])]
            case ast.For():
                return [self.loop(step, node, blocks[0])]
        if any([isinstance(each, ast.For) for each in trees.walk([node])]):
            return self.cold.block([node])
        return [head(node)]

    def loop(self, step: Statement, node: ast.For, body: list[ast.stmt]) -> ast.stmt:
        forever = ast.Attribute(load(rewriting.HOOKS), "forever", ast.Load())
        turns = _frame("turns", step.number, forever if normalising.is_while(node) else self.cold.walk(node.iter))
        rest = [call(ast.Attribute(load(_REST), "pop", ast.Load())) for _ in ("walk", "turn")]
        cold = ast.If(ast.NamedExpr(store(_REST), _frame("rest", step.number)), [self.cold.loop(node, *rest)], [])
        restart = ast.Assign([store(_NEXT)], ast.Constant(0))
        return at(node, ast.For(node.target, at(node.iter, turns), [restart, *body], [cold]))

    def visit(self, node: Any, number: int) -> Any:
        if isinstance(node, ast.Name) and node.id.startswith(TAKEN) and isinstance(node.ctx, ast.Load):
            return at(node, _frame("take", self.places[node.id]))
        if (
            isinstance(node, trees.DEFINITIONS)
            or node in self.steps.source.closures
            or not isinstance(node, ast.expr | ast.stmt | ast.keyword | ast.withitem)
        ):
            return node
        copy: Any = trees.rebuild(node, lambda child: self.visit(child, number))
        if isinstance(node, ast.Call) and node.func not in self.steps.splitter.library_functions:
            copy.func = at(node.func, _frame("adopt", number, copy.func))
        return copy


def planning_code(steps: Steps) -> CodeType:
    source = steps.source
    variables = ast.Lambda(trees.parameters([]), ast.Tuple([*map(load, steps.variables)], ast.Load()))
    body: list[ast.stmt] = [
        ast.Assign([store(_FRAME)], call(load(ENTER), variables)),
        ast.Assign([store(_NEXT)], ast.Constant(0)),
        *[rewriting.open_cells(source)] * bool(source.loops),
        *_Writer(steps).block(steps.body),
    ]
    free = [*source.code.co_freevars, rewriting.HOOKS, ENTER]
    return rewriting.compile_function(source, rewriting.signature(source), body, free)
