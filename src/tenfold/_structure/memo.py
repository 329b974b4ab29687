"""Remembering what has been worked out about tiles, so that a loop whose tiles do not change plans once."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

MOST_BYTES = 1 << 27  # of the lists of tiles that are kept; their sizes vary too much for a limit on their number

_known: collections.OrderedDict[Hashable, tuple[Any, int]] = collections.OrderedDict()


class _Total:
    nbytes = 0


def _weight(value: Any) -> int:
    return sum(map(_weight, value)) if isinstance(value, tuple) else int(getattr(value, "nbytes", 0))


def remembered(function: _Function) -> _Function:
    """Cache a pure function. The results that were used longest ago make room for new ones."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        key = function, arguments
        if (found := _known.pop(key, None)) is None:
            result = function(*arguments)
            found = result, 1024 + _weight((result, arguments))
            _Total.nbytes += found[1]
            with contextlib.suppress(KeyError):  # it is empty
                while _Total.nbytes > MOST_BYTES:
                    _Total.nbytes -= _known.popitem(last=False)[1][1]
            _Total.nbytes = _Total.nbytes if _known else found[1]
        _known[key] = found
        return found[0]

    return cast(_Function, call)
