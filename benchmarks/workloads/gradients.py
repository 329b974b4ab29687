"""Six losses to differentiate. `xp` is NumPy, or JAX's or PyTorch's functions under NumPy's names."""

from __future__ import annotations

from typing import Any

import numpy as np

RANDOM = np.random.default_rng(0)
WAVE_STEPS = 500


def normal(*shape: int, scale: float = 1) -> Any:
    return (scale * RANDOM.standard_normal(shape)).astype(np.float32)


def log_sum_exp(xp: Any, x: Any) -> Any:
    largest = xp.amax(x, axis=-1, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - largest), axis=-1, keepdims=True)) + largest


def logistic(xp: Any, parameters: Any, x: Any, signs: Any) -> Any:
    weights, bias = parameters
    return xp.mean(xp.log1p(xp.exp(-signs * (x @ weights + bias)))) + 1e-3 * xp.sum(weights**2)


def network(xp: Any, parameters: Any, x: Any, targets: Any) -> Any:
    for weights, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x = xp.tanh(x @ weights + bias)
    scores = x @ parameters[-2] + parameters[-1]
    return -xp.mean(xp.sum((scores - log_sum_exp(xp, scores)) * targets, axis=1))


def normalised(xp: Any, x: Any, gain: Any) -> Any:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return gain * centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5)


def transformer(xp: Any, parameters: Any, x: Any) -> Any:
    gain, to_queries, to_keys, to_values, mixing, later_gain, up, down = parameters
    batch, length, width = x.shape
    y = normalised(xp, x, gain)
    q, k, v = [xp.swapaxes((y @ w).reshape(batch, length, 4, -1), 1, 2) for w in (to_queries, to_keys, to_values)]
    scores = q @ xp.swapaxes(k, 2, 3) / (width // 4) ** 0.5
    weights = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
    heard = (weights / xp.sum(weights, axis=-1, keepdims=True)) @ v
    x = x + xp.swapaxes(heard, 1, 2).reshape(batch, length, width) @ mixing
    hidden = normalised(xp, x, later_gain) @ up
    hidden = 0.5 * hidden * (1 + xp.tanh(0.7978846 * (hidden + 0.044715 * hidden**3)))
    return xp.mean((x + hidden @ down) ** 2)


def mixture(xp: Any, parameters: Any, x: Any) -> Any:
    logits, means, log_scales = parameters
    scaled = (x[:, None, :] - means) * xp.exp(-log_scales)
    each = logits - log_sum_exp(xp, logits) - xp.sum(log_scales, axis=1) - 0.5 * xp.sum(scaled**2, axis=2)
    return -xp.mean(log_sum_exp(xp, each))


def particles(xp: Any, parameters: Any, others: Any) -> Any:
    (positions,) = parameters
    squares = xp.sum((positions[:, None, :] - positions[None, :, :]) ** 2, axis=2) + 1 - others
    sixth = 1 / squares**3
    return 2 * xp.sum(others * (sixth * sixth - sixth))


def laplacian(u: Any) -> Any:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def wave(xp: Any, parameters: Any, start: Any, observed: Any) -> Any:
    squares, before, now, misfit = parameters[0][1:-1, 1:-1] ** 2, start, start, 0
    for step in range(WAVE_STEPS):
        after = xp.zeros_like(now)
        after[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + squares * laplacian(now)
        before, now = now, after
        misfit = misfit + xp.sum((now[4] - observed[step]) ** 2)
    return misfit


def wave_for_jax(xp: Any, parameters: Any, start: Any, observed: Any) -> Any:
    """The same with a scan, since JAX takes minutes to compile the unrolled loop."""
    import jax

    squares = parameters[0][1:-1, 1:-1] ** 2

    def step(pair: Any, seen: Any) -> Any:
        before, now = pair
        after = xp.pad(2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + squares * laplacian(now), 1)
        return (now, after), xp.sum((after[4] - seen) ** 2)

    return jax.lax.scan(step, (start, start), observed)[1].sum()


def jobs() -> dict[str, tuple[Any, ...]]:
    """Each job's function, its parameters, and its other arguments."""
    layers = [x for pair in ((784, 256), (256, 256), (256, 10)) for x in (normal(*pair, scale=0.05), normal(pair[1]))]
    square, gain = [normal(256, 256, scale=0.06) for _ in range(4)], np.ones(256, np.float32)
    lattice = np.indices((12, 12, 12)).reshape(3, -1).T * 1.15
    pulse = np.exp(-((np.indices((256, 256)) - 60.0) ** 2).sum(0) / 30).astype(np.float32)
    return {
        "logistic regression": (
            logistic,
            [normal(100, scale=0.1), normal(1)],
            normal(100_000, 100),
            np.sign(normal(100_000)),
        ),
        "small network": (network, layers, normal(256, 784), np.eye(10, dtype=np.float32)[RANDOM.integers(0, 10, 256)]),
        "transformer block": (
            transformer,
            [gain, *square, gain + 0, normal(256, 1024, scale=0.06), normal(1024, 256, scale=0.03)],
            normal(8, 128, 256),
        ),
        "Gaussian mixture": (mixture, [normal(20), normal(20, 16), normal(20, 16, scale=0.1)], normal(20_000, 16)),
        "particle energy": (
            particles,
            [lattice.astype(np.float32, "C") + normal(1728, 3, scale=0.03)],
            1 - np.eye(1728, dtype=np.float32),
        ),
        "wave inversion": (wave, [0.5 + normal(256, 256, scale=0.01)], pulse, normal(WAVE_STEPS, 256, scale=0.01)),
    }
