"""Which code is the user's own.

Libraries spend their time in Python on checking arguments, so their functions are just called. This module does not
import NumPy, since `tenfold run` asks it about each import of any program.
"""

from __future__ import annotations

import os
from types import FunctionType

OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
NEVER_INCLUDED = ("numpy", "tenfold")  # the compiler knows their functions by what they mean

included: list[str] = []  # the installed packages and subpackages that count as the user's


def is_installed(filename: str) -> bool:
    return f"-packages{os.sep}" in filename


def is_users(filename: str, module: str, callers_package: str = "") -> bool:
    """Whether a module is the user's own. An installed package's modules are its own helpers too."""
    package = module.partition(".")[0]
    if filename.startswith((OURS, "<frozen")) or package == "numpy":
        return False
    if is_installed(filename):
        return package == callers_package or any([f"{module}.".startswith(f"{name}.") for name in included])
    return not filename.startswith(_STANDARD_LIBRARY)


def package_of(function: FunctionType) -> str:
    return str(function.__module__).partition(".")[0]


def is_helper(function: FunctionType, callers_package: str) -> bool:
    # A wrapper takes the `__module__` of what it wraps, but keeps the globals of the module that it was written in.
    return is_users(function.__code__.co_filename, str(function.__globals__.get("__name__")), callers_package)
