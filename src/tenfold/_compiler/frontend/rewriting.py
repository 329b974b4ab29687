"""Python functions generated from a source's tree. They keep its name, file, lines, globals and closure.

- The **cold** version is the function itself, with a hook at the head of each loop.
- A **continuation** carries on from an exit. Python cannot jump into a loop, so the rest of the present turn runs in a
  loop of one turn, whose `else` starts the real loop again at the next turn.
- A **piece** does the one operation of a callout.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import CO_NESTED
from types import CellType, CodeType, FunctionType
from typing import Any, Literal, TypeAlias

from tenfold._compiler import PIECE
from tenfold._compiler.frontend import normalising, parsing, trees
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.frontend.trees import HIDDEN, at, call, load, store

# Where an exit is: before or after a statement, at the head of a loop's next turn, or past the region's own loop.
Moment: TypeAlias = Literal["before", "after", "head", "done"]

HOOKS = f"{HIDDEN}hooks"  # a free variable that holds the function's `tiers.hooks.Hooks`
CELLS = f"{HIDDEN}cells"  # a closure over every variable, through which regions read and write them
STATE = f"{HIDDEN}state"  # a continuation's `resuming.SavedValues`
_LEAVE = f"{HIDDEN}leave"
_BLOCKS, _SAFE_BLOCKS = (ast.For, ast.Try, ast.TryStar, ast.With), 5


def _hook(name: str) -> ast.expr:
    return ast.Attribute(load(HOOKS), name, ast.Load())


def _state(name: str) -> ast.expr:
    return ast.Attribute(load(STATE), name, ast.Load())


def _take(table: str, key: int | str) -> ast.expr:
    return call(ast.Attribute(_state(table), "pop", ast.Load()), ast.Constant(key))


def compile_function(
    source: FunctionSource, arguments: ast.arguments, body: list[ast.stmt], free: Collection[str]
) -> CodeType:
    """The code of a function that may use the `free` variables."""
    code, origin = source.code, source.node
    declarations: list[ast.stmt] = [ast.Nonlocal(sorted(free))] * bool(free)
    declarations += [ast.Global(sorted(source.globals))] * bool(source.globals)
    outer: Any = parsing.parse(f"def {HIDDEN}outer():\n def {HIDDEN}inner(): pass").body[0]
    inner = ast.copy_location(outer.body[0], origin)
    inner.args, inner.body = at(origin, arguments), [at(origin, each) for each in (*declarations, *body)]
    outer.args = at(origin, trees.parameters(free))
    module = parsing.compile_quietly(ast.Module([outer], []), code.co_filename, code.co_flags & parsing.ANNOTATIONS)
    result = next(each for each in parsing.nested_codes(module) if each.co_name == f"{HIDDEN}inner")
    if code.co_name == "<module>":  # what a top-level loop defines is not nested in anything
        own = [x.replace(co_flags=x.co_flags & ~CO_NESTED) if type(x) is CodeType else x for x in result.co_consts]
        result = _rename(result.replace(co_consts=tuple(own)), f"{result.co_qualname}.<locals>.", "")
    return _rename(result, result.co_qualname, code.co_qualname).replace(co_name=code.co_name)


def _rename(code: CodeType, old: str, new: str) -> CodeType:
    def renamed(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _rename(constant, old, new)
        return constant.replace(old, new) if isinstance(constant, str) and constant.startswith(old) else constant

    return code.replace(co_qualname=renamed(code.co_qualname), co_consts=tuple(map(renamed, code.co_consts)))


def instantiate(code: CodeType, function: FunctionType, cells: Mapping[str, CellType]) -> FunctionType:
    """A function with this code, and the globals and closure of `function`. `cells` adds to that closure."""
    known = {**dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)), **cells}
    return FunctionType(code, function.__globals__, None, None, tuple([known[name] for name in code.co_freevars]))


def _cached(source: FunctionSource, key: Any, make: Callable[[], CodeType]) -> CodeType:
    if key not in source.generated:
        source.generated[key] = make()
    return source.generated[key]


class Rewriter:
    """Copies a tree, adding the hooks and putting `replacements` in place of their nodes."""

    free: tuple[str, ...] = ()  # the free variables that its code needs, besides the hooks

    def __init__(self, source: FunctionSource, replacements: Mapping[ast.AST, ast.expr] | None = None) -> None:
        self.source = source
        self.replacements = replacements or {}

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        return trees.rebuild(ast.Module(list(statements), []), self.visit).body

    def visit(self, node: ast.AST) -> Any:
        if node in self.replacements and not isinstance(node, ast.stmt):
            return at(node, self.replacements[node])
        if isinstance(node, trees.DEFINITIONS):
            return node
        if isinstance(node, ast.expr) and self.is_untouched(node):
            return node
        if isinstance(node, ast.For):
            return self.loop(node, _hook("forever") if normalising.is_while(node) else self.walk(node.iter))
        copy = trees.rebuild(node, self.visit)
        if isinstance(node, ast.Break | ast.Return):
            ended = self.source.loops_around(node)[: 1 if isinstance(node, ast.Break) else None]
            numbers = [ast.Constant(self.source.loops.index(loop)) for loop in ended]
            return [*[at(node, ast.Expr(call(_hook("stop"), number))) for number in numbers], copy]
        if isinstance(node, ast.Call) and isinstance(copy, ast.Call) and self.may_be_helper(node):
            copy.func = at(node.func, self.adopt(node, copy.func))
        return copy

    def is_untouched(self, node: ast.expr) -> bool:
        """Whether an expression needs no rewriting, so that the copy can share it."""
        first = node
        while isinstance(first, ast.Call | ast.Attribute):  # these may have been moved to a later line
            first = first.func if isinstance(first, ast.Call) else first.value
        lines = range(min(first.lineno, node.lineno), (node.end_lineno or node.lineno) + 1)
        return not self.replacements and self.source.helper_lines.isdisjoint(lines)

    def may_be_helper(self, node: ast.Call) -> bool:
        return node not in self.source.library_calls or node in self.source.spread_calls

    def unreplaced(self) -> Rewriter:
        """A rewriter with no replacements. A loop's body needs one, since its turns compute everything afresh."""
        return Rewriter(self.source)

    def adopt(self, node: ast.Call, callee: ast.expr) -> ast.expr:
        return call(_hook("adopt"), callee)

    def items(self, node: ast.For, turns: ast.expr) -> ast.expr:
        return turns

    def walk(self, node: ast.expr) -> ast.expr:
        """Rewrite a loop's iterable, so that a call of `zip`, `enumerate` or the like may give a `Walk`."""
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name) as function, arguments, []) if (
                name in normalising.WALKS and node not in self.replacements
            ):
                return at(node, call(_hook("describe"), self.visit(function), *map(self.walk, arguments)))
        result: ast.expr = self.visit(node)
        return result

    def loop(self, node: ast.For, walk: ast.expr, *turn: ast.expr) -> ast.stmt:
        """The cold form of a loop, which takes its items from the hooks. They raise `Leave` to end the function."""
        number = ast.Constant(self.source.loops.index(node))
        turns = at(node.iter, call(_hook("turns"), number, walk, load(CELLS), *turn))
        loop = trees.replace(node, iter=self.items(node, turns), body=self.unreplaced().block(node.body))
        returning = ast.Return(call(ast.Attribute(load(_LEAVE), "result", ast.Load())))
        # A bare `raise` adds no entry to the traceback.
        failing = ast.ExceptHandler(None, None, [ast.Expr(call(_hook("trim_traceback"))), ast.Raise()])
        leaving = ast.ExceptHandler(_hook("Leave"), _LEAVE, [ast.Try([returning], [failing], [], [])])
        return at(node, ast.Try([loop], [leaving, failing], [], []))


