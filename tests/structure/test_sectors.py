"""What tensor networks need: labels that last, and factorisations sector by sector."""

import functools
import os

import numpy as np
import pytest

import tenfold as ten
from tests.support.structured_samples import assert_same, charged, random_labels, sample

seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("TENFOLD_SEEDS", 30))))
BOND, SPIN, NEXT = {-1: range(3), 1: range(3, 7)}, [1, -1], {-2: range(1), 0: range(1, 6), 2: range(6, 8)}


def site(left=BOND, right=NEXT, shape=(7, 2, 8), directions=(1, 1, -1)):
    random, sectors = np.random.default_rng(0), ten.Sectors(left, SPIN, right, directions=directions)
    return ten.from_blocks(shape, lambda at: random.standard_normal([x.stop - x.start for x in at]), sparsity=sectors)


def assert_conserves(tensor):
    """Its sectors have a total charge, and its values obey that."""
    sectors = tensor.logical.sparsity
    assert isinstance(sectors, ten.Sectors) and sectors.charge is not None
    assert_same(ten.asarray(np.asarray(tensor), sparsity=sectors), np.asarray(tensor))


def test_labels_last(backend):
    a, b = site(), site(NEXT, BOND, (8, 2, 7))
    assert (2 * a).logical == (a + a).logical == a.copy().logical == np.sin(a).logical == a.logical
    assert a.transpose(2, 0, 1).logical.sparsity == ten.Sectors(NEXT, BOND, SPIN, directions=(-1, 1, 1))
    assert np.conj(a).logical.sparsity == ten.Sectors(BOND, SPIN, NEXT, directions=(-1, -1, 1))
    assert a[:, 0].logical.sparsity == ten.Sectors(BOND, NEXT, directions=(1, -1), charge=-1)
    pair = ten.einsum("asm,mtb->astb", a, b)
    assert pair.logical.sparsity == ten.Sectors(BOND, SPIN, SPIN, BOND, directions=(1, 1, 1, -1))
    matrix = pair.reshape(14, 14)
    assert matrix.logical.sparsity.axes[0] == (0, -2) * 3 + (2, 0) * 4
    assert (matrix * 2).T.T.reshape(7, 2, 2, 7).logical == pair.logical
    assert matrix.physical.nbytes == pair.physical.nbytes == 8 * np.count_nonzero(pair)
    assert ten.einsum("asb,asc->bc", a, a).logical.sparsity.axes == (NEXT, NEXT)


def test_labels_that_are_no_charges_last():
    spins = {"up": range(3), "down": range(3, 5)}
    m = ten.ones((5, 5), sparsity=ten.Sectors(spins, spins))
    for result in (m @ m, m.T, 2 * m, np.linalg.qr(m).Q):
        assert result.logical.sparsity == ten.Sectors(spins, spins)
    flips = ten.ones((5, 5), sparsity=ten.Sectors(spins, spins, allowed=lambda a, b: a != b))
    assert (flips @ m).logical.sparsity.allowed("up", "down") and (flips @ flips).logical.sparsity.allowed is None


def test_sectors_that_do_not_match():
    a, shifted = site(), {-2: range(2), 0: range(2, 6), 2: range(6, 8)}
    message = r"axis 2 of operand 0 has \{-2: range\(0, 1\), .* axis 0 of operand 1 has .* position 1 .* are 0 and -2"
    with pytest.raises(ValueError, match=message):
        ten.einsum("asm,mtb->astb", a, site(shifted, BOND, (8, 2, 7)))
    named = ten.eye(2, sparsity=ten.Sectors(["up", "down"], ["up", "down"]))
    with pytest.raises(ValueError, match="'up' and 1"):
        ten.einsum("ts,asb->atb", named, a)
    assert_same(a @ np.ones(8), np.asarray(a) @ np.ones(8), 1e-14)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ten.Sectors([0.5], directions=[1]), "Double any half spins"),
        (lambda: ten.Sectors([0], [0], directions=[1]), "each of the 2 axes"),
        (lambda: ten.Sectors([0], charge=0), "needs directions"),
        (lambda: ten.Sectors([0], [(0, 1)], directions=(1, 1)), "same number of parts"),
        (lambda: ten.Sectors([0], directions=[1], modulus=-2), "modulus must be"),
        (lambda: ten.Sectors("abc"), "a list of labels"),
        (lambda: ten.zeros((3, 2), sparsity=ten.Sectors(SPIN, SPIN)), "must cover axis 0, of length 3"),
        (lambda: ten.asarray(np.eye(3)[::-1], sparsity=ten.Sectors([0, 1, 0], [0, 0, 1])), r"element \(\d, \d\) is 1"),
        (lambda: site().physical.__setitem__((0, 0, 0), 1), r"labels \(-1, 1, -2\)"),
        (lambda: ten.linalg.truncated_svd(site()), "Join axes"),
        (lambda: ten.linalg.truncated_svd(np.eye(2), count=0), "at least 1"),
        (lambda: ten.linalg.truncated_svd(np.eye(2), weight=1), "a share"),
        (lambda: np.linalg.svd(site().reshape(14, 8) * (site() * 0 + np.nan).reshape(14, 8)), "did not converge"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ten.TenfoldError, match=message):
        make()


