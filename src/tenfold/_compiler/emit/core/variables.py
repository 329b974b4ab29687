"""Variables and slots, and values that have one of several kinds.

A variable lives in registers, one set for each kind that it may hold. Each assignment also writes its slot in memory,
which owns the value. So an exit has nothing to spill, and all exits share one block.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenfold._compiler.cursors import UNBOUND
from tenfold._compiler.emit.core import storage, tags
from tenfold._compiler.emit.core.state import NOTHING, SETTLED, Emitter, Kinds, Stop, merge
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Compound,
    Constant,
    Lazy,
    Number,
    Object,
    Outside,
    Union,
    Value,
    from_parts,
    part_types,
)
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.kinds import AS_ENTERED, CompoundKind, ValueKind, tag_of
from tenfold._compiler.native import layout

MOST_NESTING = 4  # how deeply the tuples in a variable may be nested


@dataclass(eq=False)
class Variable:
    which: str  # the register that holds the `Knowledge.number` of its current kind
    slot: int | None = None
    registers: dict[ValueKind, list[str]] = field(default_factory=dict)
    first_parts: dict[ValueKind, int] = field(default_factory=dict)  # the first slot of each compound's items
    may_enter_owning: bool = False  # whether a loop has been entered with an object or an array in it
    are_releasing: set[bool] = field(default_factory=set)  # whether each first assignment releases what its slot owns


def variable(e: Emitter, key: Hashable) -> Variable:
    if key not in e.variables:
        e.variables[key] = Variable(e.f.variable())
        e.f.prologue.append(f"store i64 {e.knowledge.number(UNBOUND)}, ptr {e.variables[key].which}")
    found: Variable = e.variables[key]
    return found


def slot_of(e: Emitter, key: Hashable) -> int:
    found = variable(e, key)
    if found.slot is None:
        found.slot = e.new_slot()
    return found.slot


def _registers(e: Emitter, key: Hashable, kind: ValueKind) -> Iterator[tuple[str, str]]:
    types, registers = part_types(kind), variable(e, key).registers
    if kind not in registers:
        registers[kind] = [e.f.variable(each) for each in types]
    return zip(registers[kind], types, strict=True)


def _part_keys(e: Emitter, key: Hashable, kind: CompoundKind, has_slots: bool) -> list[Hashable]:
    keys: list[Hashable] = [(key, kind, index) for index in range(kind.length)]
    if has_slots and kind not in variable(e, key).first_parts:
        variable(e, key).first_parts[kind] = e.slot_count
        for each in keys:
            slot_of(e, each)
    return keys


# Control flow that carries kinds and values


class Join:
    """A point where paths meet, and their kinds and values merge. Create it in a block that dominates them all."""

    def __init__(self, e: Emitter) -> None:
        self.e, self.label, self.known = e, e.f.fresh(), dict(e.f.known)
        self.states: list[Kinds] = []
        self.results: list[Kinds] = []
        self.current: dict[Hashable, Value] = {}

    def arrive(self, value: Value | None = None) -> None:
        """End the current path by jumping to the join, with the path's value if it has one."""
        e = self.e
        if not e.f.is_open:
            return
        e.check_risks()
        if value is not None:
            value, outer, e.kinds = stable(e, value), e.kinds, {}
            _put(e, self.label, value, False)
            self.results.append(e.kinds)
            e.kinds = outer
        self.current = {key: x for key, x in e.current.items() if not self.states or self.current.get(key) is x}
        self.states.append(dict(e.kinds))
        e.f.jump(self.label)

    def close(self) -> bool:
        """Continue writing at the join, and return whether any path reaches it."""
        if self.states:
            self.e.f.start(self.label, self.known)
            self.e.kinds, self.e.current = merge(self.states), self.current
        return bool(self.states)

    def value(self) -> Value:
        """Continue writing at the join, and give the value that the paths brought."""
        if not self.close():
            raise Stop("it never gives a value")
        return _get(self.e, self.label, merge(self.results))


