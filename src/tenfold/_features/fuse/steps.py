"""A function's statements as numbered steps, each with the variables that may be read after it."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass, field

from tenfold._compiler.frontend import trees
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._features.fuse.splitting import Splitter

Names = frozenset[str]


@dataclass(eq=False)
class Statement:
    node: ast.stmt
    number: int
    block: list[Statement]  # that it is in
    loops: tuple[int, ...]  # around it, by their steps' numbers
    blocks: list[list[Statement]] = field(default_factory=list)  # within it
    end: int = 0  # the number after those of the steps within it
    reads: Names = frozenset()  # the variables that it reads, apart from those steps
    live: Names = frozenset()

    @functools.cached_property
    def filters(self) -> bool:
        """Whether it has a statement like `x = x[keep]`, after which the shapes will not come again."""
        found = [each for each in ast.walk(self.node) if isinstance(each, ast.Assign)]
        return any([_is_filter(each.targets[0], each.value) for each in found])

    @property
    def following(self) -> list[Statement]:
        return self.block[self.block.index(self) :]


def _is_filter(target: ast.expr, value: ast.expr) -> bool:
    match target, value:
        case ast.Name(name), ast.Subscript(ast.Name(owner), ast.Name() | ast.Compare() | ast.UnaryOp()):
            return name == owner
    return False


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    match node:
        case ast.If(_, body, orelse):
            return [body, orelse]
        case ast.For(_, _, body) | ast.With(_, body):
            return [body]
        case ast.Try(body, handlers, orelse, finalbody):
            return [body, *[each.body for each in handlers], orelse, finalbody]
    return []


def _reads(node: ast.stmt) -> Names:
    heads: list[ast.AST] = [node]
    if blocks_of(node):
        heads = [x.type or ast.Pass() if isinstance(x, ast.ExceptHandler) else x for x in trees.children(node)]
        heads = [each for each in heads if not isinstance(each, ast.stmt)]
    found = [each for head in heads for each in ast.walk(head)]
    names = [each.id for each in found if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store)]
    return frozenset(
        names + [x.target.id for x in found if isinstance(x, ast.AugAssign) and isinstance(x.target, ast.Name)]
    )


class Steps:
    def __init__(self, source: FunctionSource) -> None:
        self.source, self.splitter, self.all = source, Splitter(source), list[Statement]()
        self.body = self._block(source.body, ())
        self.variables = sorted([*source.variables, *self.splitter.names])
        self._live(self.body, frozenset(), {}, frozenset())

    def _block(self, statements: list[ast.stmt], loops: tuple[int, ...]) -> list[Statement]:
        block: list[Statement] = []
        for node in [part for each in statements for part in self.splitter.split(each)]:
            block.append(step := Statement(node, len(self.all), block, loops, reads=_reads(node)))
            self.all.append(step)
            inner = (*loops, step.number) if isinstance(node, ast.For) else loops
            step.blocks, step.end = [self._block(each, inner) for each in blocks_of(node)], len(self.all)
        return block

    def _live(self, block: list[Statement], live: Names, jumps: dict[type, Names], always: Names) -> Names:
        """Those before a block, given those after it. `always` has those that an exception may lead to."""
        for step in reversed(block):
            node, step.live = step.node, live | always
            match node:
                case ast.Return() | ast.Raise() | ast.Break() | ast.Continue():
                    live = jumps.get(type(node), frozenset())
                case ast.Assign([ast.Name(name)]):
                    live -= {name}
                case ast.Assign([ast.Tuple(targets)]):
                    live -= {each.id for each in targets if isinstance(each, ast.Name)}
                case ast.If():
                    live = Names().union(*[self._live(each, live, jumps, always) for each in step.blocks])
                case ast.For():
                    head = live
                    for _ in range(2 if len(step.loops) < 6 else 0):  # a second pass finds nothing new at the head
                        head = live | self._live(step.blocks[0], head, {ast.Break: live, ast.Continue: head}, always)
                    live = head if len(step.loops) < 6 else self._keep_all(step, live | always)
                case ast.Try() | ast.With():
                    later = [
                        each for inner in step.blocks[1:] for top in inner for each in self.all[top.number : top.end]
                    ]
                    caught = always.union(live, *jumps.values(), step.reads, *[each.reads for each in later])
                    live = caught.union(*[self._live(each, caught, jumps, caught) for each in step.blocks])
            live |= step.reads
        return live

    def _keep_all(self, loop: Statement, live: Names) -> Names:
        inner = self.all[loop.number : loop.end]
        live = live.union(*[each.reads for each in inner])
        for each in inner:
            each.live = live
        return live
