"""Having a tensor pass for what it stands for, in the fused function's own package and nowhere else.

Python asks for `__class__` when an object's type fails `isinstance`, a `match` or `singledispatch`.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tenfold._api.scope import scope
from tenfold._graph.elementwise import promoted_as
from tenfold._graph.node import WeakNode

_ASK_FOR_OTHERS = ("abc", "functools")


def passes_for(tensor: Any) -> type:
    if not tensor._is_scalar:
        return np.ndarray
    kind: type = promoted_as(tensor._node) if type(tensor._node) is WeakNode else tensor.dtype.type
    return kind


def apparent_class(tensor: Any) -> type:
    if not scope.makes_tensors:
        return type(tensor)
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_globals.get("__name__") in _ASK_FOR_OTHERS or frame.f_code.co_name == "isscalar"):
        frame = frame.f_back
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return passes_for(tensor) if package == scope.package and package not in ("numpy", "tenfold") else type(tensor)
