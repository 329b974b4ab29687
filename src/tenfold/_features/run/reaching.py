"""What the rest of the program may do with the globals of `__main__`."""

from __future__ import annotations

import re

# How a module gets at them: by importing it, by its name, or through a frame.
_WAYS = re.compile(rb"(?:import|from) +__main__|[\[(]['\"]__main__|f_globals|f_locals|__globals__")

sources: list[bytes] = []  # of the user's modules that have been imported, and not yet searched
names_in_cells: set[str] = set()  # the globals that the functions of a notebook's cells use
_is_reached = False


def is_main_reached() -> bool:
    global _is_reached
    while sources:
        _is_reached |= bool(_WAYS.search(sources.pop()))
    return _is_reached
