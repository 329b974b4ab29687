"""Compiling a region, for the values that are live at its entry.

A function's region takes these inputs: the function, and then its parameters. A loop's region takes the function, each
variable (or its cell, if a closure shares it), the number of the next turn, and the leaves of the loop's walk.
Its native code is given the cell of each variable that it assigns too, so that it can be the only holder of the value.
"""

from __future__ import annotations

import ast
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenfold._compiler.cursors import FOREVER, UNBOUND, Walk, counts_up
from tenfold._compiler.emit.core import functions, variables
from tenfold._compiler.emit.core.state import Draft, Emitter, Frame, Knowledge, Stop, Unprofitable
from tenfold._compiler.emit.core.values import NONE, Compound, Constant, Number, Outside, Unsupported, Value, literal
from tenfold._compiler.emit.library import (  # noqa: F401  # importing them registers their writers
    arranging,
    comparing,
    constructors,
    factorisations,
    forwarding,
    numeric,
    reductions,
)
from tenfold._compiler.emit.operators import names
from tenfold._compiler.emit.parallel import offers  # noqa: F401  # so does this
from tenfold._compiler.emit.syntax import calls, helpers, loops, statements  # noqa: F401  # importing them registers their writers
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.exits import Compiled, Scope
from tenfold._compiler.frontend.kinds import AS_ENTERED, ValueKind
from tenfold._compiler.frontend.observing import CURRENT, Observer
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.native import ir, layout, linking

MOST_PASSES = 40


@dataclass
class Request:
    """The region to compile, the inputs that it has now, and how much time compiling it may take."""

    source: FunctionSource
    loop: ast.For | None  # None for a whole function
    inputs: Sequence[Any]
    walk: Any
    entry_kinds: Mapping[str, set[ValueKind]]  # what each variable that the region assigns has held on entry
    volatile: set[str]  # the outside names that are read at each use, and not watched
    adopt: Callable[[Any], Any]
    may_observe: bool
    is_forced: bool
    is_probed: bool
    seconds: float  # how long writing the region may take
    is_thorough: bool = False  # see `Knowledge`. Such code is always optimised.


def compile_region(request: Request) -> Compiled:
    """Write a region and load its machine code. Raises `Unprofitable` or `TooCostly` if that would not pay.

    Thorough code that is not forced is left for the caller to load.
    """
    comparing.register_assertions()
    observer = Observer()
    try:
        draft = _write_to_fixed_point(request, observer)
    finally:
        request.inputs = request.walk = ()
    # A function need not wait for observations, since its loops can be compiled for the values that they meet.
    if (
        draft.gain <= 0
        and not request.is_forced
        and not (draft.is_observing and request.loop and not request.is_probed)
    ):
        raise Unprofitable("most of its work would be left to Python")
    is_deferred = request.is_thorough and not request.is_forced
    for name, write in draft.kernels.items():
        write(draft.module, name, request.is_thorough)
    linkable = linking.Linkable(draft.module, draft.watch_table, draft.is_recursive, request.is_thorough)
    entry: Any = None if is_deferred else linkable.load(may_be_quick=not request.is_thorough)
    watch_names = [row.name for row in draft.knowledge.watches.rows]
    may_improve = draft.has_native_loop and not request.is_thorough and not request.is_forced
    if request.loop:  # a profile charges the region's time to this line, so it must call the line native
        draft.lines.setdefault(f"{request.source.code.co_filename}:{request.loop.lineno}", set())
    return Compiled(entry, draft.exits, watch_names, draft.lines, observer, linkable, draft.sources, may_improve)


def _write_to_fixed_point(request: Request, observer: Observer) -> Draft:
    """Write the region again and again until a pass learns nothing new, and give that pass's draft."""
    knowledge = Knowledge(request.volatile, observer if request.may_observe else None, request.adopt)
    knowledge.deadline, knowledge.is_probed = time.perf_counter() + request.seconds, request.is_probed
    knowledge.is_thorough, knowledge.is_forced = request.is_thorough, request.is_forced
    try:
        for _ in range(MOST_PASSES):
            knowledge.has_grown, draft = False, Draft(knowledge)
            _write(draft, request, observer)
            if not knowledge.steady.isdisjoint(request.volatile):  # a name that it had watched is assigned
                knowledge.forget_watches()
            elif not knowledge.has_grown:
                return draft
    except (Stop, Unsupported) as why:
        raise Unprofitable(str(why) or "its variables have unusual values") from None
    finally:
        knowledge.forget_samples()
    raise Unprofitable("the types of its variables never settle")


