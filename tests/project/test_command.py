"""`python -m tenfold`."""

import subprocess
import sys

import numpy as np

import tenfold as ten


def test_it_describes_the_installation():
    printed = subprocess.run([sys.executable, "-m", "tenfold"], capture_output=True, text=True, check=True).stdout
    facts = dict(line.split(maxsplit=1) for line in printed.splitlines() if not line.startswith(" "))
    assert (facts["tenfold"], facts["NumPy"]) == (ten.__version__, np.__version__)
    assert (facts["threads"], facts["devices"].split(", ")[0]) == (str(ten.thread_count()), "cpu")
    assert "-bit vectors" in facts["CPU"]
