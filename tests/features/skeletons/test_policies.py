"""Which traces a skeleton keeps, and which it evicts."""

import threading

import numpy as np
import pytest

import tenfold as ten

pytestmark = pytest.mark.usefixtures("backend")

SCALE = 2.0


class Fifo(ten.EvictionPolicy):
    def __init__(self):
        self.keys = []

    def added(self, key):
        self.keys.append(key)
        return self.keys[:-2]

    def removed(self, key):
        self.keys.remove(key)


@pytest.mark.parametrize(("policy", "kept"), [(lambda: ten.LRU(2), [1, 3]), (Fifo, [2, 3]), (ten.Unbounded, [1, 2, 3])])
def test_policies(policy, kept):
    skeleton = ten.DynamicSkeleton(lambda x: x + 1, cache=policy())
    for length in (1, 2, 1, 3):
        skeleton.run(np.ones(length))
    assert [length for length in (1, 2, 3) if skeleton.contains(np.ones(length))] == kept
    assert skeleton.cache_info() == (1, 3, len(kept))
    assert skeleton.remove(np.ones(3)) and not skeleton.remove(np.ones(3))
    skeleton.run(np.ones(3))
    assert skeleton.cache_info().misses == 4


def test_many_threads_with_evictions():
    skeleton, wrong = ten.DynamicSkeleton(lambda x, c: (x * c).sum() + SCALE, ten.LRU(2)), []

    def work(number):
        for step in range(60):
            length = 20 + step // 10 % 3
            wrong.extend([number] * int(skeleton(np.ones(length), float(number)) != length * number + 2))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert wrong == [] and sum(skeleton.cache_info()[:2]) == 240
