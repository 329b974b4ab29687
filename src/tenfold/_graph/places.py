"""Which device a new node belongs to, given its inputs."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold._base.devices import ANYWHERE, Place, resolve
from tenfold._base.dtypes import DType, Shape
from tenfold._base.errors import DeviceError
from tenfold._base.options import setting
from tenfold._graph.node import Node


def default_place() -> Place:
    return resolve(setting("device"))


def holds(place: Place, dtype: DType) -> bool:
    return place.accelerator is None or dtype not in place.accelerator.missing_dtypes


def require_dtype(place: Place, dtype: DType) -> None:
    if not holds(place, dtype):
        narrower = "complex64" if dtype.kind == "c" else "float32"
        raise DeviceError(
            f'{place.device} has no {dtype}. Ask for {narrower} with dtype= or astype, or use to_device("cpu").'
        )


def common(places: Sequence[Place]) -> Place:
    """The place of work on these places. A firm one wins over loose ones, and two firm ones raise."""
    found = ANYWHERE
    for place in places:
        if found is not found.firm:
            found = found if place is ANYWHERE else place
        elif place is place.firm and place is not found:
            raise DeviceError(
                f"the operands are on different devices, {found.device} and {place.device}. "
                f'Move one with to_device("{(found if found.accelerator else place).device}").'
            )
    return found


def place_of(inputs: Sequence[Node], shape: Shape, dtype: DType) -> Place:
    """A new node's place. Arrays that no tensor has placed, as in a fused call, go to the default device if able."""
    place = common([node.place for node in inputs])
    if place is ANYWHERE and inputs and shape:
        place = default_place().loose
    if place is place.firm:
        require_dtype(place, dtype)
    return place if holds(place, dtype) else ANYWHERE
