"""Everyday NumPy on tensors with labels or symmetry. The structure lasts where it can, and is never false."""

import pickle

import numpy as np
import pytest

import tenfold as ten
from tests.structure.test_sectors import SPIN, assert_conserves, seeds, site
from tests.support.structured_samples import assert_same, charged, sample

PAIRS = (ten.Antisymmetric(0, 1), ten.Antisymmetric(2, 3))
UP, Z = np.array([[0, 1.0], [0, 0]]), np.diag([0.5, -0.5])


def filled(*axes, **rule):
    shape = tuple(map(len, axes))
    return ten.ones(shape, sparsity=ten.Sectors(*axes, **rule)) * np.random.default_rng(0).standard_normal(shape)


def matrix(rows=4, columns=4):
    return filled(SPIN * rows, SPIN * columns, directions=(1, -1))


def amplitudes(has_spin=True):
    sectors = ten.Sectors(SPIN * 3, SPIN * 3, SPIN * 6, SPIN * 6, directions=(1, 1, -1, -1))
    x = np.asarray(filled(*sectors.axes, directions=sectors.directions))
    x = x - x.swapaxes(0, 1)
    return ten.asarray(x - x.swapaxes(2, 3), symmetry=PAIRS, sparsity=sectors if has_spin else None)


def checked(function, *tensors):
    assert_same(result := function(*tensors), function(*map(np.array, tensors)), 1e-13)
    return result


def assert_like(result, model):
    assert (result.logical, result.physical.nbytes) == (model.logical, model.physical.nbytes)


@pytest.mark.parametrize("shift", [lambda x: x + 1e-12 * np.eye(8), lambda x: x - 2 * ten.eye(8), lambda x: x + 1 - 1])
def test_eigenvectors_have_their_own_labels_after_a_shift(backend, shift):
    vectors = np.linalg.eigh(shift(matrix() + matrix().T)).eigenvectors
    np.testing.assert_allclose(vectors.logical.sparsity.axes[1], SPIN * 4 @ np.asarray(vectors) ** 2)


@pytest.mark.parametrize("directions", [None, (1, -1)])
def test_vectors_that_mix_labels_get_none(directions):
    mixed = filled(SPIN * 4, SPIN * 4, directions=directions) + 1
    for factorise, which in ((np.linalg.eigh, 1), (np.linalg.svd, 0), (np.linalg.qr, 0)):
        assert factorise(mixed)[which].logical.sparsity.axes == (tuple(SPIN * 4), None)


def test_a_dense_term_adds_only_the_blocks_that_it_fills(backend):
    m, dense = filled([0, 1, 2] * 2, [0, 1, 2] * 2, directions=(1, -1)), np.zeros((6, 6))
    dense[0, 1], dense[5, 0] = 1, np.nan
    assert checked(lambda x: x + dense, m).physical.stored_tiles == 5
    assert checked(lambda x: np.maximum(x, dense[0]), m).physical.stored_tiles == 5


def test_directions_do_not_depend_on_the_order_of_operands():
    t1, t2 = matrix(3, 6), amplitudes()
    for spec, *operands in (
        ("ae,ie->ia", matrix(6, 6), t1),
        ("ma,mi->ia", t1, matrix(3, 3)),
        ("me,imae->ia", t1, t2),
        ("imae,me->ia", t2, t1),
    ):
        assert ten.einsum(spec, *operands).logical == t1.logical


def test_a_reversed_factor_of_an_outer_product(backend):
    t2 = amplitudes()
    pairs = ten.einsum("ia,jb->ijab", matrix(3, 6).conj(), matrix(3, 6))
    assert checked(lambda x, y: np.einsum("ijab,klab->ijkl", x, y), pairs, t2).logical.sparsity.charge == 0
    checked(lambda x, y: np.einsum("ijab,ijab", x + y, y), pairs, t2)


@pytest.mark.parametrize("kron", [np.kron, lambda a, b: np.einsum("ac,bd->abcd", a, b).reshape(4, 4)])
def test_a_hamiltonian_from_outer_products(kron):
    up, z = (
        ten.asarray(x, sparsity=ten.Sectors(SPIN, SPIN, directions=(1, -1), charge=n)) for x, n in ((UP, 2), (Z, 0))
    )
    state = filled(SPIN, SPIN, [0, 2, -2], directions=(1, 1, -1))
    whole = ten.asarray(np.asarray(state).reshape(4, 3), sparsity=state.reshape(4, 3).logical.sparsity)
    total = kron(up, up.T) + kron(up.T, up) + kron(z, z)
    assert total.logical.sparsity == ten.Sectors([2, 0, 0, -2], [2, 0, 0, -2], directions=(1, -1))
    for operator in (total, kron(up, up.T), kron(z, z.T)):
        assert_conserves(checked(lambda x, y: np.tensordot(x.reshape(2, 2, 2, 2), y, 2), operator, state))
        assert_conserves(checked(np.matmul, operator, state.reshape(4, 3)))
        assert_conserves(checked(np.matmul, operator, whole))


