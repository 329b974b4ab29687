"""The examples check themselves, and exit with an error if they disagree with NumPy or SciPy."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


def output_of(name, *arguments):
    script = Path(__file__).parents[2] / "examples" / name
    result = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("towns", [1, 301])
def test_shortest_paths(towns):
    assert f"They agree on all {towns**2:,} pairs" in output_of("shortest_paths.py", "--towns", str(towns))


def test_digits():
    assert float(output_of("digits.py").splitlines()[-1].partition("%")[0]) > 95


@pytest.mark.download
def test_gpt2():
    output = output_of("gpt2.py", "--tokens", "12", "--repeats", "1")
    assert "A prompt of 128 tokens" in output
    assert "The tokens are the same" in output


@pytest.mark.download
def test_mp2():
    assert "The results match PySCF's" in output_of("mp2.py", "--molecules", "3", "--repeats", "1")


@pytest.mark.download
@pytest.mark.parametrize("basis", ["cc-pvdz", "aug-cc-pvdz"])
def test_ccsd(basis):
    output = output_of("ccsd.py", "--basis", basis)
    assert "The energy matches PySCF's" in output and float(re.search(r"([\d.]+)% of dense", output)[1]) <= 35


def test_dmrg_of_a_short_chain():
    assert "The energy matches exact diagonalisation" in output_of("dmrg.py", "--sites", "8", "--sweeps", "8")


@pytest.mark.download
def test_dmrg():
    assert "The energy matches exact diagonalisation" in output_of("dmrg.py", "--sites", "16")
    assert "The energy matches TeNPy's" in output_of("dmrg.py", "--sites", "64", "--tenpy")
