"""Random tensors with a random group, mask and ragged tiles, each beside its dense ndarray."""

import itertools

import numpy as np

import tenfold as ten
from tenfold._structure import groups
from tenfold._structure.declarations import generators_of


def elements_of(symmetry, shape, dtype):
    return groups.closed([element for _, element in generators_of(list(symmetry), shape, np.dtype(dtype))], len(shape))


def image(array, element):
    moved = array.transpose(element.order)
    moved = moved.conj() if element.conjugates else moved
    return moved if element.sign > 0 else -moved


def random_symmetry(random, shape, dtype):
    pairs = [pair for pair in itertools.combinations(range(len(shape)), 2) if shape[pair[0]] == shape[pair[1]]]
    kinds = [ten.Symmetric, ten.Symmetric, ten.Antisymmetric, ten.Hermitian]
    offers = [kinds[random.integers(4)](*pair) for pair in pairs]
    for _ in range(2):
        order = tuple(random.permutation(len(shape)).tolist())
        offers += [ten.Permutation(order, int(random.choice([1, 1, -1])))] * (tuple(np.take(shape, order)) == shape)
    chosen = []
    for place in random.permutation(len(offers))[: random.integers(4)]:
        try:
            elements_of([*chosen, offers[place]], shape, dtype)
            chosen.append(offers[place])
        except ValueError:
            pass
    return chosen


def random_bounds(random, extent):
    if random.random() < 0.5:
        return int(random.integers(1, 5))
    return [0, *np.unique(random.integers(1, extent, 2)).tolist(), extent] if extent > 1 else 1


def sample(random, shape, dtype="float64", specials=False, symmetry=None):
    """Its values are whole numbers, so sums are exact in any order."""
    symmetry = random_symmetry(random, shape, dtype) if symmetry is None else symmetry
    array = random.integers(-3, 4, shape).astype(dtype)
    array = array + 1j * random.integers(-3, 4, shape) if array.dtype.kind == "c" else array
    coarse = random.random([-(-extent // 3) for extent in shape]) < random.choice(
        [0, 0.1, 0.2, 0.4, 1], p=[0.05, 0.3, 0.3, 0.2, 0.15]
    )
    array = array * coarse[np.ix_(*[np.arange(extent) // 3 for extent in shape])]
    group = elements_of(symmetry, shape, dtype)
    array = sum([image(array, element) for element in group]).astype(dtype)
    if specials and array.dtype.kind == "f":
        marks = np.zeros(shape)
        marks.flat[random.integers(array.size)] = 1
        marks = sum([image(marks, element) for element in group])
        array = np.where(marks != 0, np.copysign(random.choice([np.inf, np.nan]), marks), array).astype(dtype)
    edges = {extent: random_bounds(random, extent) for extent in shape}
    tensor = ten.asarray(array, symmetry=symmetry, sparsity="auto")
    return array, ten.retile(tensor, [edges[extent] for extent in shape])


def assert_same(tensor, expected, tolerance=0):
    """It has the dense values, and every symmetry that it claims."""
    actual = np.asarray(tensor)
    assert (actual.shape, actual.dtype) == (np.shape(expected), np.asarray(expected).dtype)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    for element in elements_of(tensor.logical.symmetry, actual.shape, actual.dtype):
        np.testing.assert_allclose(image(actual, element), actual, rtol=tolerance, atol=tolerance)


def random_labels(random, extent, parts):
    """Charges for each position. Those of about half the axes interleave."""
    labels = random.integers(-1, 2, (extent, parts))
    return labels[np.lexsort(labels.T)] if random.random() < 0.5 else labels


def charged(random, shape, dtype="float64", labels=None, directions=None, modulus=None):
    """Whole numbers, in the blocks that conserve a random charge. Given labels have a row for each position."""
    if labels is None:
        parts, modulus = [(1, None), (1, None), (1, 2), (2, None), (2, (0, 2))][random.integers(5)]
        labels = [random_labels(random, extent, parts) for extent in shape]
    directions = random.choice([1, -1], len(shape)).tolist() if directions is None else directions
    places = np.ix_(*map(range, shape))
    totals = sum([way * own[at] for way, own, at in zip(directions, labels, places, strict=True)])
    totals = totals if modulus is None else np.where(modulus, totals % np.maximum(modulus, 1), totals)
    charge = totals[tuple(random.integers(shape))]
    array = random.integers(1, 4, shape) * random.choice([1, -1], shape)
    array = (array + 1j * random.integers(-3, 4, shape) if np.dtype(dtype).kind == "c" else array) * (
        totals == charge
    ).all(-1)
    names = [each[..., 0] if len(charge) == 1 else each for each in (*labels, charge)]
    sectors = ten.Sectors(*names[:-1], directions=directions, charge=names[-1], modulus=modulus)
    return array.astype(dtype), ten.asarray(array.astype(dtype), sparsity=sectors)
