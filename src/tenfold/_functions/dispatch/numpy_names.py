"""NumPy's common functions beyond the standard, under their own names and with their own arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._functions.dispatch import calls
from tenfold._tensor.operands import as_tensor


def like_numpy(function: Any) -> Callable[..., Any]:
    """A public function that does what NumPy's does on a tensor, even when it is given an ndarray."""

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        if arguments and type(arguments[0]) is np.ndarray and function not in calls.WRITE_FIRST_ARGUMENT:
            arguments = (as_tensor(arguments[0]), *arguments[1:])
        return calls.call_function(function, arguments, keywords)

    call.__module__, call.__doc__ = "tenfold", f"As `numpy.{function.__name__}`, for tensors."
    return call


def like_linalg(name: str, operands: int = 1) -> Callable[..., Any]:
    """NumPy's `linalg` function of this name, with its first arguments taken as tensors."""
    function = getattr(np.linalg, name)

    def call(*arguments: Any, **keywords: Any) -> Any:
        given = (*map(as_tensor, arguments[:operands]), *arguments[operands:])
        return calls.call_function(function, given, keywords)

    functools.update_wrapper(call, function, updated=())
    call.__module__, call.__doc__ = "tenfold.linalg", f"As `numpy.linalg.{name}`."
    return call


allclose = like_numpy(np.allclose)
angle = like_numpy(np.angle)
apply_along_axis = like_numpy(np.apply_along_axis)
argpartition = like_numpy(np.argpartition)
argwhere = like_numpy(np.argwhere)
array_equal = like_numpy(np.array_equal)
array_equiv = like_numpy(np.array_equiv)
average = like_numpy(np.average)
block = like_numpy(np.block)
choose = like_numpy(np.choose)
compress = like_numpy(np.compress)
convolve = like_numpy(np.convolve)
copyto = like_numpy(np.copyto)
corrcoef = like_numpy(np.corrcoef)
correlate = like_numpy(np.correlate)
cov = like_numpy(np.cov)
cross = like_numpy(np.cross)
delete = like_numpy(np.delete)
diag = like_numpy(np.diag)
diagflat = like_numpy(np.diagflat)
digitize = like_numpy(np.digitize)
dsplit = like_numpy(np.dsplit)
fill_diagonal = like_numpy(np.fill_diagonal)
flatnonzero = like_numpy(np.flatnonzero)
gradient = like_numpy(np.gradient)
histogram = like_numpy(np.histogram)
insert = like_numpy(np.insert)
interp = like_numpy(np.interp)
intersect1d = like_numpy(np.intersect1d)
isclose = like_numpy(np.isclose)
iscomplex = like_numpy(np.iscomplex)
iscomplexobj = like_numpy(np.iscomplexobj)
isneginf = like_numpy(np.isneginf)
isposinf = like_numpy(np.isposinf)
isreal = like_numpy(np.isreal)
isrealobj = like_numpy(np.isrealobj)
ix_ = like_numpy(np.ix_)
kron = like_numpy(np.kron)
lexsort = like_numpy(np.lexsort)
logspace = like_numpy(np.logspace)
median = like_numpy(np.median)
nan_to_num = like_numpy(np.nan_to_num)
nanargmax = like_numpy(np.nanargmax)
nanargmin = like_numpy(np.nanargmin)
nancumprod = like_numpy(np.nancumprod)
nancumsum = like_numpy(np.nancumsum)
nanmax = like_numpy(np.nanmax)
nanmean = like_numpy(np.nanmean)
nanmedian = like_numpy(np.nanmedian)
nanmin = like_numpy(np.nanmin)
nanpercentile = like_numpy(np.nanpercentile)
nanprod = like_numpy(np.nanprod)
nanquantile = like_numpy(np.nanquantile)
nanstd = like_numpy(np.nanstd)
nansum = like_numpy(np.nansum)
nanvar = like_numpy(np.nanvar)
ndim = like_numpy(np.ndim)
partition = like_numpy(np.partition)
percentile = like_numpy(np.percentile)
polyval = like_numpy(np.polyval)
put = like_numpy(np.put)
putmask = like_numpy(np.putmask)
quantile = like_numpy(np.quantile)
resize = like_numpy(np.resize)
roots = like_numpy(np.roots)
rot90 = like_numpy(np.rot90)
select = like_numpy(np.select)
setdiff1d = like_numpy(np.setdiff1d)
shape = like_numpy(np.shape)
sinc = like_numpy(np.sinc)
size = like_numpy(np.size)
trace = like_numpy(np.trace)
trapezoid = like_numpy(np.trapezoid)
union1d = like_numpy(np.union1d)
unravel_index = like_numpy(np.unravel_index)
unwrap = like_numpy(np.unwrap)