def test_directions_that_cannot_agree_give_the_dense_values():
    checked(lambda x, y: np.einsum("asb,asc->bc", x, y), site(), site(directions=(1, -1, -1)))


def test_dense_operators_that_conserve_the_charge(backend):
    a = site()
    u, s, vh = np.linalg.svd(a.reshape(14, 8), full_matrices=False)
    assert_like(checked(lambda x, y, z: x @ np.diag(y) @ z, u, s, vh), u * s @ vh)
    assert_like(checked(lambda x: np.tensordot(np.diag(np.arange(7.0)), x, 1), a), a)
    pair, gate = filled(SPIN, SPIN, [0, 2, -2, 0], directions=(1, 1, -1)), np.kron(UP, UP.T) + np.eye(4)
    assert_like(checked(lambda x: np.tensordot(gate.reshape(2, 2, 2, 2), x, 2), pair), pair)
    assert checked(lambda x: np.einsum("ts,asb->atb", UP, x), a).logical.sparsity.charge == 2


def test_labels_that_were_inferred_meet_any_others():
    renamed, other = np.eye(8) @ matrix(), filled(range(8), range(8), directions=(1, -1))
    for each in (renamed, pickle.loads(pickle.dumps(renamed))):
        checked(np.matmul, other, each)


def test_an_axis_without_labels():
    a = site()
    y = np.tensordot(np.arange(49.0).reshape(7, 7), a, 1)
    assert y.logical.sparsity.axes[0] is None and y.logical.sparsity.directions == (0, 1, -1)
    again = ten.asarray(np.asarray(y), sparsity=y.logical.sparsity)
    checked(lambda x, z: np.tensordot(x, z, (0, 0)), a, again)
    checked(lambda x, z: x.reshape(14, 8).T @ z.reshape(14, 8), a, again)
    assert again.reshape(14, 8).copy().reshape(7, 2, 8).logical.sparsity.axes == y.logical.sparsity.axes
    stack = ten.ones((3, 2, 2), sparsity=ten.Sectors(None, SPIN, SPIN))
    assert_same(stack, np.broadcast_to(np.eye(2), (3, 2, 2)))


@pytest.mark.parametrize("has_spin", [False, True])
def test_adding_zero_keeps_antisymmetry(backend, has_spin):
    t2 = amplitudes(has_spin)
    cleared = t2.copy()
    cleared[:] = 0
    assert_like(cleared, t2)
    assert not np.asarray(cleared).any()
    cleared += t2
    zeros = 0, 0.0, np.zeros(t2.shape), ten.zeros(t2.shape), ten.zeros(t2.shape).materialize()
    for result in (cleared, sum(c * t2 for c in (0.5, 0.5)), *[x + t2 for x in zeros], *[-(x - t2) for x in zeros]):
        assert_like(result, t2)
        assert_same(result, np.asarray(t2))
    assert checked(lambda x: x + 1, t2).logical.symmetry != PAIRS


@pytest.mark.parametrize(
    "line",
    [
        "x[np.diag_indices_from(x)] = 0",
        "np.fill_diagonal(x, 3)",
        "x[:, [0, 1]] *= -1",
        "x[[0, 1], [1, 0]] = 0",
        "x[:4] = np.eye(8)[:4]",
        "x[:] = np.eye(8)",
        "x[abs(x) < 0.5] = 0",
        "x[np.eye(8, dtype=bool)] = 2",
        "np.add.at(x, ([0, 0, 1], [0, 0, 0]), [1, 2, 0])",
        "np.multiply.at(x, [0, 0], 2)",
        "x = x - np.diag(np.diag(x))",
        "x = np.triu(x)",
        "x = np.real_if_close(x + 1e-20j * x)",
        "x = x[np.ix_([2, 1, 0, 3, 4, 5, 6, 7], np.arange(8))]",
    ],
)
def test_lines_that_keep_the_blocks(backend, line):
    def run(x):
        exec(line, names := {"np": np, "x": x.copy()})
        return names["x"]

    assert_like(checked(run, matrix()), matrix())


@seeds
def test_assignment_at_indices(random):
    array, tensor = [charged, sample][random.integers(2)](random, (6, 6, 5))
    before, copy = array.copy(), tensor.copy()
    for _ in range(3):
        rows, columns = random.integers(-6, 6, (2, 4))
        key = [(rows,), (rows, columns), (slice(1, 4), rows), (2, 3, 1), (rows[:, None], columns, 2)][
            random.integers(5)
        ]
        new = random.choice([0, 0, 0, 2, np.inf], np.shape(array[key]))
        if (ufunc := [None, None, np.add, np.multiply, np.maximum][random.integers(5)]) is None:
            array[key] = tensor[key] = new
        else:
            with np.errstate(all="ignore"):
                ufunc.at(array, key, new), ufunc.at(tensor, key, new)
    assert_same(tensor, array)
    assert_same(copy, before)


