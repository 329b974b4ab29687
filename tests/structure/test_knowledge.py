"""What the rules learn of an operand must be true of it, and must not outlive its values."""

import ctypes
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
import threadpoolctl

import tenfold as ten
from tenfold import prims
from tenfold._structure import factors, memo, views
from tenfold._structure.products import blocks, pairs
from tests.support.structured_samples import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

N = 64
X = np.random.default_rng(0).integers(1, 5, (N, N)).astype(float)
S = X + X.T
B = S * np.kron(np.eye(4), np.ones((16, 16)))
INFINITE = X.copy()
INFINITE[5, 40] = np.inf


def symmetric():
    return ten.asarray(S, symmetry=ten.Symmetric())


def sparse():
    return ten.retile(ten.asarray(B, sparsity="auto"), 16)


READS = [lambda t: t, lambda t: 2 * t, lambda t: t.T, lambda t: t @ np.eye(N), lambda t: t[0][:, None] * t[:, 0]]


@pytest.mark.parametrize("read", READS)
def test_terms_of_shared_memory_end_with_its_values(read):
    array = X.copy()
    operand = read(ten.asarray(array, copy=False))
    first = (symmetric() + operand).materialize()
    array[0, 40] += 100
    second = first + operand.T
    assert_same(second, S + read(X) + np.asarray(operand).T)


def assigned(target, value, key):
    target[key] = value
    return target


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    "use",
    [
        lambda s, m, t: s * t,
        lambda s, m, t: s + t,
        lambda s, m, t: m @ t,
        lambda s, m, t: m * t,
        lambda s, m, t: m / t,
        lambda s, m, t: m + t * (B > 0),
        lambda s, m, t: assigned(m, t[:16] * (B[:16] > 0), slice(16)),
    ],
)
def test_shared_memory_is_read_when_it_meets_tiles(use, read):
    array = S.copy()
    result = use(symmetric(), sparse(), read(ten.asarray(array, copy=False)))
    array[0, 40], array[0, 50], array[0, 1] = np.inf, 0, 7
    assert_same(result, use(S, B.copy(), read(S)), 1e-14)


def test_shared_numbers_and_retiled_memory():
    number, array = np.zeros(()), X.copy()
    total, tiled = sparse() + ten.asarray(number, copy=False), ten.retile(ten.asarray(array, copy=False), 16)
    number[()], array[0, 40] = 1, 100
    assert_same(total, B)
    assert_same(tiled + tiled.T, S)


def test_sparse_products_with_shared_memory_stay_sparse():
    assert (sparse() * ten.asarray(X.copy(), copy=False)).physical.stored_tiles == 4


def by_primitive(tensor, array):
    context = prims.Context()
    plan = prims.plan(context, prims.IndexSelect(axis=0), shapes=[(N, N), (N,), (N, N)], dtype=ten.float64)
    prims.execute(context, plan, inputs=[array], indices=np.arange(N), out=tensor)


def by_dlpack(tensor, array):
    export = np.from_dlpack(tensor)
    ctypes.memmove(export.ctypes.data, array.ctypes.data, array.nbytes)  # as PyTorch would, whatever the flags say


def by_assignment(tensor, array):
    tensor[:-1], tensor[-1] = array[:-1], array[-1]
    tensor.materialize()


@pytest.mark.parametrize("has_view", [False, True])
@pytest.mark.parametrize("write", [by_primitive, by_dlpack, by_assignment])
def test_writes_in_place_end_what_is_known(write, has_view):
    tensor = ten.asarray(S)[...] if has_view else ten.asarray(S)
    total = (symmetric() + tensor).materialize()
    assert_same(symmetric() * tensor, S * S)
    assert_same(sparse() @ tensor, B @ S)
    write(tensor, INFINITE)
    assert_same(symmetric() * tensor, S * INFINITE)
    assert_same(sparse() @ tensor, B @ INFINITE)
    assert_same(total + tensor.T, 2 * S + INFINITE.T)