def arms(e: Emitter, conditions: Sequence[str], is_erratic: bool = False) -> Iterator[int]:
    """Branch to an arm for each condition, and a last one for none of them. The caller writes and ends each arm."""
    f, state, current, known = e.f, e.kinds, e.current, e.f.known
    for index, condition in enumerate(conditions):
        inside, onward = f.fresh(), f.fresh()
        f.branch(condition, inside, onward, is_erratic)
        f.start(inside, dict(known))
        e.kinds, e.current = dict(state), dict(current)
        yield index
        f.start(onward, dict(known))
    e.kinds, e.current = dict(state), dict(current)
    yield len(conditions)


def choices(e: Emitter, union: Union) -> Iterator[Value]:
    """Branch on a union's kind, and yield each choice inside its own arm."""
    tests = [e.f.test("eq", union.which, e.knowledge.number(each.kind)) for each in union.choices[:-1]]
    for index in arms(e, tests):
        yield union.choices[index]


def for_each(e: Emitter, value: Value, action: Callable[[Value], object]) -> None:
    if not isinstance(value, Union):
        action(value)
        return
    e.check_risks()
    join = Join(e)
    for choice in choices(e, value):
        action(choice)
        join.arrive()
    join.close()


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, Compound):
        for item in value.items:
            yield from leaves(item)
    else:
        yield value


def flush(e: Emitter) -> None:
    """Check the risks and compute the pending lazy arrays. This must come before a branch or an effect."""
    e.check_risks()
    for _, value in e.frame.pending:
        for leaf in leaves(value):
            if isinstance(leaf, Lazy):
                storage.force(e, leaf)


def _substitute(value: Value, old: Value, new: Value) -> Value:
    if isinstance(value, Compound):
        return Compound(value.maker, [_substitute(item, old, new) for item in value.items])
    return new if value is old else value


def split(e: Emitter, values: Sequence[Value], action: Callable[..., Value]) -> Value:
    """Write an operation once for each combination of its operands' kinds."""
    found = list(leaves(Compound(None, list(values))))
    union = next((leaf for leaf in found if isinstance(leaf, Union)), None)
    if union is None:
        return action(*values)
    flush(e)
    for leaf in found:
        if isinstance(leaf, Lazy):
            storage.force(e, leaf)
    join, pending = Join(e), list(e.frame.pending)
    for choice in choices(e, union):
        e.frame.pending = list(pending)
        join.arrive(split(e, [_substitute(value, union, choice) for value in values], action))
    return join.value()


def choose(e: Emitter, condition: str, yes: Value, no: Value) -> Value:
    if condition in ("true", "false"):
        return yes if condition == "true" else no
    if isinstance(yes, Number) and yes.kind == no.kind:
        triples = zip(yes.parts, no.parts, part_types(yes.kind), strict=True)
        return Number(yes.cls, [e.f.select(condition, *each) for each in triples])
    flush(e)
    join = Join(e)
    for index in arms(e, [condition]):
        join.arrive((yes, no)[index])
    return join.value()


# Slots


def stable(e: Emitter, value: Value) -> Value:
    """The same value, in which every array has been computed and has a header of its own."""
    if isinstance(value, Compound):
        return Compound(value.maker, [stable(e, item) for item in value.items])
    return storage.whole(e, value) if isinstance(value, ArrayValue | Lazy) else value


def alias(value: Value) -> Value:
    """A stable value as it is read through a name, so that no array in it counts as a fresh temporary."""
    if isinstance(value, Compound):
        return Compound(value.maker, [*map(alias, value.items)])
    return from_parts(value.kind, value.parts) if isinstance(value, ArrayValue) else value


def by_value(value: Value) -> Value:
    """The value without a number's `origin`, so that a slot gets the number itself and not the watched object."""
    return from_parts(value.kind, value.parts) if isinstance(value, Number) else value


def depth(value: Value) -> int:
    inner = value.items if isinstance(value, Compound) else value.choices if isinstance(value, Union) else []
    return isinstance(value, Compound) + max(map(depth, inner), default=0)


def owns(value: Value) -> bool:
    """Whether a slot that holds this value may own a header."""
    return any(map(owns, value.choices)) if isinstance(value, Union) else bool(tag_of(value.kind) & 1)


