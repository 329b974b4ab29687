"""How much noise a declared symmetry forgives, and that the tensor then has the symmetry exactly."""

import numpy as np
import pytest
import scipy.sparse

import tenfold as ten
from tests.support.structured_samples import elements_of, image

RANDOM = np.random.default_rng(0)
EIGHTFOLD = [ten.Symmetric(0, 1), ten.Symmetric(2, 3), ten.Permutation((2, 3, 0, 1))]
SOURCES = {
    "array": ten.asarray,
    "blocks": lambda x, **keywords: ten.from_blocks(x.shape, x.__getitem__, x.dtype, **keywords),
    "tiles": lambda x, **keywords: ten.asarray(ten.retile(ten.asarray(x, sparsity="auto"), 7), **keywords),
    "scipy": lambda x, **keywords: ten.asarray(scipy.sparse.coo_array(x), **keywords),
}
sources = pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)


@sources
@pytest.mark.parametrize("large", [[0], [1], [1, 90], range(100)], ids=str)
def test_a_large_element_hides_no_asymmetry(make, large):
    values = np.zeros((100, 100), np.float32)
    values[large, large], values[1, 90], values[90, 1] = 1e6, 50, -50
    with pytest.raises(ten.ArgumentError, match=r"\(1, 90\) is 50.0, but element \(90, 1\) is -50.0.*off by 100,"):
        make(values, symmetry=ten.Symmetric())


@pytest.mark.parametrize(
    ("dtype", "large"), [("float64", 1e15), ("complex64", 1e7), ("float16", 6e4), ("bfloat16", 6e4)]
)
def test_nor_does_it_in_other_dtypes(dtype, large):
    with pytest.raises(ten.ArgumentError, match="does not hold"):
        ten.asarray([[large, 0, 0], [0, 0, 50], [0, -50, 0]], dtype, symmetry=ten.Symmetric())


def test_integrals_have_more_noise_than_one_rounding():
    """These are the magnitudes and the noise of water's in aug-cc-pVDZ."""
    g = RANDOM.normal(0, 0.01, (12,) * 4)
    g = sum([image(g, element) for element in elements_of(EIGHTFOLD, g.shape, g.dtype)]) / 8
    g[0, 0, 0, 0] = 4.74
    g += RANDOM.uniform(-5e-13, 5e-13, g.shape)
    g[0, 1, 0, 1] += 2e-12
    np.testing.assert_allclose(ten.asarray(g, symmetry=EIGHTFOLD), g, rtol=0, atol=3e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_of_nothing_but_noise_are_accepted(dtype):
    factor = RANDOM.standard_normal((200, 3)).astype(dtype)
    vectors = np.linalg.eigh(matrix := factor @ factor.T).eigenvectors
    assert ten.asarray(vectors.T @ matrix @ vectors, symmetry=ten.Symmetric()).logical.symmetry


@sources
@pytest.mark.parametrize(
    ("symmetry", "shape", "dtype"),
    [
        ([ten.Symmetric()], (75, 75), "float32"),
        ([ten.Antisymmetric()], (75, 75), "float64"),
        ([ten.Hermitian()], (75, 75), "complex128"),
        ([ten.Permutation((1, 0), -1, True)], (20, 20), "complex64"),
        ([ten.Antisymmetric(0, 1, 2)], (9, 9, 9), "float64"),
        ([ten.Permutation((1, 2, 0))], (9, 9, 9), "float64"),
        (EIGHTFOLD, (7, 7, 7, 7), "float64"),
    ],
    ids=str,
)
def test_forgiven_noise_leaves_an_exact_symmetry(make, symmetry, shape, dtype):
    def noise():
        return (RANDOM.uniform(-1, 1, shape) * (1 + 0.5j if "complex" in dtype else 1)).astype(dtype)

    group, start = elements_of(symmetry, shape, dtype), noise()
    values = sum([image(start, element) for element in group]) + 1e-3 * noise()
    for tolerance in (None, 0, 1e-4):
        with pytest.raises(ten.ArgumentError, match="larger tolerance="):
            make(values, symmetry=symmetry, tolerance=tolerance)
    found = np.asarray(make(values, symmetry=symmetry, tolerance=3e-3))
    np.testing.assert_allclose(found, values, rtol=0, atol=3e-3)
    for element in group:
        np.testing.assert_array_equal(image(found, element), found)


@pytest.mark.parametrize(
    ("values", "keywords", "message"),
    [
        ([[1.0, 0], [0, 0]], {"symmetry": ten.Antisymmetric()}, r"\(0, 0\) is 1.0, but it is its own .* must be zero"),
        ([[1j, 0], [0, 0]], {"symmetry": ten.Hermitian()}, "must be real"),
        ([[0, np.nan], [0, 0]], {"symmetry": ten.Symmetric(), "tolerance": np.inf}, r"nan, but .* is 0.0$"),
        ([[0, 2**62], [2**62 + 1, 0]], {"symmetry": ten.Symmetric()}, "off by 1, where 0 is"),
        (np.uint8([[0, 0], [255, 0]]), {"symmetry": ten.Symmetric(), "tolerance": 1}, "off by 255,"),
        ([[0.0]], {"symmetry": ten.Symmetric(), "tolerance": -1}, "not negative"),
        ([[0.0]], {"symmetry": ten.Symmetric(), "tolerance": np.nan}, "not negative"),
        ([[0.0]], {"tolerance": 1e-9}, "Threshold"),
    ],
)
def test_messages(values, keywords, message):
    with pytest.raises(ten.ArgumentError, match=message):
        ten.asarray(values, **keywords)


def test_a_cycle_names_the_elements_that_differ():
    values = np.zeros((3, 3, 3))
    values[0, 1, 2], values[1, 2, 0], values[2, 0, 1] = 1, 2, 9
    for make in SOURCES.values():
        with pytest.raises(ten.ArgumentError) as caught:
            make(values, symmetry=ten.Permutation((1, 2, 0)))
        assert "(0, 1, 2) is 1.0" in str(caught.value) and "(2, 0, 1) is 9.0" in str(caught.value)
