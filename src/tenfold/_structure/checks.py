"""Checking what users say against their values, a slab at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array
from tenfold._base.errors import ArgumentError
from tenfold._structure.groups import Element

_SLAB = 1 << 20  # elements
_NOISE, _MOST_NOISE = 1024, 0.02  # in units of the dtype's precision, and as a share of the largest magnitude


def _slabs(array: Array) -> Iterator[slice]:
    rows = max(_SLAB * len(array) // array.size, 1)
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def largest_finite(array: Array) -> float:
    parts = (abs(array[slab]) for slab in (_slabs(array) if array.size else ()))
    return max([float(part.max(initial=0, where=np.isfinite(part))) for part in parts], default=0)


def tolerance(dtype: dtypes.DType, largest: float) -> float:
    if dtypes.kind(dtype) not in "fc":
        return 0
    return largest * (_MOST_NOISE if dtypes.is_half(dtype) else _NOISE * float(np.finfo(dtype).eps))


def breaks(values: Array, partners: Array, element: Element, allowed: float) -> Array:
    with np.errstate(all="ignore"):
        images = partners.conj() if element.conjugates else partners
        images = images if element.sign > 0 else -images
        differs = (values != images) & ((values == values) | (images == images))
        return differs & ~(abs(values - images) <= allowed) if allowed else differs  # type: ignore[no-any-return]


def refuse(name: Any, place: Array, other: Array, value: Any, partner: Any) -> NoReturn:
    first, second = (tuple(map(int, each)) for each in (place, other))
    raise ArgumentError(f"{name} does not hold: element {first} is {value}, but element {second} is {partner}")


def check_symmetry(
    array: Array, name: Any, element: Element, allowed: float, corner: Sequence[int], partner: Array | None = None
) -> None:
    """The array is the block at this corner, and the element turns its partner, by default itself, into it."""
    image = (array if partner is None else partner).transpose(element.order)
    for slab in _slabs(array):
        if (wrong := breaks(array[slab], image[slab], element, allowed)).any():
            place = np.array(np.unravel_index(wrong.argmax(), wrong.shape))
            place[0] += slab.start
            other = (place + corner)[np.argsort(element.order)]
            refuse(name, place + corner, other, array[tuple(place)], image[tuple(place)])
