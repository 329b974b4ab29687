"""Handing a tensor's memory to the user."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tenfold._base.dtypes import Array

if TYPE_CHECKING:
    from tenfold._api.tensor import Tensor


def export(tensor: Tensor) -> Array:
    """A read-only ndarray over the tensor's memory, which stays unchanged for as long as the ndarray lives."""
    array = tensor._array().view()
    array.setflags(False)
    return array
