"""A loop's turns as a task for the thread pool, which `native.sharing` runs.

A task is the loop's body, written again with no exits. Every array from outside is read-only in it, except where the
body's text shows that a subscript picks the turn's own part. The run-time library checks that those arrays overlap no
others. Views can then go anywhere in the body, since none reaches beyond the array that it came from.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tenfold._compiler.cursors import UNBOUND
from tenfold._compiler.emit.core import functions, storage
from tenfold._compiler.emit.core.state import Emitter, Frame, NeedsPython, Stop
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Compound,
    Constant,
    Number,
    Outside,
    Union,
    Unsupported,
    Value,
    part_types,
)
from tenfold._compiler.emit.operators import names
from tenfold._compiler.emit.syntax.loops import run_loop
from tenfold._compiler.frontend.exits import Scope
from tenfold._compiler.frontend.independence import Partition
from tenfold._compiler.native import ir, layout, linking, sharing

_MOST_VALUES = 256  # words that a task reads of its caller's variables
_NEVER_FREED = 1 << 62


def _record(e: Emitter, array: ArrayValue) -> str:
    """A header on the stack that describes an array, and owns nothing."""
    header = e.f.stack(layout.HEADER_BYTES // 8)
    fields: dict[str, str | int] = {"count": _NEVER_FREED, "object": 0, "parent": 0, "writable": array.writable}
    for name, word in (fields | {"ndim": array.ndim, "type_number": array.dtype.num}).items():
        e.f.store(header, layout.HEADER[name], word)
    storage.describe(e, header, array)
    return header


class _Task:
    """Writes a task. What it needs of its caller's values is stored in the context as it is first needed."""

    def __init__(self, caller: Emitter, context: str) -> None:
        self.caller, self.context, self.used = caller, context, sharing.VALUES
        self.read: list[ArrayValue] = []  # the caller's values for the arrays that the task reads
        outer, draft = caller.frame, caller.draft
        f = ir.Function(draft.module, f"task{len(draft.module.functions)}", 4)
        frame = Frame(Scope(outer.source, outer.scope.function), (*outer.key, outer.statement, "task"), None)
        self.e = Emitter(draft, f, f.parameters[0], frame)
        self.e.is_isolated, self.e.borrow = True, self.watched

    def word(self, word: str, kind: str = ir.WORD) -> str:
        if self.used == _MOST_VALUES:
            raise NeedsPython
        self.caller.f.store(self.context, 8 * self.used, word, kind)
        self.used += 1
        return self.e.f.load(self.e.f.parameters[1], 8 * self.used - 8, kind)

    def with_own_header(self, array: ArrayValue, writable: str) -> ArrayValue:
        """Threads cannot share a header, since its count is not atomic."""
        own = dataclasses.replace(array, writable=writable, is_whole=True, is_fresh=False, is_named=True)
        self.e.non_negative.update(own.shape)
        return dataclasses.replace(own, header=_record(self.e, own))

    def passed(self, value: Value) -> Value:
        """A value of the caller's, as the task sees it."""
        if isinstance(value, Number) and value.literal is None:
            halves = list(map(self.word, value.halves, part_types(value.kind)))
            self.e.non_negative.update(halves * (value.x in self.caller.non_negative))
            return Number(value.cls, halves)
        if isinstance(value, ArrayValue):
            self.read.append(value)
            shape, strides = (
                [x if x in ("0", "1") else self.word(x) for x in each] for each in (value.shape, value.strides)
            )
            return self.with_own_header(value.view(shape, strides, self.word(value.data)), "0")
        if isinstance(value, Compound):
            return Compound(value.maker, [*map(self.passed, value.items)])
        if isinstance(value, Union) and all([isinstance(each, Number) for each in value.choices]):
            return Union(self.word(value.which), [*map(self.passed, value.choices)])
        if isinstance(value, Number | Constant | Outside):
            return value
        raise NeedsPython

    def watched(self, value: Value, number: int) -> Value:
        if isinstance(value, ArrayValue):
            self.read.append(names.watched_value(self.caller, number))  # type: ignore[arg-type]
            return self.with_own_header(value, "0")
        if not isinstance(value, Number):
            raise NeedsPython
        return value

    def variable(self, name: str) -> Value:
        if UNBOUND in self.caller.kinds.get((self.caller.frame.key, name), ()):
            raise NeedsPython
        value = names.read(self.caller, name)
        with self.e.at_entry():
            return self.passed(value)

    def partitioned(self, partition: Partition) -> list[ir.Word]:
        """Give the task its array, and return the words that describe it to the run-time library."""
        caller, f = self.caller, self.caller.f
        array = caller.evaluate(partition.array)
        if not isinstance(array, ArrayValue) or partition.axis >= array.ndim:
            raise NeedsPython
        with self.e.at_entry():
            own = self.passed(array)
            assert isinstance(own, ArrayValue)
            versions = own, self.with_own_header(own, self.word(array.writable))
        self.read.pop()
        for node, may_write in partition.uses.items():
            self.e.overrides[node] = lambda e, node, version=versions[may_write]: version  # type: ignore[misc]
        self.e.overrides |= dict.fromkeys(partition.indices, _one_axis)
        part = array.view(list(array.shape), array.strides)
        for axis, node in partition.pins.items():
            if isinstance(index := caller.evaluate(node), Number) and index.cls is int:
                is_plain = f.test("ult", index.x, array.shape[axis])
                part.data = f.add(part.data, f.select(is_plain, f.mul(index.x, array.strides[axis]), 0))
                part.shape[axis] = f.select(is_plain, 1, array.shape[axis])
        return [_record(caller, array), _record(caller, part), partition.axis, partition.offset, array.header]

    def write(self, node: ast.For, walk: Compound) -> None:
        e, f, source = self.e, self.e.f, self.e.frame.source
        own = source.assigned_in[node]
        for name in {*source.variables} - own - source.shared:
            e.frame.fixed[name] = functools.cache(functools.partial(self.variable, name))
        with e.at_entry():
            own_walk = self.passed(walk)
        e.begin(node)
        run_loop(e, node, own_walk, *f.parameters[2:])
        if f.is_open:
            f.set(e.exit_number, 0)
            f.jump(functions.END)
        functions.close(e, [], self.result, lambda _: None)

    def result(self, has_returned: str) -> str:
        self.e.call("drain", self.e.run)
        return self.e.f.convert("zext", has_returned, "i1", ir.WORD)


