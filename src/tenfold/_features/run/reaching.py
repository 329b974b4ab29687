"""What the rest of the program may do with the globals of `__main__`."""

from __future__ import annotations

import re

# How a module gets at them: by importing it, by its name, or through a frame.
_WAYS = re.compile(rb"(?:import|from) +__main__|[\[(]['\"]__main__|f_globals|f_locals|__globals__|numexpr")

sources: list[bytes] = []  # of the user's modules that have been imported, and not yet searched
names_in_cells: set[str] = set()  # the globals that the functions of a notebook's cells use
_found: set[bytes] = set()


def _search() -> set[bytes]:
    while sources:
        _found.update(_WAYS.findall(sources.pop()))
    return _found


def is_main_reached() -> bool:
    return bool(_search())


def are_frames_read() -> bool:
    """Whether a module may read a caller's locals, which at the top level must be the globals."""
    return b"f_locals" in _search()
