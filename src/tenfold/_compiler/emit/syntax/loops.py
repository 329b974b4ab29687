"""Loops. Each counts its turns, so that an exit can say how far it has got as a walk and a number (see `cursors`)."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable

import numpy as np

from tenfold._compiler import cursors
from tenfold._compiler.cursors import FOREVER, Walk
from tenfold._compiler.emit.core import callouts, functions, variables
from tenfold._compiler.emit.core.state import LAST_STORE, NOTHING, TURNS_OF_A_LOOP, Emitter, merge, statement
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Compound,
    Constant,
    Number,
    Object,
    Union,
    Unsupported,
    Value,
    integer,
    items_of,
    known,
    literal,
)
from tenfold._compiler.emit.operators import names, scalars, sequences
from tenfold._compiler.frontend import kinds, normalising, trees


def _is_sequence(value: Value) -> bool:
    if isinstance(value, Compound):
        return value.maker in (range, Walk) or (bool(items_of(value)) and len(value.items) <= 16)
    return isinstance(value, ArrayValue) or (isinstance(value, Object) and value.cls in (list, tuple, str))


def _call_as_walk(e: Emitter, function: Value, arguments: list[Value]) -> Value:
    """The walk for a call of `reversed`, `np.ndindex`, `enumerate` or `zip`."""
    maker, are_sequences = known(function), [_is_sequence(each) for each in arguments]
    if maker is reversed and are_sequences == [True]:
        return _reversed(e, arguments[0])
    if maker is np.ndindex and arguments:
        extents = sequences.extents(e, arguments[0] if len(arguments) == 1 else Compound(None, arguments))
        size = "1"
        for extent in extents:
            e.check(e.f.test("ult", extent, 2**62), "an extent is negative")
            size = scalars.operate(e, "multiply", integer(size), integer(extent)).x
        if extents:
            return Compound(Walk, [function, *map(integer, extents)])
    if maker is enumerate and are_sequences[:1] == [True] and len(arguments) < 3:
        starts = [integer(scalars.index(e, each)) for each in arguments[1:]]
        return Compound(Walk, [function, arguments[0], *starts])
    if maker is zip and arguments and all(are_sequences):
        return Compound(Walk, [function, *arguments])
    raise Unsupported


def _reversed(e: Emitter, value: Value) -> Value:
    f = e.f
    if isinstance(value, ArrayValue):
        last = f.add(value.data, f.mul(f.sub(value.shape[0], 1), value.strides[0]))
        return value.view(value.shape, [f.sub(0, value.strides[0]), *value.strides[1:]], last)
    if not isinstance(value, Compound) or value.maker is Walk:
        raise Unsupported
    if value.maker is not range:
        return Compound(value.maker, value.items[::-1])
    start, stop, step = (each.parts[0] for each in value.items)
    e.check(f.all(*[f.test("ult", f.add(each, 2**61), 2**62) for each in (start, stop, step)]), scalars.OVERFLOW)
    last = f.add(start, f.mul(f.sub(sequences.range_length(e, start, stop, step), 1), step))
    return Compound(range, [integer(last), integer(f.sub(start, step)), integer(f.sub(0, step))])


def _try_walk(e: Emitter, node: ast.expr) -> Value:
    """Evaluate an iterable, with calls such as `zip(...)` turned into walks."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments, []) if name in normalising.WALKS:
            function, waiting = e.evaluate(node.func), len(e.frame.pending)
            operands = [_try_walk(e, each) for each in arguments]
            # Stabilising makes temporaries, so it comes last: a call in a later argument would free them.
            operands = [variables.stable(e, each) for each in operands]
            e.frame.node = node
            if node in e.frame.source.demoted or any([isinstance(each, Union) for each in operands]):
                raise Unsupported
            walk = _call_as_walk(e, function, operands)
            e.frame.pending[waiting - 1 :] = [(node, walk)]
            return walk
        case ast.Starred():
            raise Unsupported
    return e.evaluate(node)


