"""Tables of short programs, each of which must do under `fuse` just what it does on NumPy.

`fuse_oracle` gives the arguments by their names: `x` and `y` are matrices of floats, `m` is a mask, and so on.
"""

import collections
import copy
import dataclasses
import functools
import math

import numpy as np
import pytest

from tests.support.fuse_oracle import check, check_text, module_of, numbers, table
from tests.tracing.faulty_programs import ERRORS, WARNINGS

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Fit:
    loss: float
    history: list = dataclasses.field(default_factory=list)


USERS = module_of("""
import collections, dataclasses, enum, functools

class Vector:
    def __init__(self, data): self.data, self.__hidden = data, 2
    def __add__(self, other): return Vector(self.data + other.data)
    def __sub__(self, other): return Vector(self.data - other.data)
    def __mul__(self, number): return Vector(self.data * number)
    __rmul__ = __mul__
    def __iadd__(self, other):
        self.data += other.data
        return self
    def __neg__(self): return self * -1
    def __abs__(self): return abs(self.data)
    def __len__(self): return 2
    def __getitem__(self, at): return self.data[:2][at]
    def __setitem__(self, at, value): self.data[at] = value
    def __array__(self, dtype=None, copy=None): return self.data
    level = property(lambda self: self.data + 1, lambda self, value: setattr(self, "data", value * 2))
    def secret(self): return self.data * self.__hidden

class Child(Vector):
    def __init__(self, data): super().__init__(data * 2)
    def __radd__(self, other): return self.data - other.data
    total = functools.cached_property(lambda self: self.data + 1)
    of = classmethod(lambda cls, data: cls(data))

@dataclasses.dataclass(frozen=True)
class Frozen:
    data: object
    doubled: object = dataclasses.field(init=False)
    def __post_init__(self): object.__setattr__(self, "doubled", self.data * 2)

@dataclasses.dataclass(slots=True)
class Slots:
    data: object

class Point(collections.namedtuple("Point", "left right")):
    def norm(self): return abs(self.left) + abs(self.right)

class Loud(float):
    def __mul__(self, other): return other + 100

class Level(enum.IntEnum):
    ONE = 1

def collect(x, seen, *, scale=1):
    seen.append(x * scale)
    return seen[0]

def logged(function):
    return functools.wraps(function)(lambda *given, **named: function(*given, **named) + 1)

@logged
def timed(x): return x * 2
""")
NAMES = {name: value for name, value in vars(USERS).items() if name[0] != "_"}
NAMES |= {"Pair": Pair, "Fit": Fit, "collections": collections, "copy": copy, "functools": functools, "math": math}

