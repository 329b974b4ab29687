"""The state of a region while it is being written: its frames, the current operation, and its exits.

Two rules keep an exit exact. Every check comes before its statement's store. And before anything with an effect, the
operands that are still waiting are saved, as its result is afterwards, so that Python repeats only pure work.
"""

from __future__ import annotations

import ast
import contextlib
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tenfold._compiler.cursors import UNBOUND
from tenfold._compiler.emit.core.values import NONE, ArrayValue, Lazy, Number, Object, Unsupported, Value, register_type
from tenfold._compiler.emit.core.watches import Watches
from tenfold._compiler.frontend.exits import Exit, Feedback, ResumePoint, Scope
from tenfold._compiler.frontend.kinds import ValueKind, tag_of
from tenfold._compiler.frontend.observing import Observer
from tenfold._compiler.frontend.rewriting import Moment
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.native import ir, layout

Handler = TypeVar("Handler", bound=Callable[..., Any])
# The kinds that each variable may hold at some point in the code. A missing variable is unbound.
Kinds: TypeAlias = dict[Hashable, frozenset[ValueKind]]

NOTHING: frozenset[ValueKind] = frozenset([UNBOUND])
# In the units of `Draft.gain`. An exit really costs more, but a region that keeps exiting is also dropped as it runs.
_EXIT_COST = 20
# The run-time library's functions that a task may call. They touch no Python object.
_ISOLATED = frozenset(
    """accumulate allocate allocate_vector apply_mask apply_offsets assign call_loop clear drain empty evaluate
    has_errors index_offsets is_new_error multiply new_view pause reduce""".split()  # noqa: SIM905
)
_FREEING = frozenset(("publish", "replace_entry", "replace_item", "set_attribute"))
LAST_STORE = "last store"  # in `Emitter.current`, the address and the value of an element that was just stored
SETTLED = "settled"  # is in `Emitter.current` unless an object may have been freed since the watches were checked
TURNS_OF_A_LOOP = 8  # the turns assumed for a loop, to weigh a gain inside it against a loss outside it


def merge(states: Sequence[Kinds]) -> Kinds:
    """The kinds that each variable may hold where paths with these states meet."""
    keys = {key: None for state in states for key in state}
    merged = dict(states[0])
    for state in states[1:]:
        for key in keys:
            if merged.get(key) is not state.get(key):
                merged[key] = merged.get(key, NOTHING) | state.get(key, NOTHING)
    return merged


class Unprofitable(Exception):
    """The message says why the region stays in Python."""


class Stop(Exception):
    """Python must run this whole statement. The message says why."""


class NeedsPython(Exception):
    """Code that must run without Python, on another thread or for several turns at once, would need it."""


class TooCostly(Exception):
    """Compiling would not pay yet."""


class Risk(NamedTuple):
    """An operation on NumPy's real scalars that has not been checked for errors yet."""

    result: Number
    operands: list[Number]
    passed_on: list[Number]  # the operands whose infinities and NaNs would show in the result


class Knowledge:
    """What one pass over a region leaves for the next. Passes repeat until none of it grows."""

    def __init__(self, volatile: set[str], observer: Observer | None, adopt: Callable[[Any], Any]) -> None:
        self.volatile = volatile  # the outside names that are read at each use
        self.steady: set[str] = set()  # the names that are watched
        self.is_probed = False  # if it was probed, code that `FunctionSource.seen` lacks has never run
        self.is_forced = False  # whether loops go to the pool however little work they have
        self.is_thorough = False  # whether to write the versions of loops and kernels that only long runs repay
        self.deadline = math.inf  # when to give up writing the region, by `time.perf_counter`
        self.observer = observer
        self.adopt = adopt  # given a package, gives the function that turns its helpers into their cold versions
        self.watches = Watches()
        # For each function that is known only by its code, one like it to watch.
        self.stand_ins: dict[ValueKind, Any] = {}
        self.cells: dict[str, int] = {}  # the watch of each shared variable's cell
        self.heads: dict[Hashable, Kinds] = {}  # the variables' kinds at the head of each loop
        self.results: dict[Hashable, set[ValueKind]] = {}  # the kinds that recursive functions and comprehensions give
        self.has_grown = False  # whether this pass has learnt something, so that another is needed
        self._numbers: dict[ValueKind, int] = {}
        self._borrowed: list[list[Any]] = []

    def hold_samples(self, samples: Iterable[Any]) -> list[Any]:
        """Copy the user's objects into a list that `forget_samples` will empty."""
        self._borrowed.append(listed := list(samples))
        return listed

    def forget_samples(self) -> None:
        """Drop the user's objects. The emitter's garbage has cycles, and must not keep the user's arrays alive."""
        for samples in self._borrowed:
            samples.clear()
        for row in self.watches.rows:
            row.sample = None

    def forget_watches(self) -> None:
        """Drop the watches, and everything that refers to them by number."""
        self.forget_samples()
        self.watches, self.steady, self.cells, self.heads, self.results = Watches(), set(), {}, {}, {}

    def number(self, kind: ValueKind) -> int:
        """The integer that stands for a kind at run time, as in `Union.which`."""
        return self._numbers.setdefault(kind, len(self._numbers))

    def in_order(self, kinds: Any) -> list[ValueKind]:
        """Sort kinds in an order that is the same in every process, so that the LLVM text is too."""
        if len(kinds) == 1:
            return [*kinds]
        return sorted(kinds, key=lambda kind: (tag_of(kind), self._numbers.get(kind, -1), repr(kind)))

    def learn_result(self, key: Hashable, kinds: set[ValueKind]) -> None:
        known = self.results.setdefault(key, set())
        self.has_grown |= not kinds <= known
        known |= kinds