def _one_axis(e: Emitter, node: Any) -> Value:
    value = e.expressions.get(type(node), e.expressions[ast.expr])(e, node)
    is_integer = isinstance(value, Number) and value.dtype.kind in "iu"
    if not is_integer and not (isinstance(value, Compound) and value.maker is slice):
        raise NeedsPython
    return value


class SharedLoop:
    """A loop whose turns may run on the pool. Make it before the loop, and `offer` the turns at its head."""

    def __init__(self, e: Emitter, partitions: list[Partition], first_turn: str) -> None:
        f, self.e, self.partitions = e.f, e, partitions
        e.draft.module.kept.append(record := linking.words([0, 0, 0, e.knowledge.is_forced]))
        self.record, self.context = e.draft.module.address(linking.address_of(record)), f.stack(_MOST_VALUES)
        skips, self.next_turn = f.load(self.record, 8 * sharing.SKIPS), f.variable()
        f.store(self.record, 8 * sharing.SKIPS, f.most(f.sub(skips, 1), 0))
        f.store(self.context, 8 * sharing.SINCE, 0)
        f.set(self.next_turn, f.select(f.test("eq", skips, 0), first_turn, -1))

    def offer(self, node: ast.For, walk: Compound, turn: str, stop: str, go_to: Callable[[str], object]) -> bool:
        """Write the code that runs turns from `turn` on the pool and then calls `go_to`. Say whether there is any."""
        e, f, draft = self.e, self.e.f, self.e.draft
        count, size, gain, current = len(draft.module.functions), draft.size, draft.gain, dict(e.current)
        try:
            with e.tentatively(), f.when(f.test("uge", turn, f.get(self.next_turn)), is_rare=True):
                self._describe(node, walk)
                reached = e.call("share", e.run, self.record, self.context, turn, stop)
                f.set(self.next_turn, f.load(self.context, 8 * sharing.NEXT))
                go_to(reached)
                e.check(f.test("ne", f.load(self.context, 8 * sharing.MAY_GO_ON), 0), "", is_demotable=False)
        except (NeedsPython, Stop, Unsupported):
            del draft.module.functions[count:]
            return False
        finally:
            draft.size, draft.gain, e.current, e.frame.pending = size, gain, current, []
        return True

    def _describe(self, node: ast.For, walk: Compound) -> None:
        e, task = self.e, _Task(self.e, self.context)
        e.is_isolated = True
        try:
            written = [task.partitioned(each) for each in self.partitions]
            task.write(node, walk)
        finally:
            e.is_isolated = False
        read = [*[_record(e, each) for each in task.read], *[each[sharing.WHOLE] for each in written]]
        words = {
            sharing.TASK: task.e.f.address,
            sharing.START: walk.items[0].parts[0],
            sharing.STEP: walk.items[2].parts[0],
            sharing.WRITTEN: storage.words(e, [*[word for each in written for word in each], 0]),
            sharing.READ: storage.words(e, [*read, 0]),
        }
        for at, word in words.items():
            e.f.store(self.context, 8 * at, word)
