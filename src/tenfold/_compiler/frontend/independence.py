"""What a loop's text shows about whether its turns depend on one another. Native code checks the rest as it runs."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from tenfold._compiler.frontend import normalising, trees
from tenfold._compiler.frontend.source import FunctionSource


class Partition(NamedTuple):
    """An array that a loop writes, and of which each turn touches only its own index along one axis."""

    array: ast.expr
    axis: int
    offset: int  # of that index from the loop's variable
    uses: dict[ast.expr, bool]  # each node that gives the array, and whether it may be written through
    indices: list[ast.expr]  # those that come before the axis. Each must stand for one axis.
    pins: dict[int, ast.expr]  # the index that every write has on some other axes, and that no turn changes


def _reads(node: ast.AST) -> set[str]:
    found = list(ast.walk(node))
    names = {each.id for each in found if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store)}
    return names | {x.target.id for x in found if isinstance(x, ast.AugAssign) and isinstance(x.target, ast.Name)}


def exposed(block: Sequence[ast.stmt]) -> tuple[set[str], set[str]]:
    """The names that a block may read before it assigns them, and those that it has surely assigned at its end."""
    read: set[str] = set()
    assigned: set[str] = set()
    for statement in block:
        own: set[str] = set()
        match statement:
            case ast.If(test, body, orelse):
                (first, one), (second, other) = exposed(body), exposed(orelse)
                needed, own = _reads(test) | first | second, one & other
            case ast.For(ast.Name(name), items, body):
                needed = _reads(items) | exposed(body)[0] - {name}
            case ast.Assign([target]):
                parts = getattr(target, "elts", [target])
                needed, own = _reads(statement), {each.id for each in parts if isinstance(each, ast.Name)}
            case _:
                needed = _reads(statement)
        read |= needed - assigned
        assigned |= own
    return read, assigned


def jumps(block: Sequence[ast.stmt]) -> set[type]:
    """The kinds of statement by which a turn may end early."""
    found: set[type] = set()
    for statement in block:
        inner = [each for each in trees.children(statement) if isinstance(each, ast.stmt | ast.ExceptHandler)]
        below = jumps(inner)  # type: ignore[arg-type]
        found |= below & {ast.Return} if isinstance(statement, ast.For) else {type(statement), *below}
    return found & {ast.Break, ast.Continue, ast.Return}


def _read_after(source: FunctionSource, loop: ast.For) -> tuple[set[str], set[str]] | None:
    """The names that may be read after a loop before they are assigned, and those read after an error in it."""
    later, on_errors = set(source.read_after), set(source.read_after_errors)
    statement: ast.stmt = loop
    while True:
        parent, block, number = source.positions[statement]
        later |= exposed(block[number + 1 :])[0]
        if parent is None:
            return (later, on_errors) if block is source.body else None
        if isinstance(parent, ast.For):
            later |= exposed([parent])[0]
        elif not isinstance(parent, ast.If):
            return None
        statement = parent


def last_turns(source: FunctionSource, loop: ast.For) -> int | None:
    """How many last turns must run in order, so that variables end as they should. None if turns share a variable."""
    assert isinstance(loop.target, ast.Name)
    name, early, after = loop.target.id, jumps(loop.body), _read_after(source, loop)
    assigned, (read, sure) = trees.assigned_names(trees.walk(loop.body)), exposed(loop.body)
    if after is None or normalising.is_while(loop) or early - {ast.Continue} or (read | {name}) & assigned:
        return None
    own = {name, *assigned}
    if own & (after[1] | source.shared) or own - {*source.variables}:
        return None
    return None if after[0] & assigned - (set() if early else sure) else int(bool(after[0] & own))


def _root(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def is_chain(node: ast.AST) -> bool:
    """Whether it is a name, or attributes of one."""
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and is_chain(node.value))


def _items(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _offset(item: ast.expr, name: str) -> int | None:
    match item:
        case ast.Name(own) if own == name:
            return 0
        case ast.BinOp(ast.Name(own), ast.Add() | ast.Sub() as op, ast.Constant(int(amount))) if own == name:
            return (amount if isinstance(op, ast.Add) else -amount) if abs(amount) < 2**31 else None
    return None


def has_stores_by_turn(source: FunctionSource, loop: ast.For) -> bool:
    """Whether it stores to subscripts, and the loop's variable is in each."""
    stores = [x for x in source.nodes_in[loop] if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store)]
    return bool(stores) and all([getattr(loop.target, "id", "") in _reads(each) for each in stores])


def partitions(source: FunctionSource, loop: ast.For) -> list[Partition]:
    """The outside arrays that a loop writes by name. The list is empty unless each is partitioned among the turns."""
    nodes, parents, own = trees.walk(loop.body), source.parents, source.assigned_in[loop]
    stores = [x for x in nodes if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store)]
    changed = {_root(x) for x in stores} | {_root(x.target) for x in nodes if isinstance(x, ast.AugAssign)}

    def may_write(node: ast.expr) -> bool:
        while isinstance(parent := parents.get(node), ast.Subscript) and parent.value is node:
            node = parent
        if isinstance(parent, ast.Assign) and parent.value is node:
            return any([isinstance(each, ast.Name) and each.id in changed for each in parent.targets])
        return isinstance(getattr(node, "ctx", None), ast.Store) or getattr(parent, "arg", None) == "out"

    by_text: dict[str, list[ast.expr]] = {}
    for node in nodes:
        if is_chain(node) and _root(node) not in own:
            by_text.setdefault(ast.unparse(node), []).append(node)  # type: ignore[arg-type]
    written = [{each: may_write(each) for each in uses} for uses in by_text.values()]
    found = [_partition(source, loop, uses) for uses in written if any(uses.values())]
    if None in found:
        return []
    relied_on = [loop.target, *[x for each in found if each for x in (each.array, *each.pins.values())]]
    return found if _inner_names(loop).isdisjoint(map(_root, relied_on)) else []  # type: ignore[return-value]


def _inner_names(loop: ast.For) -> set[str]:
    """The names that comprehensions and lambdas in a loop bind. There they do not mean what they do outside."""
    nodes = [each for statement in loop.body for each in ast.walk(statement)]
    targets = [x for each in nodes if isinstance(each, ast.comprehension) for x in ast.walk(each.target)]
    return {x.id for x in targets if isinstance(x, ast.Name)} | {x.arg for x in nodes if isinstance(x, ast.arg)}


def _partition(source: FunctionSource, loop: ast.For, uses: dict[ast.expr, bool]) -> Partition | None:
    assert isinstance(loop.target, ast.Name)
    subscripts: dict[ast.expr, list[ast.expr]] = {}
    for node in uses:
        match source.parents.get(node):
            case ast.Subscript(owner) as parent if owner is node:
                subscripts[node] = _items(parent)
            case ast.Attribute(_, "shape" | "size" | "ndim" | "dtype"):
                pass
            case _:
                return None
    places = [{(at, _offset(x, loop.target.id)) for at, x in enumerate(items)} for items in subscripts.values()]
    shared = [(at, offset) for at, offset in set.intersection(*places) if offset is not None] if places else []
    if not shared:
        return None
    (axis, offset), writes = min(shared), [items for node, items in subscripts.items() if uses[node]]
    pins = {
        at: items[0]
        for at, items in enumerate(zip(*writes, strict=False))
        if at < axis and {getattr(each, "id", None) for each in items} == {getattr(items[0], "id", "")}
        if _root(items[0]) not in source.assigned_in[loop]
    }
    indices = [item for items in subscripts.values() for item in items[:axis]]
    return Partition(next(iter(uses)), axis, offset, uses, indices, pins)
