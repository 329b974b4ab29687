"""Declaring structure, what is stored for it, and how it meets the rest of tenfold."""

import tracemalloc
import xml.etree.ElementTree

import numpy as np
import pytest
import scipy.sparse

import tenfold as ten
from benchmarks.structure import band, block_sparse, square_and_apply
from tests.support.structured_samples import assert_same

RANDOM = np.random.default_rng(0)
PLAIN = RANDOM.integers(-3, 4, (300, 300)).astype(float)
BANDED = np.triu(np.tril(PLAIN + PLAIN.T, 5), -5)
BANDED_BYTES = 8 * (17 * 32 * 32 + 12 * 32 + 12 * 12)
EIGHTFOLD = [ten.Symmetric(0, 1), ten.Symmetric(2, 3), ten.Permutation((2, 3, 0, 1))]


def banded(edge=32):
    return ten.retile(ten.asarray(BANDED, symmetry=ten.Symmetric(0, 1), sparsity="auto"), edge)


def test_a_tiled_matrix_is_a_matrix_of_matrices(backend):
    m = banded()
    tiles = m.physical
    assert (type(m), m.logical.symmetry, m.logical.sparsity) == (ten.Tensor, (ten.Symmetric(0, 1),), "auto")
    assert (tiles.tile_edges, tiles.grid, tiles.stored_tiles, tiles.nbytes) == ((32, 32), (10, 10), 19, BANDED_BYTES)
    assert tiles.locate((33, -1)) == (1, 9, 1, 11)
    for place in ((31, 33), (33, 31), (0, 200), (299, 298)):
        assert tiles[tiles.locate(place)] == m[place] == BANDED[place]
    assert_same(tiles[9, 8], BANDED[288:, 256:288])
    for bad in ((10, 0, 0, 0), (9, 9, 12, 0), (0,)):
        with pytest.raises(IndexError):
            tiles[bad]
    assert [
        len(x.get("d").split("M")) - 1 for x in xml.etree.ElementTree.fromstring(tiles._repr_html_()).iter("path")
    ] == [9, 19]


def test_iterating_gives_every_tile():
    tiles = banded(128).physical
    assert_same(np.block([list(tiles)[start : start + 3] for start in range(0, len(tiles), 3)]), BANDED)
    assert_same(next(reversed(tiles)), BANDED[256:, 256:])
    assert [[tile.shape for tile in ten.ones(shape).physical] for shape in ((), (2, 3))] == [[()], [(2, 3)]]


@pytest.mark.parametrize("shape", [(), (0, 3), (4, 5)])
def test_a_dense_tensor_is_one_tile(shape):
    x = ten.asarray(np.ones(shape), sparsity="auto")
    assert (x.physical.tile_edges, x.physical.stored_tiles, x.physical.nbytes) == (shape, 1, x.nbytes)
    assert (x.logical.shape, x.logical.symmetry, x.logical.sparsity) == (shape, (), None)
    assert "<svg" in x.physical._repr_html_()


def test_the_edge_follows_the_blocks():
    edges = [
        ten.asarray(block_sparse(RANDOM, 1024, edge, 0.1), sparsity="auto").physical.tile_edges for edge in (32, 128)
    ]
    assert edges == [(32, 32), (128, 128)]


def test_results_stay_compact(backend):
    m, vector = banded(), RANDOM.standard_normal(300)
    results = [2 * m - m.T, ten.sin(m), m * PLAIN, m[32:96, 32:96], m @ m, ten.exp(m), m / 4]
    assert [each.physical.stored_tiles for each in results] == [19, 19, 28, 3, 27, 55, 19]
    assert [bool(each.logical.symmetry) for each in results] == [True, True, False, True, True, True, True]
    assert_same(m @ vector, BANDED @ vector, 1e-12)


def test_signs_and_conjugates_propagate():
    a = ten.asarray(PLAIN - PLAIN.T, symmetry=ten.Antisymmetric())
    h = ten.asarray(BANDED + 1j * (PLAIN - PLAIN.T), symmetry=ten.Hermitian())
    results = [ten.sin(a), a * a, a @ a, a + 1, h * 2, h.imag, abs(h), h @ h]
    kinds = [
        ten.Antisymmetric,
        ten.Symmetric,
        ten.Symmetric,
        None,
        ten.Hermitian,
        ten.Antisymmetric,
        ten.Symmetric,
        ten.Hermitian,
    ]
    assert [each.logical.symmetry for each in results] == [(kind(0, 1),) if kind else () for kind in kinds]


