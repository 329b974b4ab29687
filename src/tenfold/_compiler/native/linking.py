"""Loading the run-time library and regions, and finding the addresses that they need in CPython and NumPy."""

from __future__ import annotations

import builtins
import ctypes
import functools
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tenfold._backends.cpu import jit, llvm, pool
from tenfold._compiler import TRAMPOLINE
from tenfold._compiler.cursors import UNBOUND, Outcome, Walk
from tenfold._compiler.native import (
    attributes,
    boxes,
    elementwise,
    gathering,
    instances,
    ir,
    layout,
    lowlevel,
    memory,
    products,
    runs,
    selections,
    sharing,
    workers,
)

ERROR_STATE = _multiarray_umath._extobj_contextvar
# Seconds to compile optimised code, as measured on one core of an AMD EPYC.
SECONDS_A_LINE, SECONDS_FOR_LIBRARY = 30e-6, 0.35
_DOUBLING_LINES = 15_000  # in a text this long, each line takes twice as long to optimise

_LIBRARY = [memory, boxes, runs, elementwise, selections, attributes, gathering, products, sharing]
# Positions in NumPy's tables of C functions, which are part of its stable ABI.
_ARRAY_API = {
    **{"PyArray_Scalar": 60, "PyArray_UpdateFlags": 92, "PyArray_NewFromDescr": 94, "PyArray_Zeros": 183},
    **{"PyArray_SetBaseObject": 282, "PyDataType_GetArrFuncs": 365},
}
_UFUNC_API = {"PyUFunc_getfperr": 28}
_DTYPE_FUNCTIONS = {"argmax": 26, "dot": 27, "argmin": 46}
_FAST_CALL, _NEW_SLOT = 0x80, 65

_Object, _Address = ctypes.py_object, ctypes.c_void_p


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@functools.cache
def python_address(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), _Address).value or 0


def _capsule_name(capsule: Any) -> int:
    return _python("PyCapsule_GetName", _Address, _Object)(capsule) or 0


def capsule_address(capsule: Any) -> int:
    return int(_python("PyCapsule_GetPointer", _Address, _Object, _Address)(capsule, _capsule_name(capsule)))


