import io
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import tenfold as ten

SIZES = [3, 100_003]
# `x` holds 1, 0 and 1e308.
EXPRESSIONS = """
    1 / x; x / x; x * x; np.exp(x); np.log(x - 1); np.sqrt(-x); x // (x - x); x.astype("f"); x.astype(int); x**-1
    (x + x).sum(); np.concatenate([x, x]).sum(); np.concatenate([x, x]).cumsum(); x[-3:] @ x[-3:]
    x.astype(bool).astype(int) % 0
    np.spacing(x * x); np.fft.fft(x * 0 + 1); x.astype(bool).astype("f") * 1e300; xp.asarray(np.asarray(x), dtype="i")
    np.divide(1, x, out=x * 0, where=x != 0); np.log(x, out=x * 0, where=x > 0); np.isclose(x + np.inf, x + np.inf)
    x + np.nan; np.maximum(x, -np.inf) - 1; np.linalg.det(np.outer(x[:3], x[:3] * 0 + 1) * 0)
"""


def sample(size):
    array = np.ones(size)
    array[-2:] = 0, 1e308
    return array


def messages(function, *arguments):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        np.asarray(function(*arguments))
    # For its functions that are written in Python, NumPy names its own line.
    places = [
        ("<string>", 1) if "numpy" in Path(each.filename).parts else (each.filename, each.lineno) for each in seen
    ]
    return sorted(
        {(str(each.message), each.category.__name__, place) for each, place in zip(seen, places, strict=True)}
    )


@pytest.mark.parametrize("size", SIZES)
def test_warnings_are_numpys_and_name_the_users_line(size, backend):
    for text in [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";")]:
        function = eval(f"lambda xp, x: {text}", {"np": np})
        wanted = messages(function, np, sample(size))
        for _ in range(3):  # the plan is made, recognised, and watched precisely
            assert messages(function, ten, ten.asarray(sample(size))) == wanted, text


@pytest.mark.parametrize("size", SIZES)
def test_the_state_where_an_operation_was_written_applies(size, backend):
    x = ten.asarray(sample(size))
    with np.errstate(divide="ignore"):
        ignored = 1 / x
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        filtered = 2 / x
    with np.errstate(divide="raise"):
        raising, line = 3 / x, sys._getframe().f_lineno
    with np.errstate(all="raise"), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.asarray(ignored)[-2] == np.asarray(filtered)[-2] == np.inf
    with np.errstate(all="ignore"), pytest.raises(FloatingPointError, match="divide by zero") as caught:
        (raising + 1).materialize()
    assert f"{__file__}:{line}" in caught.value.__notes__[0]


def test_equal_operations_keep_their_own_states(compiled):
    for _ in range(4):
        x = ten.asarray(sample(100_003))
        with np.errstate(all="ignore"):
            first = np.log(x)
        with np.errstate(all="raise", under="ignore"):
            second = np.log(x)
        with pytest.raises(FloatingPointError):
            np.maximum(first, second).materialize()


@pytest.mark.parametrize("size", SIZES)
def test_handlers_logs_and_underflow(size, backend):
    def program(x):
        calls, log = [], io.StringIO()
        with np.errstate(divide="call", call=lambda words, flags: calls.append((words, flags & 1))):
            first = 1 / x
        with np.errstate(under="log", call=log):
            second = np.exp(-x)
        np.asarray(first + second)
        return calls, log.getvalue()

    with np.errstate(under="ignore"):
        assert program(ten.asarray(sample(size))) == program(sample(size))


@pytest.mark.parametrize("size", SIZES)
def test_a_loop_that_works_in_place_reports_once_and_goes_on(size, backend):
    def program(x):
        for _ in range(600):
            x *= 4
            x -= 1
        return x

    assert messages(program, ten.ones(size)) == messages(program, np.ones(size)) != []
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        program(ten.ones(size)).materialize()


def test_data_with_nans_is_run_twice_only_once(compiled):
    x, launches = ten.asarray(np.full(100_003, np.nan)), []
    for _ in range(3):
        with ten.profile() as profile:
            (x * x - 7 * x + 0.125).materialize()
        launches.append(profile.launches)
    assert launches == [2, 1, 1]


