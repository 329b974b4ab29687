"""Completing `Tensor`. Whatever hands tensors to users imports this module first.

Each class of `PARTS` is written as a subclass, so that mypy checks it against `_tensor/interface`.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection
from typing import Any

from tenfold._functions import distributions  # noqa: F401
from tenfold._functions.dispatch import composed  # noqa: F401
from tenfold._functions.indexing import editing  # noqa: F401
from tenfold._functions.linalg import fourier, matrices  # noqa: F401
from tenfold._functions.methods.ndarray import Methods
from tenfold._functions.methods.operators import Operators
from tenfold._functions.methods.protocols import Protocols
from tenfold._functions.reductions import missing_values  # noqa: F401
from tenfold._functions.shapes import padding  # noqa: F401
from tenfold._tensor.tensor import Tensor

PARTS = (Operators, Methods, Protocols)

# Only functions and properties are copied. That leaves out the attributes that Python adds to every class.
ATTACHED = {
    name: member
    for part in PARTS
    for name, member in vars(part).items()
    if inspect.isfunction(member) or isinstance(member, property | staticmethod)
}

for _name, _member in ATTACHED.items():
    setattr(Tensor, _name, _member)
    if inspect.isfunction(_member) and _member.__qualname__.partition(".")[0] in [part.__name__ for part in PARTS]:
        _member.__qualname__ = f"Tensor.{_member.__name__}"  # errors about arguments show it


def publish(module: str, names: Collection[str], *values: Any) -> None:
    """Have functions and classes pickled under a public module, so that a pickle outlives any move of their source."""
    for value in values:
        is_named = (inspect.isfunction(value) or inspect.isclass(value)) and value.__qualname__ in names
        if is_named and value.__module__.startswith(("tenfold._functions", "tenfold._features")):
            value.__module__ = module
