"""A loop's turns in the lanes of vectors, with all that is inside them: branches, inner loops and helpers.

Each lane does its turn's operations in their own order, so a sum in an inner loop keeps its bits. That amounts to
tiling the loop and moving the tile innermost. Nothing is written until a vector's turns have all ended well, so after
any surprise the ordinary loop can run them.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold._backends.cpu.target import host
from tenfold._compiler.emit.core.state import Emitter, Frame, NeedsPython, Stop
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Compound,
    Constant,
    Number,
    Unsupported,
    Value,
    known,
    literal,
)
from tenfold._compiler.emit.library import conversions
from tenfold._compiler.emit.operators import scalars, sequences
from tenfold._compiler.emit.parallel.elements import Elements
from tenfold._compiler.emit.parallel.lanes import Group, Vector, class_of
from tenfold._compiler.emit.syntax import expressions, helpers
from tenfold._compiler.frontend import independence, normalising, trees
from tenfold._compiler.frontend.kinds import NUMBERS

_MOST_WORK = 1 << 24  # units of fuel for one vector of turns, which cannot pause
_LEAST_RATIO = 4  # operations on whole vectors, for each that goes lane by lane
_MOST_NODES, _DEEPEST_CALL = 1500, 4
_RESULT = "the result"  # a variable that no function can have
_FEWEST_TURNS = 3  # that are worth a vector


class _Retry(Exception):
    """A variable has turned out to need another class."""


@dataclass
class _Form:
    """What a variable that is assigned in several places holds. See `Vector`."""

    cls: type
    is_literal: bool  # whether only literals have been assigned to it so far
    has_literals: bool = False
    is_either: bool = False


class _Body:
    """Writes the statements of a loop or of a helper for a group of turns."""

    def __init__(
        self, loop: VectorLoop, statements: list[ast.stmt], given: dict[str, Value], path: tuple[Any, ...]
    ) -> None:
        self.loop, self.path, self.group, self.e, self.f = loop, path, loop.group, loop.e, loop.e.f
        nodes = trees.walk(statements)
        loops = [each for each in nodes if isinstance(each, ast.For)]
        counters = {each.target for each in loops if not _is_counter_assigned(each)}
        stores = [x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store) and x not in counters]
        counts = collections.Counter([*[each.id for each in stores], *given])
        counts.update({each.id for each in counters if isinstance(each, ast.Name)})
        # A name with one assignment is its value. The others are kept in variables, which only active lanes change.
        self.names, self.merged = {*counts}, {name for name, count in counts.items() if count > 1} | {_RESULT}
        self.values: dict[str, Value] = {}
        self.variables: dict[str, tuple[str, str]] = {}  # its lanes, and which of them hold a literal
        self.jumps: list[tuple[str, str]] = []  # for each loop, the lanes that have left this turn, and the loop
        self.returned = self.mask_variable()
        loop.size += len(nodes)
        if loop.size > _MOST_NODES or independence.exposed(statements)[0] & self.names - given.keys():
            raise Unsupported
        for name, value in given.items():
            self.assign(name, value)

    def mask_variable(self) -> str:
        self.f.set(variable := self.f.variable(self.group.flags), "zeroinitializer", self.group.flags)
        return variable

    # Variables

    def _form(self, name: str, value: Value) -> _Form:
        """The variable's form, widened to take this value."""
        cls, is_literal = class_of(value), isinstance(value, Number) and value.is_python and value.literal is not None
        is_either = getattr(value, "is_either", False)
        form = self.loop.forms.setdefault((self.path, name), _Form(cls, is_literal, is_either=is_either))
        before = vars(form).copy()
        if cls is not form.cls and _are_alike(cls, form.cls):
            form.is_either = True
        elif cls is not form.cls and is_literal != form.is_literal:
            form.cls, form.has_literals = form.cls if is_literal else cls, True
        elif cls is not form.cls:
            raise Unsupported
        form.is_literal, form.is_either = form.is_literal and is_literal, form.is_either or is_either
        if vars(form) | {"is_literal": 0} != before | {"is_literal": 0}:
            raise _Retry
        return form

    def assign(self, name: str, value: Value) -> None:
        f, group = self.f, self.group
        value = group.finite(group.settled(value))
        if name not in self.merged:
            self.values[name] = value
            return
        form = self._form(name, value)
        is_literal = class_of(value) is not form.cls and not _are_alike(class_of(value), form.cls)
        if is_literal and not _holds(form.cls, getattr(value, "literal", None)):
            raise Unsupported
        dtype, x = NUMBERS[form.cls], group.convert(value, form.cls).x
        kind, flags = group.lanes.type(dtype), group.flags
        if name not in self.variables:
            self.variables[name] = f.variable(kind), f.variable(flags)
            f.prologue += [
                f"store {each} zeroinitializer, ptr {at}"
                for each, at in zip((kind, flags), self.variables[name], strict=True)
            ]
        values, literals = self.variables[name]
        f.set(values, group.lanes.select(group.mask, dtype, x, f.get(values, kind)), kind)
        group.update(literals, *(("or", group.mask) if is_literal else ("and", group.opposite(group.mask))))

    def read(self, name: str) -> Value:
        if name not in (self.variables if name in self.merged else self.values):
            raise Unsupported
        if name not in self.merged:
            return self.values[name]
        form, (values, literals), group = self.loop.forms[self.path, name], self.variables[name], self.group
        x = self.f.get(values, group.lanes.type(NUMBERS[form.cls]))
        return Vector(
            form.cls, x, None, self.f.get(literals, group.flags) if form.has_literals else None, form.is_either
        )

    # Expressions

    def outside(self, node: ast.expr) -> Value:
        """A name or an attribute from outside, by the ordinary emitter, whose cache must not outlive a branch."""
        e, current = self.e, self.e.current
        e.current, key = dict(current), (self.path, ast.unparse(node))
        value = self.loop.outside.get(key) if node not in e.overrides else None
        value = value or e.evaluate(node)
        e.current, e.frame.pending = current, []
        return value

    def evaluate(self, node: ast.expr) -> Value:
        group = self.group
        match node:
            case ast.Constant():
                return literal(node.value)
            case ast.Name(name) if name in self.names:
                return self.read(name)
            case _ if independence.is_chain(node) and self.names.isdisjoint(trees.free_names(node)):
                return self.outside(node)
            case ast.Attribute() if not isinstance(value := self.evaluate(node.value), Vector):
                return expressions.attribute(self.e, node, value, 0)
            case ast.Tuple(items):
                return Compound(None, [group.finite(group.settled(self.evaluate(each))) for each in items])
            case ast.BinOp(left, op, right):
                return group.operate(expressions.OPERATORS[type(op)], self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return Vector(bool, group.opposite(self.condition(operand)))
            case ast.UnaryOp(op, operand):
                return group.operate(expressions.OPERATORS[type(op)], self.evaluate(operand))
            case ast.Compare(left, [op], [right]) if type(op) in expressions.OPERATORS:
                return group.operate(expressions.OPERATORS[type(op)], self.evaluate(left), self.evaluate(right))
            case ast.IfExp(test, body, orelse):
                condition, sides = self.condition(test), []
                for mask, side in ((condition, body), (group.opposite(condition), orelse)):
                    with group.under(group.both(group.mask, mask)):
                        sides.append(group.finite(group.settled(self.evaluate(side))))
                return group.select(condition, *sides)
            case ast.Subscript():
                owner, indices = self.subscript(node)
                if isinstance(owner, ArrayValue):
                    return self.loop.elements.get(owner, indices)
                if isinstance(owner, Compound) and owner.maker is None and len(indices) == 1:
                    with contextlib.suppress(IndexError, TypeError):
                        return owner.items[known(indices[0])]  # type: ignore[no-any-return]
            case ast.Call(function, arguments, []):
                return self.call(node, self.evaluate(function), [group.settled(self.evaluate(x)) for x in arguments])
        raise Unsupported

    def subscript(self, node: ast.Subscript) -> tuple[Value, list[Value]]:
        """What is indexed and the indices, with `a[i][j]` as `a[i, j]`."""
        is_chained = isinstance(node.value, ast.Subscript)
        owner, indices = self.subscript(node.value) if is_chained else (self.evaluate(node.value), [])  # type: ignore[arg-type]
        if indices and not isinstance(owner, ArrayValue):
            raise Unsupported
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return owner, [*indices, *[self.group.settled(self.evaluate(each)) for each in items]]

    def condition(self, node: ast.expr) -> str:
        group = self.group
        match node:
            case ast.BoolOp(op, [first, *others]):
                is_and, mask = isinstance(op, ast.And), self.condition(first)
                with group.under(group.both(group.mask, mask if is_and else group.opposite(mask))):
                    rest = self.condition(ast.BoolOp(op, others) if others[1:] else others[0])
                return self.f.op("and" if is_and else "or", mask, rest, group.flags)
            case ast.Compare(left, [op, *ops], [middle, *rest]) if ops:
                return self.condition(
                    ast.BoolOp(ast.And(), [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)])
                )
        return group.truth(self.evaluate(node))

    def call(self, node: ast.Call, callee: Value, arguments: list[Value]) -> Value:
        e, group = self.e, self.group
        e.frame.node = node
        if not isinstance(callee, Constant):
            return self.helper(node, callee, arguments)
        function, first = callee.value, (*arguments, None)[0]
        if function is len and isinstance(first, ArrayValue) and len(arguments) == 1:
            return conversions.call(e, len, arguments, {})
        for each in arguments:
            class_of(each)
        if not any([isinstance(each, Vector) for each in arguments]):
            return group.number(conversions.call(e, function, arguments, {}))
        if function is abs and len(arguments) == 1:
            return group.operate("absolute", *arguments)
        if (function is min or function is max) and len(arguments) == 2:
            beats = group.truth(group.operate("less" if function is min else "greater", *arguments[::-1]))
            return group.select(beats, *arguments[::-1])
        if isinstance(first, Vector) and len(arguments) == 1 and first.dtype.kind == "f":
            if function is math.sqrt or function is np.sqrt:
                cls = float if function is math.sqrt else first.dtype.type
                return Vector(cls, group.lanes.intrinsic("sqrt", NUMBERS[cls], group.convert(first, cls).x))
            if function is int or function is float:
                return group.convert(first, function)
        if any([getattr(each, "is_either", False) for each in arguments]) and not _ignores_class(function, arguments):
            raise Unsupported
        return group.by_lane(lambda *x: conversions.call(e, function, list(x), {}), arguments)

    def helper(self, node: ast.Call, callee: Value, arguments: list[Value]) -> Value:
        e, caller = self.e, self.e.frame
        if len(self.path) == _DEEPEST_CALL:
            raise Unsupported
        scope, given = helpers.bind_plainly(e, callee, arguments)
        e.frame = Frame(scope, (*caller.key, node, "lanes"), caller, is_pure=True)
        body = _Body(self.loop, scope.source.body, given, (*self.path, node))
        if not isinstance(last := (ast.Pass(), *scope.source.body)[-1], ast.Return) or not last.value:
            raise Unsupported
        with self.group.under(self.group.mask):
            body.block(scope.source.body[:-1])
            result = body.evaluate(last.value)
            if has_other_returns := _RESULT in body.variables:
                body.assign(_RESULT, result)
        e.frame = caller
        return body.read(_RESULT) if has_other_returns else result

    # Statements

    def block(self, statements: Sequence[ast.stmt]) -> None:
        """Write statements. Afterwards the group's mask lacks the lanes that have jumped."""
        group = self.group
        for statement in statements:
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                continue
            self.e.cost += 2
            self.statement(statement)
            self.e.check_risks()
            if any([isinstance(each, ast.Break | ast.Continue | ast.Return) for each in trees.walk([statement])]):
                for variable in [self.returned, *(self.jumps[-1] if self.jumps else ())]:
                    group.mask = group.both(group.mask, group.opposite(self.f.get(variable, group.flags)))

    def store(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                return self.assign(name, value)
            case ast.Tuple(targets) if isinstance(value, Compound) and len(value.items) == len(targets):
                for each, item in zip(targets, value.items, strict=True):
                    self.store(each, item)
                return None
            case ast.Subscript():
                owner, indices = self.subscript(target)
                if isinstance(owner, ArrayValue):
                    return self.loop.elements.put(owner, indices, value)
        raise Unsupported

    def statement(self, node: ast.stmt) -> None:
        f, group = self.f, self.group
        match node:
            case ast.Pass():
                pass
            case ast.Assign([target], value):
                self.store(target, self.evaluate(value))
            case ast.AugAssign(target, op, value):
                old = self.evaluate(target)
                self.store(target, group.operate(expressions.OPERATORS[type(op)], old, self.evaluate(value)))
            case ast.If(test, body, orelse):
                condition = self.condition(test)
                self.e.check_risks()
                for mask, side in ((condition, body), (group.opposite(condition), orelse)):
                    is_brief = all([isinstance(each, ast.Break | ast.Continue) for each in side])
                    own = group.both(group.mask, mask)
                    with group.under(own), contextlib.nullcontext() if is_brief else f.when(group.has_any(own)):
                        self.block(side)
            case ast.For():
                self.inner_loop(node)
            case ast.Continue() | ast.Break():
                group.update(self.jumps[-1][isinstance(node, ast.Break)], "or", group.mask)
            case ast.Return(ast.expr() as value):
                self.assign(_RESULT, self.evaluate(value))
                group.update(self.returned, "or", group.mask)
            case ast.Delete(targets) if all([getattr(each, "id", "").startswith(trees.HIDDEN) for each in targets]):
                pass
            case _:
                raise Unsupported

    def _range(self, node: ast.For) -> tuple[str, str, str]:
        """The start, the step and the count of an inner loop, which must be the same for every lane."""
        if normalising.is_while(node):
            return "0", "1", str(2**62)
        match node.iter:
            case ast.Call(function, arguments, []) if (
                known(self.evaluate(function)) is range and 0 < len(arguments) < 4
            ):
                bounds = [scalars.index(self.e, self.evaluate(each)) for each in arguments]
                start, stop, step = ("0", *bounds, "1") if len(bounds) == 1 else (*bounds, "1")[:3]
                self.e.check(self.f.test("ne", step, 0), "a step of zero")
                return start, step, sequences.range_length(self.e, start, stop, step)
        raise Unsupported

    def inner_loop(self, node: ast.For) -> None:
        assert isinstance(node.target, ast.Name)
        e, f, group, (start, step, count) = self.e, self.f, self.group, self._range(node)
        e.check_risks()
        counter, known_before, head, body, after = f.variable(), f.known, f.fresh(), f.fresh(), f.fresh()
        skipped, broken, cost, e.cost = self.mask_variable(), self.mask_variable(), e.cost, 1
        f.set(counter, 0)
        f.start(head, dict(known_before))
        turn, mask = f.get(counter), group.mask
        if independence.jumps(node.body) & {ast.Break, ast.Return}:
            for variable in (broken, self.returned):
                mask = group.both(mask, group.opposite(f.get(variable, group.flags)))
        f.branch(f.all(f.test("ult", turn, count), "true" if mask == group.mask else group.has_any(mask)), body, after)
        f.start(body, f.known)
        f.set(skipped, "zeroinitializer", group.flags)
        self.jumps.append((skipped, broken))
        with group.under(mask):
            self.assign(node.target.id, Number(int, [f.add(start, f.mul(turn, step))]))
            self.block(node.body)
        self.jumps.pop()
        f.set(e.fuel, fuel := f.sub(f.get(e.fuel), 4 * e.cost))
        e.check(f.test("sgt", fuel, -_MOST_WORK), "the turns are long")
        if normalising.is_while(node):  # a bad lane might never end
            self.loop.require_good()
        f.set(counter, f.add(turn, 1))
        f.jump(head)
        f.start(after, known_before)
        e.cost = cost


def _is_counter_assigned(loop: ast.For) -> bool:
    """Whether a loop's body assigns the loop's own variable, as an inner loop with the same one does."""
    return getattr(loop.target, "id", "") in trees.assigned_names(trees.walk(loop.body))


def _are_alike(first: type, second: type) -> bool:
    return {first, second} in ({float, np.float64}, {bool, np.bool})


def _holds(cls: type, number: Any) -> bool:
    """Whether a literal is exactly a number of this class, and stays one in any other."""
    if type(number) not in (int, float) or not abs(number) < 128 or number * 4 != int(number * 4):
        return False
    return NUMBERS[cls].kind == "f" or (NUMBERS[cls].kind in "iu" and type(number) is int and number >= 0)


def _ignores_class(function: Any, arguments: Sequence[Any]) -> bool:
    """Whether a function gives the same for Python's floats as for NumPy's."""
    is_numeric = type(function) is np.ufunc or getattr(function, "__module__", "") == "math"
    return is_numeric and all([each.dtype.char == "d" for each in arguments])


class VectorLoop:
    """A loop whose turns may run in vectors. Make it before the loop, and `offer` the turns at its head."""

    group: Group
    elements: Elements

    def __init__(self, e: Emitter, first_turn: str) -> None:
        self.e, self.next_turn, self.wait = e, e.f.variable(), e.f.variable()
        self.forms: dict[tuple[Any, str], _Form] = {}
        self.outside: dict[tuple[Any, str], Value] = {}
        self.size = 0
        e.f.set(self.next_turn, first_turn)
        e.f.set(self.wait, 16)

    def require_good(self) -> None:
        self.e.check_risks()
        self.e.check(
            self.e.f.negate(self.group.has_any(self.e.f.get(self.group.bad, self.group.flags))), "a lane is bad"
        )

    def offer(self, node: ast.For, walk: Compound, counter: str, stop: str, pause_at: str | None) -> bool:
        """Write the code that runs turns from `counter` on and moves it. It stops once it is past `pause_at`."""
        e, draft = self.e, self.e.draft
        saved = e.is_isolated, e.fallback, e.frame.is_pure, e.cost, draft.gain, draft.python_uses, draft.size, e.frame
        try:
            while walk.items[2].parts[0] == "1":
                with contextlib.suppress(_Retry), self._attempt():
                    self._write(node, walk.items[0].parts[0], counter, stop, pause_at)
                    return True
        except (Unsupported, Stop, NeedsPython):
            pass
        finally:
            e.is_isolated, e.fallback, saved[-1].is_pure, e.cost, draft.gain, draft.python_uses, draft.size, e.frame = (
                saved
            )
        return False

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        """As `Emitter.tentatively`, for a retry too."""
        is_retried = False
        try:
            with self.e.tentatively():
                try:
                    yield
                except _Retry:
                    is_retried = True
                    raise Unsupported from None
        except Unsupported:
            if not is_retried:
                raise

    def _write(self, node: ast.For, start: str, counter: str, stop: str, pause_at: str | None) -> None:
        assert isinstance(node.target, ast.Name)
        e, f, nodes, name = self.e, self.e.f, trees.walk(node.body), node.target.id
        width, known_before = max(8, host().vector_bytes // 4), f.known
        head, body, e.fallback, after = (f.fresh() for _ in range(4))
        e.is_isolated, e.frame.is_pure, e.cost, self.size, self.outside = True, True, 1, 0, {}
        f.branch(f.test("uge", f.get(counter), f.get(self.next_turn)), head, after)
        f.start(head, dict(known_before))
        # The last vector is moved back to end with the loop, and its lanes for turns that are done are idle.
        next_turn = f.get(counter)
        turn, left = f.least(next_turn, f.sub(stop, width)), f.sub(stop, next_turn)
        goes_on = [f.test("sge", x, least) for x, least in ((left, _FEWEST_TURNS), (turn, 0), (f.get(e.fuel), 0))]
        f.branch(f.all(*goes_on, f.test("ult", next_turn, f.get(pause_at)) if pause_at else "true"), body, after)
        f.start(body, f.known)
        group = self.group = Group(e, width)
        bits = f.convert("trunc", f.op("shl", -1, f.sub(next_turn, turn)), "i64", f"i{width}")
        group.mask, self.elements = f.pure(f"bitcast i{width} {bits} to {group.flags}"), Elements(group)
        own = _Body(self, node.body, {name: group.counting(f.add(start, turn))}, ())
        own.jumps.append((own.mask_variable(), own.mask_variable()))
        for each in nodes:  # one value for each name, so that equal subscripts have equal addresses
            if isinstance(each, ast.expr) and independence.is_chain(each) and each not in e.overrides:
                is_indexed = any([each in trees.walk([x]) for x in nodes if isinstance(x, ast.Subscript)])
                if is_indexed and own.names.isdisjoint(trees.free_names(each)):
                    self.outside[(), ast.unparse(each)] = own.outside(each)
        for each in [x for x in nodes if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store)]:
            if not trees.free_names(each) & own.names <= {name} or any(map(_reads_memory, trees.walk([each.slice]))):
                raise Unsupported
            array, indices = own.subscript(each)
            if not isinstance(array, ArrayValue):
                raise Unsupported
            self.elements.declare(array, indices)
        own.block(node.body)
        if self.group.operations < _LEAST_RATIO * self.group.by_lanes:
            raise Unsupported
        self.require_good()
        self.elements.commit()
        f.set(counter, f.add(turn, width))
        f.set(e.fuel, f.sub(f.get(e.fuel), 4 * e.cost))
        f.set(self.wait, width)
        f.jump(head)
        f.start(e.fallback)
        wait = f.get(self.wait)
        f.set(self.next_turn, f.add(f.get(counter), wait))
        f.set(self.wait, f.least(f.mul(wait, 2), 1 << 40))
        f.start(after, known_before)


def _reads_memory(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript | ast.Call)
