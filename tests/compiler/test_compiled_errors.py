"""An error or a warning in compiled code has NumPy's class, message and line, and the earlier writes are in place."""

import math

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.tiers import hooks
from tests.support.forcing import forced
from tests.support.fuse_oracle import module_of
from tests.support.loop_oracle import assert_same, at_each_size, check, outcome, reals


def past_the_end(x):
    for i in range(len(x)):
        x[i] = -1
        x[i] += x[i + 1]


def before_the_start(x):
    for i in range(len(x)):
        x[-i - 2] = i


def mismatched_shapes(x):
    for i in range(len(x)):
        x[i] = i
        x[:2] += x[i : i + 2] * x[: max(2, 3 * (i == len(x) - 2))]


def division_by_zero(x):
    for i in range(len(x)):
        x[i] = 1 / (len(x) - 1 - i)


def outside_the_domain(x):
    for i in range(len(x)):
        x[i] = math.sqrt(len(x) - 2 - i)


def singular(x):
    for i in range(len(x)):
        x[i] = np.linalg.inv(np.array([[1.0, 0], [0, len(x) - 1 - i]]))[0, 0]


def next_of(x, i):
    x[i] = 0
    return x[i + 1]


def in_a_helper(x):
    for i in range(len(x)):
        x[i] = next_of(x, i)


def raised(x):
    for i in range(len(x)):
        x[i] = 0
        if i == len(x) - 2:
            raise KeyError(f"turn {i}")


ERRORS = {
    past_the_end: IndexError,
    before_the_start: IndexError,
    mismatched_shapes: ValueError,
    division_by_zero: ZeroDivisionError,
    outside_the_domain: ValueError,
    singular: np.linalg.LinAlgError,
    in_a_helper: IndexError,
    raised: KeyError,
}


@pytest.mark.parametrize("mode", ["function", "loops"])
@pytest.mark.parametrize("function", ERRORS)
def test_an_error_late_in_a_loop(function, mode):
    check(function, *at_each_size(lambda size: [reals(size)]), mode=mode, raises=ERRORS[function])


def count_into(x, y):
    for i in range(len(x)):
        x[i] = i
        y[i] = i


def test_a_read_only_array():
    def make(is_writable):
        y = reals(3)
        y.setflags(write=is_writable)
        return reals(3), y

    check(count_into, lambda: make(True), lambda: make(False), raises=ValueError)


def test_a_python_integer_that_does_not_fit_an_element():
    check(count_into, lambda: [reals(1001), np.zeros(1001, np.int8)], raises=OverflowError)


def remainders(x, divisor):
    for i in range(len(x)):
        x[i] %= divisor


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_remainder_whose_quotient_overflows(dtype):
    limits = np.finfo(dtype)
    check(remainders, *at_each_size(lambda n: [np.append(reals(n), limits.max).astype(dtype), limits.tiny]))


def test_underflow_is_reported_on_request():
    def shrink(x):
        for i in range(len(x)):
            x[i] *= 1e-300

    fused = ten.fuse(shrink)
    with forced("function"):
        fused(np.full(3, 1e-300))
        with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
            fused(np.full(3, 1e-300))


@pytest.mark.parametrize(("setting", "error"), [("warn", None), ("ignore", None), ("raise", FloatingPointError)])
def test_floating_point_errors_follow_errstate(setting, error):
    def invert(x):
        for i in range(len(x)):
            x[i] = 1 / x[i]
            x[i:] *= 1e200 if i > len(x) - 3 else 1.0

    with np.errstate(divide=setting, over=setting):
        check(invert, *at_each_size(lambda size: [np.arange(size)[::-1] * 1.0]), raises=error)


def test_a_failed_assertion_names_the_line_that_python_does():
    # Python 3.11 names the line of the comparison. The source is text, since pytest would rewrite the assertion.
    source = "def verify(x):\n for value in x:\n  assert (\nvalue < 1.5), 'too large'\n"
    verify, x = module_of(source).verify, np.linspace(0, 2, 50)
    check(verify, lambda: [x], raises=AssertionError)
    assert_same(outcome(hooks.Hooks(verify).probed_version(hooks.new_round(verify)), [x]), outcome(verify, [x]))


