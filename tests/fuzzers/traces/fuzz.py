"""The trace fuzzer: `python -m tests.fuzzers.traces.fuzz FIRST LAST` runs those seeds, and shrinks failures.

A seed draws a program of whole-array statements, and the arguments of several calls. Values stay small and whole, or
are NaN or infinite, so that sums are exact in any order. A maximum may be either zero, so each divisor has 0 added.
"""

import contextlib
import random
import re
import sys

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.frontend import faults
from tenfold._features.fuse import choosing
from tests.fuzzers.templates import lines, report, table
from tests.support import forcing
from tests.support.fuse_oracle import STORAGE, TRACEABLE, check, module_of, numbers

# In a template, A is an array, P a place that holds one, E an expression, M a mask, N a number and I an index.
PLACES = ["a", "b", "c", "d", "e", "a", "b", "c", "state.u", "state.v", "table['u']", "rows[0]", "rows[-1]"]
VIEWS = "A.T | A[::-1] | A[:, ::-1] | A[...] | np.flip(A) | A.real | np.asarray(A) | A.reshape(n, n) | same(A)"
ARRAYS = """
    (E + E) | (E - E) | (E * N) | (N - E) | (E + A[I]) | (E * A[:, I, None] % 7) | (E % 5) | (-E) | abs(E)
    (E // (E + 0)) | np.floor(E / (E + 0))
    np.maximum(E, E) | np.minimum(E, N) | np.where(M, E, E) | np.where(M, N, E) | np.clip(E, -3, 4) | np.sign(E)
    np.floor(np.sqrt(E)) | (M * N) | (E * M) | np.fmax(E, E) | np.square(E % 4) | ((E % 4) ** 2)
    A.copy() | np.array(A) | E.astype(float) | E.astype(np.float32) | M.astype(np.int16) | np.ascontiguousarray(A)
    np.zeros_like(A) | np.ones((n, n)) | np.full_like(A, 3) | np.full((n, n), N) | np.zeros((n, n), int)
    np.roll(E, I, 0) | np.roll(E, 1) | E[k] | E[:, k] | np.take(E, k, 1) | E[k[:, None], k] | np.triu(E) | E.T
    np.concatenate([E[2:], E[:2]]) | np.pad(E[1:-1, 1:-1], 1) | A.ravel().reshape(n, n) | A.T.reshape(-1).reshape(n, n)
    (E - E.max(0)) | (E + E.min(1, keepdims=True)) | M.cumsum(1) | (E + M.sum(0)) | (M * 1.0 @ M) | (E + E.argmax(0))
    np.outer(A[I] > 0, k) | np.broadcast_to(A[I], (n, n)) | np.stack([E, E]).max(0) | np.diff(E, axis=0, prepend=0)
    shifted(E, N) | state.scaled(E) | state.doubled | state(E) | sum([E, E]) | (E if p > 1 else E) | bumped(A)
"""
MASKS = "(E > N) | (E <= E) | (E == E) | np.isfinite(E) | (~M) | (M & M) | (M ^ M) | m | m | m.T"
NUMBERS = """
    0 | 1 | 2 | -3 | 2.0 | p | q | p | q | state.n | table['n'] | (p + q) | np.float32(2) | True | len(rows)
    A[I, I] | E.max() | M.sum() | M.any() | A[I].min() | float(A[I, I]) | M[M].sum() | np.isnan(E[M]).sum()
"""
INDICES = "0 | 1 | -1 | 2 | p | p | k[0] | k[I] | (p - 1)"
STATEMENTS = """
    P = E | P = E | P = E | P = A | P, P = A, E | P += E | P -= E | P *= N | P //= E + 0 | P = P = E
    A[...] = E | A[I] = E[I] | A[:, I] = N | A[I, I] = N | A[1:] = E[:-1] | A[1:-1, 1:-1] += E[2:, :-2]
    A[::2] -= A[::-2] | A[I:] = E[I:] | A[I] += A[:, I] | A[I][:3] *= 2 | A.fill(N) | A.ravel()[::3] = N
    A[M] = N | A[m] = E[m] | A[m] += 1 | w = M; A[w] = A[w] * 2 - A[w] | w = M; A[w] = 6 // (A[w] + 0)
    m[...] = M | m = M | A[...] = A | np.copyto(A, A) | A[1:] = A[:-1] | d = a.copy(); b[...] = N; a[...] = d
    A[k] = E | A[k] += 1 | A[k, k] = N | A[:, k[:2]] = E[:, :2] | np.add.at(A, k, 1) | k = k[::-1] | k[I] = p
    np.divide(E, 0, out=A, where=M) | A[m] = A[m] + (E[m] > N) | A[...] = A[::-1, ::-1].T | A[I], A[I] = E[I], A[I]
    np.add(E, E, out=A) | np.fmin(E * 1.0, N, out=A, where=M) | np.negative(E, A) | np.copyto(A, E, where=M)
    np.maximum(A[I], A[I], out=A[I]) | np.clip(E, -2, 2, out=A) | np.max(E, axis=0, out=A[I]) | bumped(A)
    rows.append(E) | rows.append(rows.pop(0)) | rows[:] = [E, A] | log.append(N) | log.append(E) | log.append(A[I])
    state.n += 1 | table['n'] = p | p = (p + 1) % 3 | q = N | log.append(A is A) | log.append(E[M]) | E
    foreign(A) | print(N) | log.append(A.flags.c_contiguous) | state.step(E) | log.append(np.sort(E)[0])
"""
BLOCKS = """
    for t in range(3): | for p in range(3): | for t in range(p): | for e in rows[:2]: | if p > 0: | if M.any():
    if N > 0: | with np.errstate(all='ignore'): | with np.errstate(invalid='ignore'): | try:
    with np.errstate(divide='raise'): | for p in [0, 1, 2] * 11: | while len(log) < 3 and not log.append(p):
"""
GRAMMAR = table(view=VIEWS, E=ARRAYS, M=MASKS, N=NUMBERS, I=INDICES, statement=STATEMENTS, block=BLOCKS)

