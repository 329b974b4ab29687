"""Packing the temporaries of one stretch into as little memory as their lifetimes allow.

All of a stretch's buffers exist while it runs, and a binding reuses one only for a value of about its size.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tenfold._base.buffers import ALIGNMENT
from tenfold._planner.binding import Buffer, Stretch


class Lodging(NamedTuple):
    """The buffer with this word lies within another."""

    word: int
    host: int
    offset: int


class _Stay(NamedTuple):
    start: int  # in bytes
    stop: int
    first: int  # launch
    last: int


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _gap(stays: list[_Stay], nbytes: int, first: int, last: int) -> int:
    offset = 0
    for stay in sorted([stay for stay in stays if stay.first <= last and first <= stay.last]):
        if offset + nbytes <= stay.start:
            break
        offset = max(offset, aligned(stay.stop))
    return offset


def pack(stretch: Stretch, results: Collection[int], lends_results: bool) -> tuple[list[Buffer], list[Lodging]]:
    """The temporaries that need memory of their own, and the places of the others. `results` are words."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for order, launch in enumerate(stretch.launches):
        for placement in launch.placements:
            first.setdefault(placement.address_word, order)
            last[placement.address_word] = order
    hosts = [
        (buffer, [_Stay(0, buffer.nbytes, first[buffer.word], len(stretch.launches))])
        for buffer in stretch.allocates
        if buffer.word in results and lends_results
    ]
    own, lodgings = [], []
    for buffer in sorted([x for x in stretch.allocates if x.word not in results], key=lambda x: -x.nbytes):
        nbytes, span = buffer.nbytes, (first[buffer.word], last[buffer.word])
        for host, stays in hosts:
            # The caller's memory for a result is aligned only for its own dtype.
            is_aligned = host.word not in results or host.dtype.alignment >= buffer.dtype.alignment
            if is_aligned and (offset := _gap(stays, nbytes, *span)) + nbytes <= host.nbytes:
                stays.append(_Stay(offset, offset + nbytes, *span))
                lodgings.append(Lodging(buffer.word, host.word, offset))
                break
        else:
            hosts.append((buffer, [_Stay(0, nbytes, *span)]))
            own.append(buffer)
    return own, lodgings
