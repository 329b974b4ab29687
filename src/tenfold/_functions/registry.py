"""Which of NumPy's functions tenfold records itself."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sized
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Implementation(NamedTuple):
    """A function that stands for one of NumPy's, and the arguments that it accepts."""

    function: Callable[..., Any]
    positional_only: int
    most_positional: int
    keywords: frozenset[str]
    takes_any_keyword: bool

    def accepts(self, arguments: Sized, keywords: Mapping[str, Any]) -> bool:
        fits = self.positional_only <= len(arguments) <= self.most_positional
        if not keywords or not fits:
            return fits
        # Libraries pass on NumPy's own mark for an argument that was left out.
        is_named = self.takes_any_keyword or self.keywords.issuperset(keywords)
        return is_named and not any([value is np._NoValue for value in keywords.values()])


IMPLEMENTATIONS: dict[Any, Implementation] = {}


def implements(*originals: Any) -> Callable[[_Function], _Function]:
    """Send NumPy's functions here when they meet a tensor.

    The positional parameters must be NumPy's first ones, and those that may be named must have NumPy's names. A call
    with any other argument but `out` runs on NumPy, as does one for which the function returns NotImplemented.
    """

    def register(function: _Function) -> _Function:
        code = function.__code__
        most = sys.maxsize if code.co_flags & inspect.CO_VARARGS else code.co_argcount
        keywords = frozenset(code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount])
        takes_any = bool(code.co_flags & inspect.CO_VARKEYWORDS)
        for original in originals:
            IMPLEMENTATIONS[original] = Implementation(function, code.co_posonlyargcount, most, keywords, takes_any)
        return function

    return register


ON_TILES: dict[Any, Callable[..., Any]] = {}


def on_tiles(original: Any) -> Callable[[_Function], _Function]:
    """Send one of NumPy's functions here when its first argument is tiled. It may return NotImplemented."""

    def register(function: _Function) -> _Function:
        ON_TILES[original] = function
        return function

    return register