def test_a_finite_view_says_nothing_of_its_base():
    tensor = ten.asarray(INFINITE)
    assert_same(sparse() * ten.broadcast_to(tensor[0], (N, N)), B * X[0])
    assert_same(sparse() @ tensor, B @ INFINITE)
    assert_same(sparse() * tensor, B * INFINITE)


def test_blas_gets_its_threads_back_from_overlapping_factorisations():
    spans = {0: range(2), 1: range(2, 4)}
    matrix = factors.Sectored(ten.ones((4, 4), sparsity=ten.Sectors(spans, spans))._read())
    entered, left = threading.Event(), threading.Event()
    second = threading.Thread(target=matrix.each, args=[lambda _: (entered.set(), left.wait(10))])
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        matrix.each(lambda _: second.ident or (second.start(), entered.wait(0.2)))
        left.set()
        second.join()
        assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("make", [lambda: ten.retile(symmetric(), 16), lambda: ten.retile(symmetric() * sparse(), 16)])
@pytest.mark.parametrize("view", [lambda t: t.T, lambda t: t[:, :], lambda t: t[::-1, ::-1], lambda t: t[:32, :32]])
def test_assigning_a_tile_of_a_view_keeps_the_symmetry(view, make):
    tensor = ten.retile(ten.asarray(make(), symmetry=ten.Symmetric()), 16)
    expected = np.array(tensor)
    view(tensor).physical[0, 1] = X[:16, :16]
    view(expected)[:16, 16:32], view(expected)[16:32, :16] = X[:16, :16], X[:16, :16].T
    assert tensor.logical.symmetry == (ten.Symmetric(0, 1),) and tensor.physical.grid == (4, 4)
    assert_same(tensor, expected)


def test_assigning_a_tile_of_a_view_without_symmetry():
    tensor, expected = ten.retile(symmetric(), 16), S.copy()
    tensor[:32].physical[0, 1] = expected[:16, 16:32] = 0
    assert_same(tensor, expected)


def test_physical_follows_a_change_of_shape():
    physical = (tensor := sparse()).physical
    tensor.shape = (32, 128)
    assert physical.shape == tensor.physical.shape


def test_the_conjugate_of_real_charges_shares_writes():
    tensor = ten.ones((4, 4), sparsity=ten.Sectors([0, 0, 1, 1], [0, 0, 1, 1], directions=(1, -1)))
    expected, bra = np.array(tensor), tensor.conj()
    bra[0, 0] = expected[0, 0] = 5
    tensor[3, 3] = expected[3, 3] = 6
    assert_same(tensor, expected)
    assert_same(bra, expected)


def test_origins_do_not_nest_without_bound():
    tensor = sparse()
    for _ in range(100):
        tensor = tensor[::-1].copy().materialize()
        assert getattr(tensor._read().detail.origin.token, "depth", 0) <= views._DEEPEST_ORIGIN
    assert_same(tensor + tensor.T, 2 * B)