def retain(e: Emitter, value: Value) -> None:
    if isinstance(value, Union):
        for_each(e, value, lambda choice: retain(e, choice))
    elif isinstance(value, Compound):
        for item in value.items:
            retain(e, item)
    elif isinstance(value, ArrayValue | Object):
        e.may_own = True
        e.f.store(value.header, layout.HEADER["count"], e.f.add(e.field(value.header, "count"), 1))


def address_of(e: Emitter, value: Value) -> str:
    if isinstance(value, Constant):
        return e.draft.module.object(value.value)
    if isinstance(value, Object):
        return value.address
    assert isinstance(value, Outside)
    return e.f.load(e.field(e.run, "watched"), 8 * value.number)


def write(e: Emitter, base: str, at: int, value: Value, write_items: Callable[[Compound], str]) -> None:
    """Write a stable value to the slot `at` bytes from `base`.

    For a compound, `write_items` writes the items to consecutive slots and gives their address.
    """
    if isinstance(value, Union):
        return for_each(e, value, lambda choice: write(e, base, at, choice, write_items))
    if isinstance(value, Number) and value.origin is not None:
        value = Outside(value.origin)
    e.f.store(base, at, tag_of(value.kind))
    _write_payload(e, base, at, value, write_items)


def _write_payload(e: Emitter, base: str, at: int, value: Value, write_items: Callable[[Compound], str]) -> None:
    f = e.f
    if isinstance(value, Number):
        storage.store_number(f, base, at + 8, value.dtype, value.halves)
    elif isinstance(value, ArrayValue | Object):
        f.store(base, at + 8, value.header)
    elif isinstance(value, Compound):
        f.store(base, at + 8, write_items(value))
        f.store(base, at + 16, 0 if value.maker is None else e.draft.module.object(value.maker))
    else:
        assert isinstance(value, Constant | Outside)
        f.store(base, at + 8, address_of(e, value))


def lend(e: Emitter, values: Sequence[Value]) -> str:
    """The address of consecutive slots that hold the values without owning them."""
    base = e.f.stack(layout.SLOT_WORDS * max(1, len(values)))
    for index, value in enumerate(values):
        write(e, base, layout.SLOT_BYTES * index, stable(e, value), lambda compound: lend(e, compound.items))
    return base


def read(e: Emitter, address: str, kind: ValueKind) -> Value:
    """The value in a slot whose tag is known."""
    if isinstance(kind, type):
        return Number(kind, storage.load_number(e.f, address, 8, kinds.NUMBERS[kind]))
    if isinstance(kind, kinds.ArrayKind):
        return e.array_in(e.f.load(address, 8), kinds.NUMBERS[kind.element], kind.ndim)
    if tag_of(kind) & 1:
        header = e.f.load(address, 8)
        return from_parts(kind, [header, e.field(header, "object")])
    return from_parts(kind, [])


def _holds(e: Emitter, address: str, tag: str, kind: ValueKind) -> str:
    """The condition that a slot holds this kind. A constant that came from Python has the tag of any other object."""
    f, module = e.f, e.draft.module
    if isinstance(kind, kinds.InstanceKind):
        return f.test("eq", e.field(e.call("object_in", address), "ob_type"), module.object(kind.cls))
    if isinstance(kind, kinds.FunctionKind):
        return f.test("eq", e.call("code_in", address), module.object(kind.code))
    if isinstance(kind, kinds.AxislessKind):
        return f.test("eq", e.call("axisless_type", e.call("object_in", address)), kinds.NUMBERS[kind.element].num)
    has_tag = f.test("eq", tag, tag_of(kind))
    if not isinstance(kind, kinds.ConstantKind):
        return has_tag
    is_constant = f.all(has_tag, f.test("eq", f.load(address, 8), module.object(kind.value)))
    if kind.value is None:
        return is_constant
    return f.any(is_constant, f.test("eq", e.call("object_in", address), module.object(kind.value)))


def narrow(e: Emitter, address: str, expected: Sequence[ValueKind], otherwise: Callable[[], None]) -> Value:
    """Read a slot as one of the expected kinds. For any other, `otherwise` writes code that must end its block."""
    f, tag = e.f, e.f.load(address)
    expected = sorted(expected, key=lambda kind: kind == kinds.OBJECT)  # last, since exact kinds have its tag too
    tests = [_holds(e, address, tag, kind) for kind in expected]
    with f.when(f.negate(f.any(*tests)), is_rare=True):
        otherwise()
    if len(expected) == 1:
        return read(e, address, expected[0])
    risks, e.risks = e.risks, []
    join = Join(e)
    for index in arms(e, tests[:-1]):
        join.arrive(read(e, address, expected[index]))
    e.risks = risks
    return join.value()


