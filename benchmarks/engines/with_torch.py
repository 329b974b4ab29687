"""`torch.compile`, on tensors that are already torch's."""

import types

import torch

from benchmarks.engines import Engine

# torch.compile traces through a module's attributes, and torch accepts NumPy's `axis` and `keepdims`.
_namespace = types.ModuleType("torch_with_numpy_names")
vars(_namespace).update(
    {name: value for name, value in vars(torch).items() if not name.startswith("_")},
    max=torch.amax,
    min=torch.amin,
    var=lambda x, axis: torch.var(x, axis, correction=0),
    cumulative_sum=lambda x, axis: torch.cumsum(x, axis),
    top_k=torch.topk,
    maximum=lambda x, number: torch.clamp(x, min=number),
    take=lambda x, indices, axis: torch.index_select(x, axis, indices),
    astype=lambda x, dtype: x.to(dtype),
    scatter=lambda x, indices, values, op: torch.scatter_add(x, 0, indices, values),
)


def _compile(formula):
    compiled = torch.compile(formula)
    return lambda *inputs: compiled(_namespace, *inputs)


ENGINE = Engine(_compile, torch.tensor, array=torch.tensor)
