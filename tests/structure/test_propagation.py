"""Each rule against the dense result, on seeded random groups, masks and tiles, with and without inf and NaN."""

import functools
import itertools
import os

import numpy as np
import pytest

import tenfold as ten
from tests.support.structured_samples import assert_same, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("TENFOLD_SEEDS", 60))))


def pick(random, *items):
    return items[random.integers(len(items))]


def operands(random, count):
    shape = pick(random, (11,), (7, 7), (7, 7), (8, 5), (7, 7, 7), (7, 4, 7), (5, 5, 5, 5), (5, 4, 5, 4))
    dtype = pick(random, "float64", "float64", "float32", "int32", "complex128")
    first = sample(random, shape, dtype, random.random() < 0.3)
    shared = [first[1].logical.symmetry if random.random() < 0.6 else None for _ in range(count - 1)]
    return [first, *[sample(random, shape, dtype, random.random() < 0.3, symmetry) for symmetry in shared]]


def check(function, *pairs, tolerance=0):
    result = function(*[tensor for _, tensor in pairs])
    assert_same(result, expected := function(*[array for array, _ in pairs]), tolerance)
    return expected, result


MAPS = [
    *(np.add, np.subtract, np.multiply, np.multiply, np.equal, np.not_equal, np.logical_and),
    *(lambda a, b: -a, lambda a, b: a * a, lambda a, b: abs(a.real) + 1, lambda a, b: 2 * a - b, lambda a, b: a + 1),
    *(lambda a, b: a.conj() * b, lambda a, b: a * 1j, lambda a, b: a.imag + 0, lambda a, b: a.real / 4),
    *(lambda a, b: np.maximum(a.real, b.real), lambda a, b: np.where(a != 0, a, b), lambda a, b: a.real * np.inf),
    *(lambda a, b: a * b[0], lambda a, b: a + b[..., :1], lambda a, b: a.real * np.asarray(b).real),
    *(lambda a, b: a.real / (np.asarray(b).real ** 2 + 1), lambda a, b: a.real > 0, lambda a, b: np.sign(a.real)),
]


@seeds
def test_maps(random):
    pairs = operands(random, 2)
    for _ in range(3):
        check(pick(random, *MAPS), *pairs)
    function = pick(random, np.sin, np.cos, np.tanh, np.arctan, np.exp, np.isnan, np.square, np.cbrt)
    check(lambda a: function(a.real / 8), pairs[0], tolerance=1e-5)


def random_key(random, shape):
    def item(extent):
        start = int(random.integers(extent))
        return pick(
            random, slice(None), slice(None), start, slice(start, None), slice(None, start + 1), slice(None, None, -2)
        )

    common = {extent: item(extent) for extent in shape}
    return tuple([common[extent] if random.random() < 0.7 else item(extent) for extent in shape])


@seeds
def test_views(random):
    (pair,) = operands(random, 1)
    key, order = random_key(random, pair[0].shape), random.permutation(pair[0].ndim).tolist()
    check(lambda a: a[key] * 1, pair)
    check(lambda a: a.transpose(order)[None] * 2, pair)
    check(lambda a: a.transpose(order).reshape(-1)[1:], pair)
    check(lambda a: np.sort(a.real), pair)


@seeds
def test_assignment(random):
    (array, tensor), (other, tiled) = operands(random, 2)
    before, copy = array.copy(), tensor.copy()
    for _ in range(2):
        key = random_key(random, array.shape)
        array[key], tensor[key] = pick(random, (7, 7), (other[key], tiled[key]))
    assert_same(tensor, array)
    assert_same(copy, before)


@seeds
def test_reductions(random):
    (pair,) = operands(random, 1)
    for name in ("sum", "mean", pick(random, "max", "min", "prod", "any", "all", "argmax")):
        axes, keeps = tuple([axis for axis in range(pair[0].ndim) if random.random() < 0.5]), random.random() < 0.3
        axes, prepare = -1 if name == "argmax" else axes, np.sign if name == "prod" else np.positive
        real = name not in ("sum", "mean")
        check(lambda a: getattr(np, name)(prepare(a.real if real else a), axes, keepdims=keeps), pair, tolerance=1e-5)  # noqa: B023


