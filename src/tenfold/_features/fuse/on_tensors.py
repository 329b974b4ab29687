"""Tensors in fused calls: a call that is given some, and tenfold's own functions in a call that is not."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tenfold._base import dtypes
from tenfold._compiler import FUSED, SUBSTITUTES, emptied_at_exit, is_unasked, written_code
from tenfold._compiler.frontend import kinds, parsing, rewriting, trees
from tenfold._compiler.frontend.source import MOST_SOURCES, FunctionSource, Unreadable, source_of
from tenfold._compiler.ownership import is_helper, package_of
from tenfold._compiler.tiers.resuming import contents
from tenfold._functions.dispatch import constructors
from tenfold._runtime.evaluation import evaluate
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor
from tenfold._tracing.values import leaves

_ADOPT, _KEEP = f"{trees.HIDDEN}adopt", f"{trees.HIDDEN}keep"
_DEEPEST, MOST_SEARCHED = 3, 256
# These get no substitute, since whoever calls them wants a tensor, or they compute nothing.
_NOT_SUBSTITUTED = frozenset(
    """
    asarray array backend bfloat16 configure explain from_array from_blocks from_dlpack fuse load materialize options
    prims profile retile save skeleton slot custom_vjp grad hessian jacobian jvp stop_gradient value_and_grad vjp
    """.split()  # noqa: SIM905
)


def _items(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()


def tensors_in(value: Any, depth: int = _DEEPEST) -> list[Tensor]:
    if type(value) is Tensor:
        return [value]
    items = [item for item, _ in zip(_items(value), range(MOST_SEARCHED), strict=False)] if depth else []
    return [tensor for item in items for tensor in tensors_in(item, depth - 1)]


def _converted(value: Any, convert: Callable[[Any], Any], depth: int = _DEEPEST) -> Any:
    """A value with `convert` applied to its leaves. A container that changes is copied, as it may be the caller's."""
    if not isinstance(value, tuple | list | dict) or not depth:
        return convert(value)
    old = list(_items(value))
    new = [_converted(item, convert, depth - 1) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))(new)
    made = copy.copy(value)
    for key, item in zip(value if isinstance(value, dict) else range(len(new)), new, strict=True):
        made[key] = item
    return made


def as_ndarrays(result: Any) -> Any:
    """The result, with a writable ndarray or a NumPy scalar for each tensor in it."""
    if not (tensors := tensors_in(result)):
        return result
    nodes = {id(each): each._read() for each in tensors}
    evaluate([node for node in nodes.values() if node.data is None])
    arrays = {id(x): x._array()[()] if x._is_scalar else np.array(x._array()) for x in tensors}
    return _converted(result, lambda each: arrays.get(id(each), each))


# Calls that are given ndarrays


def _giving_ndarrays(function: Callable[..., Any]) -> Callable[..., Any]:
    def substitute(*arguments: Any, **keywords: Any) -> Any:
        found = leaves([arguments, keywords])
        is_on_arrays = any([isinstance(x, np.ndarray) for x in found]) and Tensor not in map(type, found)
        result = function(*arguments, **keywords)
        return as_ndarrays(result) if is_on_arrays and not is_unasked() else result

    return substitute


@functools.cache
def substitute_our_functions() -> None:
    """Make tenfold's own functions return ndarrays when fused code gives them ndarrays and no tensors."""
    top = sys.modules["tenfold"]
    for module in (top, top.linalg, top.fft, top.special):
        for name in {name for name in module.__all__ if name[0].islower()} - _NOT_SUBSTITUTED:
            if type(function := getattr(module, name)) is FunctionType:
                SUBSTITUTES[id(function)] = _giving_ndarrays(function)


def reaches_tenfold(function: FunctionType) -> bool:
    """Whether a function names tenfold or one of its functions, by itself or through the user's code that it names."""
    found: list[Any] = [function]
    seen, package = {id(function)}, package_of(function)
    for each in found:
        values: list[Any] = []
        if type(each) is FunctionType:
            code = written_code(each)
            names = {name for inner in (code, *parsing.nested_codes(code)) for name in inner.co_names}
            values = [each.__globals__.get(name) for name in names] + [*map(contents, each.__closure__ or ())]
            values += [vars(x).get(name) for x in values if type(x) is ModuleType for name in names]
            values += [sys.modules.get(name) for name in names]  # it may import them
        else:
            values = [getattr(member, "__func__", member) for member in vars(each).values()]
        for value in [vars(x)["__wrapped__"] if type(x) is FunctionType and x in FUSED else x for x in values]:
            if value is sys.modules["tenfold"] or (type(value) is FunctionType and package_of(value) == "tenfold"):
                return True
            is_users = is_helper(value, package) if type(value) is FunctionType else kinds.is_users_class(value)
            if is_users and id(value) not in seen:
                seen.add(id(value))
                found.append(value)
    return False


