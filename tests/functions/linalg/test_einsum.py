import random

import numpy as np
import pytest

import tenfold as ten
from tests.functions.linalg.test_products import check, whole

EXTENTS = {"a": 2, "b": 3, "c": 1, "i": 19, "j": 21, "k": 33, "Z": 5}


def random_case(seed):
    choose = random.Random(seed)
    labels = choose.sample(list(EXTENTS), 5)
    terms = [choose.choices(labels, k=choose.randrange(4)) for _ in range(choose.choice([1, 2, 2, 2, 3, 4]))]
    shapes = []
    for term in terms:
        extents = {label: 1 if choose.random() < 0.1 else EXTENTS[label] for label in term}
        shape = [extents[label] for label in term]
        if choose.random() < 0.25:
            place = choose.randint(0, len(term))
            term.insert(place, "...")
            shape[place:place] = choose.choice([(), (2,), (1,), (3, 2)])
        shapes.append(tuple(shape))
    used = sorted({label for term in terms for label in term} - {"..."})
    output = [*choose.sample(used, choose.randint(0, len(used))), "..."]
    choose.shuffle(output)
    return ",".join(map("".join, terms)) + ("" if seed % 4 == 0 else f" -> {''.join(output)}"), shapes


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_subscripts(first, backend):
    for seed in range(first, first + 50):
        spec, shapes = random_case(seed)
        arrays = [whole(place, shape, [np.float64, np.int8, bool][seed % 3]) for place, shape in enumerate(shapes)]
        check(lambda *operands, spec=spec: np.einsum(spec, *operands), *arrays)


def test_a_chain_is_contracted_in_a_cheap_order():
    matrices = [ten.asarray(np.ones((300, 300))) for _ in range(12)]
    spec = ",".join([chr(97 + i) + chr(98 + i) for i in range(12)])
    result = ten.einsum(f"{spec},m->a", *matrices, ten.ones(300))
    assert ten.explain(result).peak_bytes < matrices[0].nbytes
    np.testing.assert_allclose(result.numpy(), 300.0**12)


def test_numpys_other_forms():
    a, b = whole(0, (3, 4)), whole(1, (4, 3))
    check(lambda a, b: np.einsum(a, [0, ...], b, [..., 30], [30, 0, ...], optimize=True), a, b)
    check(lambda a, b: np.einsum("ij,jk", a.astype(np.int8), b.astype(np.int8), dtype=np.int32), a, b)
    out, square = ten.zeros((3, 3)), ten.zeros((3, 3))
    np.einsum("ij,jk->ik", ten.asarray(a), b, out=out)
    np.einsum("ii->i", square)[:] = 1
    assert (out.tolist(), square.tolist()) == ((a @ b).tolist(), np.eye(3).tolist())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("ij,jk,kl", "3 terms, but was given 2"),
        ("ij,ik", "label 'i' has extent 3 in operand 1, but 2"),
        ("ii,jk", "label 'i' has extent 3 in operand 0"),
        ("i,jk", "'i' labels 1 axes, but operand 0 has 2"),
        ("ij,j1", "'1' in 'j1' is not a label"),
        ("i..,jk", "'.' in"),
        ("ij,jk->iq", "'q' is in no input"),
        ("ij,jk->ii", "'i' repeats"),
        ("...j,jk->k", "needs '...'"),
        ("...,...", "axis -2 of the ellipsis"),
        ("ij,jk->i->k", "'-' in"),
    ],
)
def test_malformed_subscripts(spec, words):
    with pytest.raises(ValueError, match=words) as caught:
        ten.einsum(spec, ten.ones((2, 3)), ten.ones((3, 4)))
    assert isinstance(caught.value, ten.TenfoldError)
