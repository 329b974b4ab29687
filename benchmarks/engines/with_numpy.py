"""NumPy, with SciPy's erf: the baseline, and the answers that the others must give."""

import numpy as np
import scipy.special

from benchmarks.engines import Engine, Namespace


def _top_k(x, k):
    places = np.argpartition(x, -k, axis=-1)[..., -k:]
    values = np.take_along_axis(x, places, axis=-1)
    order = np.argsort(-values, axis=-1)
    return np.take_along_axis(values, order, axis=-1), np.take_along_axis(places, order, axis=-1)


def _scatter(x, indices, values, op):
    """This is faster than `bincount`, which converts the weights to float64."""
    result = x.copy()
    {"add": np.add, "min": np.minimum}[op].at(result, indices, values)
    return result


_namespace = Namespace(np, cumulative_max=np.maximum.accumulate, erf=scipy.special.erf, top_k=_top_k, scatter=_scatter)

ENGINE = Engine(_namespace.bind, array=np.asarray)
