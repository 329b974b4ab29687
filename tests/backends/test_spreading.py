"""NumPy's routines on several cores give NumPy's bits, layouts and errors."""

import signal
import subprocess
import sys
import traceback
import warnings

import numpy as np
import pytest

import tenfold as ten
from tenfold._backends import spreading
from tests.support.forcing import forced

RNG = np.random.default_rng(0)
GRID, CUBE = RNG.standard_normal((301, 259)), RNG.standard_normal((5, 131, 127))
TIES = RNG.integers(-3, 3, GRID.shape) * 1.0
STACK = RNG.standard_normal((1001, 5, 5))
DEFINITE = STACK @ STACK.mT + np.eye(5)

CASES = {
    "sort": lambda: np.sort(GRID),
    "sort down": lambda: np.sort(TIES * -1, axis=0),
    "argsort": lambda: np.argsort(TIES, 1),
    "partition": lambda: np.partition(CUBE, [3, 7], axis=1),
    "argpartition": lambda: np.argpartition(TIES, 100),
    "median": lambda: np.median(CUBE, axis=0),
    "median of two axes": lambda: np.median(CUBE, (0, 2), keepdims=True),
    "percentile": lambda: np.percentile(CUBE, [5, 50], axis=1),
    "quantile": lambda: np.quantile(GRID.astype("f4"), 0.3, axis=-1, method="lower"),
    "fft": lambda: np.fft.fft(GRID, 300, norm="ortho"),
    "fft down": lambda: np.fft.ifft(GRID.astype("c8"), axis=0),
    "fft2": lambda: np.fft.fft2(GRID.T),
    "rfftn": lambda: np.fft.rfftn(CUBE),
    "irfft2": lambda: np.fft.irfft2(CUBE * 1j, s=(100, 99)),
    "hfft": lambda: np.fft.hfft(GRID),
    "inv": lambda: np.linalg.inv(STACK),
    "solve": lambda: np.linalg.solve(STACK, DEFINITE[:, :, :2].copy()),
    "solve for a vector": lambda: np.linalg.solve(STACK, np.arange(5.0)),
    "slogdet": lambda: np.linalg.slogdet(STACK.reshape(7, 143, 5, 5)),
    "cholesky": lambda: np.linalg.cholesky(DEFINITE),
    "eigh": lambda: np.linalg.eigh(DEFINITE, "U"),
    "svd": lambda: np.linalg.svd(STACK.astype("f4")),
    "qr": lambda: np.linalg.qr(STACK),
    "pinv": lambda: np.linalg.pinv(STACK),
}


@pytest.fixture
def helpers(monkeypatch):
    """How many calls have been cut into pieces."""
    calls, side_by_side = [], spreading.side_by_side
    monkeypatch.setattr(spreading, "side_by_side", lambda jobs: calls.append(len(jobs)) or side_by_side(jobs))
    monkeypatch.setattr(spreading._Timings, "is_spread_next", lambda *_: True)
    with ten.options(threads=3):
        yield lambda: sum([count > 1 for count in calls])


def assert_identical(found, expected):
    assert type(found) is type(expected)
    for got, wanted in zip(*[x if isinstance(x, tuple) else [x] for x in (found, expected)], strict=True):
        assert (got.dtype, got.shape, got.squeeze().strides) == (wanted.dtype, wanted.shape, wanted.squeeze().strides)
        assert got.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("name", CASES)
def test_a_fused_call_is_spread(name, helpers):
    assert_identical(ten.fuse(CASES[name])(), CASES[name]())
    assert helpers()


def test_a_call_from_native_code_is_spread(helpers):
    def smooth(x):
        for _ in range(3):
            x = np.fft.ifft2(np.fft.fft2(x)).real
        return x

    with forced("function"), ten.profile() as profile:
        found = ten.fuse(smooth)(GRID)
    assert_identical(found, smooth(GRID))
    assert profile.regions and helpers() == 3 * 4


