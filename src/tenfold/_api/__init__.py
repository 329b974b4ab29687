"""Tensor and the functions that users call."""

# Tensor's methods call the other modules, which all import Tensor. The cycle resolves only if it is entered here.
from tenfold._api import tensor as tensor
