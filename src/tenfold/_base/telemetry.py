"""OpenTelemetry spans. They are on once the application has set a tracer provider, so tenfold imports nothing."""

from __future__ import annotations

import functools
import sys
from contextlib import AbstractContextManager
from typing import Any

from tenfold._base.counters import NOTHING
from tenfold._base.source import caller, describe
from tenfold._base.version import __version__

API = "opentelemetry.trace"


def tracer() -> Any:
    """The application's tracer, or None while spans are off."""
    get_provider = getattr(sys.modules.get(API), "get_tracer_provider", None)
    return None if get_provider is None else _tracer_of(get_provider())


@functools.lru_cache(1)
def _tracer_of(provider: Any) -> Any:
    api = sys.modules[API]
    is_off = isinstance(provider, (api.ProxyTracerProvider, api.NoOpTracerProvider))
    return None if is_off else provider.get_tracer("tenfold", __version__)


def span(name: str, **counts: int) -> AbstractContextManager[Any]:
    if API not in sys.modules or (found := tracer()) is None:
        return NOTHING
    file, _, line = describe(caller()).rpartition(":")
    attributes = {f"tenfold.{key}": count for key, count in counts.items()}
    location = {"code.file.path": file, "code.line.number": int(line)} if file else {}
    return found.start_as_current_span(f"tenfold.{name}", attributes=attributes | location)  # type: ignore[no-any-return]
