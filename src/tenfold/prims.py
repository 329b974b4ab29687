"""Primitives for library authors: plan once, then execute into a buffer."""

from tenfold._api.prims.descriptors import Contract, Gather, IndexPut, IndexSelect, Map, Reduce, Scan, Scatter
from tenfold._api.prims.execution import execute
from tenfold._api.prims.planning import Context, Plan, plan, supports
from tenfold._api.prims.strategies import Autotune, Chained, OneShot
from tenfold._base.errors import MissingAtomicAdd

__all__ = [
    "Autotune", "Chained", "Context", "Contract", "Gather", "IndexPut", "IndexSelect", "Map", "MissingAtomicAdd",
    "OneShot", "Plan", "Reduce", "Scan", "Scatter", "execute", "plan", "supports",
]  # fmt: skip