@pytest.mark.parametrize("mode", ["function", "exits"])
@pytest.mark.parametrize(
    "call",
    [
        "(\nx[:at] * 2).mean()",
        "(x[:at]\n.copy()\n.mean(\naxis=0\n))",
        "x[:at].mean(\naxis=0\n)",
        "(x[:at]\n.mean(\n*[0]))",
        "(x[:at]\n.max(\n))",
        "(x[:at]\n.tolist()\n.pop(\n0))",
        "(x[at]\n.missing(\n0))",
        "(x[at]\n.missing\n)",
        "(np\n.ma.median(\nx[:at]).real\n)",
    ],
)
def test_a_method_call_on_several_lines_has_pythons_line(call, mode):
    body = module_of(f"def body(x):\n for at in (3, 2, 1, 0):\n  x[at] = {call}\n").body
    expected = outcome(body, [reals(4)])
    with forced(mode):
        assert_same(outcome(ten.fuse(body), [reals(4)]), expected)
    assert_same(outcome(hooks.Hooks(body).probed_version(hooks.new_round(body)), [reals(4)]), expected)


COMPREHENDING = """
def inverse(k):
    return 1 / k

def inverses(k):
    yield 1
    yield 1 / k

def body(x):
    for at in (3, 2, 1, 0):
        x[at] = len(%s)
"""


@pytest.mark.parametrize("mode", ["function", "loops", "exits"])
@pytest.mark.parametrize(
    "comprehension",
    [
        "[\n1 / (at - k)\nfor k in range(2)\n]",
        "[k\nfor k in range(2)\nif 1 / (at - k)]",
        "[k\nfor j in range(2)\nfor k in range(1 // (at - j))]",
        "[[\n1 / (at - k)\nfor k in range(2)]\nfor j in range(2)]",
        "[\ninverse(at - k)\nfor k in range(2)]",
        "[k\nfor k in\ninverses(at)]",
        "{\n1 / (at - k)\nfor k in range(2)\n}",
        "{k:\n1 / (at - k)\nfor k in range(2)\n}",
    ],
)
def test_an_error_in_a_comprehension_on_several_lines_has_pythons_line(comprehension, mode):
    body = module_of(COMPREHENDING % comprehension).body
    expected = outcome(body, [reals(4)])
    with forced(mode, is_optimised=False):
        assert_same(outcome(ten.fuse(body), [reals(4)]), expected)


def test_an_unbound_variable_that_a_lambda_shares_is_still_local():
    def last_of(x, n):
        for row in range(2):
            for i in range(n):
                x[row] += (lambda: i)()
            x[row] = i

    check(last_of, lambda: [reals(2), 3], lambda: [reals(2), 0], raises=UnboundLocalError, mode="loops")

    def catching(x, n):
        for row in range(2):
            try:
                for i in range(n):
                    x[row] += (lambda: i)()
                x[row] = i
            except UnboundLocalError:
                x[row] = -1

    for n in (3, 0):
        with forced("function"):
            assert_same(outcome(ten.fuse(catching), [reals(2), n]), outcome(catching, [reals(2), n]))


CATCHING = """
import contextlib

def body(x, n):
    seen = []
    for row in range(3):
        for i in range(n):
            x[row] += (lambda: i)()
        %s
    return seen
"""
HANDLER = "seen.append(repr((error, error.__context__, error.__traceback__.tb_lineno, error.__traceback__.tb_next)))"


@pytest.mark.parametrize("mode", ["loops", "loops and exits"])
@pytest.mark.parametrize(
    "statement",
    [
        *[f"try: x[row] = i\n        except {cls} as error: {HANDLER}" for cls in ("NameError", "Exception")],
        f"try: i += 1\n        except UnboundLocalError as error: {HANDLER}",
        "try: x[row] = (lambda: i)()\n        except NameError as error: seen.append(repr(error))",
        "try: x[row] = i\n        except* NameError as error: seen.append(repr(error))",
        "with contextlib.suppress(*NameError.__subclasses__()): x[row] = i",
    ],
)
def test_a_handler_sees_pythons_error_for_an_unbound_variable_that_a_lambda_shares(statement, mode):
    check(module_of(CATCHING % statement).body, lambda: [reals(3), 2], lambda: [reals(3), 0], mode=mode)
