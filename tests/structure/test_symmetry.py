"""What coupled cluster needs: derived symmetry, compact amplitudes, and work on the unique tiles alone."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._backends.blocks.programs import BlockProgram
from tests.support.structured_samples import assert_same

RANDOM = np.random.default_rng(0)
BOTH = (ten.Antisymmetric(0, 1), ten.Antisymmetric(2, 3))


def in_ij(y):
    return y - y.transpose(1, 0, 2, 3)


def in_ab(y):
    return y - y.transpose(0, 1, 3, 2)


def whole_numbers(*shape):
    return RANDOM.integers(-3, 4, shape).astype(float)


def amplitudes(occupied, virtual):
    array = in_ij(in_ab(whole_numbers(occupied, occupied, virtual, virtual)))
    return array, ten.asarray(array, symmetry=list(BOTH))


def one_by_one(t, y):
    total = t.copy()
    for sign, order in ((1, (0, 1, 2, 3)), (-1, (1, 0, 2, 3)), (-1, (0, 1, 3, 2)), (1, (1, 0, 3, 2))):
        total += sign * y.transpose(order)
        np.asarray(total)  # computing a partial sum loses nothing
    return total


SUMS = {
    "a pair": lambda t, f, s, w: in_ab(np.einsum("ijae,be->ijab", t, f)),
    "without brackets": lambda t, f, s, w: t + (y := np.einsum("ijae,be->ijab", t, f)) - y.swapaxes(2, 3),
    "halves": lambda t, f, s, w: t + 0.5 * (y := np.einsum("ijae,be->ijab", t, f)) - y.mT / 2,
    "a ring": lambda t, f, s, w: in_ij(in_ab(np.einsum("imae,mbej->ijab", t, w))),
    "in place": lambda t, f, s, w: one_by_one(t, np.einsum("imae,mbej->ijab", t, w)),
    "dense products": lambda t, f, s, w: t + np.einsum("ia,jb->ijab", s, s) - np.einsum("ib,ja->ijab", s, s),
    "a dense transpose": lambda t, f, s, w: t + in_ab(np.einsum("ia,jb->ijab", s, s)),
    "a computed operand": lambda t, f, s, w: t + np.asarray(in_ij(in_ab(w.transpose(0, 3, 1, 2)))),
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_of_transposes_keep_the_amplitudes_compact(name, backend):
    (array, tensor), others = amplitudes(10, 39), [whole_numbers(*x) for x in ((39, 39), (10, 39), (10, 39, 39, 10))]
    result = SUMS[name](tensor, *map(ten.asarray, others))
    assert result.logical.symmetry == BOTH and result.physical.nbytes <= 0.35 * result.nbytes
    assert_same(result, SUMS[name](array, *others))


def test_sums_that_have_no_symmetry():
    (array, t), other = amplitudes(4, 9), whole_numbers(4, 4, 9, 9)
    other[0, 1, 2, 3] = np.inf
    for function in (lambda t, y: t + y - y, lambda t, y: t + y - 2 * y.mT, lambda t, y: t + y + y.mT):
        with np.errstate(invalid="ignore"):
            result = function(t, ten.asarray(other))
            assert result.logical.symmetry == ()
            assert_same(result, function(array, other))


@pytest.mark.parametrize("declared", [{}, {"sparsity": "auto"}])
def test_a_product_with_the_transpose(declared, backend):
    array = np.triu(whole_numbers(300, 200)) + 1j * np.tril(whole_numbers(300, 200), -250)
    x, z = ten.asarray(array.real, **declared), ten.asarray(array, **declared)
    for result in (x @ x.T, x.T @ x, z @ z.T, x[:200] + x[:200].T):
        assert result.logical.symmetry == (ten.Symmetric(0, 1),)
    assert_same(x @ x.T, array.real @ array.real.T)
    assert_same(z @ z.conj().T, array @ array.conj().T)
    assert (x @ (x * 2).T).logical.symmetry == (x[:100] @ x[1:101].T).logical.symmetry == ()
    if declared:
        assert (z @ z.conj().T).logical.symmetry == (ten.Hermitian(0, 1),)
        assert (x @ x.T).physical.nbytes < 0.7 * 8 * 300**2


@pytest.mark.parametrize("occupied", range(10, 31, 4))
@pytest.mark.parametrize("virtual", [38, 72, 101])
def test_amplitudes_are_near_their_least_size(occupied, virtual):
    t = ten.zeros((occupied, occupied, virtual, virtual), symmetry=list(BOTH))
    assert t.logical.symmetry == BOTH and t.physical.nbytes <= 0.35 * t.nbytes


def test_no_slice_is_larger_than_its_dense_form(backend):
    array, t = amplitudes(10, 38)
    for key in (np.s_[:3, :3, 5:11, 5:11], np.s_[1:, :, 7:10], np.s_[::3, ::3], np.s_[4, :, 15:18, 15:18]):
        assert t[key].physical.nbytes <= t[key].nbytes
        assert_same(t[key], array[key])


@pytest.fixture
def products(monkeypatch):
    """The count of products of two numbers in each block program that is planned."""
    counts, add = [], BlockProgram.multiply

    def multiply(program, step):
        counts.append(int(step.lefts.extents.prod(1) @ step.rights.extents[:, 1]))
        add(program, step)

    monkeypatch.setattr(BlockProgram, "multiply", multiply)
    return counts


def test_only_unique_tiles_are_contracted(products, compiled):
    (first, t), (second, w) = amplitudes(11, 41), amplitudes(41, 41)
    assert_same(ten.einsum("ijef,abef->ijab", t, w), np.tensordot(first, second, ((2, 3), (2, 3))))
    assert 0 < sum(products) < 0.22 * 11**2 * 41**4  # three pairs, each of which would ideally halve it


def test_an_iteration_plans_once(compiled):
    (_, t), (_, w), f = amplitudes(6, 21), amplitudes(21, 21), ten.asarray(whole_numbers(21, 21))
    gaps, plans = np.full(t.shape, 1e3), []
    for _ in range(4):
        with ten.profile() as profile:
            t = ((ten.einsum("ijef,abef->ijab", t, w) + in_ab(ten.einsum("ijae,be->ijab", t, f))) / gaps).materialize()
        plans.append((profile.plans, profile.compilations, profile.numpy_steps))
    assert plans[0][0] > 0 and plans[2:] == [(0, 0, 0)] * 2 and t.logical.symmetry == BOTH


def test_a_denominator_keeps_the_tiles(backend):
    (array, t), low, high = amplitudes(10, 38), -1 - RANDOM.random(10), RANDOM.random(38)

    def gaps(o, v):  # not exactly symmetric, since it rounds
        return o[:, None, None, None] + o[:, None, None] - v[:, None] - v

    for denominator in (gaps(low, high), gaps(ten.asarray(low), ten.asarray(high)), ten.asarray(gaps(low, high))):
        result = t / denominator
        assert result.logical.symmetry == BOTH and result.physical.nbytes == t.physical.nbytes
        np.testing.assert_allclose(result, array / gaps(low, high), rtol=2e-15)
    assert (t * (high[:, None] * high)).logical.symmetry == BOTH and (t * high).logical.symmetry == BOTH[:1]
    nearly = gaps(low, high)
    nearly[3, 7, 11, 30] *= 1 + 1e-13
    assert (t / nearly).logical.symmetry == ()
    assert_same(t / nearly, array / nearly)


def test_creation_functions_take_declarations(backend):
    sectors, pair = ten.Sectors(labels := [0, 0, 1, 0, 1], labels), ten.Symmetric(0, 1)
    blocks = np.equal.outer(labels, labels) * 1.0
    for made, expected in (
        (ten.ones((5, 5), symmetry=pair, sparsity=sectors), blocks),
        (ten.full((5, 5), 2.0, symmetry=pair, sparsity=sectors), 2 * blocks),
        (ten.empty((5, 5), symmetry=pair, sparsity=sectors), 0 * blocks),
        (ten.eye(5, symmetry=pair, sparsity=sectors), np.eye(5)),
        (ten.ones_like(blocks, symmetry=pair, sparsity=sectors), blocks),
        (ten.zeros_like(ten.asarray(blocks, symmetry=pair, sparsity=sectors)), 0 * blocks),
    ):
        assert (made.logical.symmetry, made.logical.sparsity) == ((pair,), sectors)
        assert_same(made, expected)
    assert ten.zeros((10**5, 10**5), sparsity="auto").physical.nbytes == 0
    assert_same(ten.ones_like(ten.eye(5, sparsity=sectors)), np.ones((5, 5)))
    assert_same(ten.zeros_like(amplitudes(3, 9)[1], "uint8"), np.zeros((3, 3, 9, 9), "uint8"))
    with pytest.raises(ValueError, match="must be zero"):
        ten.ones((4, 4), symmetry=ten.Antisymmetric())


def test_tiles_can_be_assigned(backend):
    array = whole_numbers(70, 70)
    array -= array.T
    full = ten.retile(ten.zeros((70, 70), symmetry=ten.Antisymmetric()), 32)
    sparse = ten.retile(ten.zeros((70, 70), symmetry=ten.Antisymmetric(), sparsity="auto"), 32)
    for tensor in (full, sparse):
        tiles, before = tensor.physical, tensor.copy()
        assert tiles.shape == (3, 3, 32, 32)
        for key in [(0, 0), (1, 0), (0, 2), (1, 1), (2, 1), (2, 2)]:
            tiles[key] = array[tiles.region(*key)]
        assert (tensor.logical.symmetry, len(tiles.keys())) == ((ten.Antisymmetric(0, 1),), 6)
        assert all([np.array_equal(tile, array[tiles.region(*key)]) for key, tile in tiles.items()])
        expected = array.copy()
        for place in ((3, 5), (69, 1)):
            tiles[tiles.locate(place)] = expected[place] = 9
            expected[place[::-1]] = -9
        with pytest.raises(ValueError, match=r"element \(32, 32\) is 1.0.* must be zero"):
            tiles[1, 1] = np.eye(32)
        assert_same(tensor, expected)
        assert_same(before, np.zeros((70, 70)))
    (plain := ten.zeros((2, 3))).physical[0, 0, 1] = 4
    assert plain.tolist() == [[0, 0, 0], [4, 4, 4]]


def test_chosen_tiles_survive_element_wise_operations(backend):
    array = whole_numbers(50, 50)
    x, other = ten.retile(array, (16, [0, 7, 50])), ten.asarray(array + array.T, symmetry=ten.Symmetric())
    for function in (lambda a, b: a + 1, lambda a, b: np.exp(a), lambda a, b: b * a, lambda a, b: a / array.size > 0):
        assert function(x, other).physical.tile_bounds == x.physical.tile_bounds
        assert_same(function(x, other), function(array, array + array.T), 1e-15)
