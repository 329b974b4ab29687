"""Writing on another thread, while the next shard is read or computed."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any


class Writer:
    """Runs one write at a time. Its error is raised by the next call."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "tenfold write")
        self._running: Future[None] | None = None

    def wait(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def start(self, write: Callable[..., None], *arguments: Any) -> None:
        self.wait()
        self._running = self._thread.submit(copy_context().run, write, *arguments)

    def close(self) -> None:
        self._thread.shutdown()
