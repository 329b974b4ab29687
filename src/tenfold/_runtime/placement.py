"""Evaluating graphs that touch a GPU: each output on its own device, with the data moved to where it is read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold._base.accelerators import DeviceArray
from tenfold._base.devices import Place
from tenfold._graph.node import Node
from tenfold._graph.places import holds
from tenfold._graph.walk import pending_nodes

if TYPE_CHECKING:
    from tenfold._backends.planned import PlannedBackend


@functools.cache
def backend_for(place: Place) -> PlannedBackend:
    from tenfold._backends.gpu.running import GpuRun  # programs without a GPU never pay for these imports
    from tenfold._backends.planned import PlannedBackend

    gpu: Any = place.accelerator
    return PlannedBackend(gpu, GpuRun)


def touches_gpu(nodes: Sequence[Node]) -> bool:
    return any([x.place.accelerator is not None for node in nodes for x in (node, *node.inputs)])


def by_device(outputs: Sequence[Node]) -> dict[Place, list[Node]]:
    groups: dict[Place, list[Node]] = {}
    for node in outputs:
        if node.data is None:
            groups.setdefault(node.place.firm, []).append(node)
    return groups


def moved(data: Any, place: Place) -> Any:
    """The same elements where a plan on that device can read them. Single numbers go to kernels from the host."""
    if type(data) is DeviceArray:
        if data.accelerator is place.accelerator:
            return data
        data = np.asarray(data)
    return place.accelerator.upload(data) if place.accelerator and data.shape and data.size else data


def bring_inputs(nodes: Sequence[Node], place: Place) -> None:
    """They stay there, so that a loop moves each only once."""
    for node in nodes:
        for operand in node.inputs:
            if operand.data is not None and (data := moved(operand.data, place)) is not operand.data:
                operand.data = data
                if operand.place is not operand.place.firm:
                    operand.place = place.loose


def settle_unsuitable(outputs: Sequence[Node], place: Place, run_on_host: Callable[[list[Node]], None]) -> None:
    """Loose work may pass through a dtype that the device lacks, as `linspace` does. The host does that part."""
    assert place.accelerator is not None
    if place.accelerator.missing_dtypes:
        nodes = [node for node in pending_nodes(outputs) if holds(place, node.dtype)]
        if edge := [node for node in nodes if not all([holds(place, x.dtype) for x in node.inputs])]:
            del nodes
            run_on_host(edge)