class Draft:
    """What one pass over a region writes. Only the last pass's draft is compiled."""

    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self.module = ir.Module()
        self.exits: list[Exit] = [Exit([], None)]  # number 0 is no exit
        self.lines: dict[str, set[str]] = {}  # by "file:line", notes on what is left to Python there
        self.functions: dict[Hashable, str] = {}  # the symbols of kernels and recursive helpers
        self.gain = 0.0  # a rough estimate of the time saved, in units of one operation in Python
        self.is_observing = False  # whether the code records the kinds of some values as it runs
        self.kernels: dict[str, Callable[..., None]] = {}  # the writer of each kernel, for after the last pass
        self.sources: set[FunctionSource] = set()
        self.is_recursive = False
        self.has_native_loop = False  # whether any loop needs no Python, so that thorough code may be faster
        self.python_uses = 0  # how many operations so far have needed Python
        self.safe_tests: set[ast.AST] = set()  # uses of `is` on what is neither a number nor a tuple
        self.watch_table: Any = None
        self.size = 0  # how many syntax nodes have been inlined


@dataclass(eq=False)
class Frame:
    """The state of writing one body: the region's own, an inlined helper's, or a comprehension's."""

    scope: Scope
    key: tuple[Any, ...]  # tells this frame from others. A variable's key is this and its name.
    parent: Frame | None
    is_pure: bool = False  # effects are forbidden, as in a comprehension where an exit restarts the enclosing statement
    own_names: set[str] | None = None  # a comprehension's own variables. Its other names are its parent's.
    fixed: dict[str, Value | Callable[[], Value]] = field(default_factory=dict)  # variables that are never reassigned
    samples: dict[str, list[Any]] = field(default_factory=dict)  # objects that each variable has held
    statement: ast.stmt = field(default_factory=ast.Pass)
    serial: str = ""  # tells this copy of the statement from others, since it may be written more than once
    moment: Moment = "before"
    node: ast.AST | None = None  # the current operation
    pending: list[tuple[ast.AST, Value]] = field(default_factory=list)  # operands that wait for their operation
    consumed: int = 0  # how many of the last pending operands belong to the current operation
    saved: list[tuple[ast.AST, int]] = field(default_factory=list)  # the nodes whose values are saved, and their slots
    scratch: list[int] = field(default_factory=list)  # slots to empty when the statement ends
    loops: list[tuple[Any, Any]] = field(default_factory=list)  # where `continue` and `break` go
    on_return: Callable[[Value], None] | None = None
    function: Object | None = None  # the function object, if it is known only by its code and not watched

    @property
    def source(self) -> FunctionSource:
        return self.scope.source


