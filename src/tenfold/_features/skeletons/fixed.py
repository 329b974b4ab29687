"""Skeletons that are built from explicit slots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.devices import HOST
from tenfold._base.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from tenfold._base.options import all_settings
from tenfold._graph import build, slots
from tenfold._graph.kinds import SLOT
from tenfold._graph.node import Node
from tenfold._graph.places import default_place, require_dtype
from tenfold._runtime.evaluation import data_of
from tenfold._runtime.explanations import Plan
from tenfold._tensor.arguments import Integers, checked_dtype, checked_shape
from tenfold._tensor.devices import wanted
from tenfold._tensor.operands import PYTHON_NUMBERS, refuse_masked
from tenfold._tensor.tensor import Tensor, wrap
from tenfold._tracing.graphs import TracedGraph, fresh_array


def slot(shape: Integers, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A placeholder for an input of a `Skeleton`, by default float64. It can be computed with, but never read."""
    place = wanted(device) or default_place()
    node = slots.slot(checked_shape(shape), checked_dtype(dtype))
    require_dtype(place, node.dtype)
    node.place = place
    return wrap(node)


def _check(name: str, value: Any, model: Node) -> None:
    refuse_masked(value)
    if type(value) in PYTHON_NUMBERS and not model.shape:
        if np.result_type(value, model.dtype) != model.dtype:
            raise DTypeError(f"{name} is a Python {type(value).__name__}, but the skeleton is for {model.dtype}")
        build.literal(value, model.dtype)
    elif not isinstance(value, (Tensor, np.ndarray, np.generic)):
        raise DTypeError(f"{name} must be a tensor or an ndarray of shape {model.shape}, not a {type(value).__name__}")
    elif value.shape != model.shape:
        raise ShapeError(f"{name} has shape {value.shape}, but the skeleton is for shape {model.shape}")
    elif not dtypes.is_supported(value.dtype) or dtypes.supported(value.dtype) is not model.dtype:
        raise DTypeError(f"{name} has dtype {value.dtype}, but the skeleton is for {model.dtype}")
    elif type(value) is Tensor and value._place is value._place.firm and value._place is not model.place:
        cure = f'Move it with to_device("{model.place.device}"), or give the slot a device.'
        raise DeviceError(f"{name} is on {value.device}, but the skeleton is for {model.place.device}. {cure}")


class Skeleton:
    """A computation from slots to one output or a tuple of them, planned once."""

    __module__ = "tenfold"

    def __init__(self, inputs: Sequence[Tensor], outputs: Tensor | Sequence[Tensor]) -> None:
        self._is_single = not isinstance(outputs, (list, tuple))
        results: Any = [outputs] if self._is_single else outputs
        if not isinstance(inputs, (list, tuple)):
            raise DTypeError(f"inputs must be a list of slots, not a {type(inputs).__name__}")
        for number, value in enumerate(inputs):
            if type(value) is not Tensor or value._read().kind is not SLOT:
                raise ArgumentError(
                    f"input {number} must come straight from tenfold.slot, and not have been written to"
                )
        for number, value in enumerate(results):
            if type(value) is not Tensor:
                raise DTypeError(f"output {number} must be a tensor, not a {type(value).__name__}")
        nodes = [value._read() for value in inputs]
        if len(set(nodes)) < len(nodes):
            raise ArgumentError("the same slot is listed twice among the inputs")
        self._graph = TracedGraph(nodes, [value._read() for value in results])
        # What `run` needs of each ndarray to skip the full checks. The last item is a mask that tests its alignment.
        self._forms = [(node.shape, node.detail.strides, node.dtype, node.dtype.alignment - 1) for node in nodes]
        self._quick_settings: Any = None  # the settings under which the routine last ran
        if self._graph.can_run(()):
            self._graph.routine.compile()

    @property
    def plan(self) -> Plan:
        """As from `explain`."""
        return self._graph.plan

    def run(self, *arguments: Any, out: Any = None) -> Any:
        """The outputs: fresh ndarrays, or tensors if any argument is one, or else `out`, written."""
        if out is None and len(arguments) == len(self._forms) and self._quick_settings == all_settings():
            for x, (shape, strides, dtype, mask) in zip(arguments, self._forms):  # noqa: B905
                if type(x) is not np.ndarray or x.shape != shape or x.dtype is not dtype or x.strides != strides:
                    break
                if x.base is not None and buffers.address_of(x) & mask:
                    break
            else:
                results = self._graph.run_routine(arguments)
                if self._is_single:
                    return results[0] if results[0].shape else results[0][()]
                return tuple([result if result.shape else result[()] for result in results])
        targets = self._checked(arguments, out)
        results = self._compute(arguments, targets)
        return out if out is not None else results[0] if self._is_single else tuple(results)

    __call__ = run

    def _checked(self, arguments: Sequence[Any], out: Any) -> list[Any]:
        inputs, outputs = self._graph.inputs, self._graph.outputs
        if len(arguments) != len(inputs):
            raise ArgumentError(f"the skeleton takes {len(inputs)} arguments, but was given {len(arguments)}")
        for number, (value, model) in enumerate(zip(arguments, inputs, strict=True)):
            _check(f"argument {number}", value, model)
        targets = [] if out is None else list(out) if isinstance(out, (list, tuple)) else [out]
        if out is not None and len(targets) != len(outputs):
            raise ArgumentError(f"the skeleton has {len(outputs)} outputs, but out has {len(targets)}")
        for number, (target, model) in enumerate(zip(targets, outputs, strict=False)):
            name = "out" if self._is_single else f"out[{number}]"
            if not isinstance(target, (Tensor, np.ndarray)):
                raise DTypeError(f"{name} must be a tensor or an ndarray, not a {type(target).__name__}")
            _check(name, target, model)
            if isinstance(target, Tensor):
                target._check_writable()
            elif not target.flags.writeable:
                raise ArgumentError(f"{name} is read-only")
        return targets

    def _compute(self, arguments: Sequence[Any], targets: list[Any]) -> list[Any]:
        graph, gives_tensors = self._graph, any([type(x) is Tensor for x in arguments])
        if graph.can_run(arguments):
            self._quick_settings = all_settings()
            arrays = graph.arrays_for(arguments)
            direct = {n: x for n, x in enumerate(targets) if _is_free(x, [*arrays, *targets[:n], *targets[n + 1 :]])}
            nodes = [build.adopt_at(array, HOST) for array in graph.run_routine(arrays, direct)]
        else:
            direct, nodes = {}, graph.inline(arguments, at_once=not gives_tensors)
        for number, (target, node) in enumerate(zip(targets, nodes, strict=False)):
            if type(target) is Tensor:
                target._write(node)
            elif number not in direct:
                target[...] = data_of(node)
        if targets:
            return targets
        return [wrap(node) if gives_tensors else fresh_array(node) for node in nodes]

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join([f"{node.dtype}{list(node.shape)}" for node in nodes])
            for nodes in (self._graph.inputs, self._graph.outputs)
        )
        return f"Skeleton({inputs} -> {outputs})"


def _is_free(target: Any, others: Sequence[Any]) -> bool:
    """Whether kernels can write straight into a target: a dense ndarray that overlaps none of the others."""
    if type(target) is not np.ndarray or not target.flags.carray or not target.dtype.isnative:
        return False
    return not any([isinstance(other, np.ndarray) and np.may_share_memory(target, other) for other in others])
