"""Functions that xarray would run on each of Dask's chunks, as NumPy steps that can be cut into shards."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import ShapeError
from tenfold._base.errstate import quiet_context
from tenfold._graph import build
from tenfold._tensor.operands import as_node
from tenfold._tensor.tensor import Tensor, wrap_array


def _outputs(function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    return found if isinstance(found := function(*arguments), tuple) else (found,)


def _on_blocks(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    inputs: Mapping[int, tuple[int, Shape]],
    output: tuple[int, Shape, DType],
    *blocks: Array,
) -> Array:
    """Call the function on blocks whose core axes are joined into one.

    `inputs` gives, for each argument that is a block, how many outer axes it has and its core shape.
    """
    given, (number, core, dtype) = list(arguments), output
    for (place, (rank, shape)), block in zip(inputs.items(), blocks, strict=True):
        given[place] = block.reshape(block.shape[block.ndim - 1 - rank : -1] + shape).copy()  # it may be written to
    outer, found = np.broadcast_shapes(*[x.shape[:-1] for x in blocks]), np.asarray(_outputs(function, *given)[number])
    if found.size != math.prod(outer + core) or found.shape[found.ndim - len(core) :] != core:
        raise ShapeError(f"a function that xarray applies gave the shape {found.shape}, and should give {outer + core}")
    return found.astype(dtype, copy=False).reshape(*outer, -1)


def applied(
    function: Callable[..., Any],
    signature: str,
    arguments: Sequence[Any],
    output_dtypes: Any,
    sizes: Mapping[str, int],
) -> Any:
    """A generalised ufunc's results. They are computed now only if tensors cannot hold them or its arguments."""
    ins, outs = ([re.findall(r"\w+", x) for x in re.findall(r"\(.*?\)", side)] for side in signature.split("->"))
    shapes, ranks = [np.shape(x) for x in arguments], [np.ndim(x) - len(y) for x, y in zip(arguments, ins, strict=True)]
    lengths = {
        k: n
        for names, shape, rank in zip(ins, shapes, ranks, strict=True)
        for k, n in zip(names, shape[rank:], strict=True)
    }
    outer = np.broadcast_shapes(*[shape[:rank] for shape, rank in zip(shapes, ranks, strict=True)])
    inputs = {
        place: (rank, shape[rank:])
        for place, (x, shape, rank) in enumerate(zip(arguments, shapes, ranks, strict=True))
        if type(x) is Tensor or math.prod(shape[:rank]) > 1
    }
    if output_dtypes is None:
        samples = list(arguments)
        for place, (rank, core) in inputs.items():
            samples[place] = np.ones((1,) * rank + core, arguments[place].dtype)
        output_dtypes = [np.asarray(x).dtype for x in quiet_context().run(_outputs, function, *samples)]
    types = [np.dtype(x) for x in (output_dtypes if isinstance(output_dtypes, (list, tuple)) else [output_dtypes])]
    cores = [tuple([{**lengths, **sizes}[name] for name in names]) for names in outs]
    is_empty = any([0 in shape for shape in (*shapes, *cores)])
    if is_empty or not all(map(dtypes.is_supported, [*types, *[arguments[place].dtype for place in inputs]])):
        return function(*[np.array(x) if type(x) is Tensor else x for x in arguments])
    nodes = [
        build.reshape(as_node(arguments[place]), (*[1] * (len(outer) - rank), *shapes[place][:rank], math.prod(core)))
        for place, (rank, core) in inputs.items()
    ]
    others = [
        None if place in inputs else x.copy() if isinstance(x, np.ndarray) else x for place, x in enumerate(arguments)
    ]
    results = []
    for number, (core, dtype) in enumerate(zip(cores, map(dtypes.supported, types), strict=True)):
        call = functools.partial(_on_blocks, function, others, inputs, (number, core, dtype))
        name, shape = getattr(function, "__name__", "apply_ufunc"), (*outer, math.prod(core))
        node = build.library(name, call, nodes, shape, dtype, tuple(range(len(outer))))
        results.append(wrap_array(build.reshape(node, outer + core)))
    return results[0] if len(results) == 1 else tuple(results)
