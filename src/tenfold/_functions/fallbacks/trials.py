"""Recording a call that would run on NumPy at once, when its operands are traced and so have no values.

Two trials on made-up operands tell the results' shapes. Each replay checks them, so a wrong guess is an error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array
from tenfold._base.errors import TraceError
from tenfold._base.errstate import quiet_context
from tenfold._graph import build
from tenfold._tensor.operands import as_node
from tenfold._tensor.tensor import Tensor, wrap


def _sample(operand: Tensor, varied: bool) -> Array:
    """A made-up operand that most functions accept.

    A square matrix is symmetric and positive definite, and an integer is a valid index.
    """
    sample = np.zeros(operand.shape)
    if varied:
        sample += np.linspace(0.1, 0.9, sample.size).reshape(sample.shape) if operand.dtype.kind != "b" else 1
    if operand.ndim > 1 and (edge := operand.shape[-1]) == operand.shape[-2]:
        sample = sample + sample.mT + (1 + 2 * edge * varied) * np.eye(edge)
    return sample.astype(operand.dtype)


def _parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def _part(name: str, call: Callable[..., Any], number: int, form: tuple[Any, Any], *arrays: Array) -> Any:
    """Run the call and return one of its results, which must have the shape and dtype that the trials found."""
    part = _parts(call(*arrays))[number]
    if (part.shape, part.dtype) != form:
        raise TraceError(
            f"{name} gave {part.dtype}{list(part.shape)}, but {form[1]}{list(form[0])} when it was traced. "
            "A skeleton's shapes cannot depend on values: use @ten.fuse."
        )
    return part


def record(name: str, call: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`call(*operands)` as NumPy steps, one for each result, or NotImplemented if its shapes cannot be told."""
    forms = []
    for varied in (False, True):
        samples = [_sample(x, varied) if type(x) is Tensor else x for x in operands]
        try:
            result = quiet_context().run(call, *samples)
        except Exception:  # perhaps only for these values
            return NotImplemented
        parts = _parts(result)
        if not all([isinstance(x, (np.ndarray, np.generic)) and dtypes.is_supported(x.dtype) for x in parts]):
            return NotImplemented
        if any([np.may_share_memory(x, sample) for x in parts for sample in samples]):
            return NotImplemented  # a write through that view would be lost
        forms.append([(x.shape, x.dtype) for x in parts])
    if forms[0] != forms[1]:
        return NotImplemented
    inputs = list(map(as_node, operands))
    tensors = [
        wrap(build.library(name, functools.partial(_part, name, call, number, form), inputs, *form))
        for number, form in enumerate(forms[0])
    ]
    if not isinstance(result, (tuple, list)):
        return tensors[0]
    return result._make(tensors) if hasattr(result, "_make") else type(result)(tensors)
