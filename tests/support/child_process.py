import subprocess
import sys
import textwrap

from tests import ROOT

IMPORTS = "import os, signal, sys, threading, time, numpy as np, tenfold as ten\n"


def output_of(program, timeout=120):
    """The words that it prints. It must end cleanly."""
    command = [sys.executable, "-c", IMPORTS + textwrap.dedent(program)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()