IDENTITY = table("""
    t = x + 1; return t, t, t[1:], t.T, t[:2], t[2:], t[0, 0], t[None], t[0, 0, ...]
    t = x + 1; return t.copy(), x.copy(), x[2:].copy(), x.astype(float), +x, x * 1, x + 0, x + 0
    t = x + 1; return np.zeros_like(x), np.zeros_like(x), np.zeros(x.shape), np.ones(x.shape), t
    t = x + 1; return np.asarray(t), t.astype(float, copy=False), np.array(t, copy=False), t.real, t
    t = x + 1; return t, np.asarray(x), x.astype(float, copy=False), np.ascontiguousarray(x), np.real(x)
    t = x + 1; return t, t[:], t[...], t.reshape(t.shape), t.T.T, t.transpose(0, 1), t.swapaxes(0, 0)
    t = x + 1; return t, t.squeeze(), np.squeeze(t), np.atleast_1d(t), np.atleast_2d(t), np.asanyarray(t)
    t = x + 1; return t, t.conj(), t.conjugate(), np.conj(t), x.conj()
    t = i + 1; return t, t.round(), np.round(t), np.round(i), np.floor(t), t.clip()
    t = x + 1; return t, np.diff(t, 0), np.roll(t, 0), np.tile(t, 1), np.concatenate([t]), np.flip(t, ())
    t = x + 1; return t, np.broadcast_to(t, t.shape), np.broadcast_to(t[0], (3, t.shape[1])), t.diagonal()
    t = x + 1; return t, np.broadcast_arrays(t, t), np.moveaxis(t, 0, 0), np.expand_dims(t, 0), np.rot90(t, 0)
    t = x + 1; return t, t.imag, x.imag
    t = x + 1; return t, np.diag(t), np.split(t, [2]), np.unstack(t[:3])
    t = odd + 1; return t, np.nan_to_num(t, copy=False), np.nan_to_num(odd)
    t = x + 1; return t, np.float64(t), np.float32(t), np.float64(x)
    t = x + 1; return t, copy.copy(t), copy.deepcopy(x), np.copy(t)
    t = z * 2; t.real[0] = 1; z.imag[1] = 2; return t, t.imag, z.real, (z + 1).imag, t.T.real[1:]
    t = x + 1; u = t[:]; return t is u, t is t, np.asarray(t) is t, x is x, x is y, t.real is t, u + 1
    t = x + 1; return np.add(t, 1, out=t) is t, np.add(t, 1, out=x) is x, t
    t = x + 1; u = t[1:]; return np.add(u, 1, out=u) is u, np.asarray(u) is u, np.asarray(u), u
    t = x + 1; x[...] = t; return t
    t = (x + 1)[1:]; u = x * 2; return t, u.flags.owndata, t.flags.owndata, t.base.shape, u.base
    t = (x * 2).ravel(); t[::2] = t[: (t.size + 1) // 2]; return t * t + 1
    t = x * 2; u = t.T; return u.base is t, u[1:].base is t
    t = x * 2 + 1; t.resize(3, 3, refcheck=False); return t
    t = x * 2 + 1; t.shape = (-1,); t.flags.writeable = False; return t
    s = x.sum(); t = np.asarray(s); t += 1; return s, t, np.array(s), s[...], s[()], s.reshape(1), s.copy(), s.T
    s = x.sum(); u = s; s += 1; return s, u, np.where(s > 0, s, 0), np.zeros_like(s), s.astype(int), s.real
    s = x.sum(); t = s[None]; t += 1; return s, t
    s = x.sum(); t = s.reshape(1); u = s.ravel(); t[0] = 5; return s, t, u
    t = x + 1; e = t[1, 1]; r = t[1]; t[...] = 7; return e, r, r + 0
    t = x + 1; return t[[0, 1]], t[True], t[np.int64(1)], t[np.array(1)], t[k[0]], t
    t = x + 1; r = t[x.sum(1).argmax()]; r += 1; return t, r
    t = x + 1; return np.einsum("ij->ji", t), np.einsum("ij,ij->ij", t, x), t
    t = x + 1; return t.sum(()), t.max(()), t.cumsum(0)[:1], t[:1].sum(0), t[:1].mean(0), t
""")

