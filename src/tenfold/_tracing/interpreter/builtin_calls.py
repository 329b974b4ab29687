"""Python's builtins, and a few other functions that take values of any kind."""

from __future__ import annotations

import ast
import cmath
import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._tracing import containers, reading
from tenfold._tracing.containers import iterate, opened
from tenfold._tracing.interpreter import names, numpy_calls, operators
from tenfold._tracing.interpreter.expressions import limited
from tenfold._tracing.interpreter.operators import OPERATORS, truth
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import ABSENT, NUMBERS, Break, Raises, Ref, Super, TracedArray, class_of, is_unique, leaves

RECORDERS: dict[int, Callable[..., Any]] = {}  # by a function's id. Each takes the recorder, and then the arguments.
# Functions with no effects, which the script can call itself.
_PURE = (
    *(round, pow, divmod, range, str, repr, format, operator.index, *NUMBERS),
    *[each for module in (math, cmath) for name, each in vars(module).items() if callable(each) and name[0] != "_"],
)


def _records(*functions: Any) -> Callable[[Any], Any]:
    """A decorator that registers the recorder of these functions."""
    return lambda recorder: RECORDERS.update(dict.fromkeys(map(id, functions), recorder)) or recorder


def _pure(function: Any, r: Recorder, /, *arguments: Any, **keywords: Any) -> Any:
    first = (*arguments, None)[0]
    if isinstance(first, TracedArray) and function in NUMBERS and issubclass(function, np.generic):
        return numpy_calls.call_method(r, first, "astype", [function], {"copy": False})
    if any([isinstance(each, TracedArray) and each.tensor.ndim for each in arguments]):
        raise Break("it converts an array to a number") if reading.is_readable(first) else reading.needs_value(r)
    if any([issubclass(class_of(x), np.complexfloating) for x in arguments]) and function is not complex:
        raise Break("it may drop an imaginary part")
    return reading.compute(r, function, opened(r, arguments), opened(r, keywords))


def _describe_dtype(function: Any, r: Recorder, value: Any, /) -> Any:
    """Some spellings of a dtype are deprecated, and Python must give their warnings."""
    return reading.attempt(functools.partial(function, reading.spell(r, reading.fix(r, value))[1]))


def _called_operator(op: operators.Operator, r: Recorder, /, *operands: Any) -> Any:
    """Before Python 3.14, NumPy may compute into an operand that only the C function which calls it holds."""
    return operators.apply(r, op, [*operands], temporaries=[(each, False) for each in operands])


for _function in _PURE:
    _records(_function)(functools.partial(_pure, _function))
for _op in OPERATORS.values():
    _records(getattr(operator, f"__{_op.name}__"))(functools.partial(_called_operator, _op))
_records(len)(operators.length)
_records(bool)(lambda r, value=False: truth(r, value))
_records(operator.getitem)(operators.get_item)
_records(iter)(iterate)
_records(type)(lambda r, value: class_of(value))
_records(slice)(lambda r, *bounds: slice(*bounds))
_records(super)(lambda r, cls, owner: Super(cls, owner))
_records(object.__init__)(lambda r: None)
_records(list)(lambda r, items=(): limited(r, iterate(r, items)))
_records(tuple)(lambda r, items=(): tuple(limited(r, iterate(r, items))))
_records(enumerate)(lambda r, items, start=0: enumerate(iterate(r, items), reading.fix(r, start)))
_records(itertools.product)(lambda r, *parts: itertools.product(*[limited(r, iterate(r, each)) for each in parts]))
_records(all)(lambda r, items: all(truth(r, each) for each in iterate(r, items)))
_records(any)(lambda r, items: any(truth(r, each) for each in iterate(r, items)))
_records(setattr)(lambda r, owner, name, value: names.set_attribute(r, owner, reading.fix(r, name), value))
_records(getattr)(lambda r, owner, name, default=ABSENT: operators.attribute(r, owner, reading.fix(r, name), default))
_records(hasattr)(lambda r, owner, name: operators.attribute(r, owner, reading.fix(r, name), r) is not r)
for _function in (np.dtype, np.finfo):
    _records(_function)(functools.partial(_describe_dtype, _function))