# Calls that are given tensors


def _keeping(value: Any) -> Any:
    """An expression in which the value goes through `keep`, or each item does if it spells out a list or a dict."""
    match value:
        case ast.Name() | ast.Constant() | ast.Starred():
            return value
        case ast.List(items):
            return trees.replace(value, elts=[*map(_keeping, items)])
        case ast.ListComp(item):
            return trees.replace(value, elt=_keeping(item))
        case ast.Dict(_, items):
            return trees.replace(value, values=[*map(_keeping, items)])
        case ast.DictComp(_, item):
            return trees.replace(value, value=_keeping(item))
    return trees.at(value, trees.call(trees.load(_KEEP), ast.List([value], ast.Load())))


def _with_calls_adopted(node: Any, kept: tuple[type, ...]) -> Any:
    """`kept` has the kinds of target whose values go through `keep`."""
    if isinstance(node, ast.ClassDef):
        return node
    made = trees.rebuild(node, functools.partial(_with_calls_adopted, kept=kept))
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") != "super":
        made.func = trees.at(node.func, trees.call(trees.load(_ADOPT), made.func))
    is_subscript = kept and isinstance(node, ast.Subscript)
    if is_subscript and getattr(node.value, "attr", getattr(node.value, "id", "")) in ("r_", "c_"):
        made.value = trees.at(node.value, trees.call(trees.load(_ADOPT), made.value))
    if isinstance(node, ast.Assign) and all([isinstance(x, kept) for x in node.targets]):
        made.value = _keeping(made.value)
    return made


@emptied_at_exit
@functools.lru_cache(MOST_SOURCES)
def _code(source: FunctionSource, keeps: bool) -> CodeType:
    # Only a new object's attributes are kept, since the caller expects ndarrays in an older one's.
    kept = (ast.Name, ast.Tuple, *[ast.Attribute] * (source.code.co_name == "__init__")) * keeps
    body = [_with_calls_adopted(each, kept) for each in source.body]
    free = [*source.code.co_freevars, _ADOPT, _KEEP, rewriting.HOOKS]
    forever = ast.Assign([trees.store(f"{trees.HIDDEN}forever")], trees.load(rewriting.HOOKS))
    return rewriting.compile_function(source, rewriting.signature(source), [forever, *body], free)


class OnTensors(NamedTuple):
    """Makes versions of a function, and of its helpers, in which NumPy's constructors give tensors."""

    stand_in: Callable[[Any], Any] = constructors.stand_in_for  # what to call in place of any other function
    keep: Callable[[list[Any]], Any] | None = None  # what to assign to a variable, given a list of only its value

    def version(self, function: FunctionType) -> Callable[..., Any]:
        with contextlib.suppress(Unreadable):
            cells = {
                _ADOPT: CellType(functools.partial(self.adopt, package_of(function))),
                _KEEP: CellType(self.keep),
                rewriting.HOOKS: CellType(itertools.repeat(None)),
            }
            made = rewriting.instantiate(_code(source_of(function), self.keep is not None), function, cells)
            made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
            return made
        return function

    def adopt(self, package: str, callee: Any) -> Any:
        if type(callee) is MethodType:
            return MethodType(self.adopt(package, callee.__func__), callee.__self__)
        if type(callee) is FunctionType and callee in FUSED:
            return self.version(vars(callee)["__wrapped__"])
        if type(callee) is FunctionType and is_helper(callee, package):
            return self.version(callee)
        if type(callee) is functools.partial:
            return functools.partial(self.adopt(package, callee.func), *callee.args, **callee.keywords)
        if type(call := type(callee).__call__) is FunctionType and is_helper(call, package):
            return MethodType(self.version(call), callee)
        return self.stand_in(callee)


def call_on_tensors(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Run a call that is given tensors. Any new ndarray in its result becomes a tensor too."""
    earlier, scope.makes_tensors = scope.makes_tensors, True
    try:
        result = (OnTensors().version(function) if type(function) is FunctionType else function)(*arguments, **keywords)
    finally:
        scope.makes_tensors = earlier
    given = {id(each) for each in leaves([arguments, keywords])}

    def convert(value: Any) -> Any:
        is_new = type(value) is np.ndarray and value.base is None and id(value) not in given
        return as_tensor(value) if is_new and dtypes.is_supported(value.dtype) else value

    return _converted(result, convert)
