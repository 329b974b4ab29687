"""Random loops over elements whose turns are independent, or nearly so, to try the pool and vectors.

python -m tests.fuzzers.loops.independent START COUNT
"""

import linecache
import math
import random
import sys

import numpy as np

import tenfold as ten
from tests.support import forcing, loop_oracle

DTYPES = ["f8"] * 6 + ["f4", "f4", "i8", "i4", "u1", "?"]
SPECIAL = [0.0, -0.0, np.nan, np.inf, 1e300, 1e-300, -1.0]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def index(self, names):
        return self.pick(["j"] * 8 + ["j - 1", "j + 1", "i", "0", "j // 2", "-j", *[x for x in names if x == "k"] * 4])

    def number(self, names, depth=2):
        if not depth or self.random.random() < 0.2:
            array = self.pick(["a"] * 6 + ["b"] * 4 + ["out"])
            element = f"{array}[{self.pick(['i', 'i', 'i - 1'])}, {self.index(names)}]"
            return self.pick([element] * 6 + [*names] * 2 + ["s", "0", "2", "0.5", "-1"])
        a, b = self.number(names, depth - 1), self.number(names, depth - 1)
        forms = [f"({a} {op} {b})" for op in "+-*+-*+*/"] + [f"abs({a})", f"-{a}", f"({a}) ** 2", f"max({a}, {b})"]
        forms += [f"math.sqrt(abs({a}))", f"float({a})", f"int({a})", f"np.sin({a})", f"helper({a}, {b})"]
        return self.pick([*forms, f"({a} if {self.test(names)} else {b})"])

    def test(self, names):
        signs = ["<", ">", "<=", "!="]
        first, second = (f"{self.number(names, 0)} {self.pick(signs)} {self.number(names, 0)}" for _ in "ab")
        return self.pick([first, first, f"{first} and {second}", f"{first} or not {second}", "j % 3"])

    def block(self, names, depth, jumps):
        lines, names = [], list(names)
        for _ in range(self.random.randint(1, 3)):
            kind, own = self.random.random(), [each for each in names if each in "xy"]
            if kind < 0.3:
                lines.append(f"{(name := self.pick('xy'))} = {self.pick(['0', '0.0', *[self.number(names)] * 2])}")
                names.append(name)
            elif kind < 0.5 and own:
                lines.append(f"{self.pick(own)} {self.pick('++-*')}= {self.number(names, 1)}")
            elif kind < 0.62 and depth:
                lines += [f"if {self.test(names)}:", *indent(self.block(names, depth - 1, jumps))]
                lines += ["else:", *indent(self.block(names, depth - 1, jumps))] if kind < 0.56 else []
            elif kind < 0.76 and depth and "k" not in names:
                body = self.block([*names, "k"], depth - 1, ["break", "continue"])
                lines += [f"for k in range({self.pick(['3', 'i', '2, 0, -1'])}):", *indent(body)]
            elif kind < 0.82:
                lines += [f"if {self.test(names)}:", f"    {self.pick(jumps)}"]
            else:
                lines.append(f"out[i, j] {self.pick(['=', '=', '+='])} {self.number(names)}")
        return lines + [f"out[i, j] += {name}" for name in "xy" if name in names and depth == 2]

    def source(self):
        body = [*self.block(["i", "j"], 2, ["continue"]), f"out[i, j] += {self.number(['j'], 1)}"]
        lines = [
            *[
                "def helper(u, v):",
                "    if u > v:",
                f"        return {self.pick(['u', '0', '1.5'])}",
                "    return u * v",
            ],
            *["def loop(a, b, out, s):", "    x = y = j = None", "    for i in range(len(out)):"],
            *[f"        for j in range({self.pick('01')}, out.shape[1] - 1):", *indent(indent(indent(body)))],
            f"    return {self.pick(['', '', 'j', 'x', 'i, y'])}",
        ]
        return "\n".join(lines) + "\n"


def indent(lines):
    return [f"    {line}" for line in lines]


def arguments(seed, call):
    pick, rng = random.Random(seed).choice, np.random.default_rng([seed, call])
    common, arrays = pick(DTYPES), []
    for _ in range(3):
        array = (rng.uniform(0.5, 9, (7, 45)) * rng.choice([1, 1, 1, 25])).astype(pick([common] * 3 + [pick(DTYPES)]))
        if array.dtype.kind == "f" and call == 1:
            with np.errstate(over="ignore"):
                array[rng.integers(7), rng.integers(45)] = rng.choice(SPECIAL)
        arrays.append(np.asarray(array, order=pick("CCCF")))
    arrays[1] = pick([arrays[1]] * 8 + [arrays[2], arrays[2][::-1]])
    return *arrays, pick([1.5, 3, np.float32(0.1), np.float64(2)])


def check(seed):
    source, name = Writer(seed).source(), f"<independent {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), names := {"np": np, "math": math, "__name__": "independent"})
    fused, mode = ten.fuse(names["loop"]), forcing.MODES[seed % 7 % 4 * (seed % 7 < 4)]
    for call in range(2):
        expected = loop_oracle.outcome(names["loop"], arguments(seed, call))
        with forcing.forced(mode, seed), ten.options(threads=1 + seed % 3):
            found = loop_oracle.outcome(fused, arguments(seed, call))
        try:
            loop_oracle.assert_same(found, expected)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}, call {call}: {error}\n{source}") from None


if __name__ == "__main__":
    for each in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        try:
            check(each)
        except AssertionError as failure:
            print(failure, flush=True)
