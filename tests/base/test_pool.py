"""The pool of memory, to which finalisers give blocks back at any moment."""

import gc

import numpy as np
import pytest

from tenfold._base import buffers

BYTES = np.dtype(np.uint8)


@pytest.mark.parametrize(
    "use",
    [lambda: buffers.empty((1 << 20,), BYTES), lambda: buffers.trim(2_000_000)],
    ids=["taking and giving back", "trimming"],
)
def test_blocks_may_come_back_during_any_collection(use):
    thresholds, dying = gc.get_threshold(), []

    def collected(*_):
        del dying[-1:]

    for threshold in range(1, 40):
        dying += [buffers.empty((40_000,), BYTES) for _ in range(3 * buffers.MOST_IDLE_BLOCKS)]
        del dying[: buffers.MOST_IDLE_BLOCKS]
        pairs = [(number, dying) for number in range(3000)]  # only a tuple that is not recycled can start a collection
        gc.collect(0)
        gc.callbacks.append(collected)
        gc.set_threshold(threshold, 10**6, 10**6)
        try:
            use()
        finally:
            gc.set_threshold(*thresholds)
            gc.callbacks.remove(collected)
        pairs.clear()
        dying.clear()
        assert len(buffers._idle) <= buffers.MOST_IDLE_BLOCKS
