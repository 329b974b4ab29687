"""The second stage of an evaluation: each output goes to its own device, and data moves to where it is read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tenfold._base.accelerators import DeviceArray
from tenfold._base.devices import HOST, Place, gpus
from tenfold._graph.node import Node
from tenfold._graph.places import holds
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.work import Work, drop_empty


def split(work: Work) -> Iterable[Work]:
    """The work for each device, with its inputs there. Each part must be run before the next is taken."""
    if not gpus or not any([x.place.accelerator is not None for node in work.nodes for x in (node, *node.inputs)]):
        return (work,)
    work.nodes.clear()
    return _parts(work.outputs)


def _parts(outputs: Sequence[Node]) -> Iterator[Work]:
    groups: dict[Place, list[Node]] = {}
    for node in outputs:
        if node.data is None:
            groups.setdefault(node.place.firm, []).append(node)
    for place, group in groups.items():
        if edge := _after_missing_dtypes(group, place):
            yield on_host(Work(edge))
            edge.clear()
        part = Work(group, place=place)
        # A GPU's kernels do not look for floating-point errors. A loop moves its data back when it next runs there.
        if place.accelerator is None or part.is_strict:
            yield on_host(part)
        else:
            drop_empty(part.nodes, group)
            _bring_inputs(part)
            yield part
        part.nodes.clear()


def on_host(work: Work) -> Work:
    work.place = HOST
    if gpus:
        _bring_inputs(work)
    return work


def _after_missing_dtypes(outputs: Sequence[Node], place: Place) -> list[Node]:
    """The nodes that read a dtype which the device lacks, as in `linspace`. The host computes as far as those."""
    if place.accelerator is None or not place.accelerator.missing_dtypes:
        return []
    nodes = [node for node in pending_nodes(outputs) if holds(place, node.dtype)]
    return [node for node in nodes if not all([holds(place, x.dtype) for x in node.inputs])]


def _bring_inputs(work: Work) -> None:
    """Move the inputs to the work's device. They stay there, so that a loop moves each only once."""
    for node in work.nodes:
        for operand in node.inputs:
            if operand.data is not None and (data := moved(operand.data, work.place)) is not operand.data:
                operand.data = data
                if operand.place is not operand.place.firm:
                    operand.place = work.place.loose


def moved(data: Any, place: Place) -> Any:
    """The same elements where a plan on that device can read them. Single numbers go to kernels from the host."""
    if type(data) is DeviceArray:
        if data.accelerator is place.accelerator:
            return data
        data = np.asarray(data)
    return place.accelerator.upload(data) if place.accelerator and data.shape and data.size else data
