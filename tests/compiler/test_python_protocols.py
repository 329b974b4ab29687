"""Corners of Python and NumPy that small random programs do not reach."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.native import layout
from tests.fuzzers.loops.comparing import check_headers
from tests.support.forcing import MODES, forced
from tests.support.loop_oracle import check, reals


class Counter:
    def __iter__(self):
        self.count = 0
        return self

    def __next__(self):
        self.count += 1
        if self.count > 5:
            raise StopIteration
        return self.count


class Doubled:
    def __set__(self, instance, value):
        vars(instance)["level"] = 2 * value


class Tank:
    level = Doubled()


@pytest.mark.parametrize("mode", MODES)
def test_an_iterator_that_restarts_is_started_once(mode):
    def collect():
        out = []
        for item in Counter():
            out.append(item)
        return out

    check(collect, list, list, mode=mode)


@pytest.mark.parametrize("mode", MODES)
def test_a_generator_is_closed_when_its_loop_breaks(mode):
    def numbers(log):
        try:
            yield from range(9)
        finally:
            log.append("closed")

    def run(log):
        for _ in range(4):
            for x in numbers(log):
                if x == 3:
                    break
            log.append("after")

    check(run, lambda: [[]], mode=mode)


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_a_singular_matrix_raises_whatever_the_error_state(name):
    routine = getattr(np.linalg, name)

    def run(matrices):
        for matrix in matrices:
            routine(matrix)

    with np.errstate(all="ignore"):
        check(run, lambda: [np.array([np.eye(2), np.zeros((2, 2))])], raises=np.linalg.LinAlgError)


def test_a_nan_stays_the_same_object():
    def count_missing(values):
        out = []
        for x in values:
            out.append(x)
        return out.count(np.nan)

    check(count_missing, lambda: [[1.0, np.nan, 2.0, np.nan]])


def test_a_descriptor_with_only_a_setter_is_used():
    def fill(tank):
        for i in range(3):
            tank.level = i
        return tank.__dict__["level"]

    with forced("function"):
        assert ten.fuse(fill)(Tank()) == 4


def test_inexact_functions_of_reversed_columns_have_numpys_bits():
    check(lambda a: (np.exp(a[:, ::-1]), np.log(a[:, ::-1]), a ** a[:, :1]), lambda: [reals(40, 51)])


def test_an_exception_keeps_its_context():
    def parse(text):
        try:
            return int(text)
        except ValueError:
            raise KeyError(text)  # noqa: B904

    def run():
        for _ in range(2):
            parse("x")

    try:
        raise OSError
    except OSError:
        with forced("function"), pytest.raises(KeyError) as caught:
            ten.fuse(run)()
    assert type(caught.value.__context__) is ValueError


def test_recursion_through_the_decorator_goes_as_deep_as_pythons():
    @ten.fuse
    def depth(n):
        return 0 if n == 0 else 1 + depth(n - 1)

    assert depth(700) == 700


def test_float16_is_rounded_as_numpy_rounds_it():
    def run(a, b, wide):
        return a + b, a * b, a / b, np.sqrt(a), wide.astype(np.float16), a.astype(np.float64)

    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.sort(every[np.isfinite(every)].astype(np.float64))
    ties = np.concatenate([(finite[1:] + finite[:-1]) / 2 * nudge for nudge in (1, 1 + 1e-12, 1 - 1e-12)])
    with np.errstate(all="ignore"):
        profile = check(run, lambda: [every, np.random.default_rng(0).permutation(every), ties])
    assert not profile.exits


def test_small_whole_powers_are_those_of_the_c_library():
    def run(x, out):
        for i in range(len(x)):
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = x[i] ** 2, x[i] ** 3, x[i] ** 6, x[i] ** 12

    check(run, lambda: [np.random.default_rng(0).normal(0, 30, 100_001), np.zeros((100_001, 4))])


def test_reals_meet_complex_numbers_as_in_this_python():
    def run(parts):
        out = []
        for a in parts:
            for b in parts:
                for c in parts[2:]:
                    z, w = complex(b, c), complex(c, b)
                    out.append((a / z, a / w, w / c, a * w, w * a, a + w, a - w, w - a))
        return out

    check(run, lambda: [[0.0, -0.0, 0.3, -7.0]])


def test_a_view_outlives_a_helper_that_runs_beside_it():
    def doubled(a):
        b = a * 2
        return b[::-1]

    def run(a, flag):
        total = (a[1:] if flag else a[:-1])[::2] + doubled(a)[:2]
        for x, y in zip(reversed(a[1:]), doubled(a)):  # noqa: B905
            total += x * y
        return total

    check(run, lambda: [reals(5), True])
    assert check_headers() is None


def test_large_temporaries_are_reused_as_numpy_reuses_them():
    def run(h, b, a):
        for _ in range(5):
            b = h * (b + 0.001)
            c = a.T * 2.0 + a
            d = h * np.fft.fft(b)
            mixed = (h.astype(np.complex64) + 1) * (b + 1.5)
        return b, c, d, mixed

    def make():
        return [np.exp(1j * reals(20_001)), np.exp(2j * reals(20_001)), reals(200, 200)]

    check(run, *[make] * 8)


def test_a_skipped_helper_leaves_no_temporaries_behind():
    def is_odd(i):
        return i % 2

    def run(a, turns):
        count = 0
        for i in range(turns):
            if (a * a).sum() < 0 and is_odd(i):
                count += 1
        return count

    layout.SPARE_RUNS.value = 0
    check(run, lambda: [reals(5), 1000])
    header, count = layout.peek(layout.SPARE_RUNS.value + layout.RUN["headers"]), 0
    while header:
        header, count = layout.peek(header + layout.HEADER["chain"]), count + 1
    assert count < 20


def test_what_a_generator_does_as_it_closes_is_seen():
    closed = 0

    def numbers():
        nonlocal closed
        closed = 0
        try:
            yield from range(5)
        finally:
            closed = 1

    def first():
        for x in numbers():
            return x

    def run():
        for _ in numbers():
            break
        seen = closed
        return seen, first(), closed

    check(run, list, list, list)


def test_a_helper_starts_with_no_variables_from_its_last_call():
    def before(row, limit):
        for x in row:
            if x > limit:
                return previous  # noqa: F821
            previous = x  # noqa: F841

    def run(rows):
        for row in rows:
            before(row, 1.5)

    check(run, lambda: [np.array([[1.0, 2.0], [2.0, 1.0]])], raises=UnboundLocalError)


def test_a_warm_function_follows_its_new_code():
    def scale(x, factor=2.0):
        return x * factor

    fused = ten.fuse(scale)
    for _ in range(30_000):
        fused(1.0)
    scale.__code__, scale.__defaults__ = (lambda x: -x).__code__, None
    assert fused(1.0) == -1.0


@pytest.mark.parametrize("mode", MODES)
def test_a_cancelled_break_does_not_skip_the_else(mode):
    def run(a):
        for i in range(4):
            try:
                try:
                    break
                finally:
                    a[i + 9] = 0
            except IndexError:
                if a[0] * i:
                    continue
        else:
            return "else"

    check(run, lambda: [np.zeros(2)], lambda: [np.ones(2, np.longdouble)], mode=mode)