def words(values: list[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


address_of = ctypes.addressof


def _immortal(value: Any) -> Any:
    """Keep an object alive for ever. Arrays call their memory handler when freed, maybe after this module has gone."""
    _python("Py_IncRef", None, _Object)(value)
    return value


def _poll() -> None:
    """Called in pauses, so that the interpreter runs signal handlers and switches threads."""


@functools.cache
def _numpy_functions() -> dict[str, int]:
    tables = ((_multiarray_umath._ARRAY_API, _ARRAY_API), (_multiarray_umath._UFUNC_API, _UFUNC_API))
    return {name: layout.peek(capsule_address(api) + 8 * at) for api, names in tables for name, at in names.items()}


def _by_type_number(value: Callable[[np.dtype[Any]], int]) -> int:
    """The address of a table that has `value(dtype)` at each dtype's type number."""
    table = _immortal(words([0] * boxes.TYPE_NUMBERS))
    for dtype in layout.DTYPES:
        table[dtype.num] = value(dtype)
    return ctypes.addressof(table)


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`, through which an array frees a buffer that native code allocated."""

    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("functions", _Address * 5))


@functools.cache
def _handler() -> _Handler:
    handler: _Handler = _immortal(_Handler(b"tenfold", 1))
    return handler


@functools.cache
def _library_parts() -> tuple[str, list[str], dict[str, int]]:
    """The run-time library's key in the disk cache, its functions' names, and the addresses that it imports."""
    new_capsule = _python("PyCapsule_New", _Object, _Address, ctypes.c_char_p, _Address)
    objects = {
        **{f"{kind.__name__}_type": kind for kind in (float, int, bool, complex, list, tuple, dict)},
        **{"function_type": FunctionType, "method_type": MethodType, "outcome_type": Outcome, "walk_type": Walk},
        **{"true_object": True, "none_object": None, "false_object": False, "unbound_object": UNBOUND},
        **{"ndarray": np.ndarray, "poll": _poll, "find_pool": workers.find_pool, "builtins": vars(builtins)},
        **{"acquire_name": "acquire", "release_name": "release", "empty_tuple": (), "error_state": ERROR_STATE},
        "trampoline_name": sys.intern(TRAMPOLINE),  # as the names of all code are
        "raising_state": _multiarray_umath._make_extobj(divide="raise", over="raise", invalid="raise", under="ignore"),
        "handler": new_capsule(ctypes.addressof(_handler()), _immortal(b"mem_handler"), None),
    }
    source = "".join([Path(inspect.getfile(each)).read_text("utf-8") for each in (*_LIBRARY, layout, lowlevel, ir)])
    imports = {
        **{name: python_address(name) for name in set(re.findall(r"\bc\.(_?Py(?!Array|UFunc)\w+)", source))},
        **{name: id(_immortal(value)) for name, value in objects.items()},
        **_numpy_functions(),
        "new_object": _python("PyType_GetSlot", _Address, _Object, ctypes.c_int)(object, _NEW_SLOT),
        "descriptors": _by_type_number(id),
        "scalar_types": _by_type_number(lambda dtype: id(dtype.type)),
        "itemsizes": _by_type_number(lambda dtype: dtype.itemsize),
        "container_types": ctypes.addressof(_immortal(words([*map(id, layout.CONTAINERS)]))),
        "box_count": ctypes.addressof(_immortal(layout.BOXES)),
        "shared_turns": ctypes.addressof(_immortal(layout.SHARED_TURNS)),
        "recent_numbers": ctypes.addressof(_immortal(layout.RECENT_NUMBERS)),
        "spare_runs": ctypes.addressof(_immortal(layout.SPARE_RUNS)),
        "error_state_name": _capsule_name(ERROR_STATE.get()),
    }
    names = [f"tenfold_{name}" for each in _LIBRARY for name, value in vars(each).items() if _is_own(value, each)]
    # With this key, the library is translated only when it is not in the cache.
    return f"{layout.FIELDS} {sys.version_info[:2]} {instances.NAMES} {source}", names, imports


@functools.cache
def _library_text() -> str:
    return lowlevel.translate(_LIBRARY)


# Function addresses, keyed by whether the code is quick. Both grades can serve one run.
_libraries: dict[bool, dict[str, int]] = {}


def library(may_be_quick: bool = False) -> dict[str, int]:
    """The address of each function in the run-time library."""
    if addresses := _libraries.get(False) or _libraries.get(may_be_quick):
        return addresses
    key, names, imports = _library_parts()
    found = jit.find(key, llvm.FEW_PASSES, names, imports)
    is_quick = may_be_quick and not found
    effort = llvm.QUICK if is_quick else llvm.FEW_PASSES
    code = _immortal(found or jit.build(key, _library_text, effort, names, imports, False))
    addresses = dict(zip(names, code.addresses, strict=True))
    for index, name in enumerate(("malloc", "calloc", "realloc", "free"), 1):
        _handler().functions[index] = addresses[f"tenfold_handler_{name}"]
    return _libraries.setdefault(is_quick, addresses)


def _is_own(value: Any, module: Any) -> bool:
    return inspect.isfunction(value) and value.__module__ == module.__name__


class InnerLoop(NamedTuple):
    """One of NumPy's inner loops."""

    dtypes: tuple[np.dtype[Any], ...]
    record: Any  # its function, context, data and number of operands
    owner: Any

    @property
    def address(self) -> int:
        return ctypes.addressof(self.record)


@functools.cache
def inner_loop(ufunc: Any, dtypes: tuple[np.dtype[Any], ...]) -> InnerLoop | None:
    """A ufunc's loop for exactly these input dtypes, or None if they need a cast or the loop needs Python."""
    resolved, info = ufunc._resolve_dtypes_and_context((*dtypes, *[None] * ufunc.nout))
    ufunc._get_strided_loop(info)
    at = capsule_address(info)
    if resolved[: ufunc.nin] != dtypes or ctypes.c_bool.from_address(at + 24).value:
        return None
    return InnerLoop(resolved, words([layout.peek(at), layout.peek(at + 8), layout.peek(at + 16), ufunc.nargs]), info)


@functools.cache
def dtype_function(dtype: np.dtype[Any], name: str) -> int:
    """The address of a dtype's C function for `argmax`, `argmin` or `dot`."""
    table = ctypes.PYFUNCTYPE(_Address, _Object)(_numpy_functions()["PyDataType_GetArrFuncs"])(dtype)
    return layout.peek(table + 8 * _DTYPE_FUNCTIONS[name])


class Linkable:
    """A region's text, and what it needs to be loaded. Quick code compiles in a tenth of the time, and is slower."""

    def __init__(self, module: ir.Module, watches: Any, is_recursive: bool, is_thorough: bool) -> None:
        self.text, self.watches, self.is_recursive = module.text(), watches, is_recursive
        self.declared, self.imports, self.kept = set(module.declarations), module.imports, module.kept
        self.is_quick, self.is_thorough = False, is_thorough

    @property
    def seconds_to_optimise(self) -> float:
        lines = self.text.count("\n")
        return SECONDS_A_LINE * lines * (1 + lines / _DOUBLING_LINES) + SECONDS_FOR_LIBRARY * self.needs_library

    def limit_runs(self, seconds: float) -> None:
        """Make any run that lasts longer than this exit at its next pause. 0 means no limit."""
        self.watches[0] = int(1e9 * seconds)

    @property
    def needs_library(self) -> bool:
        """Whether the run-time library has yet to be optimised, which takes far longer than most regions."""
        return False not in _libraries

    def load(self, may_be_quick: bool, may_library_be_quick: bool = False) -> Callable[..., Any]:
        """Load the region as a builtin function, which keeps its code and constants alive."""
        functions = library(may_be_quick or may_library_be_quick)
        imports = {name: address for name, address in functions.items() if name in self.declared} | self.imports
        found = jit.find(self.text, llvm.FEW_PASSES, ["region"], imports) if may_be_quick else None
        is_quick = may_be_quick and not self.is_recursive  # a recursion might have no room for quick code's frames
        effort = llvm.QUICK if is_quick else llvm.ALL_PASSES if self.is_thorough else llvm.FEW_PASSES
        code = found or jit.build(self.text, lambda: self.text, effort, ["region"], imports, True)
        if "tenfold_share" in imports:
            pool.load()
        self.is_quick = may_be_quick and not (found and not self.needs_library)
        label = ctypes.create_string_buffer(b"region")
        definition = words([ctypes.addressof(label), code.addresses[0], _FAST_CALL, 0])
        new_function = _python("PyCFunction_NewEx", _Object, _Address, _Object, _Address)
        # CPython reads the definition while it frees the function, but before it drops `self`.
        return new_function(ctypes.addressof(definition), (code, definition, label, self.kept), None)  # type: ignore[no-any-return]