SPECS = [
    *(
        "ij,jk->ik",
        "ij,jk->ik",
        "ij,kj->ik",
        "ij,j->i",
        "ij,ij->",
        "ij,ij->i",
        "i,j->ij",
        "ij,kl->ijkl",
        "ij,jk,kl->il",
    ),
    *("pqrs,rs->pq", "prqs,rs->pq", "bij,bjk->bik", "ij,ji->", "iij,jk->k", "ijk->ki", "ai,ab,bj->ij", "ijk,jkl->li"),
    *("ijef,abef->ijab", "ijae,be->ijab", "imae,mbej->ijab", "mnaf,mnef->ae", "ijab,ia,jb->"),
    *("pqrs,pI,qA,rJ,sB->IAJB", "pqr,qA->pAr", "pqr,pI,qJ->IJr"),
]


@seeds
def test_contractions(random, seed):
    for spec in (SPECS[seed % len(SPECS)], pick(random, *SPECS)):
        dtype, made, pairs = pick(random, "float64", "float64", "int32", "complex128"), {}, []
        for place, labels in enumerate(spec.partition("->")[0].split(",")):
            shape = tuple([9 if label in "IJ" else 10 if label in "AB" else 7 for label in labels])
            if shape not in made or random.random() < 0.4:
                array, tensor = sample(random, shape, dtype, random.random() < 0.15)
                made[shape] = (
                    array,
                    ten.asarray(array) if place and (random.random() < 0.4 or not labels.islower()) else tensor,
                )
            pairs.append(made[shape])
        arrays, tensors = zip(*pairs, strict=True)
        # With three operands, where a NaN appears depends on the order of the products.
        if len(pairs) < 3 or all([np.isfinite(each).all() for each in arrays]):
            expected = np.einsum(spec, *arrays, optimize=len(pairs) > 2 or spec == "iij,jk->k")
            assert_same(ten.einsum(spec, *tensors), expected)


@seeds
def test_contractions_over_symmetric_pairs(random):
    dtype, kinds = (
        pick(random, "float64", "float32", "int64", "complex128"),
        (ten.Symmetric, ten.Antisymmetric, ten.Hermitian),
    )
    pairs = []
    for shape in ((5, 5, 7, 7), (6, 6, 7, 7)):
        symmetry = [pick(random, *kinds)(at, at + 1) for at in (0, 2) if random.random() < 0.85]
        array, tensor = sample(random, shape, dtype, symmetry=symmetry)
        pairs.append((array, tensor if random.random() < 0.5 else ten.retile(ten.asarray(array, symmetry=symmetry), 3)))
    for spec in ("ijef,abef->ijab", "ijef,abfe->aibj"):
        check(functools.partial(np.einsum, spec), *pairs)
    check(lambda a: np.tensordot(a, a.transpose(3, 2, 1, 0).conj(), 2), pairs[0])


@seeds
def test_sums_of_transposes(random):
    """Whatever symmetry a random sum claims, it has."""
    first, *others = operands(random, 3)
    pairs, shape = [first, *[(x, pick(random, y, ten.asarray(x))) for x, y in others]], first[0].shape
    orders = [
        each for each in itertools.permutations(range(len(shape))) if np.empty(shape).transpose(each).shape == shape
    ]
    steps = [(pick(random, 0, 1, 1, 2), pick(random, *orders[:3], orders[-1]), random.integers(6)) for _ in range(4)]

    def total(*arrays):
        result = arrays[0]
        for which, order, kind in steps:
            y = arrays[which]
            z = y.transpose(order)
            result = [
                result + y - z,
                result + (y + z),
                result - 2 * y + z * 2,
                result - z,
                -result,
                result + y + z.conj(),
            ][kind]
        return result

    check(total, *pairs)
