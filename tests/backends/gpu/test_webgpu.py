"""The limits of WebGPU's bindings and drivers. The bare device binds 8 pages of 1 MiB."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import devices
from tests.backends.gpu.devices_at_hand import BARE_LIMITS, assert_agrees, forget_kernels, whole_numbers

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


def test_every_feature_and_limit_has_a_name_that_wgpu_reports(wgpu):
    from wgpu.backends.wgpu_native._mappings import enum_int2str, enum_str2int

    from tenfold._backends.gpu.webgpu import device

    reported = set(enum_str2int["NativeFeature"])
    assert reported >= device._DOUBLES and reported & device._SUBGROUPS
    assert set(device._PREFERENCE) == set(enum_int2str["AdapterType"].values())
    assert {*device._LEAST_LIMITS, *BARE_LIMITS} <= set(device.adapters()[0].limits)


def test_subgroups_are_used_where_the_adapter_has_them(wgpu, monkeypatch):
    from tenfold._backends.gpu.webgpu import device, printer

    if not any([name.startswith("subgroup") for name in device.adapters()[0].features]):
        pytest.skip("the adapter has no subgroups")
    gpu, sources, source = devices.resolve(wgpu).accelerator, [], printer.source
    forget_kernels(gpu.device)
    monkeypatch.setattr(printer, "source", lambda *arguments: sources.append(source(*arguments)) or sources[-1])
    assert_agrees(wgpu, lambda x: (x.sum(1), x.argmax(1), (x > 2).all(1)), whole_numbers((5, 301)))
    assert "subgroupShuffleXor" in "".join(sources)
    for fault in ("own, 3u", "no such name"):  # lanes in another order, and a driver that refuses the shader
        with monkeypatch.context() as patch:
            patch.setattr(device, "_SHUFFLE_PROBE", device._SHUFFLE_PROBE.replace("own, 1u", fault))
            assert not gpu._shuffles_neighbours()


@pytest.mark.parametrize(("threads", "message"), [(128, "lacks limits"), (256, "cannot be opened")])
def test_auto_goes_on_past_an_adapter_that_cannot_be_used(wgpu, monkeypatch, threads, message):
    from tenfold._backends.gpu.webgpu import device

    def refuse(**_):
        raise RuntimeError("Request device failed")

    limits = device.adapters()[0].limits | {"max-compute-invocations-per-workgroup": threads}
    adapter = SimpleNamespace(
        limits=limits, info={"adapter_type": "DiscreteGPU"}, summary="A GPU", features=(), request_device_sync=refuse
    )
    monkeypatch.setattr(device, "adapters", lambda: [adapter])
    monkeypatch.setattr(devices, "_known", {})
    monkeypatch.setattr(devices, "_DRIVERS", {"wgpu": device.__name__})
    assert devices.resolve("auto").device == "cpu"
    with pytest.raises(ten.DeviceError, match=message):
        devices.resolve("wgpu")


def test_booleans_are_reduced_as_integers(wgpu, monkeypatch):
    from tenfold._backends.gpu.webgpu import printer

    def reductions(x):
        return x.any(), x.all(0), x.argmax(1), np.maximum.accumulate(x, 1), x.any(1).all()

    sources, source = [], printer.source
    forget_kernels(wgpu)
    monkeypatch.setattr(printer, "source", lambda *arguments: sources.append(source(*arguments)) or sources[-1])
    for shape in ((5, 301), (3, 70_001)):
        assert_agrees(wgpu, reductions, np.random.default_rng(0).random(shape) < 2 / shape[1])
    assert sources and not re.search(r"var \w+: bool|array<bool", "".join(sources))


def test_a_large_buffer_is_reused(wgpu, monkeypatch):
    from tenfold._backends.gpu.webgpu import device

    monkeypatch.setattr(device, "_MOST_IDLE_BYTES", 1000)
    gpu = devices.resolve(wgpu).accelerator
    buffer = gpu.allocate(1 << 20).buffer
    gpu.synchronize()
    assert gpu.allocate(1 << 20).buffer is buffer
