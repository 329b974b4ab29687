"""Calls of the user's own functions. They are inlined, except that a recursive call gets a native function."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Hashable
from types import FunctionType, MethodType
from typing import Any

from tenfold._base.options import setting
from tenfold._compiler import FUSED, SUBSTITUTES, Program, is_unasked, written_code
from tenfold._compiler.emit.core import callouts, functions, variables
from tenfold._compiler.emit.core.state import Emitter, Frame
from tenfold._compiler.emit.core.values import (
    KEYWORDS,
    NONE,
    ArrayValue,
    Compound,
    Object,
    Outside,
    Union,
    Unsupported,
    Value,
    mapping,
)
from tenfold._compiler.emit.operators import names, objects
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.exits import Scope
from tenfold._compiler.frontend.rewriting import is_rewritable
from tenfold._compiler.frontend.source import FunctionSource, Unreadable, source_of
from tenfold._compiler.native import ir, layout, linking
from tenfold._compiler.ownership import is_helper, package_of

MOST_INLINED = 12_000  # the most syntax nodes that one region inlines
MOST_DEPTH = 150  # the deepest native recursion. Beyond it, Python carries on and applies its own limit.


def _resolve(e: Emitter, callee: Value) -> tuple[int, list[Value]]:
    """The watch of the Python function that a call runs, and the arguments that are already bound to it.

    For a function that is known only by its code, the watch holds a stand-in with that code.
    """
    watches = e.watches
    if isinstance(callee, Compound) and callee.maker is MethodType:
        return _resolve(e, callee.items[0])[0], [callee.items[1]]
    if isinstance(callee, Object) and isinstance(kind := callee.exact, kinds.FunctionKind):
        e.hold_gil()
        code = e.call("written_code", callee.address)
        getter = e.draft.module.address(linking.python_address("PyFunction_GetGlobals"))
        for found, wanted in ((code, kind.code), (e.f.call_address(getter, callee.address), kind.globals)):
            e.check(e.f.test("eq", found, e.draft.module.object(wanted)), "a function has other code or globals")
        if kind.globals.get("__name__", "").partition(".")[0] == "tenfold":
            _note_substitution(e)
        return watches.fixed(e.knowledge.stand_ins.setdefault(kind, kind.stand_in)), []
    if not isinstance(callee, Outside):
        return _resolve(e, objects.special_method(e, callee, "__call__"))
    number, sample = callee.number, watches[callee.number].sample
    if id(sample) in SUBSTITUTES:
        _note_substitution(e)
        raise Unsupported
    if type(sample) is MethodType:
        owner = names.watched_value(e, watches.getter(number, "PyMethod_Self", "__self__"))
        function = watches.getter(number, "PyMethod_Function", "__func__")
        if type(watches[function].sample) is not FunctionType:
            raise Unsupported
        return _resolve(e, names.watched_value(e, function))[0], [owner]
    if type(sample) is not FunctionType:
        return _resolve(e, objects.special_method(e, callee, "__call__"))
    if sample in FUSED and not is_unasked():
        watches[number].is_pinned = True
        return watches.fixed(vars(sample)["__wrapped__"]), []
    return number, []


def _note_substitution(e: Emitter) -> None:
    """Mark each function being written as one that calls a substitute.

    The call cannot do that when it runs, because inlined functions are not on Python's stack.
    """
    frame: Frame | None = e.frame
    while frame is not None:
        frame.source.substitutes, frame = True, frame.parent


def guard_function(e: Emitter, number: int) -> None:
    """Guard the code and the globals of a watched function. A trampoline may come or go, since it means the same."""
    e.watches.add(layout.CODE, number, 0, written_code(e.watches[number].sample), "__code__", pin=True)
    if e.watches[number].how != layout.FIXED:
        e.watches.getter(number, "PyFunction_GetGlobals", "__globals__", pin=True)


def _default(e: Emitter, number: int, source: FunctionSource, name: str) -> Value:
    code, watches = source.code, e.watches
    position = source.parameters.index(name)
    is_positional = position < code.co_argcount
    getter = (
        ("PyFunction_GetDefaults", "__defaults__") if is_positional else ("PyFunction_GetKwDefaults", "__kwdefaults__")
    )
    defaults = watches.getter(number, *getter)
    if type(watches[defaults].sample) not in (tuple, dict) or not (is_positional or watches[defaults].sample):
        raise Unsupported
    watches[defaults].is_pinned |= not is_positional
    how, key = (layout.ITEM, position - code.co_argcount) if is_positional else (layout.KEY, name)
    return names.outside(e, how, defaults, key, f"the default of {name}")


def _bind(
    e: Emitter, number: int, source: FunctionSource, arguments: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    """Match a call's arguments to the function's parameters, and fill in the defaults."""
    code, parameters = source.code, source.parameters
    named = parameters[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    given = dict(zip(parameters[: code.co_argcount], arguments, strict=False))
    others = {name: value for name, value in keywords.items() if name not in named}
    if any([name in given and name in named for name in keywords]):
        raise Unsupported
    if code.co_flags & inspect.CO_VARARGS:
        given[parameters[code.co_argcount + code.co_kwonlyargcount]] = Compound(None, arguments[code.co_argcount :])
    elif len(arguments) > code.co_argcount:
        raise Unsupported
    if code.co_flags & inspect.CO_VARKEYWORDS:
        given[parameters[-1]] = mapping(KEYWORDS if source.is_only_passed_on(parameters[-1]) else dict, others)
    elif others:
        raise Unsupported
    given.update({name: value for name, value in keywords.items() if name in named})
    return {name: given[name] if name in given else _default(e, number, source, name) for name in parameters}


def _is_plain_initialiser(source: FunctionSource) -> bool:
    """Whether an `__init__` returns no value and never assigns to its first parameter."""
    has_result = any([isinstance(each, ast.Return) and each.value for each in source.nodes_in[None]])
    return not has_result and source.code.co_argcount > 0 and source.parameters[0] not in source.assigned


def construct(e: Emitter, cls: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    """Call one of the user's classes: allocate an instance, and inline its `__init__`."""
    callouts.require_effects(e)
    instance = objects.allocate(e, cls)
    variables.save(e, slot := e.scratch_slot(), instance)
    return call(e, objects.special_method(e, instance, "__init__"), arguments, keywords, slot)


