"""Random programs with views, writes, loops and branches. `TENFOLD_GRADIENT_PROGRAMS=5000` runs more."""

import os
import random
import runpy

import numpy as np
import pytest

import tenfold as ten
from tests.features.gradients.differences import check, random_like

SIZE = 4
VIEWS = [
    "{}",
    "{}.T",
    "{}[::-1]",
    "{}[:, ::-1].T",
    "{}.reshape(2, 8).T.reshape(4, 4)",
    "np.roll({}, 1, 0)",
    "{}[[1, 1, 3, 0]]",
]
PARTS = (
    ["[1:]", "[:-1]", "[:0:-1]", "[:, 1:].T", "[1:, ::-1]", "[[3, 0, 1]]"],
    ["[2]", "[:, 1]", ".T[-1, ::-1]", "[[0, 2, 2, 1], [3, 1, 1, 0]]"],
)
MAPS = [
    "np.sin({})",
    "np.tanh({})",
    "({} * 0.7)",
    "(np.cumsum({}, -1) / 3)",
    "({0} - {0}.mean())",
    "np.exp(-{} ** 2)",
    "np.sort({})",
]


def program(seed):
    draw, names, lines = random.Random(seed), ["a", "b"], []

    def value(part):
        terms = [draw.choice(MAPS).format(draw.choice(VIEWS).format(draw.choice(names)) + part()) for _ in range(2)]
        return draw.choice(
            ["{} + {}", "{} * {}", "{} / (2 + np.cos({}))", "np.logaddexp({}, {})", "{} - {}.sum(0) / 4"]
        ).format(*terms)

    for number in range(draw.randint(2, 6)):
        kind, parts = draw.random(), draw.choice(PARTS)
        if kind < 0.3:
            made = draw.choice(
                [value(str), "np.zeros((4, 4))", draw.choice(VIEWS[:4]).format(draw.choice(names)), "np.sin(a @ b)"]
            )
            lines.append(f"v{number} = {made}")
            names.append(f"v{number}")
            continue
        write = f"{draw.choice(names)}{draw.choice(parts)}[...]".replace("]][...]", "]]")
        head = draw.choice(["", "", "for _ in range(2): ", "if START[0, 0] < a.sum() * 0 + 9: ", "if len(b) > 9: "])
        lines.append(
            f"{head}{write} {draw.choice(['=', '+=', '*='])} np.tanh({value(lambda parts=parts: draw.choice(parts))})"
        )
    body = "".join(f"    {line}\n" for line in lines)
    return f"import numpy as np\nSTART = np.ones((1, 1))\ndef f(a, b):\n{body}    return {' + '.join(names)}\n"


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENFOLD_GRADIENT_PROGRAMS", 24))))
def test_a_random_program(seed, tmp_path):
    (file := tmp_path / "program.py").write_text(program(seed))
    a, b = (random_like(np.ones((SIZE, SIZE)), seed + k) for k in (100, 200))
    with ten.options(compile="always" if seed % 24 == 23 else "never"):
        check(runpy.run_path(str(file))["f"], a, b)