class Plain(Rewriter):
    """Copies a tree without adding hooks."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.For) and normalising.is_while(node):
            return trees.replace(
                node, iter=at(node, call(_hook("endlessly"), ast.Constant(None))), body=self.block(node.body)
            )
        return node if isinstance(node, (ast.expr, *trees.DEFINITIONS)) else trees.rebuild(node, self.visit)


def _localising(source: FunctionSource, body: list[ast.stmt]) -> list[ast.stmt]:
    """Let each `try` and `with` see the error that Python raises for an unbound variable that a closure shares.

    Such a variable is a free one to a continuation, which therefore raises a plain `NameError`. Cold code has no need
    of the extra blocks, but gets them too, so that no continuation is deeper than it.
    """

    def visit(node: ast.AST) -> Any:
        if isinstance(node, (ast.expr, *trees.DEFINITIONS)):
            return node
        if isinstance(node, ast.Try) and any([each.name == _LEAVE for each in node.handlers]):  # it is our own
            return trees.replace(node, body=[*map(visit, node.body)])
        copy = trees.rebuild(node, visit)
        if isinstance(copy, ast.Try | ast.TryStar | ast.With):
            handler = ast.ExceptHandler(None, None, [ast.Expr(call(_hook("localise_error"))), ast.Raise()])
            copy.body = [at(node, ast.Try(copy.body, [handler], [], []))]
        return copy

    return [visit(at(source.node, each)) for each in body] if source.shared else body


def open_cells(source: FunctionSource) -> ast.stmt:
    """A statement that makes a closure over every variable, so that hooks can reach them through its cells."""
    names = ast.Tuple([load(name) for name in source.variables], ast.Load())
    return ast.Assign([store(CELLS)], ast.Lambda(trees.parameters([]), names))


def signature(source: FunctionSource) -> ast.arguments:
    """The function's parameters, without defaults or annotations."""

    def plain(each: ast.arg | None) -> Any:
        return each and ast.arg(each.arg)

    old = source.node.args
    first, second, named = ([*map(plain, listed)] for listed in (old.posonlyargs, old.args, old.kwonlyargs))
    return ast.arguments(first, second, plain(old.vararg), named, [None] * len(named), plain(old.kwarg), [])