def save(e: Emitter, number: int, value: Value) -> None:
    """Store a stable value in one of the statement's scratch slots, which then owns it."""

    def write_items(compound: Compound) -> str:
        numbers = [e.new_slot() for _ in compound.items]
        owner.scratch += numbers
        for each, item in zip(numbers, compound.items, strict=True):
            (e.owning_slots.add if owns(item) else e.owning_slots.discard)(each)
            write(e, e.slots, layout.SLOT_BYTES * each, item, write_items)
        return e.slot(numbers[0] if numbers else 0)

    owner = e.frame
    retain(e, value)
    write(e, e.slots, layout.SLOT_BYTES * number, value, write_items)


def commit(e: Emitter) -> None:
    """Save the waiting operands, since what comes next may change what they were computed from."""
    e.check_risks()
    for node, value in e.frame.pending[: len(e.frame.pending) - e.frame.consumed]:
        mark = f"saved {id(node)} {e.frame.serial}"
        if mark not in e.f.known and type(node).__name__ != "Constant":
            for leaf in leaves(value):  # a view goes on using the header that it came from
                if isinstance(leaf, ArrayValue) and not leaf.is_whole and not leaf.is_named:
                    save(e, e.scratch_slot(), Object(None, leaf.header, ""))
            value = stable(e, value)
            save(e, e.scratch_slot(node, owns(value)), value)
            e.f.known[mark] = ""


# Variables


def _put(e: Emitter, key: Hashable, value: Value, has_slot: bool) -> None:
    """Set a variable's registers and, if it `has_slot`, its slot. The caller has already retained the value."""
    if isinstance(value, Union):
        return for_each(e, value, lambda choice: _put(e, key, choice, has_slot))
    f, kind, old = e.f, value.kind, e.kinds.get(key, NOTHING)
    if has_slot:
        _empty(e, key, kind)
    f.set(variable(e, key).which, e.knowledge.number(kind))
    for (register, part_type), part in zip(_registers(e, key, kind), value.parts, strict=True):
        f.set(register, part, part_type)
    if isinstance(value, Compound):
        assert isinstance(kind, CompoundKind)
        for part_key, item in zip(_part_keys(e, key, kind, has_slot), value.items, strict=True):
            _put(e, part_key, item, has_slot)
    if has_slot and not (key in e.late_slots and old == {kind}):
        slot = slot_of(e, key)
        if old != {kind} or tag_of(kind) & 1:
            tags.store(e, slot, tag_of(kind))
        _write_payload(
            e, e.slots, layout.SLOT_BYTES * slot, value, lambda _: e.slot(variable(e, key).first_parts[kind])
        )
    e.kinds[key] = frozenset([kind])


@contextlib.contextmanager
def with_late_slots(e: Emitter, keys: set[Any]) -> Iterator[None]:
    """Write these variables' slots after the block, if they hold numbers. No exit may follow an assignment in it."""
    kinds_before = {key: e.kinds.get(key, NOTHING) for key in sorted(keys, key=lambda key: key[1])}
    late = {key: kind for key, (kind, *others) in kinds_before.items() if isinstance(kind, type) and not others}
    outer, e.late_slots = e.late_slots, {*late}
    try:
        yield
    finally:
        e.late_slots = outer
    for key, kind in late.items() if e.f.is_open else ():
        is_same = e.f.test("eq", e.f.get(variable(e, key).which), e.knowledge.number(kind))
        with contextlib.nullcontext() if e.kinds[key] == {kind} else e.f.when(is_same):
            number = _get(e, key, {key: frozenset([kind])})
            _write_payload(e, e.slots, layout.SLOT_BYTES * slot_of(e, key), number, str)


