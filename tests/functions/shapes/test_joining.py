import numpy as np
import pytest

import tenfold as ten
from tests.support.every_dtype import ALL
from tests.support.numpy_oracle import assert_agrees, assert_agrees_fused, assert_same, lines


@lines("""
    xp.concat([v, f]) + 1, np.concatenate((m, q), axis=1), xp.concat([m, s], axis=None), xp.concat([e, q])
    xp.concat([u, i], dtype="float32"), xp.concat(m), xp.concat([e, e]), np.concatenate([v, [1, 2]])
    xp.concat([v * k for k in range(11)]), xp.stack([m] * 9, axis=1)
    xp.stack([f, i], -1), np.stack([s, s]), xp.stack([m, m.T.reshape(3, 4)], 1).sum(1), xp.stack([e, e])
    xp.hstack([v, s]), np.vstack([f, q]), xp.dstack([f, i]), np.column_stack([f, q]), np.append(m, 1)
    xp.roll(v, 2), xp.roll(m, -1), np.roll(m, (1, 2), (0, 1)), xp.roll(c, 7, -1), xp.roll(e, 1, 0), xp.roll(s, 1)
    xp.roll(m, 1, (0, 1)), xp.roll(m, (1, 1), (0, 0)), xp.roll(m, (1, 2)), xp.roll(v, 6)
    xp.roll(v, len(v) / 2), np.roll(m, (1.0, s), (0, 1)), np.concatenate([f, 2], axis=None), np.append(f, 2)
    xp.flip(c), np.flip(c, (0, 2)) + 1, xp.flipud(m), np.fliplr(m), xp.flip(s), xp.flip(e, 0)
    xp.pad(v, 2), np.pad(m, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4))), xp.pad(e, 1), xp.pad(s, 1)
    xp.pad(u, (1, 2), constant_values=7.9), xp.pad(m, {1: 2}), xp.pad(m, [[1], [2]]), xp.pad(v, 1, constant_values=s)
    xp.tile(f, 2), np.tile(m, (2, 1, 2)), xp.tile(s, 0), xp.repeat(m, 2), m.repeat(3, axis=0), xp.repeat(s, 2)
    xp.diff(v), np.diff(m, 2, axis=0), xp.diff(b), xp.diff(u, prepend=0, append=u), xp.diff(f, 5), xp.outer(f, i)
    w = xp.concat([v]); w[0] = 0; x = xp.roll(v, 0); x[1] = 0; y = xp.pad(v, 0); y[2] = 0; xp.tile(v, 1)[3] = 0
    np.concatenate([f, i], out=v)
""")
def test_joins_fuse(line, backend):
    assert_agrees_fused(line, backend)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("width", [(0, 2), ((3, 1), (4, 0)), (7, 12)], ids=str)
def test_padding_fuses(mode, width, backend):
    assert_agrees_fused(f"xp.pad(m, {width}, {mode!r}) * 2, xp.pad(i[:2], {np.max(width)}, {mode!r})", backend)


@lines("""
    xp.pad(m, 2, "mean"), np.pad(v, 2, "linear_ramp", end_values=(1, 2)), xp.pad(v, 3, "reflect", reflect_type="odd")
    xp.repeat(f, [1, 0, 2]), np.block([[q, m]]), np.insert(v, 1, 0), np.delete(m, 1, 0), np.r_[v, f], np.c_[f, i]
""")
def test_joins_that_numpy_runs(line, backend):
    assert_agrees(line)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_large_odd_joins_in_every_dtype(dtype, compiled):
    def joined(xp, x):
        return xp.pad(xp.concat([xp.roll(x, 5, 1), xp.flip(x)]), 1, constant_values=1)

    array = np.random.default_rng(0).integers(0, 3, (131, 257)).astype(dtype)
    with ten.profile() as counts:
        assert_same(joined(ten, ten.asarray(array)), joined(np, array))
    assert counts.numpy_steps == 0