def test_repeated_operands_give_symmetry(backend):
    g = RANDOM.integers(-2, 3, (12,) * 4).astype(float)
    for order in ((1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1)):
        g = g + g.transpose(order)
    c, d, spec = PLAIN[:12, :9], PLAIN[12:24, :10], "pqrs,pi,qa,rj,sb->iajb"
    result = ten.einsum(spec, ten.retile(ten.asarray(g, symmetry=EIGHTFOLD), 5), c, d, c, d)
    assert result.logical.symmetry == (ten.Permutation((2, 3, 0, 1)),)
    assert_same(result, np.einsum(spec, g, c, d, c, d, optimize=True))


def test_more_tiles_need_no_more_launches(compiled):
    def launches(edge):
        m = banded(edge).materialize()
        with ten.profile() as profile:
            ten.materialize(m @ m, m + m, m.sum(axis=0))
        assert profile.numpy_steps == 0
        return profile.launches

    assert launches(4) <= launches(32) + 2 < 30


def test_operations_are_pending_and_reading_keeps_the_tiles():
    y = banded().materialize() * 2
    assert not y.is_materialized and ten.explain(y).output_bytes == BANDED_BYTES
    assert y.materialize().is_materialized and np.asarray(y).shape == (300, 300) and y.physical.stored_tiles == 19


def test_other_operations_work_densely_and_say_so(backend):
    m = banded()
    assert "dense form of tiles (for sort)" in str(ten.explain(np.sort(m)))
    for function in (
        np.sort,
        np.cumsum,
        np.linalg.norm,
        np.diag,
        np.argmax,
        np.unique,
        lambda a: a[[3, 1]],
        lambda a: a[a > 0],
    ):
        assert_same(function(m), function(BANDED), 1e-12)
    assert_same(
        ten.matmul(m[:40], m[:, :40], algebra=ten.algebra.MIN_PLUS), (BANDED[:40, :, None] + BANDED[:, :40]).min(1)
    )
    assert repr(m) == repr(ten.asarray(BANDED))


def test_fuse_skeletons_and_loops(backend):
    def step(a, x):
        a[3, 4] += 1
        return a @ x + a[5, 5], a * 2

    for decorate in (ten.fuse, ten.skeleton):
        m, array = banded(), BANDED.copy()
        for actual, expected in zip((*decorate(step)(m, PLAIN[0]), m), (*step(array, PLAIN[0]), array), strict=True):
            assert_same(actual, expected)
    m = banded()
    for _ in range(300):
        m = m * 1
    assert_same(m, BANDED)


def test_writing_one_element_changes_only_that(backend):
    m, expected = banded(), BANDED.copy()
    m[3, 250] = expected[3, 250] = 9
    m[40, 41] = expected[40, 41] = 8
    assert_same(m, expected)
    assert (m.logical.symmetry, m.physical.stored_tiles) == ((), 29)


@np.errstate(invalid="ignore")
def test_a_missing_tile_times_infinity_is_nan():
    vector = np.ones(300)
    vector[0] = np.inf
    assert np.isnan(np.asarray(banded() @ vector)[6:]).all() and np.isnan(np.asarray(banded() * vector)[6:, 0]).all()


def test_thresholds_drop_only_small_values():
    noisy = BANDED + 1e-12 * (PLAIN + PLAIN.T)
    exact, rough = (ten.asarray(noisy, sparsity=each) for each in ("auto", ten.Threshold(1e-9)))
    assert_same(exact, noisy)
    assert_same(rough, noisy, 1e-9)
    assert rough.physical.nbytes < exact.physical.nbytes / 2 and rough.logical.sparsity == ten.Threshold(1e-9)


SPINS = {"up": range(100), "down": (100, 130), "other": slice(130, 300)}