def _empty(e: Emitter, key: Hashable, coming: ValueKind = UNBOUND) -> None:
    """Release what a variable holds, except the items of a compound of the `coming` kind, which will be overwritten."""
    old = e.kinds.get(key, NOTHING)
    may_own = any([tag_of(kind) & 1 for kind in old])
    if AS_ENTERED in old:
        may_own |= variable(e, key).may_enter_owning
        variable(e, key).are_releasing.add(may_own)
    if may_own:
        e.empty_slot(slot_of(e, key), True)
        e.current.pop(SETTLED, None)
    for kind in e.knowledge.in_order(old - {coming}):
        if isinstance(kind, CompoundKind):
            for part_key in _part_keys(e, key, kind, True):
                unbind(e, part_key)


def unbind(e: Emitter, key: Hashable) -> None:
    if e.kinds.get(key, NOTHING) != NOTHING:
        _empty(e, key)
        tags.store(e, slot_of(e, key), layout.EMPTY)
        e.f.set(variable(e, key).which, e.knowledge.number(UNBOUND))
        del e.kinds[key]
        e.current.pop(key, None)


def assign(e: Emitter, pairs: Sequence[tuple[Hashable, Value]]) -> None:
    """Assign to several variables at once, as in `a, b = b, a`. Nothing here can exit once the values are stable."""
    values = [stable(e, value) for _, value in pairs]
    if max(map(depth, values), default=0) > MOST_NESTING:  # `chain = (x, chain)` would never settle on a kind
        raise Stop("tuples are nested deeply")
    e.check_risks()
    for value in values:
        retain(e, value)
    for (key, _), value in zip(pairs, values, strict=True):
        _put(e, key, value, True)
        e.current[key] = alias(value)


def borrow(e: Emitter, key: Hashable, value: ArrayValue | Object) -> None:
    """Write the slot of a parameter that is never assigned, and that its caller keeps alive."""
    record = "0"
    if isinstance(value, ArrayValue) and not value.is_whole:
        record = e.f.stack(layout.HEADER_BYTES // 8)
        with e.at_entry():
            e.f.store(record, layout.HEADER["ndim"], value.ndim)
            e.f.store(record, layout.HEADER["type_number"], value.dtype.num)
        storage.describe(e, record, value)
    slot = slot_of(e, key)
    tags.store(e, slot, layout.BORROWED)
    e.f.store(e.slots, layout.SLOT_BYTES * slot + 8, value.header)
    e.f.store(e.slots, layout.SLOT_BYTES * slot + 16, record)
    e.kinds[key] = frozenset([kinds.BORROWED])


def _get(e: Emitter, key: Hashable, state: Kinds) -> Value:
    f, found = e.f, list[Value]()
    for kind in e.knowledge.in_order(state.get(key, NOTHING) - {UNBOUND, AS_ENTERED}):
        if isinstance(kind, CompoundKind):
            found.append(Compound(kind.maker, [_get(e, each, state) for each in _part_keys(e, key, kind, False)]))
        else:
            found.append(from_parts(kind, [f.get(*each) for each in _registers(e, key, kind)]))
    return found[0] if len(found) == 1 else Union(f.get(variable(e, key).which), found)


def initialise(e: Emitter, key: Hashable, value: Value) -> frozenset[ValueKind]:
    """Put an input in a variable's registers. Its slot is not written: if empty, it is unchanged to Python."""
    outer, e.kinds = e.kinds, {}
    _put(e, key, value, False)
    found, e.kinds = e.kinds[key], outer
    return found


def load(e: Emitter, key: Hashable, name: str) -> Value:
    """Read a variable. If it may be unbound, that is checked."""
    if key in e.current:
        return e.current[key]
    possible = e.kinds.get(key, NOTHING)
    if AS_ENTERED in possible:
        assert e.inputs is not None
        possible = possible - {AS_ENTERED} | e.inputs(name)
    if possible == NOTHING:
        raise Stop(f"`{name}` has no value yet")
    if UNBOUND in possible:
        is_bound = e.f.test("ne", e.f.get(variable(e, key).which), e.knowledge.number(UNBOUND))
        e.check(is_bound, f"`{name}` has no value yet", is_demotable=False)
    e.current[key] = _get(e, key, {**e.kinds, key: possible})
    return e.current[key]
