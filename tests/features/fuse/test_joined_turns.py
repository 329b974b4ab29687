"""Several turns of a loop may run as one trace, and nothing that the program can see may show it."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._features.fuse import choosing, dispatching, steps
from tests.support.fuse_oracle import check_text, module_of, table


@pytest.fixture
def joins(monkeypatch):
    """The outcome of each attempt to run joined turns, which are now recorded whatever that costs."""
    outcomes, run = [], dispatching.Frame._run_joined
    monkeypatch.setattr(choosing, "MOST_TURNS", 2)  # or a short loop would be one trace anyway
    monkeypatch.setattr(steps, "_MARGIN", 0)
    monkeypatch.setattr(steps, "_A_REPLAY", 1)
    monkeypatch.setattr(dispatching.Frame, "_run_joined", lambda *given: outcomes.append(run(*given)) or outcomes[-1])
    return outcomes


JOINED = """
    for t in range(-3, 26): x = x * 0.5 + t
    | return x, t
    for t in range(27): y[1:-1] = (x[2:] + x[:-2]) * 0.5; x, y = y, x
    | return x, y
    for t in range(21): x, y = y, x; x += y * 0.25; log.append(t)
    for t in range(21): x = x * 0.5 + 1; log.append(x)
    for t in range(21): state.n += t; state.u *= 0.5; table['n'] += 1
    for t in range(40):
        x = x * 0.5 + 1
        if t == 22: break
    | return x, t
    for t in range(40):
        x *= 0.5
        if t == 22: continue
        x += t
    for t in range(30): x *= 0.5; x += 1 / (t - 22)
    for t in range(30): x += 1; y[...] = 1 / x
    for t in range(30): x *= 1e14
    for t in range(300): b += 1; b += t
    for s in range(4):
        for t in range(s, 19): x = x * 0.5 + (s - t)
        x = x + t
    | return x
    for t in range(2**63 - 20, 2**63 + 9): x *= 0.5; log[0] = t
    for t in range(20): x *= 0.5
    | else: return t
    for state.n in range(20): x *= 0.5
    global t
    | for t in range(20): x += t
    | return t
"""

NOT_JOINED = """
    for t in range(10**20):
        x *= 0.5
        if t == 30: break
    for t in range(20): x *= 0.5; t += 2; log.append(t)
    for t in range(20): x += t; del t
    for t in range(20): x += 1; log.append(lambda: t)
    | return log.pop()()
    for t in range(0, 60, 3): x += t
    for n, t in enumerate(range(5, 30)): x += t * n
    for t in reversed(range(25)): x += t
    for t in range(25): x += t; print(t)
    for t in range(25): x[t % 3 : t % 3 + 2] += y[:2]
    for t in range(25): x[t] += y[0]; y += 1
    r = np.random.default_rng(0)
    | for t in range(25): x += r.random(x.shape)
    | return r.random()
    r = np.random.default_rng(0)
    | for t in range(25): x += r.random()
    | return r.random()
    v = x[::-1]
    | for t in range(25): x += 1; v *= 0.5
    for t in range(25):
        try: x *= 0.5; x += 1 / (t - 13)
        except ZeroDivisionError: log.append(t)
"""


@pytest.mark.parametrize("text", table(JOINED))
def test_joined_turns(text, tiny, joins):
    check_text(text, tiny, raises=...)
    assert any(joins)


@pytest.mark.parametrize("text", table(NOT_JOINED))
def test_turns_that_must_stay_apart(text, tiny, joins):
    check_text(text, tiny, raises=..., fuses=False)
    assert not any(joins)


def test_a_middle_turn_raises_with_the_earlier_ones_done(tiny, joins):
    check_text("for t in range(30): y += 1; x *= 1e14; log[0] = t", tiny, filters="error", raises=RuntimeWarning)
    assert any(joins)


RELAX = """
    def relax(x, small):
        found = []
        for t in range(25):
            {}
            x = x * 0.93 + 0.1
            small = small * 1.01
            found.append(total)
        return found
"""


@pytest.mark.parametrize("line", ["if t >= 0: total = x.sum()", "total = small.sum()", "total = np.tan(small)[5]"])
def test_work_beside_the_trace_has_the_same_bits_in_every_call(line, large, joins):
    fused = ten.fuse(module_of(RELAX.format(line)).relax)
    x, small = map(np.random.default_rng(0).standard_normal, (50_001, 301))
    assert fused(x, small) == fused(x, small) == fused(x, small)
    assert any(joins) != ("x.sum" in line)
