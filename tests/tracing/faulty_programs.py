"""The programs of `test_meaning.py` that raise errors or give warnings."""

from tests.support.fuse_oracle import table

ERRORS = table("""
    x += 1; y += x[:, :2]; x += 1
    x += 1; t = x[k + 10**6]; x += 1
    x += 1; x[k + 10**6] = 0; x += 1
    x += 1; x[k + 10**6]; x += 1
    t = x[k * 10**6][:0]; u = np.where(False, x[k + 10**6], 0); return x + 1
    t = row[i + 10**6][0, :2]; return t, x + 1
    k[-1] = 10**6; t = x[k][0]; return t + x
    x += 1; np.add.at(x, k + 10**6, 1)
    x += 1; i += x
    x += 1; b += 300
    x += 1; b[0, 0] = (abs(i) * 100).sum()
    x += 1; i[0, 0] = odd.max()
    x += 1; i[0] = odd.max()
    x += 1; i[m] = np.nan
    x += 1; b[k] = (abs(i) * 100).sum()
    x += 1; b.fill((abs(i) * 100).sum())
    x += 1; x[0, 0] = y[0]
    x += 1; x[0, 0] = 1j
    x += 1; return i**i
    x += 1; t = i**i; return x * 2
    x += 1; return i ** -1
    x += 1; return m - m
    x += 1; return (x * 2).sum(axis=2)
    x += 1; return (x * 2)[:0].max()
    x += 1; return (x * 2).reshape(4, -1)
    x += 1; return x * (1 / (len(x) - len(y)))
    x += 1; return x if x > 0 else y
    x += 1; return x * table["absent"], state.absent, absent
    x += 1; a, c = x * 2
    x += 1; log.append(x.sum()); raise KeyError("halfway")
    t = np.broadcast_to(x + 1, x.shape); t += 1
    t = (x + 1).diagonal(); t[0] = 1; return x * 2
    t = (x + 1).imag; t += 1; return x * 2
    s = x.sum(); s[...] = 1
    s = x.sum(); np.add(s, 1, out=s); return s
    x += 1; return np.array(x, "f4", copy=False)
    x += 1; return x.T.reshape(-1, copy=False)
    x += 1; return x.astype("i8", casting="safe")
    x += 1; return np.add(x, 1, out=row)
    x += 1; return np.dot(x[:5, :5], y[:5, :5], out=f[:5, :5])
    x += 1; return x[x], x[1.0]
    x += 1; return x.sum(axis=1.0)
    x += 1; return np.zeros(x.size * 1.0)
    x += 1; return x.sum(axis=True)
    x += 1; return x @ 2
    x += 1; return np.clip(x, 1)
    x += 1; return x.astype(y)
    x += 1; return np.nanargmax(x * np.nan)
    x += 1; return np.repeat(x, k - 9, axis=0)
    x += 1; return np.bincount(k - 9)
    x += 1; return np.average(x, weights=x * 0)
    x += 1; return np.choose(i, [x, y])
""")

WARNINGS = table("""
    return x * 2, np.finfo(None).bits
    return x * 2, np.dtype("(2)i,").itemsize
    return x * 2, np.zeros(2, dtype="(2)i,").size
    return x / y
    t = x / y
    | u = np.log(x)
    | return np.sqrt(y) + t + u > 0
    t = x / y
    | u = x / y
    | return t + u
    t = x / y; return x + 1
    t = x / y; t = x + 1; return t
    x[...] = x / y; x[...] = 1
    return np.where(y != 0, x / y, 0)
    return (x / y)[y == 99], (1 / x)[:1, :1] > 0
    return 1 / (1 / x), np.exp(-np.exp(x * 100)) > 2, np.isnan(odd - odd), (odd * 10 > 0).any()
    return np.divide(x, y, out=np.zeros_like(x), where=y != 0), np.sqrt(x, out=y, where=x > 0)
    x /= y; y /= y
    x += 1; x[1:] = np.sqrt(x[:-1] - 99)
    for n in range(3): t = x / y; x = x + 1
    | return t
    return i // i, i % i, i / i, np.divmod(i, i), np.fmod(i, i), x // y, x % y
    return (i * 0 + -(2**63)) // -1
    return np.reciprocal(x), x**-1, x**0.5, x**-2 > 0, odd**2, x**1.5 > 0, np.power(x, -1), 0.0**x
    s = abs(i).max() * 2**59; return s * s, s + s + s, -s - s - s
    s = b.max(); return s * s * s
    return x.sum() / (x * 0).sum(), np.sqrt(-abs(x).sum()), i.sum() // (i * 0).sum(), (abs(x).sum() * 1e200) ** 2
    t = np.where(x > 0, np.inf, -np.inf); return t.sum(), t.mean(), t.cumsum(), t.sum(0), np.dot(t[0], abs(t[0]))
    return (abs(x) * 1e307).sum(), (abs(x) * 1e307).mean(), (abs(x) + 1e200).prod()
    t = abs(x) * 1e200; return t @ t[:3].T, np.einsum("ij,ij", t, t)
    return (abs(x) + 100).astype("f2").prod(0)
    return odd.astype("f4"), np.float32(odd), np.array(odd, "f2")
    f[...] = odd; f += odd; f[m] = odd[m]
    return odd.astype(int) * 0
    return f * 1e300, f + 1e-300, np.where(m, f, 1e300), f > 1e300, np.full_like(f, 1e300)
    f[0] = 1e300; f += 1; np.clip(f, 0, 1e300, out=f)
    f += np.ones_like(f, float) * 1e300
    return z.astype(float) + 1
    x[...] = z * 2
    return np.float64(z.sum())
    t = x + 1; return t, (z[0, :1] * 2).astype(float)
    return z / (z * 0), z * np.inf, np.log(z * 0), abs(z * 1e307) > 0
    return np.nanmax(x * np.nan, 0), np.nanmean(x * np.nan), np.nansum(odd), np.nanstd(x * np.nan)
    return x.var(ddof=x.size), x[:1].std(0, ddof=1)
    return (x + 1)[:0].mean(), x + 1
    return np.cov(x.sum())
    return odd > 0, np.maximum(odd, 0), np.sign(odd), np.floor(odd), np.isclose(odd, odd), odd.max(), np.nan_to_num(odd)
    return np.sin(odd) > 2, np.arccos(x) > 9, np.arctanh(x) > 9, np.log1p(x) > 9, np.cosh(odd) > 0
    return np.round(odd, 2), np.diff(odd), np.outer(odd[0], odd[:, 0]), np.ptp(odd, 0)
    t = row / 0; return x + t
    return (x
        / y
        + np.sqrt(x - 99)
        .sum())
    with np.errstate(divide="ignore"): t = x / y
    | return t + 1 / x
    with np.errstate(all="ignore"): t = x / y + row / 0
    | return t
    with np.errstate(all="ignore", divide="warn"): return x / y
    with np.errstate(divide="raise"): x += 1; x /= y; x += 1
    with np.errstate(under="raise"): x += 1; return x * 1e-300 * 1e-300
    with np.errstate(under="warn"): return np.exp(-abs(x) * 1000)
    with np.errstate(all="call", call=lambda *a: log.append(a)): x /= y
    try:
        with np.errstate(all="raise"): return x / y
    | except FloatingPointError: return x * 0
    old = np.seterr(all="ignore"); t = x / y; np.seterr(**old); return t + 1 / x
""")
