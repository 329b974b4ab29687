"""Element-wise operations that tenfold builds others from. NumPy has no ufunc for them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import UINT32, UINT64, Array, DType
from tenfold._base.source import caller
from tenfold._graph.kinds import MAP
from tenfold._graph.layout import broadcast_shapes, checked_size
from tenfold._graph.node import Node
from tenfold._graph.operations import CHEAP, HEAVY, MODERATE, Operation, flat
from tenfold._graph.recording import record
from tenfold._kernels.maths import bits, powers
from tenfold._kernels.values import Complex, Value, select


def _threefry(counter: Array, key: Array) -> Any:
    low, high = bits.threefry_words(*[half.astype(UINT32) for word in (counter, key) for half in (word, word >> 32)])
    return low.astype(UINT64) | (high.astype(UINT64) << 32)


def _order_key(x: Array) -> Any:
    dtype = dtypes.signed_like(x.dtype)
    pattern, largest = np.asarray(x + 0.0).view(dtype), np.iinfo(dtype).max
    return np.where(np.isnan(x), largest, np.where(pattern < 0, pattern ^ largest, pattern))


def _wrap_index(index: Value, length: Value) -> Value:
    wrapped = select(index < 0, index + length, index)
    # The index was checked when it was recorded, but borrowed memory can change.
    return select(wrapped.bits_as(UINT64) < length.bits_as(UINT64), wrapped, 0)


def _from_parts(real: Array, imaginary: Array) -> Array:
    """Arithmetic cannot put two parts together without disturbing infinities and signed zeros."""
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.result_type(real, 1j))
    result.real, result.imag = real, imaginary
    return result


FROM_PARTS = Operation(
    "from parts", _from_parts, CHEAP, {"f": Complex}, derivative=lambda g, z, x, y: (g.real(), -g.imag())
)
STOP = Operation("stop gradient", np.copy, CHEAP, {"biufc": lambda x: x}, exact=True, derivative=flat)
THREEFRY = Operation("random bits", _threefry, 3 * HEAVY, {"u": bits.threefry}, reference_effort=4 * HEAVY)
ORDER_KEY = Operation("order key", _order_key, 4 * CHEAP, {"f": bits.order_key}, reference_effort=6)
WRAP_INDEX = Operation("wrap index", lambda i, length: np.where(i < 0, i + length, i), CHEAP, {"i": _wrap_index})


def _constant_power(exponent: float) -> Operation:
    expansions: dict[str, Any] = {"f": functools.partial(powers.constant_power, exponent)}
    row = Operation(f"pow {exponent:g}", lambda x: np.power(x, exponent), 2 * MODERATE, expansions, reference_effort=8)
    row.derivative = lambda g, z, x: g * (exponent * x ** (exponent - 1))
    return row


# Products take a fraction of the time of a logarithm and an exponential. Each has a kernel of its own, so they are few.
CONSTANT_POWERS = {x: _constant_power(x) for x in (*range(-12, -1), *range(5, 13), -2.5, -1.5, -0.5, 1.5, 2.5)}


def record_map(operation: Operation, dtype: DType, *inputs: Node) -> Node:
    shape = broadcast_shapes(*[node.shape for node in inputs])
    return record(MAP, operation, inputs, shape, checked_size(shape, dtype), dtype, caller())