def call(
    e: Emitter, callee: Value, arguments: list[Value], keywords: dict[str, Value], instance: int | None = None
) -> Value:
    """Call a helper natively, or raise `Unsupported` if that is impossible or a callout would be faster.

    If the callee is an `__init__`, `instance` is the slot of the new object.
    """
    if e.is_in_errstate:
        raise Unsupported
    number, bound = _resolve(e, callee)
    function, caller = e.watches[number].sample, e.frame
    if not is_helper(function, package_of(e.watches[caller.scope.function].sample)):
        raise Unsupported
    is_probed = e.knowledge.is_probed and caller.source.is_probed
    if is_probed and isinstance(caller.node, ast.Call) and not caller.source.seen.get(caller.node):
        raise Unsupported  # the probe never reached this call, so it is rare
    try:
        source = source_of(function)
    except Unreadable:
        raise Unsupported from None
    if e.knowledge.is_probed and source.regions and source.regions.is_self_sufficient:
        raise Unsupported
    e.draft.size += source.size
    if instance is not None and not _is_plain_initialiser(source):
        raise Unsupported
    # When a whole program is forced, each helper gets a region of its own, and inlining them all would be quadratic.
    most = MOST_INLINED // 16 if Program.is_automatic and setting("compile") == "always" else MOST_INLINED
    if source.shared or e.draft.size > most or not is_rewritable(source):
        raise Unsupported
    guard_function(e, number)
    given = _bind(e, number, source, [*bound, *arguments], keywords)
    frame: Frame | None = caller
    while frame is not None and frame.source is not source:
        frame = frame.parent
    if frame and any([isinstance(each, Union) for each in arguments]):  # a native function takes one kind of each
        return variables.split(e, arguments, lambda *x: call(e, callee, list(x), keywords, instance))
    e.gain(0 if frame else 1.5)
    may_be_views = set() if frame else {*given} - source.escaping
    given = {name: _pass(e, value, name in may_be_views) for name, value in given.items()}
    variables.commit(e)
    scope = Scope(source, number, instance=instance)
    if own := callee if isinstance(callee, Object) and isinstance(callee.exact, kinds.FunctionKind) else None:
        scope.callee = e.scratch_slot()
        variables.save(e, scope.callee, own)
    if frame is not None and (scope.callee is not None or instance is not None):
        raise Unsupported
    before = e.draft.gain
    result = _call_recursively(e, scope, given) if frame else _inline(e, scope, given, own)
    is_loss = e.knowledge.is_probed and e.draft.gain < before - callouts.COST * e.weight
    if is_loss or not (frame or source.has_safe_identities(e.draft.safe_tests)):
        raise Unsupported
    return result


