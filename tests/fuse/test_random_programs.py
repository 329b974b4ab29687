"""Random programs of views, copies, exports and writes give NumPy's results and aliasing."""

import random

import numpy as np
import pytest
from fuse_oracle import STORAGE, check, numbers, on_both_routes

import tenfold as ten

EDGE = 12
MAKERS = [
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: x[:, ::-1],
    lambda x: x.copy(),
    lambda x: x + 1,
    lambda x: x * 1 - x.max(),
    lambda x: np.asarray(x)[:],
    lambda x: x.__array__()[:],
]


def run_program(seed, *arguments):
    choose = random.Random(seed)
    values, seen = list(arguments), []
    for _ in range(25):
        x, y, start = choose.choice(values), choose.choice(values), choose.randrange(EDGE)
        match choose.randrange(9):
            case 0 | 1 | 2 | 3:
                values.append(choose.choice(MAKERS)(x))
            case 4:
                x[start:] = y[: EDGE - start]
            case 5:
                x -= y
            case 6:
                x[:, start] = start
            case 7:
                seen.append(float(x.sum()))
            case 8 if len(values) > 1:
                values.pop(choose.randrange(len(values)))
    return seen, [value * 1 for value in values], values


def arguments_for(seed):
    choose = random.Random(seed)
    first, second = (STORAGE[choose.choice(list(STORAGE)[:-1])](numbers(EDGE + 1, EDGE) + shift) for shift in (0, 1))
    return [seed, first[:-1], choose.choice([first, second, second])[1:]]


@on_both_routes
@pytest.mark.parametrize(("mode", "seeds"), [("never", range(400)), ("always", range(400, 420))])
def test_random_programs(mode, seeds, tensor_route):
    with ten.options(compile=mode):
        for seed in seeds:
            check(run_program, lambda seed=seed: arguments_for(seed))