@pytest.mark.parametrize("rule", [{}, {"directions": (1, -1)}])
def test_many_sectors_are_not_listed_as_a_grid(rule):
    sectors = ten.Sectors(labels := np.arange(40_000) // 2, labels, **rule)
    tracemalloc.start()
    try:
        tensor, peak = ten.ones((40_000, 40_000), sparsity=sectors), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1 << 26 and tensor.physical.stored_tiles == 20_000 and tensor.sum() == 80_000


@pytest.mark.parametrize(
    ("rule", "allows"),
    [
        ({}, lambda a, b: a == b),
        ({"allowed": lambda a, _, b: a < b}, lambda a, b: a < b),
        ({"directions": (1, 1, -1), "charge": 1}, lambda a, b: a - b == 1),
        ({"directions": (1, 1, 1), "modulus": 3}, lambda a, b: (a + b) % 3 == 0),
        ({"directions": (1, 1, 1), "charge": 99}, lambda a, b: a + b == 99),
    ],
)
def test_allowed_blocks_with_alternating_labels(rule, allows):
    rows, columns, asked = np.arange(90) % 3, np.arange(80) % 4, []
    sectors, array = ten.Sectors(rows, None, columns, **rule), np.arange(1.0, 14_401).reshape(90, 2, 80)
    mask = np.broadcast_to(allows(rows[:, None, None], columns), array.shape)
    assert_same(ten.ones(array.shape, sparsity=sectors), mask * 1.0)
    assert_same(ten.from_blocks(array.shape, lambda at: asked.append(at) or array[at], sparsity=sectors), array * mask)
    assert len(asked) < 30


def test_factorising_one_integer():
    tensor = ten.asarray([[2]], sparsity=ten.Sectors([0], [0]))
    assert np.linalg.svd(tensor).S.tolist() == np.linalg.eigvalsh(tensor).tolist() == [2]
    assert abs(np.linalg.qr(tensor).R).tolist() == [[2]]


@pytest.mark.parametrize(
    ("array", "function", "is_symmetric"),
    [
        (X.astype(int), lambda y: y * 2**53 + y.T * (2**53 + 1), False),
        (X.astype(int), lambda y: y * (2**53 + 1) + y.T * (2**53 + 1), True),
        (X * 1e300, lambda y: (y * 1e-200 * 1e-200 + y.T * 3e-200 * 1e-200) * 1e100, False),
        (X * 1e-300, lambda y: (y * 1e200 * 1e200 + y.T * 3e200 * 1e200) / 1e100, False),
        (X * 1e-200, lambda y: (y * 2.0**-600 * 2.0**600 + y.T) * 1e200, False),
        (X, lambda y: y / 2 * 0.5 - y.T * -0.25, True),
        (X + 1j * B, lambda y: 1j * y - 1j * y.T.conj(), True),
        (X + 1j * B, lambda y: (1 + 2j) * y + (1 - 2j) * y.T.conj(), True),
    ],
)
def test_coefficients_are_exact(array, function, is_symmetric):
    result = function(ten.retile(ten.asarray(array), 16))
    assert bool(result.logical.symmetry) == is_symmetric
    assert_same(result, function(array), 1e-14 * (array.dtype.kind != "i"))


@pytest.mark.parametrize("function", [np.divide, np.copysign])
def test_zeros_of_opposite_sign_are_not_mirror_images(function):
    dense = np.ones((N, N))
    dense[0, 40], dense[40, 0] = 0.0, -0.0
    assert_same(function(symmetric(), dense), function(S, dense))


@pytest.mark.parametrize("divisor", [complex(np.inf, np.inf), 1e-320 + 0j])
def test_zero_over_a_complex_number_can_be_nan(divisor):
    dense = np.ones((N, N), complex)
    dense[0, 40] = divisor
    for each in (dense, divisor):
        expected = np.asarray(ten.asarray(B + 0j) / each)
        assert np.isnan(expected[0, 40]) == np.isnan((B / each)[0, 40])
        assert np.array_equal(sparse().astype(complex) / each, expected, equal_nan=True)


@pytest.mark.parametrize("is_gathered", [False, True])
@pytest.mark.parametrize("sizes", [(1e308, 1e-300), (1e-300, 1e308)])
def test_the_weights_of_mirror_images_do_not_overflow(sizes, is_gathered, monkeypatch, backend):
    monkeypatch.setattr(memo, "_known", type(memo._known)())
    monkeypatch.setattr(pairs, "time", lambda *_: 1e18 * is_gathered)
    arrays = [np.stack([S[:16, :16], S[16:32, 16:32]]) / 8 * size for size in sizes]
    result = np.einsum("aij,bij->ab", *[ten.retile(ten.asarray(x, symmetry=ten.Symmetric()), 4) for x in arrays])
    assert_same(result, np.einsum("aij,bij->ab", *arrays), 1e-14)
    (weighted,) = [
        x[0][0] for x in memo._known.values() if isinstance(x[0], tuple) and type(x[0][0]) is blocks._Weighted
    ]
    assert pickle.loads(pickle.dumps(weighted)).unweighted


def test_an_antisymmetry_of_single_positions():
    tensor = ten.retile(ten.zeros((1, 3, 1), complex, symmetry=ten.Antisymmetric(0, 2)), 1)
    assert_same(np.einsum("abc,pbr->bacpr", tensor, tensor.conj()), np.zeros((3, 1, 1, 1, 1), complex))