@pytest.mark.parametrize("function", [np.sort, np.fft.fft2, np.linalg.det, np.linalg.inv, lambda x: np.median(x, 1)])
def test_a_call_on_a_tensor_is_spread(function, helpers):
    x = RNG.standard_normal((3001, 5, 5))
    assert np.array_equal(function(ten.asarray(x)), function(x))
    assert helpers()


def test_the_quicker_way_is_kept():
    for whole, pieces, expected in [(1.0, 0.6, True), (1.0, 1.5, False), (1e-5, 1e-6, False)]:
        timings = spreading._Timings()
        for _ in range(10):
            choice = timings.is_spread_next(False)
            timings.seconds[choice] = pieces if choice else whole
        assert choice == expected


def test_errors_and_warnings_are_numpys(helpers):
    singular, huge = STACK.copy(), np.full(GRID.shape, 1e308)
    singular[-2] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        spreading.version(np.linalg.inv)(singular)
    with pytest.raises(np.exceptions.AxisError):
        spreading.version(np.sort)(GRID, axis=2)
    with pytest.raises(ValueError):
        spreading.version(np.linalg.solve)(STACK, STACK[:83])
    seen = []
    for function in (np.fft.fft, spreading.version(np.fft.fft)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function(huge)
        seen.append([str(each.message) for each in caught])
    assert seen[0] == seen[1] != []


def test_arguments_that_are_written_stay_numpys_business(helpers):
    out, own = np.empty(GRID.shape, complex), GRID.copy()
    assert spreading.version(np.fft.fft)(GRID, out=out) is out
    spreading.version(np.median)(own, axis=1, overwrite_input=True)
    assert not helpers()


@pytest.mark.parametrize("compute_uv", [False, True])
def test_a_hermitian_svd_keeps_its_layout(compute_uv, helpers):
    found, expected = (
        svd(DEFINITE, True, compute_uv, True) for svd in (spreading.version(np.linalg.svd), np.linalg.svd)
    )
    assert_identical(found, expected)


@pytest.mark.parametrize("mode", ["function", "loops and exits"])
def test_warnings_and_tracebacks_name_the_users_line(mode, helpers):
    def deprecated(x):
        for _ in range(2):
            np.fft.irfftn(x, (4, 4))
        return np.fft.rfftn(x, axes=(5,))

    seen = []
    for function in (deprecated, ten.fuse(deprecated)):
        with forced(mode), pytest.warns(DeprecationWarning) as caught, pytest.raises(IndexError) as raised:
            function(GRID)
        frames = [(each.filename, each.lineno) for each in traceback.extract_tb(raised.tb)]
        seen.append(
            ([(each.filename, each.lineno) for each in caught], frames[[x for x, _ in frames].index(__file__, 1) :])
        )
    assert seen[0] == seen[1]


def test_a_timeout_is_not_swallowed(helpers, monkeypatch):
    def time_out(jobs):
        raise TimeoutError

    monkeypatch.setattr(spreading, "side_by_side", time_out)
    with pytest.raises(TimeoutError):
        spreading.version(np.sort)(GRID)


def test_jobs_run_while_the_interpreter_exits():
    program = """if True:
        import os
        from tenfold._backends import threads

        class Last:
            def __del__(self, run=threads.side_by_side, write=os.write):
                write(1, bytes(run([lambda: 65, lambda: 66])))

        threads.thread_count, last = int(2).__int__, Last()
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=20).stdout == b"AB"


def test_a_handlers_exception_is_not_taken_for_an_error_in_a_piece(helpers, monkeypatch):
    def handle(*_):
        raise ValueError("from the handler")

    monkeypatch.setattr(spreading, "side_by_side", lambda jobs: signal.raise_signal(signal.SIGTERM))
    earlier = signal.signal(signal.SIGTERM, handle)
    try:
        with pytest.raises(ValueError, match="from the handler"):
            spreading.version(np.sort)(GRID)
    finally:
        signal.signal(signal.SIGTERM, earlier)
