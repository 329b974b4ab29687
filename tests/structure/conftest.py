import numpy as np
import pytest

import tenfold as ten
from tenfold._structure import memo
from tenfold._structure.products import blocks, matrices, pairs


@pytest.fixture
def random(seed, monkeypatch):
    """Every fourth case is compiled. Tiny tensors would all be multiplied in one way, so the seed picks that too."""
    memo._known.clear()
    if seed % 3:
        monkeypatch.setattr(pairs, "time", lambda *_: 1e18)
        monkeypatch.setattr(matrices, "CHUNK_ELEMENTS", [1 << 19, 40][seed % 5 % 2])
    if seed % 7 == 6:
        monkeypatch.setattr(blocks, "suits", lambda *_: False)
    with ten.options(compile="never" if seed % 4 else "always"):
        yield np.random.default_rng(seed)
    memo._known.clear()
