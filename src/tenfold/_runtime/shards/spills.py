"""Values that a plan keeps in the temporary folder: how much fits, and a cache of what was slow to decode."""

from __future__ import annotations

import logging
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Sequence

import numpy as np
import psutil

from tenfold._base.dtypes import UINT8, Array
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.stored import Spill, Stored, stored_of, window_bytes
from tenfold._runtime.shards import costs
from tenfold._runtime.shards.behind import Writer
from tenfold._runtime.shards.passes import ShardPass

SMALLEST_ANNOUNCED = 10**9  # bytes
_DISK_SHARE = 0.9  # of the free space, since other programs use the temporary folder too


def free_bytes() -> int:
    return int(_DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free)


def announce(nbytes: int, why: str) -> None:
    if nbytes >= SMALLEST_ANNOUNCED:
        log = logging.getLogger("tenfold")
        log.warning("tenfold writes %.1f GB to temporary files in %s, %s.", nbytes / 1e9, tempfile.gettempdir(), why)


def _is_in_memory(folder: str) -> bool:
    inside = os.path.join(os.path.realpath(folder), "")
    mounts = [x for x in psutil.disk_partitions(all=True) if inside.startswith(os.path.join(x.mountpoint, ""))]
    return bool(mounts) and max(reversed(mounts), key=lambda x: len(x.mountpoint)).fstype in ("tmpfs", "ramfs")


class Cache:
    """The decoded blocks of one plan's compressed or remote files. It is on if the plan would decode them again."""

    def __init__(self) -> None:
        self.files: list[Stored] = []
        self.is_on = False
        self._spill: Spill | None = None
        self._offsets: dict[tuple[Stored, Box], int] = {}
        self._newest: dict[tuple[Stored, Box], Array] = {}  # the one block that may not be written yet
        self._end, self._lock, self._writer = 0, threading.Lock(), Writer()

    @property
    def nbytes(self) -> int:
        return sum([math.prod(file.shape) * file.dtype.itemsize for file in self.files])

    def around(self, file: Stored) -> Stored:
        self.files.append(file)
        return _Cached(file, self)

    def decide(self, passes: Sequence[ShardPass]) -> None:
        sizes = [(math.prod(file.shape) * file.dtype.itemsize, file.decoding_cost) for file in self.files]
        saving = -float(sum([nbytes * (cost + costs.WRITING[0]) for nbytes, cost in sizes]))
        for each in passes if self.files else ():
            shards = list(each.sampled_shards())
            for node, box in [read for shard in shards for read in each.needs(shard).reads]:
                if node not in each.stops and (file := stored_of(node)) and file.decoding_cost:
                    gain = file.decoded_size(box) * file.decoding_cost - boxes.size_of(box) * costs.READING[0]
                    saving += gain * node.dtype.itemsize * each.shards / len(shards)
        self.is_on = (
            saving > costs.PASS and 2 * self.nbytes <= free_bytes() and not _is_in_memory(tempfile.gettempdir())
        )

    def block(self, file: Stored, box: Box) -> Array:
        with self._lock:
            self._spill = self._spill or Spill((self.nbytes,), UINT8)
            nbytes, offset = boxes.size_of(box) * file.dtype.itemsize, self._offsets.get((file, box))
            if (file, box) in self._newest:
                return self._newest[file, box]
            if offset is not None:
                stretch = self._spill.window((range(offset, offset + nbytes),))
                return stretch.view(file.dtype).reshape(boxes.shape_of(box))
            array = np.asarray(file.window(box), file.dtype, "C")
            self._writer.start(
                self._spill.write, (range(self._end, self._end + nbytes),), array.reshape(-1).view(UINT8)
            )
            self._offsets[file, box], self._end = self._end, self._end + nbytes
            self._newest = {(file, box): array}
            return array


class _Cached(Stored):
    def __init__(self, file: Stored, cache: Cache) -> None:
        super().__init__(file.name, file.shape, file.dtype)
        self._file, self._cache = file, cache
        self.chunks, self.decoding_cost, self.reads_ahead = file.chunks, file.decoding_cost, file.reads_ahead
        self._edges = boxes.slab(file.shape, window_bytes() // (4 * file.dtype.itemsize), file.chunks)

    @property
    def is_shared(self) -> bool:
        return self._file.is_shared

    def for_box(self, box: Box) -> Stored:
        return self._file.for_box(box)

    def require_unchanged(self) -> None:
        self._file.require_unchanged()

    def window(self, box: Box) -> Array:
        return self.read(box)

    def read_into(self, result: Array, box: Box) -> None:
        if not self._cache.is_on:
            return self._file.read_into(result, box)
        for part in boxes.tiles(box, self._edges):
            axes = zip(part, self._edges, self.shape, strict=True)
            block = tuple([range(x[0] // edge * edge, min((x[0] // edge + 1) * edge, n)) for x, edge, n in axes])
            found = self._cache.block(self._file, block)
            result[boxes.key_of(boxes.within(part, box))] = found[boxes.key_of(boxes.within(part, block))]