def bind_plainly(e: Emitter, callee: Value, arguments: list[Value]) -> tuple[Scope, dict[str, Value]]:
    """The scope and the parameters of a helper that is to be written with no exits."""
    number, bound = _resolve(e, callee)
    function = e.watches[number].sample
    try:
        source = is_helper(function, package_of(e.watches[e.frame.scope.function].sample)) and source_of(function)
    except Unreadable:
        raise Unsupported from None
    if not source or source.shared or source.globals or not source.assigned <= {*source.variables}:
        raise Unsupported
    guard_function(e, number)
    return Scope(source, number), _bind(e, number, source, [*bound, *arguments], {})


def _pass(e: Emitter, value: Value, may_be_view: bool) -> Value:
    """Prepare an argument, and make sure that the caller keeps it alive until its statement ends."""
    if isinstance(value, ArrayValue | Object) and value.is_named and (may_be_view or getattr(value, "is_whole", True)):
        return value
    value = variables.alias(names.escape(e, variables.stable(e, value)))
    if isinstance(value, ArrayValue | Object):
        variables.save(e, e.scratch_slot(), value)
    return value


def _enter(e: Emitter, given: dict[str, Value]) -> None:
    """Bind a helper's parameters. An array or an object is only borrowed if its parameter is never assigned."""
    frame = e.frame
    frame.fixed.update({name: value for name, value in given.items() if name not in frame.source.assigned})
    borrowed = {name: value for name, value in frame.fixed.items() if isinstance(value, ArrayValue | Object)}
    if owned := [(name, value) for name, value in given.items() if name not in borrowed]:
        names.assign(e, owned)
    for name, value in borrowed.items():
        variables.borrow(e, names.key_of(e, frame, name), value)


def _may_finalise(kind: kinds.ValueKind) -> bool:
    """Whether releasing a value of this kind may run Python code, such as a `__del__`."""
    return kinds.tag_of(kind) == layout.OBJECT and not isinstance(kind, kinds.FunctionKind | kinds.AxislessKind)


def _inline(e: Emitter, scope: Scope, given: dict[str, Value], function: Object | None) -> Value:
    """Write a helper's body in a new frame, and give the value that it returns."""
    caller = e.frame
    frame = Frame(scope, (*caller.key, caller.node, scope.source, scope.function), caller, caller.is_pure)
    frame.function = function
    join, slot = variables.Join(e), e.scratch_slot(caller.node, owns=False)
    instance = None if scope.instance is None else given[scope.source.parameters[0]]

    def on_return(value: Value) -> None:
        value = variables.stable(e, value)
        e.check_risks()
        e.frame = caller
        variables.save(e, slot, result := instance or value)
        e.owning_slots.update([slot] * variables.owns(result))
        e.frame = frame
        e.finish()
        # Release all the helper's variables. In a loop, even one that only a later statement assigns may have a value.
        own = [key for key in e.kinds if isinstance(key, tuple) and len(key) == 2 and key[0] == frame.key]
        may_finalise = not frame.is_pure and any([_may_finalise(kind) for key in own for kind in e.kinds[key]])
        for key in own:
            variables.unbind(e, key)
        if may_finalise:  # releasing may have run Python code, such as a generator's `finally`
            e.frame = caller
            callouts.check_watches(e)
            e.frame = frame
        join.arrive(variables.alias(result))

    e.frame, frame.on_return, had_temporaries = frame, on_return, e.has_temporaries
    _enter(e, given)
    _run_body(e)
    e.frame = caller
    e.has_temporaries |= had_temporaries  # on a path that skips this call, nothing has drained them
    if not join.states and not e.knowledge.has_grown:
        raise Unsupported
    return join.value()


