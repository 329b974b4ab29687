"""A digit classifier in plain NumPy, trained with `ten.value_and_grad` and Adam.

The images are scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak, 1998). It needs the demo extra.
"""

from __future__ import annotations

import time
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import tenfold as ten

EPOCHS, BATCH, RATE = 30, 50, 3e-3


def scores(layers: list[dict[str, Any]], x: Any) -> Any:
    for layer in layers[:-1]:
        x = np.maximum(x @ layer["weights"] + layer["bias"], 0)
    return x @ layers[-1]["weights"] + layers[-1]["bias"]


def loss(layers: list[dict[str, Any]], x: Any, labels: Any) -> Any:
    shifted = scores(layers, x)
    shifted -= shifted.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(x)), labels])


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    order = random.permutation(len(images))
    images, (train, test) = images / 16, np.split(order, [1500])
    layers = [
        {"weights": random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)), "bias": np.zeros(outputs)}
        for inputs, outputs in ((64, 64), (64, 10))
    ]
    moments = [{name: np.zeros((2, *x.shape)) for name, x in layer.items()} for layer in layers]
    step, start = 0, time.perf_counter()
    for epoch in range(1, EPOCHS + 1):
        for batch in random.permutation(train).reshape(-1, BATCH):
            value, gradients = ten.value_and_grad(loss)(layers, images[batch], labels[batch])
            step += 1
            for layer, gradient, moment in zip(layers, gradients, moments, strict=True):
                for name, (mean, square) in moment.items():
                    mean += 0.1 * (gradient[name] - mean)
                    square += 0.001 * (gradient[name] ** 2 - square)
                    layer[name] -= RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        if epoch % 10 == 0:
            print(f"Epoch {epoch}: loss {value:.4f}")
    accuracy = np.mean(scores(layers, images[test]).argmax(axis=1) == labels[test])
    print(f"{accuracy:.1%} of {len(test)} unseen digits are right, after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
