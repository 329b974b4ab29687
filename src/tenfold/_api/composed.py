"""Functions that NumPy itself writes as Python on other functions. Running that Python on tensors records them.

This keeps their many rules exactly NumPy's. None of them changes an argument, so one that cannot finish on tensors is
simply run again on ndarrays, which also raises NumPy's own errors.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold._api.creation import asarray
from tenfold._api.devices import common_place
from tenfold._api.registry import implements
from tenfold._api.scope import scope
from tenfold._api.tensor import Tensor, as_tensor
from tenfold._base.devices import gpus
from tenfold._base.dtypes import is_supported

_MAIN = """
    allclose angle array_equal array_equiv average corrcoef cov cross dsplit gradient isclose iscomplex isneginf
    isposinf isreal ix_ kron logspace resize rollaxis select sinc trapezoid unwrap
"""
_LINEAR_ALGEBRA = "cross matrix_norm norm vector_norm"


def _as_tensors(result: Any, given: tuple[Any, ...]) -> Any:
    """NotImplemented if an ndarray among the results may be sharing its memory."""
    if type(result) in (tuple, list):
        parts = [_as_tensors(part, given) for part in result]
        return NotImplemented if any([part is NotImplemented for part in parts]) else type(result)(parts)
    if not isinstance(result, np.ndarray):
        return result
    is_new = type(result) is np.ndarray and result.base is None and not any([result is each for each in given])
    return as_tensor(result) if is_new and is_supported(result.dtype) else NotImplemented


def _compose(function: Any) -> None:
    @implements(function)
    def composed(*arguments: Any, **keywords: Any) -> Any:
        from tenfold._api.fuse.namespaces import Copies  # it needs every other function

        if keywords.get("out") is not None or any(
            [type(x) is not np.ndarray and isinstance(x, np.ndarray) for x in arguments]
        ):
            return NotImplemented
        copies, earlier = Copies(function._implementation.__globals__["__name__"]), scope.makes_tensors
        scope.makes_tensors = True
        try:
            result = copies.of_callable(function._implementation)(*arguments, **keywords)
        except (AttributeError, IndexError, TypeError, ValueError):
            return NotImplemented
        finally:
            scope.makes_tensors = earlier
            copies.end()
        result = _as_tensors(result, (*arguments, *keywords.values()))
        if gpus and type(result) is Tensor and result._place is not result._place.firm:  # it reads no operand
            return asarray(result, device=common_place([x for x in arguments if type(x) is Tensor]))
        return result


for _module, _names in ((np, _MAIN), (np.linalg, _LINEAR_ALGEBRA)):
    for _name in _names.split():
        _compose(getattr(_module, _name))