def binding_code(source: FunctionSource) -> CodeType:
    """The code of a function that takes the same arguments as the source, and returns its parameters' values."""
    body: list[ast.stmt] = [ast.Return(ast.Tuple([*map(load, source.parameters)], ast.Load()))]
    return _cached(source, "binding", lambda: compile_function(source, signature(source), body, []))


def function_code(source: FunctionSource, rewriter: type[Rewriter]) -> CodeType:
    def make() -> CodeType:
        body = [open_cells(source)] * bool(source.loops) + _localising(source, rewriter(source).block(source.body))
        return compile_function(source, signature(source), body, [*source.code.co_freevars, HOOKS, *rewriter.free])

    return _cached(source, rewriter, make)


def cold_code(source: FunctionSource) -> CodeType:
    return function_code(source, Rewriter)


def turns_code(source: FunctionSource, root: ast.For, rewriter: type[Rewriter]) -> CodeType:
    """A continuation that runs a turn of the loop for each item of the iterable in the state's `saved[0]`."""

    def make() -> CodeType:
        own = rewriter(source)
        items, done = at(root.iter, own.items(root, _take("saved", 0))), at(root, ast.Return(_state("NEXT")))
        loop = trees.replace(root, iter=items, body=own.block(root.body), orelse=[done])
        return _with_state(source, [loop, ast.Return(_state("BREAK"))], rewriter.free)

    return _cached(source, (rewriter, root), make)


def _with_state(source: FunctionSource, body: list[ast.stmt], free: Sequence[str]) -> CodeType:
    """Compile a continuation, which first takes the values of its variables out of the state."""
    head: list[ast.stmt] = [open_cells(source), ast.Expr(call(_state("open"), load(CELLS)))]
    for name in [name for name in source.variables if name not in source.shared]:
        is_bound = ast.Compare(ast.Constant(name), [ast.In()], [_state("values")])
        head.append(ast.If(is_bound, [ast.Assign([store(name)], _take("values", name))], []))
    names = [*source.code.co_freevars, *source.shared, HOOKS, *free]
    return compile_function(source, trees.parameters([STATE]), head + _localising(source, body), names)