WRITES = table("""
    x += 1; x *= x; return x.sum()
    x[1:] = x[:-1]; x[0] = -1; x.T[2] = x[:, 3] * 2
    x[1:] += x[:-1]; x[::-1] -= x; x[:5, :5] += x[:5, :5].T
    for n, r in enumerate(x[:7]): r[n:] -= n
    x[2] = 1; s = float(x.sum()); x[:, 3] = s; return s
    c, d, e, v = x.copy(), x * 2, x[1, 1], x[1]; x[...] = 7; return c, d, e, v + 0
    x += 1; x.reshape(-1)[1] = 100; x.T.reshape(-1)[2] = 200; x.ravel()[3] = 300; x[0].ravel()[4] = 400
    t = x * 2; t.reshape(-1)[1] = 100; t.T.reshape(-1)[2] = 200; t.ravel()[3] = 300; t.flatten()[0] = 1; return t
    x[:3] = 1; x[1] = 2; x[:3] = 3; x[2, 2] = 4; x += 1
    x[x < 0] = 0; np.multiply(x[0], 3, out=x[1])
    t = x.copy(); x[...] = y; y[...] = t
    t = x[0].copy(); x[0] = y[0]; y[0] = t; return x + y
    x[1:], y[1:] = y[1:], x[1:]
    x[k] = y; x[k] += 1; x[k, k] = 3
    x[:, [1, 1, 0]] = y[:, :3]; x[[0, -1]] *= 2; return x * 2
    np.add.at(x, k, 1); np.maximum.at(y, k, x); np.subtract.at(i, (k, k), 2)
    np.add(x, y, out=x, where=m); np.negative(y, y); np.copyto(f, x, where=~m); np.multiply(x, 2, out=(y,))
    np.add(x, y, out=f); np.add(x, 0.5, out=i, casting="unsafe"); np.greater(x, y, out=b)
    np.sum(x, axis=0, out=row); np.cumsum(x, axis=1, out=x); np.clip(y, -1, 1, out=y); x.clip(0, None, x)
    np.matmul(x[:5, :5], x[:5, :5], out=x[:5, :5]); y[:5, :5] @= y[:5, :5]; return x + y
    np.divmod(x, 4, out=(x, y)); return np.modf(x / 4)
    x += 1; x.fill(3); i.fill(2.7); y.fill(y[0, 0]); f.fill(x.max()); m.fill(2)
    x += 1; i[...] = x * 1.5; b[...] = i * 100; m[...] = x; f[0] = [1.5]; i[1] = 2.9; x[...] = y[None, None]
    x += 1; np.fill_diagonal(x, 0); np.put(y, [1, 3], 5); np.putmask(i, m, 0); np.place(f, m, [1, 2])
    x += 1; x.sort(); y.sort(axis=0); x.flat[::3] = 0; return x + y
    x += 1; np.put_along_axis(x, k[:, None], 0, axis=1); return np.take_along_axis(x, k[:, None], 1)
    np.ascontiguousarray(x)[0] += 7; np.asarray(y, order="C")[0] += 7; return x + y
    x += 1; x.view(np.int64)[0] ^= 1 << 62; return x * 1
    t = row * 2; x += t; t += x[0]; row += t; return t, x + row
    s = row[0]; r = row[:2] * 2; row[...] = x.sum(0); return s, r, row[0], row[:2] * 2
    t = np.zeros(x.shape); u = t[1:]; u += x[1:]; return t, u
    t = np.empty_like(x); t[::2] = x[::2]; t[1::2] = 0; return t
    z.real = x; z.imag += 1; return z * 2
    state.u += x; table["u"][1:] -= state.u[:-1]; state.u[0] = table["u"][1]
""")

SELECTIONS = table("""
    x[m] = x[m] * 2 + 1
    x[x > 0] = np.sqrt(x[x > 0]); x[m] += 1; x[m] *= x[m]; y[m] = x[m] - y[m]
    return x[m].sum(), np.sum(i[m]), b[m].sum(), m[m].sum(), (x[m] > 0).sum(), (~(x[m] > 0)).sum(), z[m].sum()
    return (x * 2)[m], x[m][1:], x[m].max(), len(x[m]), x[m].shape, x[m[:, 0]], x[:, m[0]]
    return x[x > 99].sum(), x[x > 99].mean()
    t = x[m]; x += 1; u = t; t += 1; return u.sum()
    t = x[m]; m[...] = ~m; x[m] = t.sum()
    t = x[m]; m[...] = m[::-1]; x[m] = t
    t = x[m]; t[0] = 5; x[m] = t
    i[m] = x[m] * 1.5; b[m] = i[m] * 100; f[m] = x[m]; m[m] = x[m] > 3
    x[x > 0] = 1 / x[x > 0]; i[i != 0] = 100 // i[i != 0]
    return (4 / (i[i > 1] * 1.0 - 1) > 1).sum()
    return (1 / np.fmax(x[x > 0], 0) > 1).sum()
    return (1 / ((x[x > 0] > 0) * 1.0)).sum()
    return (2 ** (i[i > 1] - 2)).sum()
    return np.modf(x[m])[1].sum(), np.divmod(x[m], 2)[0].sum()
    x[m] = np.add(x[m], 1, dtype="f4"); x[m] = np.where(x[m] > 0, x[m], 0); x[m] = np.clip(x[m], 0, 1)
    t = x[m]; np.negative(t, t); return t.sum()
    x[m] = x[m] - x.max(); x[m] = x[m] * row[:1]; x[m] = y.sum(); x[m] = row[:1]
    x[m] = y[~m]
    x[m] = row[:3]
    t = x[m] + y[~m]; return t.sum()
    odd[m] = odd[m] * 10; return (odd[m] > 0).sum()
    odd[odd == 1] = np.log(odd[odd == 1]); return odd[np.isfinite(odd) & (odd < 9)].sum()
    x[x > 0] = y[x > 0.0]; x[x > 1] = y[x > 2]
""")