def random_shape(random, rank):
    return tuple(random.choice([1, 2, 2, 3, 5, 6], rank).tolist())


@seeds
def test_reshapes_and_slices(random):
    array, tensor = charged(random, shape := (4, *random_shape(random, 3))[:: random.choice([1, -1])])
    order, cut = random.permutation(4).tolist(), random.integers(5)
    moved = tuple(np.take(shape, order).tolist())
    joined = int(np.prod(moved[:cut])), -1
    matrix = tensor.transpose(order).reshape(joined)
    assert_same(matrix, expected := array.transpose(order).reshape(joined))
    assert_conserves(matrix)
    assert matrix.physical.nbytes == tensor.physical.nbytes
    assert_same(back := (matrix * 1).reshape(moved), array.transpose(order))
    assert_conserves(back)
    if 1 not in shape:
        assert back.logical == (tensor.transpose(order) * 1).logical
    mask = random.random(expected.shape[1]) < 0.7
    for function in (
        lambda x: x.T[1:] + 0,
        lambda x: x[::-2, :5].reshape(-1),
        lambda x: x[:, mask],
        lambda x: x[[0, -1, 0]],
        lambda x: x * np.arange(x.shape[1]) + x,
        lambda x: x.sum(0),
        lambda x: x.max(1),
        lambda x: x.min() + x.sum() + x[-1, 0],
        lambda x: x.diagonal() * 1,
        lambda x: x @ x.T,
        lambda x: np.vdot(x, x * 2),
        lambda x: x + np.arange(x.size).reshape(x.shape),
    ):
        assert_same(function(matrix), function(expected))
    matrix, expected = matrix.copy(), expected.copy()
    matrix[:2, ::2] = expected[:2, ::2] = 5
    assert_same(matrix, expected)


SPECS = [
    "asm,mtb->astb",
    "asb,asc->bc",
    "awb,bsc,wvts->atvc",
    "ab,cd->acbd",
    "abc,abc->",
    "abc,bcd,de->ea",
    "ab,abc->ac",
]


@seeds
def test_contractions(random, seed):
    spec, dtype = SPECS[seed // 2 % len(SPECS)], random.choice(["float64", "float32", "complex128", "int64"])
    parts, modulus = [(1, None), (1, 3), (2, (2, 0))][random.integers(3)]
    legs = {x: random_labels(random, random_shape(random, 1)[0] + 1, parts) for x in spec}
    ways, pairs = {x: random.choice([1, -1]) for x in spec}, []
    for term in spec.partition("->")[0].split(","):
        ways |= {x: -ways[x] for x in term}
        labels, sign = [legs[x] for x in term], random.choice([1, -1])
        pairs.append(
            charged(random, tuple(map(len, labels)), dtype, labels, [int(sign * ways[x]) for x in term], modulus)
        )
    arrays, tensors = zip(*pairs, strict=True)
    assert_same(result := ten.einsum(spec, *tensors), np.einsum(spec, *arrays))
    if result.ndim and spec != "ab,abc->ac":
        assert_conserves(result)
    assert_same(ten.einsum(spec, *tensors[:-1], arrays[-1]), np.einsum(spec, *arrays))


def matrices(random):
    dtype = random.choice(["float64", "complex128", "float32", "int32"])
    if random.random() < 0.25:
        return sample(random, [(9, 9), (12, 7), (5, 11)][random.integers(3)], dtype)
    array, tensor = charged(random, (3, *random_shape(random, 2), 4), dtype)
    return array.reshape(3 * array.shape[1], -1), tensor.reshape(3 * array.shape[1], -1)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4 if actual.dtype == "float32" else 1e-12)