def test_sectors_give_the_cuts():
    labels = np.repeat([0, 1, 2], [100, 30, 170])
    array, asked = PLAIN * (labels[:, None] == labels), []
    x = ten.asarray(array, sparsity=ten.Sectors(SPINS, SPINS))
    y = ten.from_blocks(x.shape, lambda at: asked.append(at) or PLAIN[at], sparsity=ten.Sectors(SPINS, SPINS))
    assert {100, 130} <= set(x.physical.tile_bounds[0]) and len(asked) == 3
    assert_same(x @ y.T + banded(), array @ array.T + BANDED)
    mixed = ten.Sectors(SPINS, SPINS, allowed=lambda a, b: a != b)
    assert_same(ten.asarray(PLAIN - array, sparsity=mixed), PLAIN - array)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.coo_matrix, scipy.sparse.dia_array])
def test_scipy_input(form):
    for symmetry in (None, ten.Symmetric()):
        m = ten.asarray(form(BANDED), symmetry=symmetry)
        assert_same(m, BANDED)
        assert m.physical.nbytes < BANDED.nbytes / 3
    assert_same(ten.asarray(form((300, 300))) @ m, BANDED * 0)
    assert ten.asarray(scipy.sparse.coo_array(([1, 2], ([0, 0], [1, 1])), (2, 2))).tolist() == [[0, 3], [0, 0]]


@pytest.mark.parametrize("odd", [np.asfortranarray, lambda x: x.astype(">f8"), ten.asarray, np.ndarray.tolist])
def test_odd_inputs(odd):
    assert_same(ten.asarray(odd(BANDED), symmetry=ten.Symmetric(), sparsity="auto"), BANDED)


def test_rounding_noise_is_accepted():
    c = RANDOM.standard_normal((300, 200))
    assert_same(ten.asarray(noisy := c.T @ BANDED @ c, symmetry=ten.Symmetric()), noisy, 1e-11)


def test_a_false_symmetry_names_a_pair():
    wrong = BANDED.copy()
    wrong[7, 250] = 1e-6
    message = r"Symmetric\(0, 1\) does not hold: element \(7, 250\) is 1e-06, but element \(250, 7\) is 0"
    for make in (
        ten.asarray,
        lambda x, **k: ten.asarray(scipy.sparse.csr_array(x), **k),
        lambda x, **k: ten.from_blocks(x.shape, x.__getitem__, **k),
    ):
        with pytest.raises(ValueError, match=message):
            make(wrong, symmetry=[ten.Symmetric(0, 1)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ten.asarray(PLAIN[1:], symmetry=ten.Symmetric()), "unequal length"),
        (lambda: ten.asarray(BANDED, symmetry=ten.Symmetric(0, 2)), "axis 2"),
        (lambda: ten.asarray(BANDED, symmetry=[ten.Symmetric(), ten.Antisymmetric()]), "contradict"),
        (lambda: ten.asarray(np.ones((1,) * 12), symmetry=ten.Symmetric(*range(12))), "more than 720"),
        (lambda: ten.asarray(BANDED, symmetry="symmetric"), "a symmetry is"),
        (lambda: ten.asarray(BANDED, sparsity=1e-9), "Threshold"),
        (lambda: ten.asarray(BANDED, sparsity=ten.Sectors(SPINS, {"all": range(299)})), "must cover axis 1"),
        (lambda: ten.asarray(BANDED, sparsity=ten.Sectors(SPINS, SPINS)), r"element \(9\d, 10\d\) is .* only zero"),
        (lambda: ten.from_blocks((9, 9), lambda at: np.ones(9)), r"has shape \(9,\), not \(9, 9\)"),
        (lambda: ten.from_blocks(9, lambda at: np.ones(9, complex)), "float64 cannot hold"),
        (lambda: ten.Permutation((0, 0)), "each axis"),
        (lambda: ten.Permutation(1, 0), r"as in Permutation\(\(1, 0\)\)"),
        (lambda: ten.Symmetric((0, 1)), r"as in Symmetric\(0, 1\)"),
        (lambda: ten.Sectors(SPINS, SPINS, allowed={("up", "up")}), "must be a function"),
        (lambda: ten.retile(PLAIN, 2.5), "edge must be an integer"),
        (lambda: ten.retile(PLAIN, (None, 8)), "edge must be an integer"),
        (lambda: ten.Threshold(-1), "not negative"),
        (lambda: ten.retile(banded(), (8, 16)), "same edges"),
        (lambda: ten.retile(PLAIN, [8, [0, 100]]), "from 0 to 300"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ten.TenfoldError, match=message):
        make()


def test_a_tensor_that_is_never_dense():
    length = 1_000_000
    m = ten.asarray(scipy.sparse.eye_array(length, format="csr"), symmetry=ten.Symmetric())
    with ten.profile() as profile, pytest.raises(ten.OutOfMemory, match="8,000,000,000,000 bytes"):
        np.asarray(m)
    assert profile.bytes_allocated == 0 and "stored" in repr(m)
    assert (m.sum(), m[5, 5], m[-2:, -2:].tolist()) == (length, 1, [[1, 0], [0, 1]])


def test_a_banded_matrix_is_squared_and_applied():
    matrix, square = square_and_apply(5003, 100)
    assert square.physical.nbytes < 2 * matrix.physical.nbytes < matrix.nbytes / 5
    assert_same(matrix[:300, :300], band(100)((slice(0, 300),) * 2))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "bfloat16", "complex64"])
