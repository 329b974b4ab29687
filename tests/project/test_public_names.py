"""Programs depend on these names and signatures, so lines of `public_names.txt` may be added but never removed."""

import shutil
from pathlib import Path

import public_names
from child_process import output_of

import tenfold as ten


def test_they_are_as_listed():
    listed = set(Path(__file__).with_name("public_names.txt").read_text().splitlines())
    assert set(public_names.lines()) ^ listed == set()


def test_nothing_else_looks_public():
    assert {name for name in vars(ten) if name[0] != "_"} <= set(ten.__all__)


def test_one_row_adds_an_operation(tmp_path, monkeypatch):
    table = shutil.copytree(Path(ten.__file__).parent, tmp_path / "tenfold") / "_graph" / "operations.py"
    row = '_numpy("heaviside", CHEAP, f=lambda x, y: values.select(x.equals(0.0), y, arithmetic.sign(x + abs(x)))),'
    table.write_text(table.read_text().replace("_ROWS = (", "_ROWS = (" + row))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    program = """
        x = ten.asarray([-2.0, 0.0, 3.0])
        with ten.options(compile="always"), ten.profile() as profile:
            print(*(np.heaviside(x, 0.5) + ten.heaviside(x, 0.25)).tolist())
        print(profile.launches, profile.numpy_steps, "heaviside" in ten.__all__)
    """
    assert output_of(program) == ["0.0", "0.75", "2.0", "1", "0", "True"]