def assert_alike(ours, theirs):
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs] and type(ours) is type(theirs)


def assert_orthonormal(columns):
    assert_close(columns.conj().T @ columns, np.eye(columns.shape[1]))


@seeds
def test_svd(random):
    array, tensor = matrices(random)
    for is_full in (False, True):
        u, s, vh = found = np.linalg.svd(tensor, is_full)
        assert_alike(found, expected := np.linalg.svd(array, is_full))
        assert_close(s, expected.S)
        assert_close(u[:, : len(s)] * s @ vh[: len(s)], array)
        assert_orthonormal(u), assert_orthonormal(vh.T)
    assert_close(np.linalg.svdvals(tensor), expected.S)
    u, s, vh, discarded = ten.linalg.truncated_svd(tensor, count=3)
    assert_close(s, expected.S[: len(s)])
    lost = np.square(expected.S[3:]).sum()
    np.testing.assert_allclose(np.square(abs(array - np.asarray(u * s @ vh))).sum(), lost, 1e-4, 1e-4)
    np.testing.assert_allclose(discarded * np.square(expected.S).sum(), lost, 1e-4, 1e-4)
    if isinstance(tensor.logical.sparsity, ten.Sectors):
        assert_conserves(u), assert_conserves(vh), assert_conserves(found.U)


@seeds
def test_qr(random):
    array, tensor = matrices(random)
    for mode in ("reduced", "complete"):
        q, r = found = np.linalg.qr(tensor, mode)
        assert_alike(found, np.linalg.qr(array, mode))
        assert_close(q @ r, array), assert_orthonormal(q)
        assert not np.tril(np.asarray(r), -1).any()
        if isinstance(tensor.logical.sparsity, ten.Sectors):
            assert_conserves(q), assert_conserves(r)
    assert_same(np.linalg.qr(tensor, "r"), np.asarray(np.linalg.qr(tensor).R))


@seeds
def test_eigh(random):
    array, tensor = matrices(random)
    edge = min(array.shape)
    for function, triangle in (
        (lambda x: x @ x.conj().T / 100, "L"),
        (lambda x: x[:edge, :edge], "L"),
        (lambda x: x[:edge, :edge], "U"),
    ):
        values, vectors = found = np.linalg.eigh(function(tensor), triangle)
        assert_alike(found, expected := np.linalg.eigh(function(array), triangle))
        assert_close(values, expected.eigenvalues), assert_orthonormal(vectors)
        assert_close(
            vectors * values @ vectors.conj().T,
            expected.eigenvectors * expected.eigenvalues @ expected.eigenvectors.conj().T,
        )
        assert_close(np.linalg.eigvalsh(function(tensor), UPLO=triangle), expected.eigenvalues)


def test_truncation_by_weight_and_by_slices(backend):
    pair = ten.tensordot(site(), site(NEXT, BOND, (8, 2, 7)), 1)
    u, s, vh = np.linalg.svd(matrix := pair.reshape(14, 14), full_matrices=False)
    shares = np.cumsum(np.square(np.asarray(s))[::-1])[::-1] / float(np.linalg.norm(pair)) ** 2
    for given in (matrix, np.asarray(matrix)):
        truncated = functools.partial(ten.linalg.truncated_svd, given)
        assert [len(truncated(weight=shares[4] * x).S) for x in (0.999, 1.001)] == [5, 4]
        assert len(truncated(weight=shares[4], count=2).S) == 2 and len(truncated(weight=0.999).S) == 1
    left, _, right, _ = ten.linalg.truncated_svd(matrix, count=5)
    assert u[:, :5].logical == u[:, s >= s[4]].logical == left.logical and vh[:5].logical == right.logical
    assert u[:, :5].reshape(7, 2, 5).logical.sparsity.axes[:2] == pair.logical.sparsity.axes[:2]
    assert left.logical.sparsity.charge == right.logical.sparsity.charge == 0


def test_work_grows_with_the_sectors_and_not_with_the_matrix(compiled):
    labels = np.arange(40_000) % 2000
    m = ten.eye(len(labels), sparsity=ten.Sectors(labels, labels, directions=(1, -1))) * 3
    with ten.profile() as profile:
        values, vectors = np.linalg.eigh(m @ m)
        assert float(np.linalg.norm(vectors)) == 200 and set(values.tolist()) == {9}
    assert profile.bytes_allocated < 100e6