def continuation_code(
    source: FunctionSource,
    root: ast.For | None,
    statement: ast.stmt,
    moment: Moment,
    saved: tuple[ast.AST, ...],
    raising: ast.AST | None,
    rewriter: type[Rewriter] = Rewriter,
) -> CodeType:
    """The code that carries on from an exit at `statement`. It takes a `resuming.SavedValues`.

    It runs to the end of the function, or, given the `root` loop of a region, to the end of that loop's turn. `saved`
    lists the nodes whose values the state has. Given a `raising` node, it starts by raising the state's error on that
    node's line.
    """

    def again(loop: ast.For, step: int) -> ast.stmt:
        number = source.loops.index(loop)
        turn = ast.BinOp(_take("turns", number), ast.Add(), ast.Constant(step))
        return rewriter(source).loop(loop, _take("walks", number), turn)

    def make() -> CodeType:
        plain = rewriter(source)
        body: list[ast.stmt] = []
        if raising is not None:
            body = [at(raising, ast.With([ast.withitem(load(STATE))], [ast.Raise(_state("error"))]))]
        elif moment == "head":
            assert isinstance(statement, ast.For)
            body = [again(statement, 0)]
        elif moment == "before":
            body = _resumed(rewriter(source, {node: _take("saved", n) for n, node in enumerate(saved)}), statement)
        node = statement
        while node is not root:
            parent, block, number = source.positions[node]
            body = (body + plain.block(block[number + 1 :])) or [at(node, ast.Pass())]
            if parent is None:
                break
            if isinstance(parent, ast.For):
                rest = ast.Return(_state("NEXT")) if parent is root else again(parent, 1)
                body = [
                    at(parent, ast.For(store(f"{HIDDEN}once"), ast.Tuple([ast.Constant(0)], ast.Load()), body, [rest]))
                ]
                # After a `break`, a generator must be closed at once.
                body.append(at(parent, ast.Expr(call(_state("drop"), ast.Constant(source.loops.index(parent))))))
            elif isinstance(parent, ast.With):
                body = [trees.replace(parent, body=body)]
            elif isinstance(parent, ast.Try) and block is parent.body:
                handlers = [plain.visit(each) for each in parent.handlers]
                body = [trees.replace(parent, body=body, handlers=handlers, orelse=plain.block(parent.orelse))]
            node = parent
        return _with_state(source, body + [ast.Return(_state("BREAK"))] * (root is not None), rewriter.free)

    return _cached(source, (root, statement, moment, saved, raising, rewriter), make)


def _resumed(rewriter: Rewriter, statement: ast.stmt) -> list[ast.stmt]:
    """A statement with saved values in place of the operations that are already done.

    An augmented assignment is spelt out, since two of its values have no expression to replace: the target's old value,
    and the new one.
    """
    saved = rewriter.replacements
    if not isinstance(statement, ast.AugAssign) or not saved:
        return rewriter.block([statement])
    target, value = statement.target, f"{HIDDEN}new"
    steps: list[ast.stmt] = []

    def held(name: str) -> ast.expr:
        steps.append(ast.Assign([store(HIDDEN + name)], rewriter.visit(getattr(statement.target, name))))
        return at(statement.target, load(HIDDEN + name))

    if isinstance(target, ast.Subscript):
        target = trees.replace(target, value=held("value"), slice=held("slice"))
    elif isinstance(target, ast.Attribute):
        target = trees.replace(target, value=held("value"))
    if statement in saved:
        steps.append(ast.Assign([store(value)], saved[statement]))
    else:
        steps.append(ast.Assign([store(value)], saved.get(statement.target) or trees.replace(target, ctx=ast.Load())))
        steps.append(ast.AugAssign(store(value), statement.op, rewriter.visit(statement.value)))
    return [at(statement, each) for each in (*steps, ast.Assign([target], load(value)))]


def piece_code(source: FunctionSource, origin: ast.AST, names: Sequence[str], body: list[ast.stmt]) -> CodeType:
    def make() -> CodeType:
        code = compile_function(source, trees.parameters(names), body, [])
        return code.replace(co_names=(*code.co_names, PIECE))

    return _cached(source, (origin, *names, *map(ast.dump, body)), make)


def is_rewritable(source: FunctionSource) -> bool:
    """Whether the cold version compiles, since the hooks can take a deep nest past Python's limit on blocks.

    A continuation is never deeper than cold code, so it needs no test of its own.
    """
    if sum([isinstance(each, _BLOCKS) for each in source.nodes_in[None]]) <= _SAFE_BLOCKS:
        return True
    try:
        cold_code(source)
    except SyntaxError:
        return False
    return True
