"""`fuse` on a class or a module."""

import functools
import importlib
import pickle
import sys

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.tiers.clock import Clock
from tenfold._features.fuse import trampolines
from tests.support.forcing import forced
from tests.support.fuse_oracle import module_of
from tests.support.platforms import needs_native_loops


@ten.fuse
class Rod:
    def __init__(self, size):
        self.u = np.arange(float(size))

    @property
    def curvature(self):
        return self.u[:-2] - 2 * self.u[1:-1] + self.u[2:] ** 2

    @staticmethod
    def count(n):
        total = 0
        for i in range(n):
            total += i
        return total

    @classmethod
    def filled(cls, size):
        rod = cls(size)
        for i in range(size):
            rod.u[i] = 1
        return rod


def test_a_class_stays_itself_and_each_kind_of_member_is_compiled(compiled):
    u, rod = np.arange(10_001.0), pickle.loads(pickle.dumps(Rod(10_001)))
    with ten.profile() as profile:
        np.testing.assert_array_equal(rod.curvature, u[:-2] - 2 * u[1:-1] + u[2:] ** 2)
    assert type(rod) is Rod and profile.launches == 1
    for call, expected in ((lambda: Rod.count(1001), 500_500), (lambda: Rod.filled(7).u.sum(), 7)):
        with ten.profile() as profile:
            assert call() == expected
        assert profile.regions


MODULE = """
import functools
from statistics import mean

@functools.cache
def count(n):
    total = 0
    for i in range(n):
        total += i
    return total

def twice(n):
    for _ in range(n):
        n += 1
    return n
"""


def test_a_modules_own_functions_are_compiled_wherever_they_were_imported(compiled, tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("counting")
    del sys.modules["counting"]
    twice, others = module.twice, module.mean.__code__
    assert ten.fuse(module) is module and module.mean.__code__ is others
    for call, expected in ((functools.partial(module.count, 1001), 500_500), (functools.partial(twice, 4), 8)):
        with ten.profile() as profile:
            assert call() == expected
        assert profile.regions


CALLING = """
def double(x):
    return 2 * x

def triple(x):
    return 3 * x

def total(functions):
    found = 0
    for i in range(9):
        found += %s(i)
    return found
"""


@needs_native_loops
@pytest.mark.parametrize("callee", ["double", "functions[i % 2]"])
def test_regions_outlive_the_trampolines_of_their_helpers(callee):
    module = module_of(CALLING % callee)
    fused, functions = ten.fuse(module.total), [trampolines.attach(module.double)] * 2
    with forced("function"):
        assert [fused(functions) for _ in range(4)] == [72] * 4
        for change in (trampolines.detach, trampolines.attach):
            change(module.double)
            before = Clock.compilations  # a profile leaves out those that the disk cache serves
            with ten.profile() as profile:
                assert fused(functions) == 72
            assert (profile.regions, profile.exits, Clock.compilations) == (1, 0, before), profile
        module.double.__code__ = trampolines.attach(module.triple).__code__
        assert fused(functions) == 108
