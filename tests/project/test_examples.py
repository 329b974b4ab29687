"""The examples check themselves, and exit with an error if they disagree with NumPy or SciPy."""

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


@pytest.mark.download
def test_gpt2():
    output = output_of("gpt2.py", "--tokens", "12", "--repeats", "1")
    assert "A prompt of 128 tokens" in output
    assert "The tokens are the same" in output


@pytest.mark.download
def test_mp2():
    assert "The results match PySCF's" in output_of("mp2.py", "--molecules", "3", "--repeats", "1")
