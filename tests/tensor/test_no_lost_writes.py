"""Random programs of views, writes and reads, on tensors and under `fuse`, leave every variable as NumPy does."""

import re
import runpy

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tenfold as ten

# Each keeps a square matrix square, so that any variable suits any statement.
STATEMENTS = """
    a = b.T
    a = b[::-1]
    a = np.moveaxis(b, 0, 1)[:, ::-1]
    a = np.rot90(b)
    a = b.real
    a = np.squeeze(b[None])
    a = np.einsum("ij->ji", b)
    a = b.copy()
    a = np.ascontiguousarray(b + c) if type(b) is np.ndarray else b + c
    a = b.reshape(-1).reshape(n, n)
    a = b.ravel().reshape(n, n)
    a[i][j] = k
    a[i, j] += b[j, i]
    a[i:][:, j:] = b[: n - i, : n - j]
    for row in a[:3]: row -= k
    for place in range(12): a[i, place % n] = b[place % n, j] + place
    a.flat[i * n + j] = k
    a.flat[i :: n + 1] = b[0, :2].copy()
    a.ravel()[j::2] = k
    np.array_split(a, 2, axis=1)[1][...] = k
    np.add(b[i], c[:, j], out=a[j])
    np.negative(b, out=a, where=c > 0)
    np.cumsum(b[i] > 0, out=a[:, j])
    a -= b
    a[b > k] = j
    a[[i, j]] = b[[j, i]]
    a[i].sort()
    a[:, j].fill(k)
    np.copyto(a, b, where=c < k)
    np.fill_diagonal(a, b[i].copy())
    np.put(a, [i, j * n], [k, 1])
    np.add.at(a, (i, [j, j]), k)
    np.clip(a, -9, 9, out=a)
    a.view("uint64")[i] += 1
    seen.append(float(a.sum()))
    seen.append(a[i, j])
    seen.append(a[i] * 1)
    seen.append(np.array(a))
""".strip().split("\n    ")
STEPS = st.tuples(st.sampled_from(STATEMENTS), *[st.integers(0, 3)] * 3, *[st.integers(0, 4)] * 3)


def execute(steps, variables):
    seen, n = [], len(variables[0])
    for statement, a, b, c, i, j, k in steps:
        names = {"a": variables[a], "b": variables[b], "c": variables[c], "i": i, "j": j, "k": k}
        exec(statement, {"np": np, "n": n, "seen": seen}, names)
        variables[a] = names["a"]
    return [*seen, *variables]


def compare(edge, examples, run):
    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(st.lists(STEPS, min_size=8, max_size=20))
    def check(steps):
        ours, theirs = [list(np.random.default_rng(0).integers(-5, 6, (2, edge, edge))) for _ in range(2)]
        for actual, expected in zip(run(steps, ours), [*execute(steps, theirs * 2), *theirs], strict=True):
            np.testing.assert_array_equal(actual, expected)

    check()


@pytest.mark.parametrize(("edge", "mode", "examples"), [(5, "auto", 400), (5, "always", 25), (403, "auto", 25)])
def test_random_programs_on_tensors(edge, mode, examples):
    def run(steps, arrays):
        tensors = list(map(ten.asarray, arrays))
        return [*execute(steps, tensors * 2), *tensors]

    with ten.options(compile=mode):
        compare(edge, examples, run)


def test_random_programs_under_fuse(traced, tmp_path):
    def run(steps, arrays):
        lines = ["import numpy as np\ndef body(v0, v1, v2, v3, n, seen):"]
        for statement, a, b, c, i, j, k in steps:
            names = {"a": f"v{a}", "b": f"v{b}", "c": f"v{c}", "i": str(i), "j": str(j), "k": str(k)}
            lines.append(re.sub(r"\b[abcijk]\b", lambda match, names=names: names[match[0]], statement))
        path = tmp_path / f"program_{len(list(tmp_path.iterdir()))}.py"
        path.write_text("\n    ".join([*lines, "return [*seen, v0, v1, v2, v3]\n"]))
        return [*ten.fuse(runpy.run_path(str(path))["body"])(*arrays, *arrays, len(arrays[0]), []), *arrays]

    with ten.profile() as counts:
        compare(5, 25, run)
    assert counts.launches > 25