NUMBERS = table("""
    return f * 2.5, f + np.float64(1), b + 3, b * 1.5, b + np.int64(1), m + m, m * 2, m + True, f * 1j, b / b.max()
    return i // 4, i % -4, x // 4, x % -4, -i >> 1, i << 2, ~i, ~m, i & 3, m ^ m, abs(b), b * b * b
    return b > 300, b == -300, i < 2**70, b.astype("u1") > -1, i.astype("u8") < i
    return i.astype("u8") + 2**63, f + 2**70, x * 2**70
    return i**2, x**2, abs(x) ** 0.5, (x + 0.5) ** -1, x**0, x**1, 2 ** abs(i), m**2, b**2.0, f ** np.float64(2)
    return np.where(m, 1, 2.0), np.where(m, f, 0.1), np.where(m, b, 3), np.where(x, i, f), np.where(True, x, row)
    return np.where(m, b, 300)
    return np.clip(b, -300, 300), np.clip(b, 0.5, None), np.clip(x, 3, -3), np.clip(odd, -1, np.nan), x.clip(max=row)
    return b.sum(), b.prod(0), b.cumsum(1), m.sum(0), m.cumsum(), b.sum(dtype="i1"), b.astype("u1").sum(), m.max()
    return odd.max(0), odd.argmax(1), odd.argmin(), np.fmin(odd, 0), np.minimum(odd, 0), np.sign(odd), odd.any(0)
    return x.sum(where=m), x.max(0, initial=5), x.sum(initial=2), x.sum((0, 1), keepdims=True), np.ptp(b, 0)
    return x.argsort(1), x.argsort(0, kind="stable"), np.sort(odd, 0), np.searchsorted(np.arange(5), x)
    return np.round(x / 4), np.round(x / 8, 2), np.round(i, -1), np.rint(x / 2), np.trunc(x / 4), np.floor(i)
    return x @ y.T[:, :3], i.T @ k, m.T @ m[:, 0], np.dot(x, 2), x.dot(row), np.vdot(z, z), np.outer(k, row)
    return np.full(x.shape, 2), np.full_like(i, 2.5), np.full(x.shape, x.sum()), np.full(x.shape, row), x * 2
    return np.arange(x.size) * 0.1, np.arange(0.1, x.size, 0.7), np.linspace(0, 1, x.size), np.eye(*x.shape) + x
    return np.array([x, y]), np.array([x.sum(), 1]), np.array(x, ndmin=3), np.stack([b, f], 2), np.hstack([i, m])
    return x + [1], i * (2,), f + [0.5], b + [True], x.sum() * [1, 2], np.add(x, range(x.shape[1]))
    return [0] * (i.argmax() % 3), (i.argmax() % 3) * "ab", (1, 2)[m.any().astype(int)]
    return np.pad(x, 1), np.pad(x, 1, "edge"), np.roll(x, (1, -2), (0, 1)), np.repeat(x, 2, 0), np.tril(x, 1)
    return np.diff(m), np.diff(x, 2, 0), np.count_nonzero(x), np.count_nonzero(x, 0), np.trace(x), np.isclose(x, y)
    return np.take(x, k, 1), np.take(x, i, mode="wrap"), np.take(x, i, mode="clip"), row[i % 5], x[k, k], x[k][:, k]
    return np.array_equal(x, y), np.allclose(x, x), np.ndim(x + 1), np.shape(x + 1), np.size(x + 1)
    return (x * 2).dtype == float, (f * 2).dtype.type, (x * 2).nbytes, len(x * 2), np.result_type(b * 2, f), x * 2
    return [isinstance(v, c) for v in (x + 1, x.sum(), i.max(), m.any()) for c in (np.ndarray, float, int, np.generic)]
    return np.isscalar(x.sum()), np.isscalar(x + 1), type(x.sum()), hasattr(x.sum(), "__len__"), callable(x + 1)
    return float(x.sum()), int(i.max()), x.max().item(), round(x.sum() / 7), f"{x.sum():.1f}", math.sqrt((x * x).max())
    return x.astype("f2") * 3, x.astype(bool), z.astype(bool), i.astype("u1")
    return x.astype(">f8"), i.astype("q") + 1
    return np.tensordot(x, x), np.squeeze(x.sum()), np.transpose(x.sum()), np.broadcast_arrays(x.sum())
    return np.add.reduce(x), np.add.accumulate(b), np.subtract.reduce(x, 1), np.subtract.outer(k, row)
    return sum([x, y]), sum(x[:3]), max(x.max(), y.min()), min(3, i.max()), divmod(i, 3), pow(x, 2), abs(z.real)
    return np.signbit(-x), np.signbit(x * 0), np.signbit(x + 0), np.signbit(0 - x), np.signbit(x % 3)
    return odd.astype(int), odd.astype("i4"), (x * 100).astype("u1"), (x * 1e9).astype("i4")
""")

