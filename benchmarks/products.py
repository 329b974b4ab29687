"""Matrix products beside NumPy's BLAS: `python -m benchmarks.products`. It prints a Markdown table.

Each engine has processes of its own, since BLAS's threads keep spinning after a call. tenfold's time is that of
`np.asarray(a @ b)` on tensors, so it includes recording the product and finding its plan.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import timeit

import numpy as np

from benchmarks.checks import check

# Batch, rows, depth, columns, and which operands are stored transposed. With "s" they are one array.
SQUARES = [((), edge, edge, edge, "") for edge in (256, 384, 512, 768, 1024, 1536, 2048)]
OTHERS = [
    ((), 511, 513, 515, ""),
    ((), 777, 333, 999, ""),
    ((), 1001, 1003, 1005, ""),
    ((), 1500, 97, 1300, ""),
    ((), 100_000, 64, 64, ""),
    ((), 200_000, 30, 5, ""),
    ((), 64, 1024, 8192, ""),
    ((), 8, 2048, 2048, ""),
    ((), 8, 30_000, 2000, ""),
    ((), 3, 768, 50_000, "b"),
    ((), 2000, 1000, 10, ""),
    ((), 4096, 4096, 16, ""),
    ((), 2000, 16, 2000, ""),
    ((), 4096, 4096, 1, ""),
    ((), 1, 4096, 4096, ""),
    ((), 1000, 1000, 1000, "a"),
    ((), 1000, 1000, 1000, "b"),
    ((), 700, 900, 800, "ab"),
    ((), 1000, 1000, 1000, "bs"),
    ((), 500, 5000, 500, "as"),
    ((), 48, 200_000, 48, "a"),
    ((12,), 256, 64, 256, "b"),
    ((64,), 128, 128, 128, ""),
    ((4000,), 16, 16, 16, ""),
    ((100_000,), 3, 3, 3, ""),
]
CASES = [(dtype, case) for case in SQUARES + OTHERS for dtype in ("float32", "float64")]


def least_time(engine: str, dtype: str, case: tuple, seconds: float) -> float:
    batch, rows, depth, columns, transposed = case
    array = None
    random, operands, expected = np.random.default_rng(0), [], []
    for name, shape in (("a", (rows, depth)), ("b", (depth, columns))):
        if array is None or "s" not in transposed:
            stored = random.standard_normal((*batch, *shape[:: -1 if name in transposed else 1]), dtype)
            array = sys.modules["tenfold"].asarray(stored, copy=False) if engine == "tenfold" else stored
        operands.append(array.mT if name in transposed else array)
        expected.append(stored.mT if name in transposed else stored)

    def call() -> np.ndarray:
        return np.asarray(operands[0] @ operands[1])

    # einsum does not call BLAS, and a few rows are enough for it.
    check(
        call()[..., -3:, :],
        np.einsum("...ij,...jk", expected[0][..., -3:, :], expected[1], dtype=float).astype(dtype),
        1e-5,
    )
    return min(timeit.repeat(call, number=1, repeat=max(3, int(seconds / timeit.timeit(call, number=1)))))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.products", description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="processes for an engine (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.15, help="on a product in a round (default: %(default)s)")
    parser.add_argument("--avx2", action="store_true", help="keep both engines to AVX2")
    parser.add_argument("--engine", choices=("numpy", "tenfold"), help="time only this, and print JSON")
    options = parser.parse_args()
    if options.engine:
        __import__(options.engine)
        print(json.dumps([least_time(options.engine, *case, options.seconds) for case in CASES]))
        return
    from benchmarks.processes import KEEP_HEAP, UNSET

    times: dict[str, list] = {"numpy": [], "tenfold": []}
    for _ in range(options.rounds):
        for engine, rounds in times.items():
            environment = {name: value for name, value in os.environ.items() if name not in UNSET}
            environment.update(KEEP_HEAP if engine == "numpy" else {})
            environment.update({"TENFOLD_CPU": "x86-64-v3", "OPENBLAS_CORETYPE": "Haswell"} if options.avx2 else {})
            command = [
                sys.executable,
                "-m",
                "benchmarks.products",
                "--engine",
                engine,
                "--seconds",
                str(options.seconds),
            ]
            rounds.append(json.loads(subprocess.check_output(command, env=environment)))
    theirs, ours = (np.min(rounds, axis=0).reshape(-1, 2) * 1e3 for rounds in times.values())
    print("| Shapes | float32 NumPy (ms) | tenfold | float64 NumPy (ms) | tenfold |\n| --- | --: | --: | --: | --: |")
    for (batch, rows, depth, columns, transposed), blas, own in zip(SQUARES + OTHERS, theirs, ours, strict=True):
        left, right = f"{rows} x {depth}{'ᵀ' * ('a' in transposed)}", f"{depth} x {columns}{'ᵀ' * ('b' in transposed)}"
        right += ", the same array" * ("s" in transposed)
        cells = [f"{first:.3g} | {second:.3g} ({first / second:.2f}x)" for first, second in zip(blas, own, strict=True)]
        print(f"| {''.join([f'{count} of ' for count in batch])}{left} by {right} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