def test_other_dtypes(backend, dtype):
    dense = ten.asarray(abs(BANDED[:70, :70]) % 2, dtype)
    m = ten.retile(ten.asarray(dense, symmetry=ten.Symmetric(), sparsity=ten.Threshold(0.5)), 16)
    for function in (lambda a: a @ a, lambda a: a.sum(0), lambda a: a.max(1), lambda a: a.mean(), lambda a: a * a + a):
        actual, expected = function(m), function(dense)
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(np.asarray(actual, complex), np.asarray(expected, complex), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mirrored_zeros_stay_positive(backend):
    real, skew = PLAIN + PLAIN.T + 0j, PLAIN - PLAIN.T
    h = ten.retile(ten.asarray(real, symmetry=ten.Hermitian()), 32)
    a = ten.retile(ten.asarray(skew, symmetry=ten.Antisymmetric()), 32)
    assert_same(np.sqrt(h), np.sqrt(real), 1e-12)
    assert_same(1 / a, 1 / skew)


def tridiagonal(length, **declared):
    return ten.asarray(scipy.sparse.diags_array([1.0, 2, 1], offsets=[-1, 0, 1], shape=(length, length)), **declared)


def test_diagonals_and_indices(backend):
    skew = np.triu(BANDED) - np.tril(BANDED)
    a = ten.retile(ten.asarray(skew, symmetry=ten.Antisymmetric(), sparsity="auto"), 2)
    for function in (
        lambda x: x,
        lambda x: x.diagonal(-3) * 1,
        lambda x: x[:, None].reshape(-1)[295:1200:3] * 1,
        lambda x: x[[1, -2, 7], [2, -1, 200]],
        lambda x: x[:, [[4], [299]]],
        lambda x: x[[3, 1], 1:],
        lambda x: np.take_along_axis(x, np.arange(300)[:, None] - 1, 1),
    ):
        assert_same(function(a), function(skew))
    with pytest.raises(IndexError, match="300"):
        a[ten.asarray([1, 300]), 0].tolist()


def test_a_few_elements_need_neither_the_dense_form_nor_the_grid():
    m = tridiagonal(100_000, symmetry=ten.Symmetric())
    tracemalloc.start()
    found = [m.trace().item(), m.diagonal(-1).sum().item(), m[[1, 32, 9], [2, 31, 5000]].tolist()]
    assert "dense form" in str(ten.explain(m.cumsum(0)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [200_000, 99_999, [1, 1, 0]] and peak < 100e6


def test_single_precision_sums_do_not_drift():
    m, count = tridiagonal(200_000, dtype="float32") * 0.1, 200_000
    found = [m.sum(), m.mean() * count**2, ten.einsum("ij,ij", m, m)]
    assert {each.dtype for each in found} == {np.dtype("float32")}
    expected = [0.1 * (4 * count - 2), 0.1 * (4 * count - 2), 0.01 * (6 * count - 2)]
    np.testing.assert_allclose([each.item() for each in found], expected, rtol=2e-6)


def test_writing_zeros_adds_no_tiles(backend):
    def edit(x):
        x[0] = x[:, -1] = 0
        x[40:250] *= 2
        x[100] = x[:, 101] * 1
        x.T[::-1, :200][:100] = x[::-1][:100, :200]
        return x

    assert_same(m := edit(banded()), edit(BANDED.copy()))
    assert m.physical.stored_tiles == 28
    empty = ten.asarray(scipy.sparse.csr_array((300, 300)))
    empty[3] = 0
    assert_same(empty, BANDED * 0)


def test_a_skeleton_multiplies_tiles(backend):
    m, product, infinite = banded(), ten.skeleton(lambda a, b: a @ b), np.where(PLAIN[0] > 2, np.inf, 1)
    assert product(m, m).physical.stored_tiles == 27
    for other, array in ((m, BANDED), (PLAIN[0], PLAIN[0]), (m[None, :, :9], BANDED[None, :, :9]), (infinite,) * 2):
        with np.errstate(invalid="ignore"):
            assert_same(product(m, other), BANDED @ array)
    assert product(tridiagonal(200_000), np.ones(200_000)).sum() == 799_998


def test_many_sectors():
    spans, asked = {label: (2 * label, 2 * label + 2) for label in range(1000)}, []
    x = ten.from_blocks((2000, 2000), lambda at: np.ones((2, 2)), sparsity=ten.Sectors(spans, spans))
    assert (x.sum(), x.physical.stored_tiles) == (4000, 1000)
    sectors = ten.Sectors(spans, spans, allowed=lambda a, b: asked.append((a, b)) or a == b)
    assert_same(ten.asarray(scipy.sparse.eye_array(2000), sparsity=sectors), np.eye(2000))
    assert asked == [(label, label) for label in range(1000)]
    with pytest.raises(ValueError, match=r"element \(1, 2\) is 1.0, but the sectors"):
        ten.asarray(scipy.sparse.eye_array(2000, k=1), sparsity=sectors)
    assert ten.asarray(scipy.sparse.csr_array((2000, 2000)), sparsity=sectors).physical.stored_tiles == 0


def test_declaring_more_of_a_sparse_tensor():
    m = tridiagonal(length := 60_000)
    again = ten.asarray(m @ m, "float32", symmetry=ten.Symmetric(), sparsity=ten.Threshold(1e-9))
    assert (again.logical.symmetry, again.dtype) == ((ten.Symmetric(0, 1),), "float32")
    assert again.sum() == 16 * length - 14
    assert ten.asarray(m * 1e-12, sparsity=ten.Threshold(1e-9)).physical.stored_tiles == 0
    m[5000, 7] = 3
    with pytest.raises(ValueError, match=r"element \(5000, 7\) is 3.0, but element \(7, 5000\) is 0"):
        ten.asarray(m, symmetry=ten.Symmetric())
    with pytest.raises(ValueError, match=r"element \(9\d, 10\d\) is .* only zero"):
        ten.asarray(banded(), sparsity=ten.Sectors(SPINS, SPINS))
    assert_same(ten.asarray(banded(7) * 1, symmetry=ten.Symmetric()), BANDED)


def test_blocks_from_scipy_and_blocks_without_structure():
    assert_same(ten.from_blocks(BANDED.shape, scipy.sparse.csr_array(BANDED).__getitem__), BANDED)
    full = ten.from_blocks((1024, 2048), lambda at: np.ones((1024, 1024)))
    assert (full.logical.sparsity, full.physical.grid, full.sum()) == (None, (1, 1), 1 << 21)


@pytest.mark.parametrize(("spec", "columns"), [("i,j,ij->ij", ()), ("ia,ja,ij->ij", (3,))])
def test_a_mask_is_applied_before_a_dense_outer_product(spec, columns):
    x = RANDOM.integers(-3, 4, (5000, *columns)).astype(float)
    assert ten.explain(ten.einsum(spec, x, x, m := tridiagonal(5000))).peak_bytes < m.nbytes / 4
    assert_same(ten.einsum(spec, x[:300], x[:300], banded()), np.einsum(spec, x[:300], x[:300], BANDED))
