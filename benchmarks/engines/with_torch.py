"""`torch.compile`, on tensors that are already torch's."""

import types

import torch

from benchmarks.engines import Engine


def _pad(x, width, mode="constant"):
    return torch.nn.functional.pad(x[None], [width] * 2 * x.ndim, "replicate" if mode == "edge" else mode)[0]


def _scatter(x, indices, values, op):
    return x.scatter_add(0, indices, values) if op == "add" else x.scatter_reduce(0, indices, values, f"a{op}")


# torch.compile traces through a module's attributes, and torch accepts NumPy's `axis` and `keepdims`.
_namespace = types.ModuleType("torch_with_numpy_names")
vars(_namespace).update(
    {name: value for name, value in vars(torch).items() if not name.startswith("_")},
    max=torch.amax,
    min=torch.amin,
    var=lambda x, axis: torch.var(x, axis, correction=0),
    cumulative_sum=lambda x, axis: torch.cumsum(x, axis),
    cumulative_prod=lambda x, axis: torch.cumprod(x, axis),
    cumulative_max=lambda x, axis: torch.cummax(x, axis).values,
    take_along_axis=lambda x, indices, axis: torch.gather(x, axis, indices),
    pad=_pad,
    top_k=torch.topk,
    maximum=lambda x, number: torch.clamp(x, min=number),
    take=lambda x, indices, axis: torch.index_select(x, axis, indices),
    astype=lambda x, dtype: x.to(dtype),
    scatter=_scatter,
)


def _compile(formula):
    compiled = torch.compile(formula)
    return lambda *inputs: compiled(_namespace, *inputs)


ENGINE = Engine(_compile, torch.tensor, array=torch.tensor)
