import numpy as np
import pytest

import tenfold as ten
from tests.support.numpy_oracle import lines, run

KINDS = (np.exceptions.AxisError, IndexError, TypeError, ValueError, OverflowError, ZeroDivisionError)


@lines("""
    v + m
    v += m
    f += q
    i += 0.5
    u + 300
    u[0] = 300
    i[0] = np.nan
    v[0] = 1j
    v[0] = "a"
    v + "a"
    v + 10**400
    i ** -1
    i**i
    -b
    v & v
    z // z
    v[6]
    v[0, 0]
    v[1.0]
    v[1.5:]
    v[::0]
    v[..., ...]
    v["a"]
    v[[9]]
    v[b]
    v[:2] = f
    v[0] = f
    v[[0, 1]] = f
    v[v > 0] = f
    del v[0]
    m.flat[12]
    m.item(12)
    m.item()
    xp.broadcast_to(f, (2, 3))[0] = 1
    xp.broadcast_to(f, (2, 4))
    m.reshape(5)
    m.reshape(-1, -1)
    m.reshape(2.0, 6)
    e.reshape(0, -1)
    xp.reshape(m.T, 12, copy=False)
    m.transpose(0)
    m.transpose(0, 0)
    m.swapaxes(0, 2)
    m.squeeze(0)
    v.mT
    xp.expand_dims(v, 3)
    xp.flip(v, 1)
    xp.roll(v, 1, 1)
    xp.split(v, 4)
    xp.concat([])
    xp.concat([m, q])
    xp.concat([m, v])
    xp.concat([s, s])
    xp.concat([v, v], axis=1)
    xp.stack([v, f])
    xp.pad(v, -1)
    xp.pad(v, 1.5)
    xp.pad(v, 1, "unknown")
    xp.pad(e, 1, "edge")
    np.size(m, 2)
    xp.where(b, 2**70, u)
    xp.tile(v, -1)
    m.sum(2)
    m.sum((0, 0))
    m.sum(1.0)
    m.argmax((0, 1))
    e.max()
    e.argmin(0)
    m.sum(0, out=v)
    m.cumsum(3)
    m @ m
    s @ v
    np.einsum("ij,jk", m, m)
    np.einsum("ijk,j", m, v)
    np.tensordot(m, q)
    np.sort(v, 1)
    np.median(m, 2)
    np.cross(v, v)
    np.fft.fft(v, axis=3)
    np.add(v, 1, out=f)
    np.add(f, 1, out=i)
    np.add(f, 1, out=f, where=i)
    np.add(f, 1, casting="unknown")
    np.add(f, 1, out=np.broadcast_to(0.0, 3))
    np.add.reduce(m, 2)
    v.astype(int, casting="safe")
    v.astype(int, casting="unknown")
    v.astype("unknown")
    v.astype(float, casting="unknown")
    v.astype(int, casting="same_value")
    xp.array([u[0], 300], "uint8")
    np.linalg.inv(m)
    xp.where(b, v, 0)
    xp.clip(v, f, 1)
    xp.zeros(-1)
    xp.zeros(2.0)
    xp.zeros(2, order="X")
    xp.zeros((2**32, 2**32))
    xp.zeros((1,) * 65)
    xp.zeros(2, device="tape")
    xp.full(2, 300, "uint8")
    xp.full(2, f)
    xp.arange(2**62)
    xp.arange(0, 1, 0)
    xp.arange(np.inf)
    xp.linspace(0, 1, -1)
    xp.eye(-1)
    xp.asarray([[1], [1, 2]])
    xp.asarray([v, f])
    xp.asarray([1], copy=False)
    xp.broadcast_to(s, (2**31, 1)) + xp.broadcast_to(s, 2**31)
    xp.tile(v, 2**62)
    xp.repeat(v, 2**62)
    xp.pad(v, 2**61)
    bool(v)
    float(v)
    len(s)
    iter(s)
    v.to_device("tape")
""")
def test_errors_are_numpys_and_come_before_any_read(line):
    with pytest.raises(KINDS) as expected:
        run(line, np)
    with pytest.raises(next(kind for kind in KINDS if isinstance(expected.value, kind))) as raised:
        run(line, ten)
    assert isinstance(raised.value, ten.TenfoldError)


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("v + m", ten.ShapeError, ["(6,)", "(3, 4)"]),
        ("m @ m", ten.ShapeError, ["matmul", "4 != 3"]),
        ("m.reshape(5)", ten.ShapeError, ["(3, 4)", "(5,)"]),
        ("xp.pad(m, {0: (1, 2, 3)})", ten.ShapeError, ["pad_width", "(3,)"]),
        ("m.sum(2)", ten.AxisError, ["axis 2", "dimension 2"]),
        ("m[0, 7]", ten.IndexingError, ["7", "axis 1", "4"]),
        ("v & v", ten.DTypeError, ["bitwise_and", "float64"]),
        ("u + 300", ten.ScalarOverflowError, ["300", "uint8"]),
        ("xp.asarray(['a'])", ten.DTypeError, ["U1"]),
        ("xp.zeros(2, object)", ten.DTypeError, ["object"]),
        ("xp.asarray(np.ma.array([1]))", ten.DTypeError, ["mask"]),
        ("v.to_device('tape')", ten.DeviceError, ["tape", "cpu"]),
        ("xp.ones((2**40, 2**40))", ten.ShapeError, [str(2**40), "64 bits"]),
    ],
)
def test_errors_name_the_values(line, kind, words):
    with pytest.raises(kind) as raised:
        run(line, ten)
    assert all(word in str(raised.value) for word in words)


def test_a_failed_write_changes_nothing(backend):
    x = ten.arange(3)
    for key, value in [(slice(2), [1, 2, 3]), ([0, 5], 1), (ten.arange(2) * 7, 1)]:
        with pytest.raises(ten.TenfoldError):
            x[key] = value
    assert x.tolist() == [0, 1, 2]


def test_a_computed_bad_index_raises_when_read(backend):
    with pytest.raises(ten.IndexingError):
        ten.arange(3)[ten.arange(2) * 7].tolist()


def test_exceptions_of_a_library_or_a_callback_keep_their_class():
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.inv(ten.zeros((2, 2)))
    with pytest.raises(ValueError) as raised:
        np.apply_along_axis(lambda row: int("a"), 0, ten.ones(2))
    assert type(raised.value) is ValueError


@pytest.mark.parametrize("read", [np.asarray, np.array, ten.Tensor.materialize])
def test_running_out_of_memory_is_survived(read, backend):
    with pytest.raises(ten.OutOfMemory, match="8,000,000,000,000"):
        read(ten.arange(1e6)[:, None] + ten.arange(1e6))
    assert (ten.arange(2) + 1).tolist() == [1, 2]