def _run_body(e: Emitter) -> None:
    e.block(e.frame.source.body)
    if e.f.is_open:
        assert e.frame.on_return is not None
        e.frame.on_return(NONE)


def _call_recursively(e: Emitter, scope: Scope, given: dict[str, Value]) -> Value:
    """Call the native function for this helper and these kinds of arguments, and write it first if it is new."""
    f, knowledge = e.f, e.knowledge
    if any([isinstance(each, Compound | Union) for each in given.values()]):
        raise Unsupported
    callouts.require_effects(e)
    e.use_python()  # its function may
    e.draft.is_recursive = True
    signature = [each.kind for each in given.values()]
    key: Hashable = (scope.source, scope.function, *signature)
    if key not in e.draft.functions:
        e.draft.functions[key] = name = f"helper{len(e.draft.functions)}"
        _write_function(e, name, scope, signature, key)
    # Until a return has been seen, a guess lets the rest of the expression be written.
    results = knowledge.in_order(knowledge.results.setdefault(key, {int}))
    if any([isinstance(kind, kinds.CompoundKind | kinds.WatchedKind) for kind in results]):
        raise Unsupported
    depth = e.field(e.run, "depth")
    e.check(f.test("slt", depth, MOST_DEPTH), "the recursion is deep")
    functions.pause_if_due(e)
    slot = e.scratch_slot(e.frame.node, any([kinds.tag_of(kind) & 1 for kind in results]))
    operands = variables.lend(e, [*map(variables.by_value, given.values())])
    f.store(e.run, layout.RUN["depth"], f.add(depth, 1))
    f.store(e.run, layout.RUN["fuel"], f.get(e.fuel))
    has_returned = f.call(e.draft.functions[key], e.run, operands, e.slot(slot))
    e.forget_store()
    f.set(e.fuel, e.field(e.run, "fuel"))
    f.store(e.run, layout.RUN["depth"], depth)
    e.check(f.test("ne", has_returned, 0), None)
    return variables.narrow(e, e.slot(slot), results, lambda: f.end("unreachable"))


def _write_function(caller: Emitter, name: str, scope: Scope, signature: list[kinds.ValueKind], key: Hashable) -> None:
    """Write a recursive helper as a native function, which gives 1 if it returned and 0 if it exited."""
    f = ir.Function(caller.draft.module, name, 3)
    run, operands, result = f.parameters
    e = Emitter(caller.draft, f, run, Frame(scope, (key,), None))

    def on_return(value: Value) -> None:
        value = names.escape(e, variables.stable(e, value))
        e.knowledge.learn_result(key, {each.kind for each in (value.choices if isinstance(value, Union) else [value])})
        functions.give_result(e, result, variables.by_value(value))

    def give_back_fuel(_: str) -> None:
        f.store(run, layout.RUN["fuel"], f.sub(f.get(e.fuel), e.cost))

    f.set(e.fuel, e.field(run, "fuel"))
    e.frame.on_return = on_return
    values = [variables.read(e, f.add(operands, layout.SLOT_BYTES * at), kind) for at, kind in enumerate(signature)]
    _enter(e, dict(zip(scope.source.parameters, values, strict=True)))
    _run_body(e)
    functions.close(e, [], lambda has_returned: f.convert("zext", has_returned, "i1", ir.WORD), give_back_fuel)
