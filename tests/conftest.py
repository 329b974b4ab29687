import pytest

import tenfold as ten


@pytest.fixture(params=["never", "always"], ids=["reference", "compiled"])
def backend(request):
    with ten.options(compile=request.param):
        yield request.param


@pytest.fixture
def compiled():
    with ten.options(compile="always"):
        yield
