"""A function's statements, split and numbered in order, each with the variables that may be read after it."""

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
    block: list[Statement]  # the block that it is in
    loops: tuple[int, ...]  # the numbers of the loops around it, outermost first
    blocks: list[list[Statement]] = field(default_factory=list)  # the blocks within it
    end: int = 0  # the first number after those of the statements within it
    reads: Names = frozenset()  # the variables that it reads, leaving out the statements within it
    live: Names = frozenset()  # the variables that may be read after it

    @functools.cached_property
    def filters(self) -> bool:
        """Whether it has a statement like `x = x[keep]`, after which the shapes will not come again."""
        found = [each for each in ast.walk(self.node) if isinstance(each, ast.Assign)]
        return any([_is_filter(each.targets[0], each.value) for each in found])

    @functools.cached_property
    def names(self) -> set[str]:
        """All that it names, even in the statements within it."""
        return {each.id for each in ast.walk(self.node) if isinstance(each, ast.Name)}

    @property
    def following(self) -> list[Statement]:
        """This statement and the rest of its block."""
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


class Statements:
    """The numbered statements of one function. `body` is its top block, and `all` has every one by number."""

    def __init__(self, source: FunctionSource) -> None:
        self.source, self.splitter, self.all = source, Splitter(source), list[Statement]()
        self.body = self._block(source.body, ())
        self.variables = sorted([*source.variables, *self.splitter.names])
        self._live(self.body, source.read_after, {}, source.read_after_errors)

    def _block(self, nodes: list[ast.stmt], loops: tuple[int, ...]) -> list[Statement]:
        block: list[Statement] = []
        for node in [part for each in nodes for part in self.splitter.split(each)]:
            block.append(statement := Statement(node, len(self.all), block, loops, reads=_reads(node)))
            self.all.append(statement)
            inner = (*loops, statement.number) if isinstance(node, ast.For) else loops
            statement.blocks, statement.end = [self._block(each, inner) for each in blocks_of(node)], len(self.all)
        return block

    def _live(self, block: list[Statement], live: Names, jumps: dict[type, Names], always: Names) -> Names:
        """Set `live` on a block's statements, and give the variables live before it, from those live after it.

        `jumps` has the variables that are live after a `break` or a `continue`, and `always` those that may be read
        after an exception.
        """
        for statement in reversed(block):
            node, statement.live = statement.node, live | always
            match node:
                case ast.Return() | ast.Raise() | ast.Break() | ast.Continue():
                    live = jumps.get(type(node), frozenset())
                case ast.Assign([ast.Name(name)]):
                    live -= {name}
                case ast.Assign([ast.Tuple(targets)]):
                    live -= {each.id for each in targets if isinstance(each, ast.Name)}
                case ast.If():
                    live = Names().union(*[self._live(each, live, jumps, always) for each in statement.blocks])
                case ast.For():
                    head = live
                    for _ in range(2 if len(statement.loops) < 6 else 0):  # a second pass finds nothing new at the head
                        head = live | self._live(
                            statement.blocks[0], head, {ast.Break: live, ast.Continue: head}, always
                        )
                    live = head if len(statement.loops) < 6 else self._keep_all(statement, live | always)
                case ast.Try() | ast.With():
                    later = [
                        each
                        for inner in statement.blocks[1:]
                        for top in inner
                        for each in self.all[top.number : top.end]
                    ]
                    caught = always.union(live, *jumps.values(), statement.reads, *[each.reads for each in later])
                    live = caught.union(*[self._live(each, caught, jumps, caught) for each in statement.blocks])
            live |= statement.reads
        return live

    def _keep_all(self, loop: Statement, live: Names) -> Names:
        """Take all that a loop reads to be live throughout it. Two passes at each level of a deep nest are too slow."""
        inner = self.all[loop.number : loop.end]
        live = live.union(*[each.reads for each in inner])
        for each in inner:
            each.live = live
        return live
