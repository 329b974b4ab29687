"""Functions for `test_explain`, kept where pytest does not rewrite them."""

import numpy as np

calls = []


def square(x):
    return x * x


def accumulate(x, *, scale=1.0):
    total = 0.0
    for i, value in enumerate(x):
        total += square(value) * scale
        x[i] = total
        if i == 5:
            print(i)
    return total


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])


def simulate(size):
    calls.append(size)
    diffuse(np.linspace(0, 1, size), 1000)


def centre_and_count(values):
    squares = np.exp(values - values.mean()) ** 2
    count = 0
    for i in range(1000):
        count += squares[i] > 1
    return count


def after_a_sort(x):
    ordered = np.sort(x)
    return np.exp(ordered) + 1


def consume(items, generator):
    total = generator.random()
    for item in items:
        total += item
    return total


def generate(x):
    yield x


class Model:
    def __init__(self):
        self.x, self.steps = np.ones(1_000_000), 0

    def step(self, rate):
        self.steps += 1
        self.x *= np.exp(-rate * self.x)
