"""Routines that report errors, made from functions of tensors."""

import numpy as np

import tenfold as ten
from tenfold._runtime.routines import Routine


def routine_of(function, *arrays, replaced=None):
    """`replaced` gives, by a result's number, the number of the array in whose memory it may be made."""
    tensors = [ten.slot(np.shape(x), x.dtype) for x in arrays]
    slots, results = [x._read() for x in tensors], function(*tensors)
    results = [x._read() for x in (results if isinstance(results, (tuple, list)) else [results])]
    return Routine(slots, results, {result: slots[slot] for result, slot in (replaced or {}).items()}, True)


def named(errors):
    return [(node.name, kind) for node, kind in errors]


def numpy_reports(function, *arrays):
    """The result, and the kinds of error in the order of their reports."""
    kinds, names = [], {"divide by zero": "divide", "overflow": "over", "invalid value": "invalid"}
    with np.errstate(all="call", under="ignore", call=lambda name, _: kinds.append(names[name])):
        return function(*arrays), kinds
