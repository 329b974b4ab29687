"""Launches that run band by band give the bits that they give one after another."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._backends.cpu import chains, device, wavefronts
from tenfold._backends.cpu.wavefronts import Stream, Sweep
from tests.support.fuse_fixtures import no_earlier_threads, unoptimised  # noqa: F401
from tests.support.fuse_oracle import assert_same, check, module_of, outcome, table

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def lengths(monkeypatch):
    """The lengths of the chains that are made. Bands are so small that small arrays have hundreds."""
    found, make = [], chains.ChainedTable.__init__
    monkeypatch.setattr(wavefronts, "BAND_BYTES", 1000)
    monkeypatch.setattr(wavefronts, "_CELL_BYTES", 250)
    monkeypatch.setattr(device, "SMALLEST_CHAINED", 1)
    monkeypatch.setattr(chains, "_FEWEST_BANDS", 8)
    monkeypatch.setattr(
        chains.ChainedTable, "__init__", lambda it, *given: make(it, *given) or found.extend(it.lengths)
    )
    return found


def _cells(sweep, band):
    rows = range(band * sweep.height, min((band + 1) * sweep.height, sweep.rows))
    for stream in sweep.streams:
        spans = [range(stream.low + row * stream.step, stream.high + row * stream.step + 1) for row in rows]
        yield from {(stream.word, byte, stream.is_written) for span in spans for byte in span}


def _random_sweep(rng):
    streams = []
    for word, is_written in zip(rng.permutation(3), (True, False, False), strict=True):
        step, low = int(rng.choice([2, 1, -2, 0], p=[0.91, 0.03, 0.03, 0.03])), int(rng.integers(-3, 4))
        low += 400 * (step < 0)
        streams.append(Stream(int(word), low, low + int(rng.integers(1, 4)) * (not is_written), step, is_written))
    if not streams[0].step:
        return Sweep(1, 1, streams)
    return Sweep(int(rng.choice([1, 199, 200], p=[0.1, 0.45, 0.45])), int(rng.integers(1, 4)), streams)


@pytest.mark.parametrize("parts", [2, 3, 5])
def test_bands_that_share_memory_keep_their_order(parts, monkeypatch):
    monkeypatch.setattr(wavefronts, "_CELL_BYTES", 3)
    rng, longest = np.random.default_rng(parts), 0
    for _ in range(12):
        sweeps = [_random_sweep(rng) for _ in range(6)]
        chain = wavefronts.chain(sweeps, parts)
        places = [
            ((launch, band), (phase, task, turn))
            for phase, tasks in enumerate(chain.phases)
            for task, bands in enumerate(tasks)
            for turn, (launch, band) in enumerate(bands.tolist())
        ]
        places.sort()
        assert [x for x, _ in places] == [(n, band) for n in range(chain.length) for band in range(sweeps[n].bands)]
        visits, longest = {}, max(longest, chain.length)
        for (launch, band), place in places:
            for word, byte, is_written in _cells(sweeps[launch], band):
                for other, earlier, was_written in visits.setdefault((word, byte), []):
                    if other < launch and (is_written or was_written):
                        assert earlier[0] < place[0] or (earlier[:2] == place[:2] and earlier < place)
                visits[word, byte].append((launch, place, is_written))
    assert longest > 3


STEPS = """
    y[1:-1] = (x[2:] + x[:-2]) * 0.5; x, y = y, x
    x[1:-1, 1:-1] = (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:]) * 0.3; x[0] = x[1]; x[:, -1] = x[:, 0]
    x = np.roll(x, 2, 0) * 0.5 + np.roll(x, -3, 0) * 0.25 + np.roll(x, 1, 1) * 0.25
    x = (np.roll(x, 1, 0) + np.roll(x, -1, 0) + np.roll(x, 1, 1) + np.roll(x, (-1, 1), (0, 1))) * 0.25
    x[1:] += (y[1:] - y[:-1]) * 0.5; y[:-1] += (x[1:] - x[:-1]) * 0.5; x[0] = y[-1]
    p = np.pad(x, 1, mode='edge'); x = (p[2:, 1:-1] + p[:-2, 2:]) * 0.5
    y[::-1][1:] = x[::-1][:-1] * 0.5; x[:-1] += y[1:]
    z = x[1:] + x[:-1]; z = z[1:] * z[:-1]; y[1:-1] = z + 1; x[2:] = z[::-1] - y[2:]
    x[1:-1:2] = x[:-2:2] + x[2::2]; x[2::2] = x[1:-1:2] * 0.25
    f = (x[1:] - x[:-1]).astype(np.float32); x[1:-1] += (f[1:] - f[:-1]) * 0.25
    v, w = x.reshape(-1), y.reshape(-1); w[3:] = v[:-3] * 0.5 + v[3:]; v[:-1] = w[1:] - w[:-1]
    y[t + 1 : t - 9] = x[t : t - 10] + x[t + 2 : t - 8]; x[1:] = y[:-1] * 0.5
    y[1:] = x[1:] - x[:-1].max(axis=1, keepdims=True); x[:-1] = y[1:] + y[:-1]
    y[1:-1] = (x[2:] + x[:-2]) * 1e100; x, y = y, x
    x = np.roll(x, 2, 0) * 1e100 - np.roll(x, -2, 0) * 1e100
"""


@pytest.mark.parametrize("step", table(STEPS))
def test_time_steps(step, traced, lengths):
    function = module_of(f"def run(x, y):\n    for t in range(4):\n        {step}\n    return x, y").run
    fused, rng = ten.fuse(function), np.random.default_rng(0)
    for threads in (1, 2, 3, 5):
        x, y = rng.standard_normal((2, 1201, 37))
        with ten.options(threads=threads):
            assert_same(outcome(fused, [x.copy(), y.copy()]), outcome(function, [x.copy(), y.copy()]))
    assert lengths


def leapfrog(x, y):
    for _ in range(4):
        x[1:] += (y[1:] - y[:-1]) * 0.5
        y[:-1] += (x[1:] - x[:-1]) * 0.5


@pytest.mark.parametrize(
    "views", ["a[0], a[0]", "a[0, 1:], a[0, :-1]", "a[0, ::-1], a[1]", "a[0].T, a[1].T", "a[0, ::2], a[0, 1::2]"]
)
def test_arguments_that_are_views(views, traced, lengths):
    def make():
        return eval(views, {"a": np.random.default_rng(0).standard_normal((2, 1202, 37))})

    check(leapfrog, make)


def test_bands_of_the_usual_size(compiled, monkeypatch):
    found, chain = [], wavefronts.chain
    monkeypatch.setattr(wavefronts, "chain", lambda *given: found.append(chain(*given)) or found[-1])
    ours = np.random.default_rng(0).standard_normal((2, 1201, 1003))
    leapfrog(*(theirs := ours.copy()))
    with ten.options(threads=2):
        ten.fuse(leapfrog)(*ours)
    np.testing.assert_array_equal(ours, theirs)
    assert max([each.length for each in found]) >= 4


@pytest.mark.parametrize("shape", [(40_003,), (1201, 37), (9001, 3), (301, 9, 17)], ids=str)
def test_tensors_with_moving_offsets(shape, compiled, lengths):
    def smooth(xp, x, start):
        x = x[start : start - 20]
        for _ in range(5):
            x = x[2:] * 0.25 + x[1:-1] * 0.5 - x[:-2] * 0.25
        return x

    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    for start, threads in enumerate([1, 2, 3, 5, 2, 2]):
        with ten.options(threads=threads):
            np.testing.assert_array_equal(smooth(ten, ten.asarray(x), start).numpy(), smooth(np, x, start))
    assert lengths
