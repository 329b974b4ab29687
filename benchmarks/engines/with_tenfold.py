"""The NumPy code under `ten.fuse`, on ndarrays."""

import numpy as np

import tenfold as ten
from benchmarks.engines import Engine, Namespace

_namespace = Namespace(np, cumulative_max=np.maximum.accumulate, erf=ten.erf, top_k=ten.top_k, scatter=ten.scatter)

ENGINE = Engine(
    lambda formula: ten.fuse(_namespace.bind(formula)),
    array=ten.asarray,
    profile=ten.profile,
    forced=lambda: ten.options(compile="always"),
)