def test_updates_of_slices_do_not_copy_the_whole(compiled):
    labels = SPIN * 20
    y = filled(labels, labels, labels, labels, directions=(1, 1, -1, -1))
    expected = np.array(y)
    y[0, 0] *= 1
    y.materialize()
    with ten.profile() as profile:
        for i in range(20):
            y[i, 3] /= 2 + i
            expected[i, 3] /= 2 + i
        y.materialize()
    assert profile.bytes_allocated < 2 * y.physical.nbytes
    assert_same(y, expected)


@seeds
def test_single_elements(random):
    array, tensor = sample(random, (5, 5, 5), random.choice(["float64", "complex128", "int32"]))
    for each in (tensor * 1, tensor.materialize(), tensor.T.copy().T):
        for key in map(tuple, random.integers(5, size=(8, 3)).tolist()):
            assert_same(each[key], array[key])
            assert_same(each.imag[key], array.imag[key])
    tensor.real[...] = array.real[...] = 0
    assert_same(tensor, array)


@pytest.mark.parametrize("convert", [np.asarray, lambda x: ten.asarray(x, sparsity="auto"), "scipy"])
def test_noise_in_forbidden_blocks(convert):
    convert = pytest.importorskip("scipy.sparse").coo_array if convert == "scipy" else convert
    sectors, exact = ten.Sectors(*[SPIN * 32] * 2, directions=(1, -1)), np.asarray(matrix(32, 32))
    noise = (exact == 0) & (np.arange(64) < 16) & (np.arange(64) < 16)[:, None]
    exact = exact * (np.arange(64) < 32)
    assert_same(ten.asarray(convert(exact + 1e-16 * noise), sparsity=sectors), exact)
    assert_same(ten.asarray(convert(exact + 1e-6 * noise), sparsity=sectors, tolerance=1e-5), exact)
    for wrong, tolerance in ((1e-6, None), (1e-16, 0), (np.nan, 1)):
        with pytest.raises(ValueError, match="allow only zero there" + ".*tolerance=" * (wrong == wrong)):
            ten.asarray(convert(np.where(noise, wrong, exact)), sparsity=sectors, tolerance=tolerance)


def test_many_short_axes(backend, monkeypatch):
    array = np.arange(1.0, 1025).reshape((2,) * 10) * (np.indices((2,) * 10).sum(0) == 5)
    monkeypatch.setattr("tenfold._structure.building.Builder._cut", None)  # which takes one block at a time
    given = array + 1e-20 * (array == 0)
    state = ten.asarray(given, sparsity=ten.Sectors(*[SPIN] * 10, directions=(1,) * 10))
    given[...] = 0
    assert_same(state, array)
    assert state.physical.stored_tiles == 252


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.einsum("asat->st", x),
        lambda x: np.trace(x, axis1=1, axis2=3),
        lambda x: np.trace(x.reshape(14, 14).copy().reshape(7, 2, 7, 2), axis1=0, axis2=2),
        lambda x: np.multiply.outer(x[0, 0], x[:, :, 1]),
        lambda x: np.kron(x[0, :, 0], x[:, 1, :, 1]),
    ],
)
def test_partial_traces_and_outer_products(backend, function):
    assert_conserves(checked(function, ten.einsum("asb,ctb->asct", site(), site().conj())))


@seeds
def test_diagonals(random):
    _, tensor = charged(random, (4, 3, 4, 4), random.choice(["float64", "complex128"]))
    for spec in ("asab->sb", "asab->bas", "asaa->sa", "asbb->as"):
        checked(lambda x: np.einsum(spec, x) * 1, tensor)  # noqa: B023
    checked(lambda x: np.diagonal(x, 1, 0, 2) * 1, tensor)
    checked(lambda x: np.einsum("iiab->iab", x) + np.einsum("ijaa->ij", x)[..., :1, None], amplitudes())


def test_hermitian_svd():
    m = matrix() + 1j * matrix().T
    u, s, vh = np.linalg.svd(m := m + m.conj().T, hermitian=True)
    assert_same(s, np.linalg.svdvals(np.asarray(m)), 1e-13)
    assert_same(np.linalg.svd(m, compute_uv=False, hermitian=True), np.asarray(s), 1e-13)
    assert_same(u * s @ vh, np.asarray(m), 1e-13)
    assert_conserves(u), assert_conserves(vh)


@pytest.mark.parametrize("positions", [{0: [0, 2], 1: [1, 3]}, {0: [0, 2, 3], 1: [1]}])
def test_positions_are_not_ranges(positions):
    with pytest.raises(ValueError, match="list the label of each position"):
        ten.zeros(4, sparsity=ten.Sectors(positions))
