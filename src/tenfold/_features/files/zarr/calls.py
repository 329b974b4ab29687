"""Calling Zarr.

Its synchronous functions share one thread, in which it also reads the tensors that it is asked to store. A read that
waited for that thread could be waiting for itself. So the calls here run on event loops that nothing else uses.
"""

from __future__ import annotations

import asyncio
import functools
import itertools
import json
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import zarr

from tenfold._base.dtypes import Shape
from tenfold._base.errors import ArgumentError
from tenfold._base.signals import uninterrupted
from tenfold._graph.boxes import Box

DECODING_COST = 10  # Zstandard, Zarr's default, gives about 1 GB a second
MALFORMED = Exception  # each codec has errors of its own


@functools.cache
def _reading_loop(process: int) -> asyncio.AbstractEventLoop:
    """A process's event loop for reads. A forked child needs its own, since it has no thread to run its parent's."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tenfold zarr", daemon=True).start()
    return loop


def read(call: Coroutine[Any, Any, Any]) -> Any:
    return asyncio.run_coroutine_threadsafe(call, _reading_loop(os.getpid())).result()


def write(call: Coroutine[Any, Any, Any]) -> Any:
    """Run a call on an event loop that ends with it, so that no chunk is written after an error removes the draft."""
    with uninterrupted(), ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, call).result()


def as_json(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """Attributes with Python's numbers and lists in place of NumPy's."""
    try:
        return dict(json.loads(json.dumps(attributes, default=lambda value: value.tolist())))
    except (AttributeError, TypeError, ValueError) as error:
        raise ArgumentError(f"the attributes of {name} must be text, numbers, or lists or dicts of them") from error


def array_at(path: Any, metadata: Any, is_writable: bool = False) -> Any:
    """Zarr's array for a path or a `StorePath`, with nothing read yet. The metadata may be a document."""
    if isinstance(path, str):
        path = zarr.storage.StorePath(zarr.storage.LocalStore(path, read_only=not is_writable))
    # Zarr would take a chunk of negative zeros or of unusual NaNs for its fill value.
    return zarr.AsyncArray(metadata, path, {"write_empty_chunks": True})


def chunk_keys(metadata: Any, edges: Shape, box: Box) -> list[str]:
    """The paths from an array to the files that hold a box, if each file has these edges."""
    positions = [
        range(span[0] // edge, span[-1] // edge + 1) if span.step <= edge else [x // edge for x in span]
        for span, edge in zip(box, edges, strict=True)
    ]
    return list(map(metadata.encode_chunk_key, itertools.product(*positions)))
