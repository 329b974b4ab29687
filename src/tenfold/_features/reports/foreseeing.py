"""Following a call without running it, to find the traces and regions that it would have.

The recorder interprets each statement, and only our own cells take the results. An array that would be computed gets a
stand-in of its shape and dtype. A variable that the recorder cannot follow is unknown until it is assigned again.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from tenfold._compiler import FUSED, as_written, cursors
from tenfold._compiler.cursors import FOREVER
from tenfold._compiler.frontend import normalising, rewriting, trees
from tenfold._compiler.frontend.source import Unreadable, source_of
from tenfold._compiler.ownership import is_helper, package_of
from tenfold._compiler.tiers.resuming import contents, fill
from tenfold._features.fuse import choosing, decisions, dispatching, recording, starts
from tenfold._features.fuse.signatures import LARGE
from tenfold._features.fuse.statements import Statement, Statements
from tenfold._features.fuse.versions import may_begin_trace
from tenfold._features.reports.drafting import drafted, line_of
from tenfold._features.reports.explanations import LOOP, Region, Trace
from tenfold._tracing import traces, values
from tenfold._tracing.interpreter.operators import truth
from tenfold._tracing.interpreter.statements import Jump
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import ABSENT, Break

_DEEPEST = 6  # the most nested calls that are followed
_UNKNOWN = cursors.Marker("UNKNOWN")


@dataclass
class Foresight:
    """What has been found so far."""

    regions: list[Region] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unknowns: list[str] = field(default_factory=list)
    large_statements: int = 0  # how many have worked on large arrays, fused or not


def unwrapped(callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The plain function that a call reaches, or None, with its arguments and keywords."""
    for _ in range(_DEEPEST * 2):
        cls = type(callee)
        if cls is FunctionType and callee not in FUSED:
            return as_written(callee), arguments, keywords
        if cls is FunctionType or cls is staticmethod:
            callee = callee.__wrapped__
        elif cls is MethodType:
            callee, arguments = callee.__func__, (callee.__self__, *arguments)
        elif cls is functools.partial:
            callee, arguments, keywords = callee.func, (*callee.args, *arguments), callee.keywords | keywords
        elif (
            type(member := next((vars(x)["__call__"] for x in cls.__mro__ if "__call__" in vars(x)), 0)) is FunctionType
        ):
            callee, arguments = member, (callee, *arguments)
        else:
            break
    return None, arguments, keywords


def _concrete(value: Any) -> Any:
    """The object that a value of the recorder's stands for, or a stand-in. Raises `Break` if there is none."""

    def leaf(each: Any) -> Any:
        match each:
            case values.Ref(found) | values.TracedArray(real=values.Ref(found)):
                return found
            case values.TracedArray(tensor):
                made = (np.ones if tensor.size < LARGE else np.zeros)(
                    tensor.shape, tensor.dtype
                )  # zeros take no memory
                return made[()] if tensor._is_scalar else made
            case values.BoundFunction(function, owner):
                return MethodType(leaf(function), leaf(owner))
        if type(each) in values.ATOMS or values.is_unique(each) or isinstance(each, np.dtype):
            return each
        raise Break("it makes an object")

    return values.mapped(leaf, value)


