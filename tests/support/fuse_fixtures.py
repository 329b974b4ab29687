"""Fixtures for tests of traces. A folder takes them by importing them in its `conftest.py`."""

import threading

import pytest

import tenfold as ten
from tests.support import forcing
from tests.support.fuse_oracle import LARGE, TINY


@pytest.fixture(autouse=True)
def no_earlier_threads(monkeypatch):
    """Some writes fuse only while the process has one thread, and other tests leave idle ones behind."""
    listed, earlier = threading.enumerate, set(threading.enumerate()) - {threading.current_thread()}
    monkeypatch.setattr(threading, "enumerate", lambda: [each for each in listed() if each not in earlier])


@pytest.fixture
def unoptimised(monkeypatch):
    """LLVM's optimiser would take most of the time."""
    forcing._skip_optimisation(monkeypatch)


@pytest.fixture
def tiny(traced, unoptimised):
    """A shape at which everything is traced."""
    return TINY


@pytest.fixture
def large():
    """A shape at which whole matrices are traced, and their rows are left to NumPy."""
    with ten.options(compile="always"):
        yield LARGE


@pytest.fixture(params=["tiny", "large"])
def shape(request):
    return request.getfixturevalue(request.param)