@_records(abs)
def _absolute(r: Recorder, value: Any, /) -> Any:
    return numpy_calls.absolute(r, value) if operators.is_array(value) else reading.compute(r, abs, [value])


@_records(reversed)
def _reversed(r: Recorder, items: Any, /) -> Any:
    if containers.is_container(items):
        return reversed(containers.contents(r, items))
    if class_of(items) not in (range, str, np.ndarray) and not class_of(items).__name__.startswith("dict_"):
        raise Break("it reverses something that may have no order")
    return reversed(limited(r, iterate(r, items)))


@_records(zip)
def _zip(r: Recorder, *parts: Any, strict: Any = False) -> Any:
    if not truth(r, strict):
        return zip(*[iterate(r, each) for each in parts], strict=False)
    lists = [limited(r, iterate(r, each)) for each in parts]
    if len({len(each) for each in lists}) > 1:
        raise Raises("the lengths differ")
    return zip(*lists, strict=True)


@_records(map)
def _map(r: Recorder, function: Any, /, *parts: Any) -> Any:
    return (r.call(function, [*items], {}) for items in _zip(r, *parts))


@_records(dict)
def _dict(r: Recorder, source: Any = (), /, **more: Any) -> Any:
    if containers.is_dict(source):
        return {**containers.contents(r, source), **more}
    pairs = [limited(r, iterate(r, each)) for each in iterate(r, source)]
    return {**{containers.key_of(r, key): value for key, value in pairs}, **more}


@_records(functools.reduce)
def _reduce(r: Recorder, function: Any, items: Any, /, *first: Any) -> Any:
    return functools.reduce(lambda *pair: r.call(function, [*pair], {}), limited(r, iterate(r, items)), *first)


@_records(sum)
def _sum(r: Recorder, items: Any, /, start: Any = 0) -> Any:
    terms = limited(r, iterate(r, items))
    if all([class_of(each) in (int, float, complex, bool) for each in (start, *terms)]):  # Python's sum is compensated
        return reading.compute(r, sum, [terms, start])
    return functools.reduce(functools.partial(_called_operator, OPERATORS[ast.Add], r), terms, start)


def _extreme(function: Any, r: Recorder, /, *candidates: Any) -> Any:
    return reading.compute(r, function, [limited(r, iterate(r, candidates[0])) if len(candidates) == 1 else candidates])


for _function in (min, max, sorted):
    _records(_function)(functools.partial(_extreme, _function))


@_records(isinstance)
def _is_instance(r: Recorder, value: Any, classes: Any, /) -> Any:
    wanted = tuple(leaves(opened(r, classes)))
    if not all([type(cls) is type or type(cls).__name__ == "ABCMeta" for cls in wanted]):
        raise Break("it asks about an unusual class")
    return issubclass(class_of(value), wanted)


@_records(callable)
def _is_callable(r: Recorder, value: Any, /) -> Any:
    return callable(value) if is_unique(value) else "__call__" in {x for c in class_of(value).__mro__ for x in vars(c)}


@_records(copy.copy, copy.deepcopy)
def _copy(r: Recorder, value: Any, /) -> Any:
    if not isinstance(value, TracedArray):
        raise Break("it copies an object")
    return numpy_calls.call_function(r, np.copy, [value], {}) if not value.tensor._is_scalar else value


@_records(print)
def _print(r: Recorder, /, *values: Any, **keywords: Any) -> None:
    """A skeleton prints while it is traced, and not again."""
    if not r.rules.is_skeleton:
        raise Break("it prints")
    shown = [reading.spell(r, each)[1] for each in opened(r, values)]
    r.printed.append((shown, {name: x.value if isinstance(x, Ref) else x for name, x in keywords.items()}))
