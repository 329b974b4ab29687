"""Putting tensors on devices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tenfold._base import devices
from tenfold._base.accelerators import DeviceArray
from tenfold._base.devices import HOST, Place
from tenfold._graph import build, places
from tenfold._graph.kinds import TILED, VIEW
from tenfold._graph.node import Node
from tenfold._runtime import placement
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._tensor.scope import scope


def wanted(device: Any) -> Place | None:
    """The place for a new tensor. None means any, for a tensor that stands for an ndarray in NumPy's own code."""
    if device is not None:
        return device if type(device) is Place else devices.resolve(device)
    return HOST if not devices.gpus else None if scope.makes_tensors else places.default_place()


def placed(node: Node, device: Any) -> Node:
    """The same value on a device. With none, a node that has a device keeps it, and others go to the default.

    Data is copied now, and so a tensor on another device is computed now.
    """
    place = wanted(device)
    if place is None or place is not place.firm or not devices.gpus:
        return node
    if node.place is place or (device is None and node.place is node.place.firm):
        return node
    places.require_dtype(place, node.dtype)
    if node.kind is TILED and place is not HOST:
        return build.adopt_at(placement.moved(data_of(node), place), place)
    if node.data is None and node.place is not node.place.firm:
        return build.pinned(node, place)
    if node.data is None and node.strides and node.kind is VIEW and node.size >= node.inputs[0].size:
        return build.as_read(placed(node.inputs[0], place), node.detail)
    if node.data is None:
        evaluate((node,))
    return build.adopt_at(placement.moved(node.data, place), place)


def fresh_on_gpu(node: Node) -> DeviceArray:
    """A copy of a node's value in dense memory on its GPU, which no other node has. The node must not be empty."""
    copy = build.copy_of(node)
    evaluate((copy,))
    assert node.place.accelerator is not None
    return copy.data if isinstance(copy.data, DeviceArray) else node.place.accelerator.upload(data_of(copy))


def common_place(tensors: Iterable[Any]) -> Place:
    return places.common([tensor._place for tensor in tensors])


def is_on_gpu(node: Node) -> bool:
    """Whether the node has data, and that data is in a GPU's memory."""
    return isinstance(node.data, DeviceArray)
