"""Calling Zarr.

Its synchronous functions share one thread, in which it also reads the tensors that it is asked to store. A read that
waited for that thread could be waiting for itself. So each call here has an event loop and a thread of its own.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import zarr

MALFORMED = Exception  # each codec has errors of its own


def finished(call: Coroutine[Any, Any, Any]) -> Any:
    """Its result. None of its work goes on after an error."""
    found: list[Any] = []

    async def keep() -> None:
        found.append(await call)  # asyncio may format the result of its main task, which is slow for an array

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, keep()).result()
    return found.pop()


def array_at(path: str, metadata: Any, is_writable: bool = False) -> Any:
    """Nothing is read yet. The metadata is Zarr's own object, or a document."""
    place = zarr.storage.StorePath(zarr.storage.LocalStore(path, read_only=not is_writable))
    # Zarr would take a chunk of negative zeros or of unusual NaNs for its fill value.
    return zarr.AsyncArray(metadata, place, {"write_empty_chunks": True})
