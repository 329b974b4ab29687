"""Shows that the fuzzer catches bugs, by planting each in a copy of the source.

Run `python -m tests.fuzzers.tensors.planted_bugs`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import ROOT

SOURCE = ROOT / "src" / "tenfold"
MOST_SEEDS = 3000

# The file, what is there, and what replaces it.
BUGS = {
    "a buffer is overwritten while it is read elsewhere": (
        "_planner/template.py",
        "return all(reference == same for reference in step.references if reference.entry_id == source)",
        "return True",
    ),
    "a held value's buffer is taken over": (
        "_planner/template.py",
        "disposable - needed if overwrite_inputs",
        "{n for n, entry in enumerate(entries) if entry.kind is INPUT and entry.detail.contiguous} if overwrite_inputs",
    ),
    "a reader joins its producer's kernel out of step": (
        "_planner/grouping.py",
        "if index != identity(self.entries[entry_id].shape, kernel.outer_axes if by_row else None):",
        "if False:",
    ),
    "views that differ only in their offset are merged": (
        "_planner/program.py",
        "entry_id = self.equal.get((base, layout))",
        "entry_id = next((n for key, n in self.equal.items() if key[0] == base and key[1][:2] == layout[:2]), None)",
    ),
    "a slice's offset ignores its stride": (
        "_planner/binding.py",
        "starts[entry_id][axis] * factor",
        "starts[entry_id][axis]",
    ),
    "spare lanes join a reduction": (
        "_backends/cpu/emit/passes.py",
        "        if active is not None:\n",
        "        if False:\n",
    ),
    "a masked load reads a whole vector": (
        "_backends/cpu/emit/memory.py",
        "    if count > 1 and lanes is not None and lanes.mask:\n        if not addressing.ahead",
        "    if False:\n        if not addressing.ahead",
    ),
    "a seam is crossed one element late": (
        "_backends/cpu/emit/seams.py",
        "select(below, -start, stop)",
        "select(below, 1 - start, stop)",
    ),
    "a chunk of a scan takes the wrong offset": (
        "_backends/cpu/emit/scans.py",
        "select(is_first, CHUNK, CHUNK - 1)",
        "CHUNK * 0",
    ),
    "a maximum drops NaN": (
        "_kernels/monoids.py",
        'select(right[0].differs(right[0]), right[0], best) if self.dtype.kind == "f" else best',
        "best",
    ),
    "unsigned numbers compare as signed": (
        "_backends/cpu/emit/instructions.py",
        '"icmp slt", "icmp ult"',
        '"icmp slt", "icmp slt"',
    ),
    "the last of equal positions wins": (
        "_kernels/monoids.py",
        "(right[-1] < left[-1])",
        "(right[-1] > left[-1])",
    ),
}


def caught(file, old, new):
    """The first seed that fails at this machine's best level, or None."""
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(SOURCE, Path(folder, "tenfold")) / file
        path.write_text(path.read_text().replace(old, new))
        command = [sys.executable, "-m", "tests.fuzzers.tensors.fuzz", "0", str(MOST_SEEDS), "--stop"]
        with subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": folder},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as child:
            seed = next((found[1] for line in child.stderr if (found := re.match(r"Case\(seed=(\d+)", line))), None)
    return seed


if __name__ == "__main__":
    seeds = {}
    for name, bug in BUGS.items():
        seeds[name] = caught(*bug)
        print(f"{name}: {'missed' if seeds[name] is None else f'caught by seed {seeds[name]}'}", flush=True)
    sys.exit(None in seeds.values())
