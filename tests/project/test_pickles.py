"""Pickles outlive changes to the tree. `released.pickle` was written by version 0.1."""

import pickle
import pickletools
from pathlib import Path

import pytest

import tenfold as ten
from tests.support.child_process import output_of


def test_those_of_the_first_release_open():
    program = f"""
        import pickle
        old = pickle.loads(open({str(Path(__file__).with_name("released.pickle"))!r}, "rb").read())
        t = ten.arange(6.0).reshape(2, 3)
        generator = ten.random.default_rng(1)
        generator.random(3)
        assert (old["tensor"] + old["scalar"]).tolist() == (t + 15).tolist()
        assert (old["device"], old["layout"], old["logical"]) == (t.device, t.layout, t.logical)
        assert (old["walk"], old["symmetry"]) == (list(t[0].walk()), ten.Symmetric(0, 1))
        assert old["generator"].random(2).tolist() == generator.random(2).tolist()
        assert old["descriptor"] == ten.prims.Reduce("sum", (0,), strategy=ten.prims.OneShot(4))
        assert type(old["plan"]) is ten.Plan and len(old["plan"].kernels) == 1 and old["limits"].bits == 32
        homes = [ten, ten.fft, ten.linalg, ten.prims, ten.random, ten.special, ten.lib.stride_tricks]
        print(sum([any([getattr(home, f.__name__, None) is f for home in homes]) for f in old["functions"]]))
    """
    assert output_of(program) == ["25"]


@pytest.mark.parametrize(
    "text",
    ["ten.ones(2)", "ten.exp", "ten.fft.fft", "ten.prims.Map('add')", "ten.Enter(0)", "ten.random.default_rng(0)"],
)
def test_new_ones_have_only_public_names(text):
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(eval(text, {"ten": ten}))) if type(word) is str]
    assert [word for word in words if word.startswith("tenfold._")] == []