HELPERS = """
def same(x):
    return x

def shifted(x, by=1):
    y = x + by
    y[0] = y[-1]
    return y

def bumped(x):
    x[1:] += 1
    return x

foreign = eval("lambda x: x.__setitem__((0, 0), 4)")

class State:
    n = 1

    @property
    def doubled(self):
        return self.u * 2

    def scaled(self, x):
        return x * self.n

    def step(self, x):
        self.u, self.v = self.v - x, self.u

    def __call__(self, x):
        return x - self.v

def body(a, b, c, m, k, p, q, state, table, rows, log):
    n, d, e = len(a), a, b
"""


def expand(choose, template, depth):
    def part(match):
        letter = match[0]
        if letter == "P" or (letter in "AE" and (depth <= 0 or choose.random() < 0.6 - 0.3 * (letter == "E"))):
            return choose.choice(PLACES)
        options = GRAMMAR["view" if letter == "A" else letter]
        if depth <= 0:
            options = [each for each in options if not re.search(r"\b[AEMNI]\b", each)]
        return expand(choose, choose.choice(options), depth - 1)

    return re.sub(r"(?<![.\w])[APEMNI]\b", part, template)


def statements(choose, count, depth=2):
    """Each is a line, or a head with a list of statements."""
    return [
        (expand(choose, choose.choice(GRAMMAR["block"]), 1), statements(choose, choose.randint(1, 3), depth - 1))
        if depth and choose.random() < 0.15
        else expand(choose, choose.choice(GRAMMAR["statement"]), choose.choice([1, 1, 2, 3]))
        for _ in range(count)
    ]


def program_for(seed):
    choose = random.Random(seed)
    return [
        *statements(choose, choose.randint(2, 9)),
        f"return {', '.join(choose.sample('abcdem', choose.randint(1, 4)))}",
    ]


def is_large(seed):
    return seed % 8 == 0


def arguments_for(seed, call, module):
    """Values change at each call. Dtypes, strides and overlaps change at the last."""
    choose, edge, made = random.Random(seed * 2 + (call == 3)), 183 if is_large(seed) else 5 + seed % 3, []
    dtypes = choose.choice([["f8"], ["f8"], ["i8"], ["f8", "f4"], ["f8", "f8", "f4", "i8", "i4"]])
    storages = choose.choice([["row-major"], ["row-major", "fortran"], TRACEABLE])
    has_specials, overlaps = choose.random() < 0.3, choose.choice([0, 0, 0.3])
    for at in range(8):
        if made and choose.random() < overlaps:
            made.append(choose.choice([lambda x: x, lambda x: x[:], lambda x: x[::-1]])(choose.choice(made)))
            continue
        array = numbers(edge + 1, edge, dtype=choose.choice(dtypes), seed=seed + 8 * call + at)
        if has_specials and array.dtype.kind == "f":
            array[array > 7] = choose.choice([np.nan, np.inf, -np.inf, 0])
        made.append(STORAGE[choose.choice(storages)](array))
    a, b, c, u, v, w, *rows = [each[1:] if choose.random() < 0.5 else each[:-1] for each in made]
    if choose.random() < overlaps:
        b = a
    state = module.State()
    state.u, state.v = u, v
    m, k = numbers(edge, edge, seed=call) > 0, numbers(edge, dtype=int, seed=call) % edge
    return [a, b, c, m, k, (seed + call // 2) % 3, float(call - 1), state, {"u": w, "n": call}, rows, []]


def run(seed, program):
    """It raises if NumPy and `fuse` differ, and says whether a kernel ran."""
    module = module_of(HELPERS + "\n".join(lines(program)) + "\n")
    makers = [lambda call=call: arguments_for(seed, call, module) for call in range(4)]
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(faults, "IS_STRICT", True)
        patch.setattr(choosing, "LARGE", choosing.LARGE if is_large(seed) else 2 if seed % 3 else 20)
        forcing._skip_optimisation(patch)
        patch.setattr(choosing, "SECONDS_A_KERNEL", 2e-4)  # so that a trace which waits is due within a few calls
        stack.enter_context(ten.options(compile="auto" if seed % 16 == 0 else "always"))
        stack.enter_context(
            np.errstate(**[{}, {}, {}, {"all": "ignore"}, {"all": "raise", "under": "ignore"}][seed % 5])
        )
        filters = "error" if seed % 7 == 0 else "always"
        return check(module.body, *makers, fuses=False, raises=..., filters=filters).launches > 0


def failure(seed, program):
    try:
        run(seed, program)
    except Exception as error:
        return error
    return None


def fuzz(seeds):
    """The number of programs in which kernels ran, and a report of each failure."""
    fused, reports = 0, []
    for seed in seeds:
        try:
            fused += run(seed, program_for(seed))
        except Exception:
            reports.append(report(seed, program_for(seed), failure))
            print(reports[-1], end="\n\n", flush=True)
    return fused, reports


if __name__ == "__main__":
    count, failures = fuzz(range(int(sys.argv[1]), int(sys.argv[2])))
    print(f"kernels ran in {count} programs, and {len(failures)} failed")
    sys.exit(bool(failures))
