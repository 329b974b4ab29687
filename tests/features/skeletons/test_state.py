"""Stateful code gives the same history with and without a skeleton."""

import collections
import copy
import dataclasses
import functools
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import tenfold as ten

pytestmark = pytest.mark.usefixtures("backend")


def compare(body, make, between=lambda state, step: None, look=vars, most_traces=5):
    histories = []
    for function in (body, skeleton := ten.skeleton(body)):
        state, history = make(), []
        for step in range(5):
            history.append(copy.deepcopy([function(state, np.full(2, step + 1.0)), look(state)]))
            between(state, step)
        histories.append(history)
    np.testing.assert_equal(*histories)
    assert skeleton.cache_info().misses <= most_traces


def momentum(s, g):
    s.state["v"] = s.state.get("v", 0) * 0.5 + g
    s.w -= s.state["v"]


def collecting(s, g):
    s.log.append(g.sum())


def clock(s, g):
    s.t += 0.25
    s.n = 0
    s.state["calls"] = s.state.get("calls", 0) + 1
    return g * s.state["calls"]


def forgetting(s, g):
    del s.n
    s.recent.append(g)
    return sum(s.recent)


@pytest.mark.parametrize(("body", "traces"), [(momentum, 2), (collecting, 1), (clock, 5), (forgetting, 3)])
def test_changes_to_attributes_and_containers(body, traces):
    def make():
        return SimpleNamespace(state={}, w=np.zeros(2), log=[], t=0.0, n=0, recent=collections.deque(maxlen=2))

    compare(body, make, lambda state, _: setattr(state, "n", 7), lambda s: {**vars(s), "recent": [*s.recent]}, traces)


class Layer:
    def __init__(self):
        self.w, self.parent = np.ones(2), None

    def forward(self, x):
        return x * self.w

    def __matmul__(self, x):
        return x * self.w

    def __call__(self, x):
        return x * (self.parent or self).w


class Chain:
    def __init__(self, *parts):
        self.parts = parts

    def __call__(self, x):
        return functools.reduce(lambda value, part: part(value), self.parts, x)


def forward_of(layer, x):
    return layer.forward(x)


def family():
    parent = Layer()
    parent.child = Layer()
    parent.child.parent = parent
    parent.deep = Chain(Chain(Chain(Chain(parent))))
    parent.bound, parent.partial = parent.forward, functools.partial(np.multiply, parent.w)
    parent.default = lambda x, w=parent.w: x * w
    return parent


@pytest.mark.parametrize(
    "body",
    [
        lambda s, x: forward_of(s, x),
        lambda s, x: s @ x,
        lambda s, x: s.child(x),
        lambda s, x: s.deep(x),
        lambda s, x: s.bound(x),
        lambda s, x: s.partial(x),
        lambda s, x: s.default(x),
        lambda s, x: x * getattr(s, "W".lower()),
    ],
)
def test_weights_are_read_afresh(body):
    compare(body, family, lambda s, _: s.w.__iadd__(1), lambda s: s.w, most_traces=1)


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    u: object
    v: object = 0


def test_objects_as_results_and_static_arguments():
    state, step = State(np.ones(1), np.ones(1)), ten.skeleton(lambda s: [State(dataclasses.replace(s, u=s.u + 1))])
    for value in (2.0, 3.0, 4.0):
        state.v[0] = value
        assert dataclasses.astuple(step(state)[0].u) == (2, value)
    scale = ten.skeleton(lambda x, c: x * c.u, static="c")
    assert [scale(np.arange(2), State(u)).dtype for u in (1, 1.0, 1)] == [int, float, int] and scale.cache_info().hits
    with pytest.raises(ten.TraceError, match="generator"):
        ten.skeleton(lambda x: (row for row in x))(np.ones(2))


def test_returning_self_does_not_keep_it():
    layer, chained = Layer(), ten.skeleton(lambda s: (s.w.__iadd__(1), s)[1])
    assert all(chained(layer) is layer for _ in range(3))
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("store", [np.asfortranarray, lambda a: np.repeat(a, 2, 0)[::2], lambda a: ten.asarray(a.T).T])
def test_reshapes_are_views_only_where_numpy_s_are(store):
    def body(a):
        a.T.reshape(-1)[:2] += 1
        a.ravel()[3] = 9

    expected, given = store(np.zeros((2, 3))), store(np.zeros((2, 3)))
    for _ in range(4):
        body(expected), ten.skeleton(body)(given)
    np.testing.assert_array_equal(given, expected)


def test_assignment_at_traced_indices():
    def body(a, i):
        a[i] -= 1
        np.add.at(a, i, 3)
        np.put(a, i[:1], 7)
        return np.bincount(i, minlength=4)

    skeleton, given, expected = ten.skeleton(body), np.zeros(4), np.zeros(4)
    for i in np.array([[0, 0], [3, 1], [2, 2], [1, 0]]):
        assert skeleton(given, i).tolist() == body(expected, i).tolist()
    for bad, error in [(4, IndexError), (-1, ValueError)]:
        for function, array in [(skeleton, given), (body, expected)]:
            with pytest.raises(error):
                function(array, np.array([0, bad]))
        assert given.tolist() == expected.tolist()


def test_scratch_memory_stays_near_the_peak(compiled):
    a = u = ten.slot(100_000)
    for _ in range(20):
        u = np.sort(u[1:] * 2) + 1
    skeleton = ten.Skeleton([a], u)
    with ten.profile() as counts:
        skeleton(np.ones(a.shape))
    assert counts.bytes_allocated - 21 * a.nbytes < 2 * skeleton.plan.peak_bytes
