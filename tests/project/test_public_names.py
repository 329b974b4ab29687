"""Programs depend on these names and signatures, so lines of `public_names.txt` may be added but never removed."""

from pathlib import Path

import tenfold as ten
from tests.project import public_names


def test_they_are_as_listed():
    listed = set(Path(__file__).with_name("public_names.txt").read_text().splitlines())
    assert set(public_names.lines()) ^ listed == set()


def test_nothing_else_looks_public():
    assert {name for name in vars(ten) if name[0] != "_" and "ipython" not in name} <= set(ten.__all__)