ORDERS = table("""
    return (x * 1j).real.round(1), (x * 1j).imag + 1
    return x * 2, x + row, x + np.ones(x.shape), -x, x > y, np.where(m, x, 0), np.clip(x, 0, 1), x[:, :1] * row
    return (x * 2) + np.ones(x.shape), np.ones(x.shape) + x * 2
    return (x * 2) % np.ones(x.shape), (x * 2) ** np.ones(x.shape)
    t = x * 2; same = lambda a: a; return same(t) + y.copy(), np.asarray(t) - y.copy(), t
    return x.copy(), np.copy(x), np.array(x), x.astype("f4"), copy.copy(x), np.zeros_like(x), np.full_like(x, 2)
    return x.copy("F"), x.copy(order="k"), x.astype("f4", order="f"), np.zeros(x.shape, order="f") + 1
    return x.ravel("K") * 1, (x * 2).ravel("k"), (x * 2).flatten("a"), (x * 2).reshape(-1, order="f"), (x * 2).ravel()
    return np.roll(x, 1, 0), np.roll(x, 1), np.diff(x), x.cumsum(0), np.sort(x), np.round(x), np.pad(x, 1)
    return np.concatenate([x, y]), np.stack([x, y]), np.stack([x, y], 2), np.vstack([x, row]), np.array([x, y])
    return np.tile(x, 1), np.tile(x, (2, 1)), np.repeat(x, 2, 0), np.triu(x), np.take(x, k, 0), np.outer(x[:2], row)
    return x[k], x[:, k], x[k][:, k], row[i % 5], x[i % 5, 0], np.take(row, i % 5), np.take_along_axis(x, i % 5, 1)
    t = x[:, :, None] * row[:3]; return t, t.sum(2), t.sum(0), t.max(1), t.T.sum(1), t.sum(1, keepdims=True)
    return x[:5].T @ y[:5], np.dot(x[:5].T, y[:5]), np.einsum("ij,ij->ji", x, y), np.tensordot(x[:5], y[:5], (0, 0))
    return np.asfortranarray(x * 2), np.ascontiguousarray(x * 2), np.asfortranarray(x.T * 2), np.array(x.T, order="C")
    return np.meshgrid(k, row), np.meshgrid(k, row, indexing="ij"), x * 2
    return np.broadcast_to(row, x.shape) * 2, np.array(np.broadcast_to(row, x.shape))
    return np.zeros_like(np.broadcast_to(row, x.shape)), np.broadcast_to(row, x.shape).astype("f4"), x * 2
    return np.multiply.outer(x[:3, :3], k), np.isclose(x, y), np.nan_to_num(x), np.linspace(x[0], y[0], 70, axis=1)
""")