class Call:
    """One call that is being followed. Making one may raise `Unreadable`, or `TypeError` for bad arguments."""

    def __init__(self, found: Foresight, function: FunctionType, arguments: Any, keywords: dict[str, Any]) -> None:
        self.found, self.function, self.source = found, function, source_of(function)
        binding = rewriting.instantiate(rewriting.binding_code(self.source), function, {})
        binding.__defaults__, binding.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        self.parameters = binding(*arguments, **keywords)
        self.statements = Statements(self.source)
        self.cells = {name: CellType() for name in self.statements.variables}
        for name, value in zip(self.source.parameters, self.parameters, strict=True):
            self.cells[name].cell_contents = value
        self.unknown: set[str] = set()
        self.guessed: set[str] = set()  # the variables whose types and shapes are known, but not their values
        self.turns, self.is_in_loop, self.is_among_loops = 1.0, False, False
        self.callers: tuple[Any, ...] = ()

    def follow(self) -> None:
        found = self.found
        regions, large, unknowns = len(found.regions), found.large_statements, len(found.unknowns)
        notes = len(found.notes)
        self._block(self.statements.body)
        # With no use for traces, the call goes to the compiler, which gains little from statements on large arrays.
        if found.large_statements == large and len(found.notes) == notes:
            whole, is_unsure = drafted(self.source, None, (self.function, *self.parameters))
            if whole.is_native and not is_unsure:
                del found.unknowns[unknowns:]
            if whole.is_native:
                del found.regions[regions:]
            if whole.is_native or (len(found.regions) == regions and not self.callers):
                self._add(whole, is_unsure)

    def _add(self, region: Region, is_unsure: bool) -> None:
        self.found.regions.append(region)
        if is_unsure:
            self.found.unknowns.append(
                f"{region.source}: the types of some values here are learnt as it runs, so operations on them may be "
                "native although they are listed as Python's"
            )

    def _arrival(self) -> decisions.Arrival:
        cells = tuple(self.cells.values())
        return decisions.Arrival(self.statements, cells, self.function, self.turns, self.is_among_loops, True)

    def _interpret(self, action: Callable[[Recorder], Any]) -> Any:
        with traces.recording(choosing.rules(False), package_of(self.function)) as r:
            r.frame = recording.frame_of(self._arrival(), [])
            return action(r)

    def _value(self, node: ast.expr) -> Any:
        try:
            return self._interpret(lambda r: _concrete(r.evaluate(node)))
        except (Break, MemoryError):
            return _UNKNOWN

    def _assign(self, name: str, value: Any, is_guessed: bool) -> None:
        if name in self.cells:
            self.cells[name] = CellType()
            if value is not _UNKNOWN and value is not ABSENT:
                fill(self.cells[name], value)
            (self.unknown.add if value is _UNKNOWN else self.unknown.discard)(name)
            (self.guessed.add if is_guessed else self.guessed.discard)(name)

    # Statements

    def _block(self, block: list[Statement]) -> bool:
        """Follow some statements, and say whether control reaches their end."""
        end = 0
        for statement in block:
            node = statement.node
            if statement.number >= end and may_begin_trace(statement):
                end = self._trace(statement)
            if statement.number < end or not statement.blocks:
                self._step(statement, is_traced=statement.number < end)
            elif isinstance(node, ast.For):
                self._loop(statement, node)
            elif isinstance(node, ast.If):
                if not self._branch(statement, node):
                    return False
            else:
                for name in trees.assigned_names(trees.walk(getattr(node, "items", []))):
                    self._assign(name, _UNKNOWN, True)
                for inner in statement.blocks[:1] + statement.blocks[1:][-2:]:  # all but a `try`'s handlers
                    self._block(inner)
            if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
                return False
        return True

    def _trace(self, statement: Statement) -> int:
        """Record from a statement as `fuse` would, and give the number of the first statement after its trace."""
        decision = starts.TraceStart(statement).record(self._arrival())
        if decision is None or decision.trace is None:
            return 0
        self.found.large_statements += 1
        if replay := decision.trace.replay:
            plan = replay.routine.plan if replay.is_native else replay.graph.plan
            self.found.traces.append(Trace(decision.line, plan, self.is_in_loop, bool(decision.price)))
        return decision.end

    def _step(self, statement: Statement, is_traced: bool) -> None:
        """Give the variables what a statement would assign to them."""
        node, line, found = statement.node, line_of(self.source, statement.node), self.found
        nodes = trees.walk([node])
        is_guessed = not self.guessed.isdisjoint([each.id for each in nodes if isinstance(each, ast.Name)])

        def interpret(r: Recorder) -> None:
            with contextlib.suppress(Jump):
                r.block([node])
            if r.large_operations and r.numpy_seconds and not is_traced and r.inputs:
                found.notes.append(f"{line}: NumPy runs this, since kernels would not save enough")
            for name, value in r.frame.variables.items():
                try:
                    made = value if value is ABSENT else _concrete(value)
                except (Break, MemoryError):
                    made = _UNKNOWN
                self._assign(name, made, is_guessed or bool(r.large_operations))
            for name in trees.assigned_names(nodes) & self.source.shared:
                self._assign(name, _UNKNOWN, True)
            if r.written or r.effects:  # which are not made, so what the statement names may be out of date
                self.guessed |= statement.reads

        try:
            self._interpret(interpret)
        except Break as why:
            if not self._enter_helper(node, is_guessed):
                self._give_up(statement, str(why))
            for name in trees.assigned_names(nodes):
                self._assign(name, _UNKNOWN, True)
            self.guessed |= statement.reads

    def _give_up(self, statement: Statement, why: str) -> None:
        line = line_of(self.source, statement.node)
        held = [contents(self.cells[name]) for name in statement.reads & self.cells.keys()]
        if missing := statement.reads & self.unknown:
            if may_begin_trace(statement):
                self.found.unknowns.append(f"{line}: whether this is fused depends on {_listed(missing)}")
        elif any([type(each) is np.ndarray and each.size >= LARGE for each in held]):
            self.found.notes.append(f"{line}: this is not fused, since {why}")

    def _enter_helper(self, node: ast.stmt, is_guessed: bool) -> bool:
        """Follow the call that a statement makes, if it is of a helper, and say whether it was."""
        call = getattr(node, "value", None)
        if not isinstance(call, ast.Call) or len(self.callers) >= _DEEPEST:
            return False
        callee, line = self._value(call.func), line_of(self.source, node)
        arguments, keywords = [*map(self._value, call.args)], {x.arg or "": self._value(x.value) for x in call.keywords}
        function, given, named = unwrapped(callee, tuple(arguments), keywords)
        if function is None or not is_helper(function, package_of(self.function)):
            return False
        if "" in keywords or any([each is _UNKNOWN for each in (*arguments, *keywords.values())]):
            self.found.unknowns.append(f"{line}: what {function.__qualname__} does depends on its arguments")
        elif function.__code__ not in (callers := (*self.callers, self.function.__code__)):
            try:
                inner = Call(self.found, function, given, named)
            except Unreadable as why:
                self.found.notes.append(f"{line}: Python runs {function.__qualname__}, since {why}")
            except TypeError as error:
                self.found.notes.append(f"{line}: this would raise TypeError: {error}")
            else:
                inner.callers, inner.turns, inner.is_in_loop = callers, self.turns, self.is_in_loop
                inner.is_among_loops = self.is_among_loops or bool(self.source.loops)
                inner.guessed = {*inner.source.parameters} if is_guessed else set()
                inner.follow()
        return True

    def _branch(self, statement: Statement, node: ast.If) -> bool:
        if self.guessed.isdisjoint(statement.reads):
            try:
                is_true = self._interpret(lambda r: truth(r, r.evaluate(node.test)))
            except Break:
                pass
            else:
                return self._block(statement.blocks[not is_true])
        traces_before, before = len(self.found.traces), (self.cells, self.unknown, self.guessed)
        ends = []
        for block in statement.blocks:
            self.cells, self.unknown, self.guessed = dict(before[0]), set(before[1]), set(before[2])
            ends += [(self.cells, self.unknown, self.guessed)] if self._block(block) else []
        self.cells, self.unknown, self.guessed = ends[0] if ends else before
        self.guessed |= trees.assigned_names(trees.walk([node]))
        if len(self.found.traces) > traces_before:
            self.found.unknowns.append(f"{line_of(self.source, node)}: which branch is taken, so both are shown")
        return bool(ends)

    # Loops

    def _walk(self, node: ast.expr) -> Any:
        """What a loop iterates over, if it can be looked into without using it up or running the user's code."""
        if isinstance(node, ast.Call) and not node.keywords:
            function = self._value(node.func)
            if any([function is each for each in (zip, enumerate, reversed, np.ndindex)]):
                parts = [self._value(x) if function is np.ndindex else self._walk(x) for x in node.args]
                if all([cursors.is_sized(each) or type(each) is int for each in parts]):
                    with contextlib.suppress(TypeError, ValueError):
                        return cursors.describe(function, *parts)
                return _UNKNOWN
        return self._value(node)

    def _bind(self, target: ast.expr, item: Any) -> None:
        if isinstance(target, ast.Name):
            self._assign(target.id, item, True)
        elif isinstance(target, ast.Tuple | ast.List):
            fits = cursors.is_sequence(item) and len(item) == len(target.elts)
            for at, each in enumerate(target.elts):
                self._bind(each, item[at] if fits else _UNKNOWN)

    def _loop(self, statement: Statement, node: ast.For) -> None:
        """Follow a loop's first turn. If that has no use for traces, the loop is the compiler's."""
        found, line = self.found, line_of(self.source, node)
        walk = FOREVER if normalising.is_while(node) else self._walk(node.iter)
        is_sized, length = cursors.is_sized(walk), cursors.length(walk)
        missing = self.unknown & {
            x for each in self.statements.all[statement.number : statement.end] for x in each.reads
        }
        shared, cells = self.source.shared, [(name, self.cells[name]) for name in self.source.variables]
        inputs = [self.function, *[cell if name in shared else contents(cell) for name, cell in cells], 0]
        counts, outer = (len(found.regions), len(found.notes), len(found.unknowns)), (self.turns, self.is_in_loop)
        large = found.large_statements
        self.turns, self.is_in_loop = self.turns * (length or dispatching.UNKNOWN_TURNS), True
        self.guessed |= self.source.assigned_in[node]
        self._bind(node.target, next(cursors.iterator_at(walk, 0), _UNKNOWN) if is_sized else _UNKNOWN)
        self._block(statement.blocks[0])
        self.turns, self.is_in_loop = outer
        self.guessed |= self.source.assigned_in[node]
        if found.large_statements > large:
            return
        if missing or not (is_sized or walk is FOREVER):
            reason = f"that depends on {_listed(missing) if missing else 'what it iterates over'}"
            region, is_unsure = Region(line, LOOP, None, reason), False
        else:
            cursors.flatten(walk, inputs)
            region, is_unsure = drafted(self.source, node, inputs, walk)
        if region.is_native:
            del found.regions[counts[0] :], found.notes[counts[1] :], found.unknowns[counts[2] :]
        inner = found.regions[counts[0] :]
        del found.regions[counts[0] :]
        self._add(region, is_unsure)
        found.regions += inner


def _listed(names: Any) -> str:
    """Some unknown variables. Those that hold the split-off parts of a statement have no names that the user knows."""
    own = sorted([f"`{name}`" for name in names if not name.startswith(trees.HIDDEN)])
    return f"the value of {' and '.join(own)}" if own else "what a call returns"
