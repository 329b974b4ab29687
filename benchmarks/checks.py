"""Whether an engine gave NumPy's answer."""

from __future__ import annotations

from typing import Any

import numpy as np


class WrongResult(Exception):
    pass


def check(result: Any, expected: Any, tolerance: float) -> None:
    results, answers = (each if isinstance(each, tuple) else (each,) for each in (result, expected))
    if len(results) != len(answers):
        raise WrongResult(f"{len(results)} results instead of {len(answers)}")
    for got, wanted in zip(map(np.asarray, results), map(np.asarray, answers), strict=True):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise WrongResult(f"{got.dtype}{list(got.shape)} instead of {wanted.dtype}{list(wanted.shape)}")
        floating = wanted.dtype.kind in "fc"
        error = np.abs(got - wanted).max() / np.abs(wanted).max() if floating else np.mean(got != wanted)
        if not error <= tolerance:  # so that NaN fails too
            raise WrongResult(f"an error of {error:.2g}, and the tolerance is {tolerance:.2g}")