EDGES = table("""
    return x * lone, lone + 1, lone[()], lone[...], lone[None] + x, np.asarray(lone), lone.T, -lone, lone.sum()
    t = x * lone; lone += 1; u = x * lone; lone[...] = x.sum(); return t, u, x * lone
    t = x[0, 0, ...]; x += 1; u = t * y; t += 1; return t, u, x * t
    t = (x + 1)[0, 0, ...]; u = t + 1; t += 1; return t, u, x[lone.astype(int)] * 2
    t = x + 1; return t[:0] * 2, t[1:1].T + 1, np.zeros((0, 3)), t[:0].copy(), t[:0].sum(0), t[:, :0] @ t[:0], t[k[:0]]
    t = x + 1; u = t[:0] * 2; u += 1; t[:0] = u; x[:0] += 1; return np.concatenate([u, t]), u, u.T, u[:]
    x += 1; x[:0] = y[:2]
    x += 1; i[:0] += 0.5
    t = x[m]; u = x[m]; return t, t, u, x + 1
    t = x.T[m.T]; u = (x * 2)[x > 0]; x += 1; return t, u
    t = x[m]; x[:][0] = 5; return t, x * 2
    t = x[m]; np.logical_not(m, out=m); return t
    t = x[m]; log.append(t); t *= 2; return x * 2
    t = i[m]; t += 0.5; return t.sum()
    t = b[m]; t += i[m] * 50; b[m] = t
    t = x[m]; t += t; u = +t; u += 1; x[m] = t
    t = x[m]; return t is t, type(t), t.dtype, t.ndim, t * 2
    np.divide(x, y, out=x, where=m); np.sqrt(y, out=y, where=row > 0); np.floor_divide(i, i, out=i, where=i != 0)
    np.add(x, 0.5, out=i, where=m, casting="unsafe"); np.greater(x, 0, out=m, where=m); np.fmax(x, y, out=f, where=m)
    np.power(x, 0, out=y, where=m); np.divide(row, y, out=x, where=m); np.multiply(z, x, out=z, where=m[0])
    np.clip(row, 0, 1, out=row); t = x + row; np.cumsum(row, out=row); np.copyto(k, 1); return t + row, x[k]
    return np.roll(x, k[0], 0), x[k[0] :] + 1, np.zeros(k[1] + 1) + x.sum(), x[k.argmax()] + x
    t = row[row > 0]; return x * t.sum() + len(t), x[:, row > 0] + 1, x * row[row > 99].mean()
    t = np.arange(3); u = t[1:]; x += 1; t += x[0, :3].astype(int); return u, t, np.arange(3), np.array([1.0, 2])
    for n in range(40): x[n % 5] += y[-(n % 7)] * n; y += x[n % 3]; y %= 5
    for n in range(-3, 37): x[n:] += 1; y[:, : n % 5] = x[:, : n % 5]; log.append(x[n % 7, 0])
    for n in range(100, 140): b += n
    for n in range(40): f += 1; f[0, 0] = 10.0**n; i[0] = n; x = np.roll(x, n, 0) * (n % 2 > 0) + y
    | return x
    for n in range(40): t = abs(i) ** (3 - n // 8)
    for n in range(40): t = x / (n - 30); u = t[n]
    for n in range(40): x, y = y, x; x[1:] = y[:-1] + 1
    | return x
    for n in range(40): x = x[:, ::-1].T if n % 3 else x + 1; x[0] += 1
    | return x
    for n in range(40): table[n % 2] = x = x + 1; x[0] = table.get(0)[1]; table["n"] += table["n"] % 3
    for n in (log.append(x[0, 0]) or q for q in range(9)):
        x += n
        if n == 6: break
    for r, s in zip(x, y): x += 1; r -= s
    for n in range(40):
        t = x + n
        if n % 2: continue
        if n > 30: return t, u
        u = t * 2
""")

OBJECTS = table("""
    v = Vector(x); w = v + v * 2; w += v; u = w; w -= v; return u, w, -w, 2 * v, abs(v), len(v), v[1], v == w
    v = Vector(x + 1); v[0] = 5; v.level = y; return v.level, v.secret(), bool(v), [*v][0] * 2
    v = Vector(x + 1); return np.add(v, 1), y + v, np.asarray(v) is v.data
    v = Child(x + 1); return v, v + Vector(y), Vector(y) + v, v.total, v.total, Child.of(y * 2), isinstance(v, Vector)
    t = Frozen(x + 1); t.data[0] = 1; t.data = y * 2
    t = Frozen(x + 1); return t, t.doubled, dataclasses.replace(t, data=y * 2), t == t
    t = Slots(x + 1); t.other = y * 2
    t = Point(x + 1, y); return t.norm() * 2, t + (1,), t[::-1], t._asdict(), type(t), t.left is t[0]
    t = x * Loud(2) + Loud(3) * y; return t, x[Level.ONE] * Level.ONE, x * Level.ONE.value
    seen = []; t = collect(x + 1, seen); return collect(t * 2, seen, scale=2), seen, timed(x) + timed(x=y)
    def change(**named): named["u"] = x * 2; return named
    | return change(**table), table["u"] + 1
    def last():
        try: return x + 1
        finally: return x + 2
    | return last() * 2
    t = x + 1; u = reversed(log); log[0] = t; return [*u], sum([[t], [y]], []), log + [], log[:], log.copy(), t * 2
    t = (x + 1, y); log.append(t); u = tuple(t); return u is t, t[:] is t, (t + ()) is t, dict(table) is table, x * 2
    t = x + 1; return sorted([3, 1], reverse=True), max([1, 2], key=lambda n: -n), min([], default=2), t in [t], t * 2
    t = x + 1; return 1 in table.values(), "u" in table.keys(), log.index("first"), log == [0.5, "first"], t * 2
""")

