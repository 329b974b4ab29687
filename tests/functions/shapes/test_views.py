from tests.support.numpy_oracle import assert_agrees, assert_agrees_fused, lines


@lines("""
    v[1], v[-1], v[::-2], v[-9:9], v[4:2], m[1], m[:, 1], m[..., None], c[1, ::-1, 1:3], s[()], s[...], s[None]
    v[np.int8(1)], v[i[0]], v[i[0] :], v[: np.int64(2)], m[()], e[:, 1], list(m), len(m)
    m.T, c.mT, c.transpose(1, 0, 2), c.transpose((2, 0, 1)), xp.moveaxis(c, 0, -1), c.swapaxes(0, 2), s.T
    m.reshape(2, -1), m.T.reshape(-1), c.reshape((4, 6), order="F"), e.reshape(3, 0, 2)
    s.reshape(1, 1), v[:1].reshape(())
    m.T.reshape(2, 6) + 1, c[:, ::2].reshape(4, 4).T.reshape(-1) * 2, xp.reshape(m, shape=(4, 3))
    m.ravel(), m.T.ravel("K"), m.ravel("F")
    m.T.flatten(), m.T.flatten("A"), m.flatten("F"), s.flatten(), c[::-1].ravel("K")
    xp.expand_dims(m, (0, -1)), m[None].squeeze(), xp.squeeze(m[:1], 0), xp.atleast_2d(s, v), xp.atleast_3d(v)
    xp.broadcast_to(f, (2, 3)), xp.broadcast_arrays(f, m[:, :1]), xp.broadcast_shapes((2, 1), 3)
    m.diagonal(), xp.diagonal(c, 1, 2, 0), m.diagonal(-5), np.lib.stride_tricks.sliding_window_view(m, 2, 1)
    xp.split(v, 3), xp.array_split(v, 4), np.split(m, [1, -1], axis=1), xp.hsplit(m, 2), xp.unstack(m, axis=1)
    w = v[1:]; w[0] = 9; v[2] = 7; w
    m[1][2] = 50; m.T[0] = f; m.reshape(-1)[::5] = -1
    w = m.T.reshape(-1); w[0] = 99; w
    w = m.ravel(); w[1] = 99; x = m.flatten(); x[2] = 99; y = m[:, ::2].ravel(); y[0] = 99
    y = v * 10; v[0] = 9; y
    w = v[0]; v[0] = 9; w
    w = v[0, ...]; v[0] = 9; w += 1; w
    w = v.sum(); x = w; w += 1; w, x
    w = s; s += 1; w
    v[1:] = v[:-1]
    v[::-1] = v; q += q.T
    v[1:] += v[:-1]; m[:, 1] *= m[:, 2]; m[0, 0] -= 1
    for row in m: row /= 2
    v[:] = 1; m[...] = [1, 2, 3, 4]; c[0] = np.ones((1, 1, 4)); s[()] = 4; e[:] = 1
    i[0] = 2.9; u[1:] = xp.asarray([257, -1]); b[1] = 0.5; f[:] = i; h[0] = 2049
    u += 100; i //= 2; f *= np.array([0.1, 0.2, 0.3]); b ^= True; c <<= 2; c %= 7; v **= 2
    v.fill(2); xp.flip(m, 1)[0] = [1, 2, 3, 4]; xp.split(c, 2)[1][...] = 0; v.view()[0] = 1
    w = v * 2; x = w[::2]; w += 1; x *= 3; w, x
    w = xp.zeros((4, 4)); w[1:-1, 1:-1] = q[1:, 1:]; w[0] = w[1]; w
    v[0], v[1] = v[1], v[0]; m[0], m[1] = m[1], m[0]
    w = xp.asarray(v); w[0] = 1; x = xp.array(v); x[1] = 1; y = v.astype(float); y[2] = 1; (+v)[3] = 1
    np.copyto(v, 2); np.copyto(q, f, where=b); np.copyto(i, f, casting="unsafe")
    v[v < 0] = 0; q[b] = f; q[:, b] = 1
""")
def test_views_and_writes_fuse(line, backend):
    assert_agrees_fused(line, backend)


@lines("""
    z.real[0] = 5; z.imag = 1; w = z.real; z *= 2; w
    z.imag += 1; z[1:].real *= 2
    z.real.ravel()[0] = 5; z.imag.reshape(-1)[1] = 6; z.imag.flat[2] = 7; np.put(z.real, [1], 8)
    [x.ravel("K") for x in (np.repeat(m.T, 2, 0), m.T[::-1].round(1), m.T.round(1), m.T.view("int64"))]
    [x.ravel("K") for x in (np.delete(m.T[::-1], 0, 0), np.insert(m.T[::-1], 0, 1, 0), np.delete(m.T, 1, 1))]
    w = m.T + 1j; w.cumprod(0).ravel("K"), w.round(1).ravel("K"), w.imag.round(1).ravel("K"), w.real.strides
    w = m.T + 1j; [x.ravel("K") for x in (np.pad(w.real, 1), np.fft.fftshift(w.imag), w.real.copy("A"))]
    q @= q
    v.sort(); m.sort(axis=0); m[0].partition(1); i.put([0], 5)
    np.fill_diagonal(q, 0); np.put(v, [0, 1], 7); np.putmask(m, m > 0, 1); np.place(i, b, [8, 9])
    np.einsum("ii->i", q)[:] = 0; np.rot90(m)[0] = 1; np.rollaxis(c, 2)[0] = 0
    v.view("int64"), u.view("int8"), z.view(float), m.T.view("uint64"), s.view("int64")
    v[i], m[i, 1:], m[:, i], m[i, i], c[0, :, i], c[[0, 1], :, [1, 2]], v[[]], m[i[:, None], i], c[..., i], m[None, i]
    v[v > 0], m[b], m[b, 1], c[:, b], m[m > 99], v[True], s[s > 0], m[[True, False, True]], m[np.ix_(b, i)]
    v[i] = f; m[i, i] += 1; c[:, [0, 2]] = 7; v[[0, 0]] = [1, 2]
    v[v > 0] *= 2; m[b, 1] = [1, 2]; q[q > 4] = [0, 1]
    xp.take(v, i), m.take([0, 1], axis=1), np.take(v, [7, -9], mode="wrap"), xp.take_along_axis(m, m.argsort(1), 1)
    m.cumsum(), xp.cumsum(c, 1), u.cumprod(), xp.cumulative_sum(v, include_initial=True), b.cumsum(), e.cumsum(0)
    m.flat[5], m.T.flat[1:7:2], list(m.T.flat), m.flat[[1, 2]], np.asarray(m.flat), len(m.flat), s.flat[0]
    m.flat == 2.5, m.T.flat > 0, 1 >= m.flat, m.T.flat.copy()
    m.flat[5] = 0; m.T.flat[::2] = 1; q.flat[::4] = [7, 8]; v.flat = 3; s.flat[0] = 1
""")
def test_views_and_writes_that_numpy_helps_with(line, backend):
    assert_agrees(line)
