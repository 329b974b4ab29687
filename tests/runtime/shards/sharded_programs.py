"""One small program for each kind of plan. The values are whole, so sums are exact in any order."""

import numpy as np

import tenfold as ten

TABLE = np.random.default_rng(0).integers(-50, 50, (1201, 97)).astype(float)
ROWS = np.random.default_rng(1).integers(-1201, 1201, 500)


def top(x, axis):
    if isinstance(x, ten.Tensor):
        return ten.top_k(x, 5, axis=axis)[1]
    return np.take(np.argsort(-x, axis, stable=True), range(5), axis)


def relaxed(x):
    x = x.copy()
    for _ in range(4):
        x[1:-1, 1:-1] = x[:-2, 1:-1] + x[2:, 1:-1] - x[1:-1, :-2] - x[1:-1, 2:]
    return x


def totals_by_label(x):
    totals = np.zeros((100, x.shape[1]), like=x)
    np.add.at(totals, (x[:, 0] + 50).astype(np.int64), x)
    return totals


def shortest(x):
    if isinstance(x, ten.Tensor):
        return ten.matmul(x.T, x, algebra=ten.algebra.MIN_PLUS)
    return (x[:, :, None] + x[:, None]).min(axis=0)


PROGRAMS = {
    "map": lambda x: np.where(x > 0, x * 2, x[0]),
    "stencil": relaxed,
    "roll and pad": lambda x: np.pad(np.roll(x, (5, -3), (0, 1)), 2, "edge"),
    "sum": lambda x: x.sum(),
    "columns": lambda x: x - x.max(axis=0),
    "rows": lambda x: x.sum(axis=1),
    "mean": lambda x: x.mean(axis=0),
    "argmax": lambda x: x.argmax(),
    "argmin of columns": lambda x: x.argmin(axis=0),
    "scan down": lambda x: np.cumsum(x, axis=0),
    "scan of all": lambda x: np.maximum.accumulate(np.cumsum(x)),
    "top of columns": lambda x: top(x, 0),
    "top of all": lambda x: top(x.ravel(), 0),
    "transpose": lambda x: x.T + 1,
    "reshape": lambda x: x.T.reshape(1201, 97) + x,
    "gather": lambda x: x[ROWS],
    "gather by data": lambda x: x[(x[:, 0] * 23).astype(np.int64)].sum(axis=1),
    "histogram": lambda x: np.bincount((x.ravel() + 50).astype(np.int64), minlength=100),
    "scatter": totals_by_label,
    "gram": lambda x: x.T @ x,
    "square": lambda x: (x[:300] @ x.T).max(axis=1),
    "min-plus": shortest,
    "sort of rows": lambda x: np.sort(x, axis=1),
}