PYTHON = table("""
    log.append(x + 1); log.append(len(log)); log.insert(0, log.pop()); log[1] = x * 2; del log[2]; return x + len(log)
    t = x + 1; log.extend([t, t]); log += [t[1:]]; log[:1] = []; return log[-1] * 2
    t = x + 1; log *= 2; return t * len(log)
    t = [x + 1]; u = t; t *= 2; return u, x * len(u)
    t = x + 1; log.reverse(); log.clear(); log.append(log); return t * 2
    table["v"] = table["u"] * 2; table["n"] += 1; table["u"] = table.pop("u") + 1; return list(table), x + table["n"]
    table.update(v=x * 2, n=5); table.setdefault("w", []).append(x + 1); del table["u"]; return x * len(table)
    table["v"] = x + 1; del table["v"]; table["w"] = x * 2; table["v"] = x * 3
    table[1] = x + 1; table[1.0] = x + 2; table[True] += 1; return table.get(2), "u" in table, x * 2
    t = x + 1; u = table; table |= {"v": t}; return u, x * 2
    t = table.keys(); u = x + 1; table["v"] = u; return x * len([*t])
    for key in table: table[key + "2"] = x + 1
    for item in log:
        if len(log) < 5: log.append(x + len(log))
    state.u, state.v = state.u + 1, state.u; state.n += 1; return state.v * state.n
    t = vars(state); state.u = x + 1; return t["u"] * 2
    state.u = x + 1; del state.u; return getattr(state, "u", x) * 2, hasattr(state, "n")
    t = u = x + 1; t += 1; a, (c, *d) = t, [u * 2, 1, 2]; return a, c, d
    t: float = x + 1; u = [(w := t * n) for n in range(3)]; return u, w
    return Pair(x + 1, right=[y * 2]), Pair(x, y)._replace(left=x * 2), Fit((x * x).sum()), {"a": x - 1}
    t = Fit(x + 1); t.history.append(t); t.extra = t.loss[1:]; return t, x * 2
    fs = [lambda: x * n for n in range(3)]; return [g() for g in fs]
    n = 1; g = (x * n for _ in range(2)); n = 2; return sum(g)
    g = (x * n for n in range(3)); t = next(g) + 1; return t, list(g)
    g = iter([x, y, x]); t = [a + c for a, c in zip(g, g)]; return t, list(g)
    t = x + 1; g = lambda a, c=t: a + c; t = t * 2; return g(t), functools.reduce(np.add, [x, y, t]), [*map(abs, [x])]
    t = x + 1; u = t * 2; return locals()["t"], eval("u")
    t = x + 1; u = t * 2; import sys; return sys._getframe().f_locals["t"], u
    t = x + 1; del t; u = x * 2; return t
    for n in range(3):
        t = x + n
        if n == 1: break
    | else: t = None
    | return t, n
    for n in range(0): t = x + n
    | return x * n
    while x.max() < 12: x += 1
    | else: x *= 2
    try: t = x + 1; return t * 2
    | finally: log.append(t); x += 1
    try: t = x + 1; u = t[999]; t = t * 2
    | except IndexError: return t
    match x + 1, 2:
        case t, 2: x += t
    | return t * 2
    print("a", (x + 1).sum()); x += 1; print("b", x[0, :2], (x * 2).max())
    def bump():
        nonlocal x
        x = x + 1
        return x * 2
    | return x + bump() + x, x
    def note(n, a): log.append(n); print(n); return a * 2
    | t = note(1, x + 1) + note(2, y)[note(3, 0) :, note(4, 0 * 1), None] * note(5, a=note(6, x) - 1)
    | note(7, x)[note(8, 1)] = note(9, t + 1)[0]; return t
    t = x + 1; return 0 < t.max() < 99, t.min() > 0 or t * 2, t.any() and None, x * 2 if m.all() else -x
    t = collections.deque([x], 2); t.append(x + 1); t.append(x + 2); return t, t[0] * 2
""")