class Emitter:
    """Writes one native function: a region, or a recursive helper that it calls."""

    # The writer for each class of syntax node. The decorators `expression` and `statement` fill these.
    expressions: dict[type, Callable[[Emitter, Any], Value]] = {}  # noqa: RUF012
    statements: dict[type, Callable[[Emitter, Any], None]] = {}  # noqa: RUF012
    side_by_side: Any  # see `parallel.offers`

    def __init__(self, draft: Draft, f: ir.Function, run: str, frame: Frame) -> None:
        self.draft, self.knowledge, self.watches = draft, draft.knowledge, draft.knowledge.watches
        self.f, self.run, self.frame = f, run, frame
        self.kinds: Kinds = {}
        self.current: dict[Hashable, Value] = {SETTLED: NONE}  # the variables whose values are known, and need no load
        self.non_negative: set[str] = set()  # the words that are known to be at least 0
        self.variables: dict[Hashable, Any] = {}
        self.watched: dict[int, Value] = {}  # the value of each watch that has been loaded on entry
        # Given a variable's name, this loads its input on entry and gives its kinds.
        self.inputs: Callable[[str], frozenset[ValueKind]] | None = None
        self.slots = "%slots"
        self.slot_count = 0
        self.free_slots: list[int] = []
        self.owning_slots: set[int] = set()  # the scratch slots that may hold a reference to release
        self.risks: list[Risk] = []
        self.forced: list[Lazy] = []  # the lazy arrays that have been computed, so that `tentatively` can undo that
        # Whether this statement has temporaries to release, and whether any slot may ever hold a reference.
        self.has_temporaries = self.may_own = False
        self.is_in_errstate = False  # inside `with np.errstate`, whose settings a callout would not see
        self.weight = 1.0  # an estimate of how many times the current code runs, which scales each gain
        self.fuel, self.exit_number = f.variable(), f.variable()  # fuel is the work left until the next pause
        self.cost = 0  # the constant work so far in this turn, which is taken from the fuel when the turn ends
        self.exit_labels: dict[Hashable, tuple[str, int]] = {}
        self.exit_kinds: dict[int, Kinds] = {}  # the variables' kinds at each exit, by its number
        self.stored_tags: set[int] = set()  # the variable slots whose tags must be stored at run time (see `tags`)
        self.entry: list[str] = []  # the lines that run once, before the body
        self.is_isolated = False  # whether the code must do without Python
        self.fallback = ""  # if set, the label to which a failed check goes in place of an exit
        self.late_slots: set[Hashable] = set()  # see `variables.with_late_slots`
        # In thorough code, variables for the address and the value of the last element stored, if that was a double.
        self.last_double = (f.variable(), f.variable("double")) if self.knowledge.is_thorough else None
        f.prologue += [f"store i64 0, ptr {self.last_double[0]}"] if self.last_double else []
        self.shared_loops = 0  # how many loops around this point run on the pool
        # In a task: what stands for some nodes, and for each array that comes from outside, given its watch.
        self.overrides: dict[ast.AST, Callable[[Emitter, Any], Value]] = {}
        self.borrow: Callable[[Value, int], Value] = lambda value, number: value

    # The run-time library

    def call(self, name: str, *arguments: ir.Word) -> str:
        if name not in _ISOLATED:
            self.use_python()
        if name in _FREEING:
            self.current.pop(SETTLED, None)
        self.forget_store()
        return self.f.call(f"tenfold_{name}", *arguments)

    def forget_store(self) -> None:
        """Note that any array may have been written."""
        self.current.pop(LAST_STORE, None)
        if self.last_double:
            self.f.set(self.last_double[0], 0)

    def use_python(self) -> None:
        self.draft.python_uses += 1
        if self.is_isolated:
            raise NeedsPython

    def make(self, name: str, *arguments: ir.Word) -> str:
        """Call a library function that may make temporaries. If it gives 0, exit with the reason that it recorded."""
        self.has_temporaries = True
        result = self.call(name, self.run, *arguments)
        self.check(self.f.test("ne", result, 0), "")
        return result

    def field(self, address: str, name: str, index: int = 0) -> str:
        """Load a word of one of the records in `layout.FIELDS`."""
        return self.f.load(address, layout.FIELDS[name] + 8 * index)

    def is_negative(self, word: str) -> str:
        return "false" if word in self.non_negative else self.f.test("slt", word, 0)

    def hold_gil(self) -> None:
        self.f.store(self.run, layout.RUN["needed"], 1)
        with self.f.when(self.f.test("ne", self.field(self.run, "thread"), 0), is_rare=True):
            self.call("hold", self.run)

    def spend(self, work: ir.Word) -> None:
        """Count work towards the next pause."""
        if (amount := ir.literal(work)) is not None:
            self.cost += amount
        else:
            self.f.set(self.fuel, self.f.sub(self.f.get(self.fuel), work))

    def gain(self, amount: float) -> None:
        """Add to the estimate of the time that the region saves. A negative amount is a loss."""
        self.draft.gain += amount * self.weight

    def note(self, node: ast.AST, text: str | None = None) -> None:
        """Record for the profile that this node's line is in the region, with an optional remark."""
        notes = self.draft.lines.setdefault(f"{self.frame.source.code.co_filename}:{getattr(node, 'lineno', 0)}", set())
        notes.update([text] if text else [])

    # Slots

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def slot(self, number: int) -> str:
        """The address of a slot."""
        return self.f.add(self.slots, layout.SLOT_BYTES * number)

    def scratch_slot(self, node: ast.AST | None = None, owns: bool = True) -> int:
        """Reserve an empty slot until this statement ends. Given a node, it saves that node's value for an exit."""
        number = self.free_slots.pop() if self.free_slots else self.new_slot()
        self.frame.scratch.append(number)
        self.may_own |= owns
        (self.owning_slots.add if owns else self.owning_slots.discard)(number)
        if node is not None:
            self.frame.saved.append((node, number))
        return number

    def empty_slot(self, number: int, owns: bool) -> None:
        if owns:
            self.call("empty", self.run, self.slot(number))
        else:
            self.f.store(self.slots, layout.SLOT_BYTES * number, layout.EMPTY)

    def begin(self, statement: ast.stmt, moment: Moment = "before") -> None:
        """Start a statement. From here on, an exit resumes Python at this moment of it."""
        frame = self.frame
        frame.statement, frame.moment, frame.node, frame.pending, frame.saved = statement, moment, None, [], []
        frame.consumed, frame.serial = 0, self.f.fresh()

    def finish(self) -> None:
        """End a statement, or the test or the iterable at its head, and release its slots and temporaries."""
        self.check_risks()
        for number in self.frame.scratch:
            self.empty_slot(number, number in self.owning_slots)
        self.free_slots += self.frame.scratch
        self.frame.scratch, self.frame.pending = [], []
        if self.has_temporaries:
            self.call("drain", self.run)
        self.has_temporaries = False

    # Exits

    def exit_label(self, reason: str | None, feedback: Feedback | None = None, is_demotable: bool = True) -> str:
        """The label of an exit from the current point. Checks that would resume in the same way share one."""
        if self.fallback:
            return self.fallback
        frames, frame = [], self.frame
        while frame is not None:
            frames += [] if frame.is_pure else [frame]
            frame = frame.parent  # type: ignore[assignment]
        inner = frames[0]
        key = (inner.key, inner.serial, len(inner.saved), inner.moment, inner.node, reason, feedback and feedback[1])
        if key not in self.exit_labels:
            points = [
                ResumePoint(each.scope, each.statement, each.moment, list(each.saved), each.node) for each in frames
            ]
            self.draft.exits.append(Exit(points, reason, feedback, is_demotable))
            self.exit_labels[key] = self.f.fresh("exit"), len(self.draft.exits) - 1
        label, number = self.exit_labels[key]
        if self.exit_kinds.get(number) != self.kinds:
            self.exit_kinds[number] = merge([self.kinds, self.exit_kinds.get(number, self.kinds)])
        return label

    def check(self, condition: str, reason: str | None, is_demotable: bool = True) -> None:
        """Exit unless the condition holds.

        The `reason` is shown in profiles. It is "" if the run-time library records one, and None if there is none to
        show. An exit `is_demotable` if making the operation a callout would avoid it.
        """
        f = self.f
        if condition != "true" and f"checked {condition}" not in f.known:
            onward = f.fresh()
            f.expect(condition, onward, self.exit_label(reason, None, is_demotable))
            f.start(onward, f.known)
            f.known[f"checked {condition}"] = ""

    def leave(self, reason: str | None, feedback: Feedback | None = None) -> None:
        """Exit unconditionally."""
        self.f.jump(self.exit_label(reason, feedback, False))

    def check_risks(self) -> None:
        """Exit if an operation on NumPy's scalars has made a new infinity or NaN, so that NumPy can report it.

        Sums and products pass these on, so the fast path tests only the results that no later operation has used.
        """
        f, risks, self.risks = self.f, self.risks, []
        absorbed = {each.x for risk in risks for each in risk.passed_on}
        roots = [risk.result for risk in risks if risk.result.x not in absorbed]
        if roots:
            with f.when(f.negate(f.all(*map(self.is_finite, roots))), is_rare=True):
                errors = "0"
                for result, operands, _ in risks:
                    bits = [self._as_double(each) for each in (result, operands[0], operands[-1])]
                    errors = f.op("or", errors, self.call("is_new_error", self.run, *bits))
                self.check(f.test("eq", errors, 0), layout.FLOATING_POINT_ERROR, is_demotable=False)

    def _as_double(self, number: Number) -> str:
        wide = self.f.convert("fpext", number.x, register_type(number.dtype), "double")
        return self.f.convert("bitcast", wide, "double", ir.WORD)

    def is_finite(self, number: Number) -> str:
        """The condition that a number is finite. `x - x` is 0 or NaN, and testing that needs no integer register."""
        f, kind = self.f, register_type(number.dtype)
        zeros = [f.op("fsub", half, half, kind) for half in number.halves]
        return f.pure(f"fcmp ord {kind} {zeros[0]}, {zeros[-1]}")

    # Undoing and moving code

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """If the block raises `Unsupported`, `Stop` or `NeedsPython`, nothing that it wrote remains."""
        f, frame = self.f, self.frame
        code = len(f.lines), f.block, len(f.known), f.known
        state = dict(self.kinds), list(self.risks), list(frame.pending), frame.node, self.weight, self.draft.gain
        forced, depth, current = len(self.forced), len(frame.loops), dict(self.current)
        try:
            yield
        except (Unsupported, Stop, NeedsPython):
            del f.lines[code[0] :], frame.loops[depth:]
            f.block, f.is_open, f.known = code[1], True, code[3]
            while len(f.known) > code[2]:
                f.known.popitem()
            self.frame, self.current = frame, current
            self.kinds, self.risks, frame.pending, frame.node, self.weight, self.draft.gain = state
            while len(self.forced) > forced:
                self.forced.pop().result = None
            raise

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        """Write code that runs before the body."""
        f = self.f
        outer = f.lines, f.block, f.is_open, f.known, self.current
        f.lines, f.is_open, f.known, self.current = self.entry, True, {}, {}
        try:
            yield
        finally:
            f.lines, f.block, f.is_open, f.known, self.current = outer

    # Syntax

    def evaluate(self, node: ast.expr) -> Value:
        """Write an expression. Its value takes the place of its own operands among those that are pending."""
        frame = self.frame
        outer, waiting = frame.node, len(frame.pending)
        frame.node = node
        write = self.overrides.get(node) or self.expressions.get(type(node), self.expressions[ast.expr])
        value = write(self, node)
        frame.node, frame.pending[waiting:], frame.consumed = outer, [(node, value)], 0
        return value

    def block(self, statements: list[ast.stmt]) -> None:
        """Write a list of statements. One that raises `Stop` becomes an exit."""
        for statement in statements:
            if not self.f.is_open:
                break
            if time.perf_counter() > self.knowledge.deadline:
                raise TooCostly
            self.begin(statement)
            self.draft.sources.add(self.frame.source)
            self.cost += 2
            try:
                with self.tentatively():
                    if type(statement) not in self.statements:
                        raise Stop(f"`{ast.unparse(statement).split()[0].rstrip(':')}` is not compiled")
                    self._settle(statement, "before")
                    self.statements[type(statement)](self, statement)
                    self._settle(statement, "after")
                self.note(statement)
            except Stop as why:
                if self.frame.is_pure:
                    raise
                self.begin(statement)
                self.frame.scratch = []
                is_usual = not isinstance(self.frame.source.positions[statement].parent, ast.If)
                self.gain(-_EXIT_COST * (is_usual and not isinstance(statement, ast.Raise)))
                self.leave(str(why))

    def _settle(self, statement: ast.stmt, moment: Moment) -> None:
        """Exit if an object that was freed has run a finaliser, and that has changed a watch."""
        may_exit = self.f.is_open and not (self.frame.is_pure or self.late_slots or self.is_isolated)
        if may_exit and SETTLED not in self.current:
            self.begin(statement, moment)
            with self.f.when(self.f.test("ne", self.field(self.run, "has_finalised"), 0), is_rare=True):
                self.check(self.f.test("ne", self.f.call("tenfold_is_current", self.run), 0), "", is_demotable=False)
            self.current[SETTLED] = NONE

    def array_in(self, header: str, dtype: Any, ndim: int, is_fresh: bool = False) -> ArrayValue:
        """Load the array that a header describes."""
        shape, strides = ([self.field(header, name, axis) for axis in range(ndim)] for name in ("shape", "strides"))
        self.non_negative.update(shape)
        writable = "1" if is_fresh else self.field(header, "writable")
        return ArrayValue(dtype, header, writable, self.field(header, "data"), shape, strides, True, is_fresh)


def expression(*kinds: type) -> Callable[[Handler], Handler]:
    """Register the writer of these classes of expression."""

    def register(function: Handler) -> Handler:
        Emitter.expressions.update(dict.fromkeys(kinds, function))
        return function

    return register


def statement(*kinds: type) -> Callable[[Handler], Handler]:
    """Register the writer of these classes of statement."""

    def register(function: Handler) -> Handler:
        Emitter.statements.update(dict.fromkeys(kinds, function))
        return function

    return register
