"""Loading the run-time library and regions, and finding the addresses that they need in CPython and NumPy."""

from __future__ import annotations

import builtins
import ctypes
import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tenfold._backends.cpu import jit
from tenfold._base import disk_cache
from tenfold._compiler.cursors import UNBOUND, Outcome, Walk
from tenfold._compiler.native import boxes, ir, layout, lowlevel, memory, runs, selections, sweeps

ERROR_STATE = _multiarray_umath._extobj_contextvar

_LIBRARY = [memory, boxes, runs, sweeps, selections]
# Positions in NumPy's tables of C functions, which are part of its stable ABI.
_ARRAY_API = {
    **{"PyArray_Scalar": 60, "PyArray_UpdateFlags": 92, "PyArray_NewFromDescr": 94, "PyArray_Zeros": 183},
    **{"PyArray_SetBaseObject": 282, "PyDataType_GetArrFuncs": 365},
}
_UFUNC_API = {"PyUFunc_getfperr": 28}
_DTYPE_FUNCTIONS = {"argmax": 26, "dot": 27, "argmin": 46}
_FAST_CALL = 0x80

_Object, _Address = ctypes.py_object, ctypes.c_void_p


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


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
    """Arrays call their memory handler when they are freed, which may be after this module has gone."""
    _python("Py_IncRef", None, _Object)(value)
    return value


def _poll() -> None:
    """Called in pauses, so that the interpreter runs signal handlers and switches threads."""


@functools.cache
def _numpy_functions() -> dict[str, int]:
    tables = ((_multiarray_umath._ARRAY_API, _ARRAY_API), (_multiarray_umath._UFUNC_API, _UFUNC_API))
    return {name: layout.peek(capsule_address(api) + 8 * at) for api, names in tables for name, at in names.items()}


def _by_type_number(value: Callable[[np.dtype[Any]], int]) -> int:
    table = _immortal(words([0] * boxes.TYPE_NUMBERS))
    for dtype in layout.DTYPES:
        table[dtype.num] = value(dtype)
    return ctypes.addressof(table)


class _Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("functions", _Address * 5))


@functools.cache
def library() -> dict[str, int]:
    """The address of each function in the run-time library."""
    handler = _immortal(_Handler(b"tenfold", 1))
    new_capsule = _python("PyCapsule_New", _Object, _Address, ctypes.c_char_p, _Address)
    objects = {
        **{f"{kind.__name__}_type": kind for kind in (float, int, bool, complex, list, tuple)},
        **{"true_object": True, "none_object": None, "false_object": False, "unbound_object": UNBOUND},
        **{
            "ndarray": np.ndarray,
            "outcome_type": Outcome,
            "walk_type": Walk,
            "poll": _poll,
            "builtins": vars(builtins),
        },
        **{"acquire_name": "acquire", "release_name": "release"},
        "handler": new_capsule(ctypes.addressof(handler), _immortal(b"mem_handler"), None),
    }
    source = "".join([Path(inspect.getfile(each)).read_text("utf-8") for each in (*_LIBRARY, layout, lowlevel, ir)])
    imports = {
        **{name: python_address(name) for name in re.findall(r"\bc\.(_?Py(?!Array|UFunc)\w+)", source)},
        **{name: id(_immortal(value)) for name, value in objects.items()},
        **_numpy_functions(),
        "descriptors": _by_type_number(id),
        "scalar_types": _by_type_number(lambda dtype: id(dtype.type)),
        "itemsizes": _by_type_number(lambda dtype: dtype.itemsize),
        "container_types": ctypes.addressof(_immortal(words([*map(id, layout.CONTAINERS)]))),
        "box_count": ctypes.addressof(_immortal(layout.BOXES)),
        "spare_runs": ctypes.addressof(_immortal(layout.SPARE_RUNS)),
        "error_state_name": _capsule_name(ERROR_STATE.get()),
    }
    names = [f"tenfold_{name}" for each in _LIBRARY for name, value in vars(each).items() if _is_own(value, each)]
    key = f"{layout.FIELDS} {source}"  # so that the library is translated only when it is not in the cache
    code = _immortal(jit.load_optimised(key, lambda: lowlevel.translate(_LIBRARY), names, imports, False))
    if disk_cache.read(layout.LIBRARY_MARK) is None:
        disk_cache.write(layout.LIBRARY_MARK, b"")
    addresses = dict(zip(names, code.addresses, strict=True))
    for index, name in enumerate(("malloc", "calloc", "realloc", "free"), 1):
        handler.functions[index] = addresses[f"tenfold_handler_{name}"]
    return addresses


def _is_own(value: Any, module: Any) -> bool:
    return inspect.isfunction(value) and value.__module__ == module.__name__


class Loop(NamedTuple):
    """One of NumPy's inner loops."""

    dtypes: tuple[np.dtype[Any], ...]
    record: Any  # its function, context, data and number of operands
    owner: Any

    @property
    def address(self) -> int:
        return ctypes.addressof(self.record)


@functools.cache
def inner_loop(ufunc: Any, dtypes: tuple[np.dtype[Any], ...]) -> Loop | None:
    """The loop for exactly these input dtypes, unless it needs Python."""
    resolved, info = ufunc._resolve_dtypes_and_context((*dtypes, *[None] * ufunc.nout))
    ufunc._get_strided_loop(info)
    at = capsule_address(info)
    if resolved[: ufunc.nin] != dtypes or ctypes.c_bool.from_address(at + 24).value:
        return None
    return Loop(resolved, words([layout.peek(at), layout.peek(at + 8), layout.peek(at + 16), ufunc.nargs]), info)


@functools.cache
def dtype_function(dtype: np.dtype[Any], name: str) -> int:
    table = ctypes.PYFUNCTYPE(_Address, _Object)(_numpy_functions()["PyDataType_GetArrFuncs"])(dtype)
    return layout.peek(table + 8 * _DTYPE_FUNCTIONS[name])


def load(module: ir.Module, name: str) -> Callable[..., Any]:
    """A builtin function, which keeps its code and constants alive."""
    text, functions = module.text(), library()
    imports = {name: address for name, address in functions.items() if name in module.declarations}
    code = jit.load_optimised(text, lambda: text, [name], {**imports, **module.imports}, True)
    label = ctypes.create_string_buffer(b"region")
    definition = words([ctypes.addressof(label), code.addresses[0], _FAST_CALL, 0])
    new_function = _python("PyCFunction_NewEx", _Object, _Address, _Object, _Address)
    # CPython reads the definition while it frees the function, but before it drops `self`.
    return new_function(ctypes.addressof(definition), (code, definition, label, module.kept), None)  # type: ignore[no-any-return]
