"""Gradients beside JAX's and PyTorch's: `python -m benchmarks.gradients`. It prints Markdown.

It needs the `peers` extra. Each engine has a process of its own, with an empty cache.
JAX compiles at its first call, and tenfold at its second.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import time
from typing import Any

import numpy as np

from benchmarks.processes import in_process, merge
from benchmarks.workloads import gradients

ENGINES = ("tenfold", "jax.jit", "torch")


def prepared(engine: str, loss: Any, parameters: list[Any], others: list[Any]) -> Any:
    """A function of no arguments that gives the gradients. The arrays are already in the engine's own form."""
    if engine == "tenfold":
        import tenfold as ten

        return functools.partial(ten.grad(loss, 1), np, parameters, *others)
    if engine == "jax.jit":
        import jax

        compiled = jax.jit(
            jax.grad(functools.partial(gradients.wave_for_jax if loss is gradients.wave else loss, jax.numpy))
        )
        given = jax.block_until_ready(jax.device_put([parameters, *others]))
        return lambda: jax.block_until_ready(compiled(*given))
    import torch

    leaves, rest = [torch.tensor(x, requires_grad=True) for x in parameters], [*map(torch.tensor, others)]
    return lambda: torch.autograd.grad(loss(torch, leaves, *rest), leaves)


def run(engine: str, names: list[str]) -> dict[str, Any]:
    found = {}
    for name, (loss, parameters, *others) in gradients.jobs().items():
        if names and not any([each in name for each in names]):
            continue
        call, times, end = prepared(engine, loss, parameters, others), list[float](), 0.0
        while len(times) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
            end = time.perf_counter() + 1.5 if len(times) == 2 else end
        sizes = [str(np.linalg.norm(np.asarray(each))) for each in result]
        found[name] = {"first": times[0], "second": times[1], "warm": statistics.median(times[2:]), "sizes": sizes}
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gradients", description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the jobs' names")
    parser.add_argument("--rounds", type=int, default=2)
    options, results = parser.parse_args(), dict[str, Any]()
    for engine in ENGINES * options.rounds:
        results = merge(results, {engine: in_process("gradients.run", engine, options.names)})
    print("| Job | tenfold (ms) | jax.jit | torch | Over the better | First call (ms) | jax.jit | torch | Second |")
    print("| --- |" + " --: |" * 8)
    ratios = []
    for name in results["tenfold"]:
        ours, *theirs = rows = [results[engine][name] for engine in ENGINES]
        for other in theirs:
            np.testing.assert_allclose(*[np.array(x["sizes"], float) for x in (ours, other)], rtol=2e-3)
        ratios.append(min([x["warm"] for x in theirs]) / ours["warm"])
        warm, first = ([f"{x[key] * 1e3:,.{digits}f}" for x in rows] for key, digits in (("warm", 1), ("first", 0)))
        print(f"| {name} | {' | '.join(warm)} | {ratios[-1]:.2f} | {' | '.join(first)} | {ours['second'] * 1e3:,.0f} |")
    print(f"\nGeometric mean over the better: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