@pytest.mark.parametrize(
    "text", [*IDENTITY, *WRITES, *SELECTIONS, *NUMBERS, *EDGES, *OBJECTS, *PYTHON, *ERRORS, *WARNINGS]
)
def test_within_one_trace(text, tiny):
    may_raise = text not in IDENTITY + WRITES
    check_text(text, tiny, names=NAMES, is_inlined=True, fuses=not may_raise, raises=... if may_raise else None)


@pytest.mark.parametrize("text", [*WRITES, *SELECTIONS, *EDGES, *PYTHON, *ERRORS, *WARNINGS])
def test_beside_small_arrays(text, large, unoptimised):
    check_text(text, large, names=NAMES, fuses=False, raises=...)


@pytest.mark.parametrize("text", [*IDENTITY, *WRITES])
def test_on_other_strides(text, tiny):
    for storage in ("fortran", "gaps" if len(text) % 2 else "reversed"):
        check_text(text, tiny, storage, names=NAMES, fuses=False, raises=...)


@pytest.mark.parametrize("storage", ["row-major", "fortran"])
@pytest.mark.parametrize("text", ORDERS)
def test_the_order_of_results(text, storage, large, unoptimised):
    check_text(text, large, storage, names=NAMES, is_inlined=True)


@pytest.mark.parametrize("filters", ["error", "default", "ignore"])
@pytest.mark.parametrize("mode", ["warn", "raise", "ignore", "print"])
def test_the_callers_error_state_and_filters(mode, filters, shape):
    text = "x += 1\nlog.append(x * 2)\nfor _ in range(2): y /= x\nlog.append(y + 1)\nx += 1"
    is_fatal = mode == "raise" or (mode, filters) == ("warn", "error")
    with np.errstate(divide=mode, invalid=mode):
        check_text(
            text, shape, filters=filters, raises=... if is_fatal else None, fuses=mode != "print" and not is_fatal
        )


def test_an_array_that_was_scratch_memory_is_unchanged_after_an_error(tiny):
    def body(first, a, b, last, v):
        first //= np.zeros_like(b)
        product = (b <= a) * 1.0 @ np.isfinite(v)
        last -= np.floor(v / a)
        return product

    with np.errstate(divide="raise"):
        check(body, lambda: [numbers(5, 5, seed=n) for n in range(5)], raises=FloatingPointError)


@pytest.mark.parametrize("is_aliased", [False, True])
def test_a_row_that_takes_a_column_which_crosses_it(is_aliased, tiny):
    def body(a, b, row):
        a[row] = b[:, 3]
        return a * 2 + 1

    def make(row, is_same):
        a = np.arange(16.0).reshape(4, 4)
        return [a, a[:] if is_same else a + 100, row]

    cases = [(2, is_aliased), (2, is_aliased), (1, not is_aliased), (0, True)]
    check(body, *[functools.partial(make, *case) for case in cases])


@pytest.mark.parametrize(
    "total", ["sum([f, c])", "operator.add(f + 1, c)", "functools.reduce(operator.add, [f, f, c])"]
)
def test_a_large_temporary_in_a_c_function_may_keep_its_order(compiled, total):
    body = module_of(f"import functools, operator\ndef body(f, c): return {total}").body
    check(body, *[lambda: [np.asfortranarray(numbers(201, 203)), numbers(201, 203)]] * 3, fuses=False)


@pytest.mark.parametrize(
    "total", ["(c + 1 if len(c) else c) + -f", "(None or c + 1) + -f", "c[np.arange(601)] + -f", "(f > 0) & (c > 0)"]
)
def test_every_kind_of_large_temporary_keeps_its_order(compiled, total):
    body = module_of(f"def body(f, c): return {total}").body
    check(body, *[lambda: [np.asfortranarray(numbers(601, 503)), numbers(601, 503)]] * 3, fuses=False)
