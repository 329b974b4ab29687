"""Kernels are compiled on several threads at once."""

import collections
import concurrent.futures
import ctypes
import threading

import numpy as np
import pytest

import tenfold as ten
from tenfold._backends.cpu import jit, llvm


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path))


def test_a_plans_kernels_are_compiled_side_by_side_and_counted_once(monkeypatch):
    data = np.random.default_rng(0).random((613, 409))

    def formula(x):
        centred = x - np.tanh(x * x + x).mean(axis=0)
        return np.cumsum(centred * np.abs(centred - x).max(), axis=1) / np.hypot(centred, x).sum()

    threads, texts, has_two, object_code = set(), [], threading.Event(), llvm.object_code
    counts = collections.Counter()

    def watched(text, *rest):
        threads.add(threading.get_ident())
        texts.append(text)
        has_two.set() if len(threads) > 1 else has_two.wait(2)
        return object_code(text, *rest)

    with ten.options(threads=3, compile="always"):
        np.asarray(ten.asarray(data) + 1)  # loads the pool's own code
        monkeypatch.setattr(llvm, "object_code", watched)
        monkeypatch.setattr(jit.counters, "count", lambda name, amount=1: counts.update({name: amount}))
        found = np.asarray(formula(ten.asarray(data)))  # a profile would compile them one by one
    np.testing.assert_allclose(found, formula(data), atol=1e-12)
    assert len(threads) > 1 and counts["compilations"] == len(texts) == len(set(texts))


def test_a_users_threads_may_compile_at_once():
    def load(first):
        texts = [f"define i64 @answer() {{ ret i64 {first + each} }}" for each in range(4)]
        units = [jit.Unit(lambda text=text: (text, ["answer"])) for text in texts]
        with ten.options(threads=3):
            jit.load_all(units)
        return [ctypes.CFUNCTYPE(ctypes.c_int64)(each.code.addresses[0])() for each in units]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(load, range(12))) == [[*range(first, first + 4)] for first in range(12)]
