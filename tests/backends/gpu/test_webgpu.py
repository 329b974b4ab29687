"""The limits of WebGPU's bindings and drivers. The bare device binds 8 pages of 1 MiB."""

import numpy as np
import pytest

import tenfold as ten
from tests.backends.gpu.devices_at_hand import assert_agrees, whole_numbers

LARGE = {
    "map": lambda x: (x[1:] - x[:-1]) > 0,
    "transpose": lambda x: x[:, :2051] + x[:, :2051].T,
    "concat": lambda x: np.roll(x, 5, axis=0),
    "sums": lambda x: (x.sum(), x.sum(axis=0), x.argmax()),
    "rows": lambda x: x - x.max(axis=1, keepdims=True),
    "scans": lambda x: (x.cumsum(), x.cumsum(axis=0)),
    "product": lambda x: x[:17, :2051] @ x[:, :33],
    "gather": lambda x: (x[:400] + 1)[np.arange(2051) * 7 % 400],
}


@pytest.mark.parametrize("name", LARGE)
def test_tensors_past_the_binding_limit(bare, name):
    assert_agrees(bare, LARGE[name], whole_numbers((2051, 2053)))


def test_a_scatter_past_the_binding_limit_keeps_its_order(bare):
    def assign(target, rows, values):
        target[rows] = values
        return target

    assert_agrees(bare, assign, whole_numbers((301, 2053)), np.arange(2051) * 7 % 299, whole_numbers((2051, 2053)))


def test_more_buffers_than_bindings(bare):
    arrays = [whole_numbers(300_007, "int16", seed) for seed in range(20)]
    profile = assert_agrees(bare, lambda *arrays: (sum(arrays), arrays[0] - arrays[1]), *arrays)
    assert profile.launches == 1


def test_a_table_that_cannot_be_bound_is_refused(bare):
    table = ten.asarray(whole_numbers(3_000_000), device=bare)
    with pytest.raises(ten.UnsupportedError, match="8 pages of 1,048,576 bytes"):
        table[np.arange(1000)].materialize()


def test_a_loop_that_the_driver_cuts_short_is_never_a_wrong_answer(wgpu):
    x = ten.ones(20_000_000, ten.int32, device=wgpu).materialize()
    with ten.options(reduction=ten.prims.Chained("rows")):
        total = x.sum(dtype=ten.int32)
    try:
        assert total == x.size
    except ten.UnsupportedError as error:
        assert "65,535 turns" in str(error)


def test_dlpack_goes_through_the_host(wgpu):
    x = ten.arange(3, device=wgpu)
    assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="to_device"):
        np.from_dlpack(x)
