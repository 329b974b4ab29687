"""Finding objects that must be freed on time, such as a file that is flushed only then."""

from __future__ import annotations

import gc
import io
import sys
from types import GeneratorType
from typing import Any

from tenfold._compiler.frontend.kinds import MISSING, class_attribute

_MOST_PARTS = 32


def has_finaliser(value: Any, depth: int = 3) -> bool:
    """Whether freeing a value would run a `__del__`: its own, or that of something which it alone holds."""
    cls = type(value)
    if cls is GeneratorType or (issubclass(cls, io.IOBase) and getattr(value, "closed", False)):
        return False
    if class_attribute(cls, "__del__") is not MISSING:
        return True
    holder = [object()]  # which shows the count of an object that has one holder
    parts = gc.get_referents(value)[: _MOST_PARTS * bool(depth)] + holder
    *counts, single = map(sys.getrefcount, parts)
    return any([has_finaliser(part, depth - 1) for part, count in zip(parts, counts, strict=False) if count == single])