def _write(draft: Draft, request: Request, observer: Observer) -> None:
    """Make one pass over the region: declare its inputs, then write its body and its end."""
    source, loop, watches = request.source, request.loop, draft.knowledge.watches
    f = ir.Function(draft.module, "region", 3)
    handed = source.handed_to(loop) if loop else []

    def watch_input(position: int, name: str = "") -> int:
        how = layout.VARIABLE if name in handed else layout.INPUT
        return watches.add(how, 0, position, request.inputs[position], name)

    frame = Frame(Scope(source, watch_input(0)), (), None)
    e = Emitter(draft, f, "%run", frame)
    watches.add(layout.KEY, watches.fixed(observer.state), CURRENT, True, pin=True)
    helpers.guard_function(e, frame.scope.function)
    listed = source.variables if loop else source.parameters
    assigned = source.assigned_in[loop]
    numbers = {name: lambda at=at, name=name: watch_input(at, name) for at, name in enumerate(listed, 1)}
    for name in listed:
        if name in source.shared:
            draft.knowledge.cells[name] = numbers[name]()
        elif name in assigned:
            e.kinds[frame.key, name] = frozenset([AS_ENTERED])
        else:
            frame.fixed[name] = lambda name=name: _fixed_input(e, numbers[name](), name)  # type: ignore[misc]
    for name in handed:
        is_owning = any([kinds.tag_of(kind) & 1 for kind in request.entry_kinds[name]])
        variables.variable(e, (frame.key, name)).may_enter_owning = is_owning
    entered: dict[str, frozenset[ValueKind]] = {}

    def load_input(name: str) -> frozenset[ValueKind]:
        if name not in entered:
            entered[name] = _changing_input(e, numbers[name](), name, request.entry_kinds[name])
        return entered[name]

    e.inputs, result = load_input, f.stack(layout.SLOT_WORDS)
    if loop:
        inputs = (names.watched_value(e, watch_input(at)) for at in range(len(listed) + 1, len(request.inputs)))
        turn = next(inputs).parts[0]
        loops.run_loop(e, loop, _walk(e, request.walk, inputs), turn)
        e.begin(loop, "done")
        e.leave(None)
    else:
        frame.on_return = lambda value: functions.give_result(e, result, variables.stable(e, value))
        e.block(source.body)
        if f.is_open:
            frame.on_return(NONE)
    if not source.has_safe_identities(draft.safe_tests):
        raise Unprofitable("its function may compare numbers or tuples with `is`")
    for name in handed:
        if variables.variable(e, (frame.key, name)).are_releasing == {True}:
            _take_over(e, numbers[name](), names.key_of(e, frame, name))
    _close(e, result)


def _take_over(e: Emitter, number: int, key: Hashable) -> None:
    """Make a variable's slot own the object that it has on entry. This must follow all code that may decline."""
    slot, e.watches[number].tag, e.may_own = variables.slot_of(e, key), layout.ANY_TAG, True
    with e.at_entry():
        e.call("take_over", e.run, number, e.slot(slot))


def _fixed_input(e: Emitter, number: int, name: str) -> Value:
    """The value of an input that the region never assigns."""
    if e.watches[number].sample is UNBOUND:
        e.watches[number].is_pinned = True
        raise Stop(f"`{name}` has no value yet")
    return names.watched_value(e, number)


def _changing_input(e: Emitter, number: int, name: str, possible: set[ValueKind]) -> frozenset[ValueKind]:
    """Load an input that the region assigns into its variable, and give the kinds that it may have.

    On entry, the region declines a value of any other kind.
    """
    watch, key = e.watches[number], ((), name)
    watch.tag = layout.ANY_TAG
    root = e.frame
    while root.parent is not None:
        root = root.parent
    root.samples.setdefault(name, e.knowledge.hold_samples([watch.sample]))
    with e.at_entry():
        f, slot, bound = e.f, names.watch_slot(e, number), e.knowledge.in_order(possible - {UNBOUND})
        risks, e.risks = e.risks, []
        with f.when(f.test("ne", f.load(slot), layout.EMPTY) if UNBOUND in possible else "true"):
            if bound:
                variables.initialise(e, key, variables.narrow(e, slot, bound, lambda: f.jump("declined")))
            else:
                f.jump("declined")
        e.risks = risks
    return frozenset(possible)


def _walk(e: Emitter, walk: Any, leaves: Iterator[Value], is_outermost: bool = True) -> Value:
    """Rebuild a loop's walk from the inputs that `cursors.flatten` made of it."""
    if type(walk) is Walk:
        return Compound(Walk, [_walk(e, part, leaves, False) for part in walk[:]])
    if type(walk) is range:
        bounds = [next(leaves) for _ in range(3)]
        if not all([isinstance(each, Number) for each in bounds]):
            raise Unsupported
        if counts_up(walk):
            e.non_negative.add(bounds[0].parts[0])
            bounds[2] = literal(1)
        return Compound(range, bounds)
    leaf = next(leaves)
    if walk is FOREVER:
        return Constant(FOREVER)
    if isinstance(leaf, Outside):
        if not is_outermost or not isinstance(walk, Iterator):
            raise Unsupported
        e.watches[leaf.number].tag = layout.OBJECT
        with e.at_entry():
            return variables.read(e, names.watch_slot(e, leaf.number), kinds.OBJECT)
    return leaf


def _close(e: Emitter, result: str) -> None:
    """Wrap the body in the run-time library's `enter`, which checks the watches, and its `leave`."""
    f, (table, kept), count = e.f, e.watches.table(), len(e.watches.rows)
    e.draft.module.kept += [table, kept]
    e.draft.watch_table = table
    value = f.variable()

    def take_result(has_returned: str) -> None:
        f.set(value, 0)
        with f.when(has_returned):
            f.set(value, e.call("take_result", e.run, result))

    body, f.lines, is_open, f.is_open, f.known = f.lines, [], f.is_open, True, {}
    watched, slots = f.stack(count), f.stack(layout.SLOT_WORDS * count)
    run = e.call("enter", e.draft.module.address(linking.address_of(table) + 8), count, watched, slots, f.parameters[1])
    f.do(f"%run = add i64 {run}, 0")
    f.branch(f.test("eq", e.field(e.run, "why"), 0), "accepted", "declined")
    f.start("declined")
    f.end(f"ret i64 {e.call('leave', e.run, 0, count)}")
    f.start("accepted")
    head, f.lines, f.is_open = f.lines, body, is_open
    functions.close(e, head, lambda _: e.call("leave", e.run, f.get(value), count), take_result)