def walk_of(e: Emitter, node: ast.expr) -> Value:
    """Evaluate what a loop iterates over, to a stable walk or to an iterator."""
    try:
        with e.tentatively():
            value = _try_walk(e, node)
    except Unsupported:
        # A probe notes no kind for a call that may make a walk.
        e.frame.source.seen.setdefault(node, set()).add(kinds.OBJECT)
        value = e.evaluate(node)
    value = variables.alias(variables.stable(e, value))
    if _is_sequence(value):
        return value
    e.frame.node, e.frame.consumed = node, 1
    e.frame.source.seen[node, "iterator"] = {kinds.OBJECT}
    start = callouts.piece(e, node, ["items", "start"], lambda x: trees.call(x[1], x[0]))
    return callouts.call(e, start, [value, Constant(cursors.start)], (node, "iterator"), node)


def count_of(e: Emitter, walk: Value) -> str:
    """The number of turns in a walk, as an unsigned word. A list may change, so its count holds only for now."""
    if isinstance(walk, Compound) and walk.maker is range:
        return sequences.range_length(e, *[each.parts[0] for each in walk.items])
    if not isinstance(walk, Compound) or walk.maker is not Walk:
        return sequences.length(e, walk)
    maker, parts = known(walk.items[0]), walk.items[1:]
    if maker is np.ndindex:
        return e.f.product([each.parts[0] for each in parts])
    count = count_of(e, parts[0])
    for other in [count_of(e, each) for each in parts[1:]] if maker is zip else []:
        count = e.f.select(e.f.test("ult", other, count), other, count)
    return count


def has_list(walk: Value) -> bool:
    return any(map(sequences.is_list, variables.leaves(walk)))


def _item(e: Emitter, walk: Value, turn: str, key: Hashable) -> Value:
    """The item that a walk gives on a turn."""
    f = e.f
    if isinstance(walk, Compound) and walk.maker is range:
        start, stop, step = (each.parts[0] for each in walk.items)
        item, is_backward = f.add(start, f.mul(turn, step)), e.is_negative(step)
        lowest = start if is_backward == "false" else f.add(stop, 1) if stop == "-1" else stop
        if is_backward in ("true", "false") and e.is_negative(lowest) == "false":
            e.non_negative.add(item)
        return integer(item)
    if not isinstance(walk, Compound) or walk.maker is not Walk:
        return sequences.item_at(e, walk, turn, key)
    maker, parts = known(walk.items[0]), walk.items[1:]
    if maker is zip:
        return Compound(None, [_item(e, each, turn, (key, at)) for at, each in enumerate(parts)])
    if maker is enumerate:
        first = parts[1] if len(parts) > 1 else literal(0)
        assert isinstance(first, Number)
        return Compound(None, [scalars.operate(e, "add", first, integer(turn)), _item(e, parts[0], turn, (key, 1))])
    indices: list[Value] = []
    for extent in reversed(parts[1:]):
        indices.insert(0, integer(f.op("urem", turn, extent.parts[0])))
        turn = f.op("udiv", turn, extent.parts[0])
    return Compound(None, [integer(turn), *indices])


def _next_from_iterator(e: Emitter, node: ast.For, iterator: Object, done: variables.Join) -> None:
    """Assign an iterator's next item to the loop's variable, or go to `done`.

    The item is first assigned as any object. Narrowing its kind may exit, and Python could not ask for it again.
    """
    f, frame = e.f, e.frame
    assert isinstance(node.target, ast.Name)
    slot, e.has_temporaries = e.scratch_slot(), True
    frame.node = node.iter
    with f.when(f.test("eq", e.call("next_item", e.run, iterator.address, e.slot(slot), 0), 0)):
        e.check(f.test("eq", e.field(e.run, "error"), 0), None)
        callouts.check_watches(e)
        done.arrive()
    names.assign(e, [(node.target.id, item := variables.read(e, e.slot(slot), kinds.OBJECT))])
    e.begin(node.body[0])
    callouts.check_watches(e)
    assert isinstance(item, Object)
    names.assign(e, [(node.target.id, callouts.receive(e, frame.source.item_key(node), item.address))])
    e.spend(100)


