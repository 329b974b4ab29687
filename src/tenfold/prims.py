"""Primitives for library authors: plan once, then execute into a buffer."""

from tenfold._base.errors import MissingAtomicAdd
from tenfold._features.prims.descriptors import Contract, Gather, IndexPut, IndexSelect, Map, Reduce, Scan, Scatter
from tenfold._features.prims.execution import execute
from tenfold._features.prims.planning import Context, Plan, plan, supports
from tenfold._functions.methods.attaching import publish as _publish
from tenfold._functions.reductions.strategies import Autotune, Chained, OneShot

__all__ = [
    "Autotune", "Chained", "Context", "Contract", "Gather", "IndexPut", "IndexSelect", "Map", "MissingAtomicAdd",
    "OneShot", "Plan", "Reduce", "Scan", "Scatter", "execute", "plan", "supports",
]  # fmt: skip

_publish(__name__, __all__, *map(globals().get, __all__))
