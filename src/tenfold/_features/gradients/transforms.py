"""`grad` and its kin.

The first call of a kind runs the function on tensors. The second records it as a skeleton's is, and later ones replay
that without running Python. If no trace can do all that the function does, it runs on tensors each time.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tenfold._base import counters
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError, TenfoldError, TraceError
from tenfold._base.options import all_settings, options, setting
from tenfold._base.source import caller
from tenfold._compiler.ownership import package_of
from tenfold._features.gradients import calling, derivatives, reverse, tapes
from tenfold._features.gradients.derivatives import filled, nodes_in
from tenfold._features.gradients.tapes import Tape
from tenfold._features.gradients.terms import Term, is_inexact
from tenfold._features.skeletons.tracing import Traced
from tenfold._graph import slots
from tenfold._graph.elementwise import cast
from tenfold._graph.kinds import SLOT
from tenfold._graph.node import Node
from tenfold._graph.recording import record_like
from tenfold._graph.walk import pending_nodes
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor
from tenfold._tracing import arrays, containers, reading
from tenfold._tracing.interpreter.builtin_calls import RECORDERS
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import NUMBERS, Break, PartialFunction, Ref, TracedArray, leaves, mapped

_MOST_TRACES = 8  # of one function, for one set of shapes
# In the units of `Kind.effort`: what loading the compiler costs, and planning and compiling for each node.
_FIRST_EFFORT, _NODE_EFFORT = 5 * 10**7, 10**6
_ARGUMENTS = "the arguments that are differentiated"


@functools.lru_cache(256)
def _traces(key: Hashable) -> list[Traced | str | None]:
    """The traces for a kind of call, newest first, or the reason why it can have none. None marks its first call."""
    return []


def _code_of(function: Any) -> Any:
    """What a function shares with those that are made by the same line, such as a lambda in a loop."""
    if type(function) is functools.partial:
        return tuple([_code_of(each) for each in (function.func, *function.args[:1])])
    return function if type(function) is _Transform else getattr(function, "__code__", type(function))


class _Transform:
    """A kind of derivative. It is called with the function and then its arguments."""

    def __init__(self, name: str, argnums: int | tuple[int, ...], has_aux: bool, is_holomorphic: bool) -> None:
        self._name, self._argnums, self._has_aux, self._is_holomorphic = name, argnums, has_aux, is_holomorphic

    def __reduce__(self) -> Any:
        return _transform, (self._name, self._argnums, self._has_aux, self._is_holomorphic)

    def __repr__(self) -> str:
        return f"tenfold.{self._name}"

    def _places(self, count: int) -> list[int]:
        places = [*self._argnums] if isinstance(self._argnums, tuple) else [self._argnums]
        if not all([-count <= at < count for at in places]) or len({at % count for at in places}) < len(places):
            raise ArgumentError(f"argnums={self._argnums} must name different ones of the {count} positional arguments")
        return places

    def _apply(self, tape: Tape, given: list[Any], returned: Any, node_of: Callable[[Any, bool], Any]) -> Any:
        """The answer, with nodes for its arrays. `node_of(value, is_needed)` converts the function's own values."""
        if self._has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise DTypeError("with has_aux=True, the function must return a pair: its result, and anything else")
        result, extra = returned if self._has_aux else (returned, None)
        result = mapped(lambda x: None if x is None else node_of(x, True), result)
        extra = mapped(lambda x: node_of(x, False), extra)
        others, first = [x for x in leaves(extra) if isinstance(x, Node)], arrays.next_serial()
        rule = derivatives.jacobian if self._name == "jacobian" else derivatives.value_and_grad
        nest = tuple(given) if isinstance(self._argnums, tuple) else given[0]
        answer, others = rule(tape, nest, result, others, self._is_holomorphic)
        reverse.quieten([*nodes_in(answer), *others], first, (*nodes_in(result), *tape.slots)[0].source)
        following = iter(others)
        extra = mapped(lambda x: next(following) if isinstance(x, Node) else x, extra)
        if self._name == "value_and_grad":
            return ((answer[0], extra), answer[1]) if self._has_aux else answer
        answer = answer[1] if self._name == "grad" else answer
        return (answer, extra) if self._has_aux else answer

    def _run(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any], is_first: bool = False) -> Any:
        """Differentiate by running the function on tensors."""
        passed, places = list(arguments), self._places(len(arguments))
        given, gives_tensors = [arguments[at] for at in places], calling.gives_tensors([arguments, keywords])
        tape = Tape([calling.node_of(x, _ARGUMENTS) for x in nodes_in(given)], has_values=True)
        with contextlib.ExitStack() as stack:
            with tape.opened():
                made = [*map(calling.like, tape.slots, nodes_in(given))]
                for at, value in zip(places, filled(given, made), strict=True):
                    passed[at] = value
                returned = calling.call(tape, function, passed, keywords)
                if is_first and not gives_tensors and _is_sooner_on_numpy(returned):
                    stack.enter_context(options(compile="never"))
                answer = self._apply(tape, given, returned, _as_node)
            reverse.release(nodes := [x for x in leaves(answer) if isinstance(x, Node)])
            return calling.delivered(answer, gives_tensors or any(map(slots.is_traced, nodes)))

    def _record_call(self, r: Recorder, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Differentiate within a trace. What is refused here is left to `_run`, which says why."""
        if not r.is_skeleton:
            raise Break("it takes a derivative, which has traces of its own")
        (function, *passed), before = arguments, _effects(r)
        inner = getattr(function, "value", function)
        package, r.package = r.package, package_of(inner) if type(inner) is FunctionType else r.package
        try:
            given = [_opened(r, passed[at]) for at in self._places(len(passed))]
            tape = Tape([_recorded(r, x, True) for x in nodes_in(given)], has_values=False)
            if not all([is_inexact(x.dtype) for x in tape.slots]):
                raise Break("an argument is not floating")
            with tape.opened():
                made = [_like(r, *pair) for pair in zip(tape.slots, nodes_in(given), strict=True)]
                for at, value in zip(self._places(len(passed)), filled(given, made), strict=True):
                    passed[at] = value
                returned = r.call(function, passed, keywords)
                if _effects(r) != before:
                    raise Break("it prints, or writes to an array from outside")
                answer = self._apply(tape, given, returned, functools.partial(_recorded, r))
        except TenfoldError as error:
            raise Break(str(error)) from None
        r.package = package
        return mapped(lambda x: _array(r, x) if isinstance(x, Node) else x, answer)

    def __call__(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if (slots.open_tapes and tapes.current()) or scope.recorder is not None:
            return self._run(function, arguments, keywords)
        given, settings = ((function, *arguments), keywords), all_settings()
        known = _traces((self, _code_of(function), *[x.shape for x in arguments if type(x) is np.ndarray]))
        if not known and setting("compile") == "auto":  # a derivative that is wanted once is not worth a trace
            known.append(None)
            return self._run(function, arguments, keywords, is_first=True)
        found: Any = None
        for traced in filter(None, known):
            if isinstance(traced, str) or (traced.suits(settings) and (found := traced.check(given, self)) is not None):
                break
        else:
            try:
                traced = Traced(self, given, [""] * (len(given[0]) + len(keywords)), ())
                found = traced.check(given, self) or (None, None, None)
            except (TraceError, DTypeError) as error:
                traced = str(error).partition(". Use @ten.fuse")[0]
            known[:] = [traced, *known[: _MOST_TRACES - 1]]
        if isinstance(traced, str) or traced.trace is None:
            why = traced if isinstance(traced, str) else traced.why
            counters.note(f"a differentiated function runs on every call, since {why}", caller())
        elif (result := traced.replay(*found)) is not traced:
            return result
        return self._run(function, arguments, keywords)


@functools.cache
def _transform(*settings: Any) -> _Transform:
    return _Transform(*settings)


def _is_sooner_on_numpy(returned: Any) -> bool:
    """Whether NumPy would have the derivative before its kernels were compiled."""
    nodes = pending_nodes([x._read() for x in leaves(returned) if type(x) is Tensor])
    effort = sum([x.kind.effort(x) for x in nodes if x.kind is not SLOT])
    return effort < _FIRST_EFFORT + _NODE_EFFORT * min(len(nodes), 300)


def _as_node(x: Any, is_needed: bool) -> Any:
    return calling.node_of(x, "the function's results", True) if is_needed or type(x) is Tensor else x


def _effects(r: Recorder) -> tuple[int, int]:
    """How many outside arrays have been written, and lines printed. The script reads only arrays of its own."""
    return len([each for each in r.written if not each.is_readable]), len(r.printed)


def _opened(r: Recorder, value: Any) -> Any:
    """A value with each outside container in it replaced by its contents."""
    return mapped(lambda x: _opened(r, containers.contents(r, x)) if containers.is_container(x) else x, value)


def _recorded(r: Recorder, x: Any, is_needed: bool) -> Any:
    if isinstance(x, TracedArray):
        reading.touch(r, x)
        return x.tensor._read()
    if not is_needed:
        return x
    if isinstance(x, Ref) and type(x.value) in NUMBERS:
        return arrays.number_slot(r, x)._read()
    if type(x) not in NUMBERS:
        raise Break("an argument or a result is no array")
    return calling.node_of(x, _ARGUMENTS, True)


def _array(r: Recorder, node: Node) -> TracedArray:
    return arrays.new_array(r, node, tuple(range(len(node.shape))), not node.shape)


def _like(r: Recorder, node: Node, model: Any) -> TracedArray:
    if not isinstance(model, TracedArray) or model.tensor._is_scalar:
        return _array(r, node)
    return arrays.new_array(r, node, calling.order_of(model.real.value if model.real else model.tensor))


def _checked(name: str, argnums: Any, has_aux: bool, holomorphic: bool) -> _Transform:
    try:
        places = tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)
    except TypeError:
        raise DTypeError(f"argnums must be an integer or a tuple of them, not {argnums!r}") from None
    return _transform(name, places, bool(has_aux), bool(holomorphic))


def _derivative(name: str, function: Any, *settings: Any) -> Callable[..., Any]:
    if not callable(function):
        raise DTypeError(f"{name} needs a function, not a {type(function).__name__}")
    made = functools.partial(_checked(name, *settings), function)
    made.__doc__ = f"The {name} of {getattr(function, '__name__', 'a function')}."
    return made


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """Return a function that computes the gradient of `fun`, which must return one number.

    The gradient is taken with respect to the arguments at the positions `argnums`. An argument may consist of nested
    tuples, lists and dicts, and its gradient has the same layout. With `has_aux`, `fun` returns `(result, extra)`, and
    the new function returns `(gradient, extra)`. If `fun` returns a complex number, pass `holomorphic=True`.
    """
    return _derivative("grad", fun, argnums, has_aux, holomorphic)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the new function returns `(value, gradient)`, as SciPy's `minimize` expects with `jac=True`.

    With `has_aux`, it returns `((value, extra), gradient)`.
    """
    return _derivative("value_and_grad", fun, argnums, has_aux, holomorphic)


def jacobian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The function that gives the derivatives of each result of `fun`. The result's axes come first."""
    return _derivative("jacobian", fun, argnums, has_aux, holomorphic)


def hessian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The function that gives the second derivatives of `fun`: the Jacobian of its Jacobian."""
    return jacobian(jacobian(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def _recorder_of(*names: str) -> Callable[..., Any]:
    """How a trace makes a derivative's function, where the recorded code itself calls `grad`."""

    def record(r: Recorder, fun: Any, argnums: Any = 0, has_aux: Any = False, holomorphic: Any = False) -> Any:
        given = [containers.key_of(r, each) for each in (argnums, has_aux, holomorphic)]
        return functools.reduce(lambda inner, name: PartialFunction(_checked(name, *given), (inner,), {}), names, fun)

    return record


RECORDERS.update({id(each): _recorder_of(each.__name__) for each in (grad, value_and_grad, jacobian)})
RECORDERS[id(hessian)] = _recorder_of("jacobian", "jacobian")


def _matching(given: Any, models: Any, what: str) -> list[Node]:
    """The nodes of a nest that must have the form, the shapes and the kinds of number of another."""
    if isinstance(models, dict) and isinstance(given, dict) and given.keys() == models.keys():
        return [node for key in models for node in _matching(given[key], models[key], what)]
    if isinstance(models, tuple | list) and isinstance(given, tuple | list) and len(given) == len(models):
        return [node for pair in zip(given, models, strict=True) for node in _matching(*pair, what)]
    if models is None and given is None:
        return []
    if not isinstance(models, Node) or isinstance(given, tuple | list | dict):
        raise ArgumentError(f"{what} must have the same tuples, lists and dicts as what they belong to")
    if (node := calling.node_of(given, what, True)).shape != models.shape:
        raise ShapeError(f"{what} must have the shapes of what they belong to, but {node.shape} is not {models.shape}")
    if node.dtype.kind == "c" and models.dtype.kind != "c":
        raise DTypeError(f"{what} must be real where they belong to {models.dtype}")
    return [cast(node, models.dtype)]


def _traced(tape: Tape, fun: Any, primals: Sequence[Any], has_aux: bool) -> tuple[Any, Any]:
    returned = calling.call(tape, fun, filled([*primals], [*map(calling.like, tape.slots, nodes_in(primals))]), {})
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise DTypeError("with has_aux=True, the function must return a pair: its result, and anything else")
    result, extra = returned if has_aux else (returned, None)
    return mapped(lambda x: None if x is None else _as_node(x, True), result), extra


def jvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """Return `fun(*primals)`, and its derivative in the direction `tangents`.

    With `has_aux`, `fun` returns `(result, extra)`, and `extra` is returned as a third item.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise DTypeError("jvp needs a tuple of arguments and a tuple of tangents, as in jvp(f, (x,), (v,))")
    gives_tensors = calling.gives_tensors([primals, tangents])
    tape = Tape([calling.node_of(x, _ARGUMENTS) for x in nodes_in(primals)], has_values=True)
    changes = _matching(tangents, filled(primals, tape.slots), "the tangents")
    with tape.opened():
        (result, extra), first = _traced(tape, fun, primals, has_aux), arrays.next_serial()
        found = reverse.pushed_forward(tape.slots, results := nodes_in(result), [*map(Term, changes)])
        reverse.quieten(nodes := reverse.or_zeros(found, results), first, caller())
    reverse.release([*results, *nodes])
    return calling.delivered((result, filled(result, nodes), *[extra] * has_aux), gives_tensors)


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Return `fun(*primals)`, and a function that carries gradients from that result back to the arguments.

    The function takes a gradient with respect to the result, and returns a tuple with a gradient for each argument.
    With `has_aux`, `fun` returns `(result, extra)`, and `extra` is returned as a third item.
    """
    gives_tensors = calling.gives_tensors(primals)
    tape = Tape([calling.node_of(x, _ARGUMENTS) for x in nodes_in(primals)], has_values=True)
    with tape.opened():
        result, extra = _traced(tape, fun, primals, has_aux)
        # Computing the result will drop its history, so the pullback keeps a copy on slots of its own.
        copies = {slot: reverse.slot_like(slot) for slot in tape.slots}
        graph = _rebuilt(nodes_in(result), copies)
    values, form, stand_ins = tape.values, filled(result, graph), [copies[slot] for slot in tape.slots]
    arguments = filled(primals, stand_ins)

    def pullback(gradient: Any) -> Any:
        seeds, inner = _matching(gradient, form, "the gradients"), Tape(values, has_values=True)
        with inner.opened():
            results = _rebuilt(graph, dict(zip(stand_ins, inner.slots, strict=True)))
            first = arrays.next_serial()
            found = derivatives.gradients(inner, inner.slots, results, seeds, [])[2]
            reverse.quieten(found, first, caller())
        reverse.release(found)
        return calling.delivered(filled(arguments, found), gives_tensors or calling.gives_tensors(gradient))

    reverse.release(nodes_in(result))
    delivered = calling.delivered((result, extra), gives_tensors)
    return (delivered[0], pullback, *[delivered[1]] * has_aux)


def _rebuilt(roots: Sequence[Node], copies: dict[Node, Node]) -> list[Node]:
    """The roots on other slots. Nodes that do not depend on those are shared."""
    for node in pending_nodes(roots):
        if node not in copies and any([x in copies for x in node.inputs]):
            copies[node] = record_like(node, tuple([copies.get(x, x) for x in node.inputs]))
    return [copies.get(root, root) for root in roots]