def repeat(
    e: Emitter,
    node: ast.For | ast.comprehension,
    walk: Value,
    first_turn: str,
    take: Callable[[Value], None],
    body: Callable[[str], None],
    stop: str | None = None,
) -> None:
    """Write a loop. `take` assigns each item, and `body` is given the turn's number. A task gives its own `stop`.

    If the body gives a variable a kind that was not assumed at the loop's head, another pass is requested.
    """
    f, frame, knowledge = e.f, e.frame, e.knowledge
    is_forever = isinstance(walk, Constant)
    is_iterator = isinstance(walk, Object) and walk.cls is None
    fixed_count = None if is_forever or is_iterator or has_list(walk) else stop or count_of(e, walk)
    counter, key, done = f.variable(), (frame.key, node), variables.Join(e)
    f.set(counter, first_turn)
    side_by_side = e.side_by_side(e, node, walk, first_turn, stop is not None)
    head, known_before = f.fresh(), f.known
    assumed = merge([e.kinds, knowledge.heads.get(key, e.kinds)])
    f.start(head, dict(known_before))
    changing = {(frame.key, name) for name in frame.source.assigned_in.get(node, frame.scope.slots)} | {LAST_STORE}
    e.current = {each: value for each, value in e.current.items() if each not in changing}
    e.kinds, outer_cost, e.cost = dict(assumed), e.cost, 1
    e.weight *= TURNS_OF_A_LOOP

    def go_to(turn: str) -> str:
        e.non_negative.add(turn)
        f.set(counter, turn)
        if isinstance(node, ast.For):
            e.begin(node, "head")
            variables.assign(e, [(names.key_of(e, frame, (node, "turn")), integer(turn))])
        return turn

    turn = go_to(f.get(counter))
    functions.pause_if_due(e)
    if fixed_count and side_by_side.offer(counter, fixed_count, go_to):
        turn = go_to(f.get(counter))
    if is_iterator:
        assert isinstance(node, ast.For) and isinstance(walk, Object)
        _next_from_iterator(e, node, walk, done)
    elif not is_forever:
        with f.when(f.test("uge", turn, fixed_count or count_of(e, walk))):
            done.arrive()
        take(_item(e, walk, turn, frame.source.item_key(node)))
    e.finish()
    again = variables.Join(e)
    frame.loops.append((again, done))
    with side_by_side.in_order():
        body(turn)
    frame.loops.pop()
    again.arrive()
    if again.close():
        f.set(counter, f.add(turn, 1))
        f.set(e.fuel, f.sub(f.get(e.fuel), e.cost))
        f.jump(head)
        grown = merge([assumed, e.kinds])
        if any([kinds_at != assumed.get(each, NOTHING) for each, kinds_at in grown.items()]):
            knowledge.heads[key], knowledge.has_grown = grown, True
            done.states = [merge([each, grown]) for each in done.states]  # this saves a pass per level of nesting
    e.cost, e.weight = outer_cost, e.weight / TURNS_OF_A_LOOP
    done.close()


def run_loop(e: Emitter, node: ast.For, walk: Value, first_turn: str, stop: str | None = None) -> None:
    def take(item: Value) -> None:
        assert isinstance(node.target, ast.Name)
        names.assign(e, [(node.target.id, item)])

    repeat(e, node, walk, first_turn, take, lambda _: e.block(node.body), stop)


@statement(ast.For)
def _for(e: Emitter, node: ast.For) -> None:
    if e.knowledge.is_probed and not e.frame.source.has_run(node):
        e.leave("this loop had not run when it was compiled")
        e.draft.exits[-1].is_untried = True
        return
    walk = Constant(FOREVER) if normalising.is_while(node) else walk_of(e, node.iter)
    key = names.key_of(e, e.frame, (node, "walk"))
    variables.assign(e, [(key, walk)])
    e.finish()
    run_loop(e, node, walk, "0")
    if e.f.is_open:
        variables.unbind(e, key)
        # Releasing a generator closes it, and its `finally` may change anything.
        if isinstance(walk, Object) and walk.cls is None:
            e.call("drain", e.run)
            e.begin(node, "after")
            callouts.check_watches(e)


@statement(ast.Continue, ast.Break)
def _jump(e: Emitter, node: ast.Continue | ast.Break) -> None:
    e.frame.loops[-1][isinstance(node, ast.Break)].arrive()
