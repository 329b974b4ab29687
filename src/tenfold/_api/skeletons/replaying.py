"""Doing, for one call, what a trace noted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._api.devices import common_place
from tenfold._api.skeletons.fixed import fresh_array
from tenfold._api.skeletons.tracing import Trace
from tenfold._api.tensor import Tensor, are_traced, wrap
from tenfold._base.errors import ArgumentError
from tenfold._graph import build
from tenfold._runtime.evaluation import data_of

_OVERLAP_EFFORT = 1000  # enough for NumPy to tell rows, columns and channels apart


def writes_to_shared_memory(trace: Trace, values: Sequence[Any]) -> bool:
    """Whether a write would be seen through another argument, in a way that depends on their offsets."""
    for target in map(values.__getitem__, trace.written.values()):
        for other in values:
            if other is target or isinstance(other, np.ndarray) != isinstance(target, np.ndarray):
                continue
            if isinstance(target, np.ndarray):
                if np.may_share_memory(target, other, max_work=_OVERLAP_EFFORT):  # type: ignore[arg-type]
                    return True
            elif (
                type(other) is Tensor and other._node is target._node is None and other._base_node is target._base_node
            ):
                return True
    return False


def check_writable(trace: Trace, values: Sequence[Any]) -> None:
    for index in trace.written.values():
        if type(target := values[index]) is Tensor:
            target._check_writable()
        elif not target.flags.writeable:
            raise ArgumentError(f"{trace.recording.inputs[index].detail.label} is read-only, but is written to")


def on_arrays(trace: Trace, values: Sequence[Any], mutable: Sequence[Any]) -> Any:
    """The values are as the routine takes them."""
    return _finish(trace, _as_numpy(trace, _run(trace, values, values)), values, mutable)


def on_anything(trace: Trace, values: Sequence[Any], mutable: Sequence[Any], gives_tensors: bool) -> Any:
    recording, targets = trace.recording, [values[index] for index in trace.written.values()]
    writes_tensors = any([type(target) is Tensor for target in targets])
    if recording.can_run(values) and not writes_tensors:
        arrays = _run(trace, values, recording.arrays_for(values))
        place = common_place([value for value in values if type(value) is Tensor])
        outputs = (
            [wrap(build.adopt_at(array, place)) for array in arrays] if gives_tensors else _as_numpy(trace, arrays)
        )
        return _finish(trace, outputs, values, mutable)
    check_writable(trace, values)
    is_traced = are_traced(values)
    at_once = (not gives_tensors and not is_traced) or any([type(target) is not Tensor for target in targets])
    nodes = recording.inline([*values, *[take() for take in trace.draws]], at_once)
    for number, target in zip(trace.written, targets, strict=True):
        if type(target) is Tensor:
            target._write(nodes[number])
        else:
            target[...] = data_of(nodes[number])
    del nodes[len(nodes) - len(targets) :]
    outputs = list(map(wrap, nodes)) if gives_tensors or is_traced else _as_numpy(trace, list(map(fresh_array, nodes)))
    return _finish(trace, outputs, values, mutable)


def _run(trace: Trace, values: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """The outputs, but for the writes, which are made."""
    routine = trace.recording.routine
    check_writable(trace, values)
    arrays = [*arrays, *[take() for take in trace.draws]]
    direct = {
        number: arrays[index]
        for number, index in trace.written.items()
        if number in routine.in_place or (routine.slots[index] not in routine.reads and arrays[index].flags.carray)
    }
    results = routine.run(arrays, direct)
    for number, index in trace.written.items():
        if results[number] is not values[index]:
            values[index][...] = results[number]
    return results[: len(results) - len(trace.written)]


def _as_numpy(trace: Trace, arrays: list[Any]) -> list[Any]:
    return [x if x.shape else x.item() if number in trace.weak_outputs else x[()] for number, x in enumerate(arrays)]


def _finish(trace: Trace, outputs: Sequence[Any], values: Sequence[Any], mutable: Sequence[Any]) -> Any:
    result = trace.build(outputs, values, mutable)
    for effect in trace.effects:
        effect(outputs, values, mutable)
    return result
