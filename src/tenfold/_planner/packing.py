"""Packing the temporaries of one stretch into as little memory as their lifetimes allow.

All of a stretch's buffers exist while it runs, and a binding reuses one only for a value of about its size.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tenfold._base.buffers import ALIGNMENT
from tenfold._planner.binding import Buffer, Stretch


class Overlay(NamedTuple):
    """The buffer with the word `word` lies `offset` bytes into the buffer with the word `host`."""

    word: int
    host: int
    offset: int


class _Occupancy(NamedTuple):
    """A range of a host's bytes that is in use from the launch `first` to the launch `last`."""

    start: int
    stop: int
    first: int
    last: int


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _gap(occupied: list[_Occupancy], nbytes: int, first: int, last: int) -> int:
    """The lowest offset at which `nbytes` are free from the launch `first` to the launch `last`."""
    offset = 0
    for each in sorted([each for each in occupied if each.first <= last and first <= each.last]):
        if offset + nbytes <= each.start:
            break
        offset = max(offset, aligned(each.stop))
    return offset


def pack(stretch: Stretch, results: Collection[int], lends_results: bool) -> tuple[list[Buffer], list[Overlay]]:
    """The temporaries that need memory of their own, and an overlay for each of the others.

    `results` are words. With `lends_results`, temporaries may use a result's memory until it is written.
    """
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for order, launch in enumerate(stretch.launches):
        for placement in launch.placements:
            first.setdefault(placement.address_word, order)
            last[placement.address_word] = order
    hosts = [
        (buffer, [_Occupancy(0, buffer.nbytes, first[buffer.word], len(stretch.launches))])
        for buffer in stretch.allocates
        if buffer.word in results and lends_results
    ]
    own, overlays = [], []
    for buffer in sorted([x for x in stretch.allocates if x.word not in results], key=lambda x: -x.nbytes):
        nbytes, span = buffer.nbytes, (first[buffer.word], last[buffer.word])
        for host, occupied in hosts:
            # The caller's memory for a result is aligned only for its own dtype.
            is_aligned = host.word not in results or host.dtype.alignment >= buffer.dtype.alignment
            if is_aligned and (offset := _gap(occupied, nbytes, *span)) + nbytes <= host.nbytes:
                occupied.append(_Occupancy(offset, offset + nbytes, *span))
                overlays.append(Overlay(buffer.word, host.word, offset))
                break
        else:
            hosts.append((buffer, [_Occupancy(0, nbytes, *span)]))
            own.append(buffer)
    return own, overlays