def test_an_error_goes_to_the_thread_that_reads():
    def read():
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            (1 / ten.zeros(3)).materialize()
        done.append(True)

    done = []
    threads = [threading.Thread(target=read) for _ in range(8)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert (1 / ten.ones(3)).tolist() == [1, 1, 1]
    assert len(done) == 8


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8"])
@pytest.mark.parametrize("key", [0, slice(1, 3), ...], ids=str)
def test_a_number_that_an_integer_cannot_hold(dtype, key, backend):
    def outcome(target, number):
        try:
            with np.errstate(invalid="raise"):
                target[key] = number
        except (ValueError, OverflowError, FloatingPointError) as error:
            kind = next(each for each in (ValueError, OverflowError, FloatingPointError) if isinstance(error, each))
            return kind, target.tolist()
        return target.tolist()

    for values in ([np.nan], [np.inf], [200_000], [200_000.5], [-1], [1e30], [7.9]):
        array = np.array(values)
        wanted = outcome(np.zeros(3, dtype), array[0])
        assert outcome(ten.zeros(3, dtype), array[0]) == wanted
        assert outcome(ten.zeros(3, dtype), (ten.asarray(array) * 1).max()) == wanted


def test_a_stream_reports_and_a_save_that_raises_changes_nothing(tmp_path):
    np.save(path := tmp_path / "a.npy", sample(1_000_003))
    with ten.options(memory_limit="2MB"):
        with pytest.warns(RuntimeWarning, match="divide by zero"):
            assert float((1 / ten.load(path)).max()) == np.inf
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            ten.save(path, np.log(ten.load(path)))
    np.testing.assert_array_equal(np.load(path), sample(1_000_003))


@pytest.mark.parametrize("body", [lambda x: 1 / x, lambda x: np.sort(1 / x)], ids=["kernels", "with a step"])
@pytest.mark.parametrize("is_pending", [False, True])
def test_skeletons_report_at_every_call(body, is_pending):
    x = ten.slot((3,), float)
    for function in (ten.skeleton(body), ten.Skeleton([x], body(x))):
        for _ in range(3):
            given = ten.asarray(sample(3)) * 1 if is_pending else ten.asarray(sample(3))
            assert [each[0] for each in messages(function, given)] == ["divide by zero encountered in divide"]
            assert messages(function, ten.ones(3).materialize()) == []
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        np.asarray(ten.skeleton(body)(ten.asarray(sample(3))))


@pytest.mark.parametrize("size", SIZES)
def test_an_error_in_work_that_nobody_asked_for_waits_for_its_reader(size):
    spoilt, other = ten.asarray(sample(size)), ten.ones(size)
    with np.errstate(divide="raise"):
        spoilt = 1 / spoilt
        for _ in range(700):
            spoilt, other = spoilt + 1, other + 1
    assert other[0] == 701
    with pytest.raises(FloatingPointError, match="divide by zero"):
        spoilt.materialize()
    assert spoilt[0] == 701 and spoilt[-2] == np.inf


def test_a_read_that_fails_leaves_no_error_for_a_later_one():
    with np.errstate(divide="raise"):
        ratios = 1 / ten.arange(3.0)
    with pytest.raises(FloatingPointError):
        ratios[ten.arange(3) + 5].tolist()
    assert (ten.ones(2) + 1).tolist() == [2, 2]


def test_tiles_report_their_elements_and_never_their_padding(backend):
    array = np.random.default_rng(0).uniform(1, 2, (301, 301))
    array += array.T
    x = ten.asarray(array, symmetry=ten.Symmetric(0, 1))
    for function in (np.log, lambda x: x / x, lambda x: x @ (1 / x), lambda x: x / 0, lambda x: (x * 4e307).sum()):
        assert [each[0] for each in messages(function, x)] == [each[0] for each in messages(function, array)]


def test_an_initial_value_that_an_integer_cannot_hold():
    with pytest.raises(ValueError, match="NaN"):
        ten.arange(3).sum(initial=ten.full(3, np.nan).max())
