"""Naming the library routine in which a line spent its time."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from types import BuiltinFunctionType, ModuleType
from typing import Any

# The first row whose pattern matches the start of a routine's dotted name gives the reason. `{}` is that name.
_ROUTINES = (
    (r"(multiprocessing|concurrent\S+process|subprocess|joblib|mpi4py)\b", "waiting for other processes, in {}"),
    (r"(threading|queue|selectors|socket|asyncio|concurrent|time\.sleep|builtins\.input)\b", "waiting in {}"),
    (r"(matplotlib|mpl_toolkits|pylab|seaborn|plotly|pygame|tkinter)\b", "drawing with {}"),
    (r"numpy\.(savetxt|loadtxt|genfromtxt)$", "input or output of numbers as text, in {}"),
    (r"numpy\.(save|savez\w*|load|fromfile)$|builtins\.(print|open)$|(_?io|_?pickle|json|csv|gzip|h5py|logging)\b",
     "input or output, in {}"),
    (r"numpy\.(dot|matmul|vdot|inner|tensordot|linalg\.(matrix_power|multi_dot))$", "{} is already native, in BLAS"),
    (r"numpy\.linalg\.(?!norm|cross|outer|trace)|scipy\.linalg\.", "{} is already native, in LAPACK"),
    (r"numpy\.random\.", "{} draws random numbers"),
    (r"numpy\.(vectorize|apply_along_axis|frompyfunc)", "{} calls a Python function for each item"),
    (r"(numpy|scipy)\.fft|scipy\.(sparse|ndimage|special|spatial)\.|numba\.", "{} is already native code"),
    (r"numpy\.(sort|argsort|lexsort|partition|unique|searchsorted|einsum|convolve|correlate|interp|bincount)$",
     "{} is already native code"),
)  # fmt: skip
_METHODS = {"dot": "numpy.dot", "argsort": "numpy.argsort", "write": "io.write", "read": "io.read", "flush": "io.flush"}


def of_frame(callee: str) -> str:
    """The public name of a function that was sampled as "module:name"."""
    module, _, name = callee.partition(":")
    parts = module.split(".")
    if parts[0] == "numpy":
        name = name.lstrip("_")  # as in the functions behind an array's methods
        parts = parts[: 2 if parts[1:2] and parts[1] in ("linalg", "fft", "random", "ma", "polynomial") else 1]
    public = [part for at, part in enumerate(parts) if not any([x.startswith("_") for x in parts[1 : at + 1]])]
    return ".".join([*public, name.partition(".<locals>")[0]])


def of_expression(node: ast.AST | None, names: dict[str, Any]) -> str:
    """The public name of the compiled routine that an expression calls, or "". None of the user's code is run."""
    match node:
        case ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            return "numpy.matmul"
        case ast.Call(function):
            first, *rest = ast.unparse(function).split(".")
        case _:
            return ""
    value: Any = names.get(first, vars(builtins).get(first))
    cls = type(value)
    if cls is ModuleType and rest:
        return ".".join([value.__name__, *rest]) if value.__name__ not in ("math", "cmath") else ""
    if rest:
        is_generator = str(cls.__module__).startswith("numpy.random")
        return f"numpy.random.{rest[-1]}" if is_generator else _METHODS.get(rest[-1], "")
    if cls is BuiltinFunctionType or str(cls.__module__).startswith("numpy"):
        module = getattr(value, "__module__", None) or cls.__module__
        name = f"{module}.{getattr(value, '__name__', first)}"
        return name if module not in ("builtins", "math", "cmath") or first in ("print", "open", "input") else ""
    return ""


def reason_for(routine: str, is_interpreted: bool) -> str:
    """Why a routine's time is not tenfold's to save, or "" if it may be. One that `is_interpreted` runs much Python."""
    for pattern, reason in _ROUTINES:
        if re.match(pattern, routine):
            return reason.format(routine)
    package, *inner = routine.split(".")
    if package in ("", "numpy"):
        return ""
    if package in sys.stdlib_module_names:
        return f"{routine} is in Python's standard library, which is not compiled" if is_interpreted else ""
    if not is_interpreted:
        return f"the work of {routine} is already native code"
    subpackage = f"{package}.{inner[0]}"
    included = subpackage if hasattr(sys.modules.get(subpackage), "__path__") else package
    return f"{routine} is in the installed package {included} and is not compiled"
