"""The pool's table for large launches, in which each chain of them runs as wavefronts."""

from __future__ import annotations

import itertools
import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenfold._backends.cpu import pool, wavefronts
from tenfold._backends.cpu.prepared import BoundLaunch
from tenfold._backends.cpu.wavefronts import Chain, Sweep
from tenfold._base.buffers import address_of

_LONGEST_CHAIN = 64  # launches
_FEWEST_BANDS = 32  # in a part


class ChainedTable:
    """The table's words, for one number of threads and one set of offsets in the frame."""

    def __init__(
        self, bound: Sequence[BoundLaunch], threads: int, frame: Sequence[int], hosts: Mapping[int, tuple[int, int]]
    ) -> None:
        self.words, self.threads = array("q"), threads
        self.lengths: list[int] = []  # of its chains
        self._kept: list[Any] = []  # the memory that the words point to
        for can_band, group in itertools.groupby(bound, lambda each: each.prepared.band_axis is not None):
            launches = list(group)
            sweeps = [
                wavefronts.sweep_of(each.launch, each.prepared.extents, each.prepared.band_axis or 0, frame, hosts)
                for each in (launches if can_band else ())
            ]
            while launches:
                done = self._add_chain(launches[:_LONGEST_CHAIN], sweeps[:_LONGEST_CHAIN]) if sweeps[1:] else 0
                if not done:
                    self.words.extend(launches[0].rows(threads))
                del launches[: done or 1], sweeps[: done or 1]

    def _add_chain(self, launches: list[BoundLaunch], sweeps: list[Sweep]) -> int:
        """Add the chain that starts at the first launch, if it is worth having, and give its length."""
        # A part is one task, so it must be short enough for Ctrl-C. Two for each thread end more evenly than one.
        rounds = max(2, math.ceil(8 * launches[0].prepared.work / pool.SLICE_WORK / self.threads))
        parts = min(rounds, sweeps[0].bands // _FEWEST_BANDS // self.threads, wavefronts.MOST_PARTS // self.threads)
        chain = wavefronts.chain(sweeps, max(parts * self.threads, 2)) if parts else Chain(0, ([], []))
        if sum([sweep.bands >= _FEWEST_BANDS for sweep in sweeps[: chain.length]]) < 2:
            return 0
        steps = [x.prepared.band_step(sweep.height) for x, sweep in zip(launches[: chain.length], sweeps, strict=False)]
        arguments = [each.arguments(step) for each, step in zip(launches, steps, strict=False)]
        calls = np.array([(step[0].function, pool.address(own)) for step, own in zip(steps, arguments, strict=True)])
        works = np.array([step[0].task_work for step in steps])
        stride = max([step[0].scratch_stride for step in steps])
        for tasks in filter(None, chain.phases):
            lists = [np.append(np.column_stack([calls[each[:, 0]], each[:, 1]]), 0) for each in tasks]
            addresses = array("q", map(address_of, lists))
            work = max([int(works[each[:, 0]].sum()) for each in tasks])
            walk = pool.load()[2].addresses[3]
            self.words.extend(pool.TableRow(walk, pool.address(addresses), len(tasks), work, stride, 0, len(tasks)))
            self._kept += [lists, addresses, arguments]
        self.lengths.append(chain.length)
        return chain.length
