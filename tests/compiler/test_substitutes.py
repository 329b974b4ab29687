"""Fused code calls the substitute of a callable in its place, in every tier."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler import SUBSTITUTES
from tests.support.loop_oracle import fresh


def marked(x):
    return "original"


def indirectly(x):
    return marked(x)


def everywhere(x):
    found = {marked(x), indirectly(x), *[marked(each) for each in x]}
    for each in x:
        found.add(indirectly(each))
    return found


@pytest.mark.parametrize("mode", ["never", "auto", "always"])
def test_the_original_is_never_called(mode, monkeypatch):
    monkeypatch.setitem(SUBSTITUTES, id(marked), lambda x: "substitute")
    fused = ten.fuse(fresh(everywhere))
    with ten.options(compile=mode):
        for _ in range(3000 if mode == "auto" else 3):
            assert fused(np.ones(3)) == {"substitute"}
