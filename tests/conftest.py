import gc
import os
import signal
import warnings

import numpy as np
import pytest

import tenfold as ten
from tenfold._backends.cpu import failures
from tenfold._compiler.frontend import faults
from tenfold._compiler.native import workers
from tenfold._compiler.tiers import regions
from tenfold._features.fuse import choosing
from tests.support.platforms import IS_FREE_THREADED

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this when it is first imported
# A shell's background job ignores Ctrl-C, and so would the processes that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
faults.IS_STRICT = True
workers._WAITING += ("execnet",)  # pytest-xdist's thread must not keep loops off the pool


def pytest_collection_finish():
    if IS_FREE_THREADED:
        with warnings.catch_warnings(action="ignore"):
            regions._unsupported()  # or its one warning would fail whichever test came first
    gc.freeze()  # or each full collection would walk every test and library


@pytest.fixture(params=["never", "always"], ids=["reference", "compiled"])
def backend(request):
    with ten.options(compile=request.param):
        yield request.param


@pytest.fixture
def compiled():
    with ten.options(compile="always"):
        yield


@pytest.fixture
def traced(monkeypatch):
    """`fuse` makes a trace of whatever it can, however small the arrays are."""
    monkeypatch.setattr(choosing, "LARGE", 2)
    with ten.options(compile="always"):
        yield


@pytest.fixture(autouse=True)
def error_state_is_left_alone():
    before = np.geterr()
    yield
    assert np.seterr(**before) == before


@pytest.fixture(autouse=True)
def native_code_loads():
    yield
    assert not failures.reasons  # or tests that ignore warnings would pass on NumPy


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENFOLD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
