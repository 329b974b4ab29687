"""Where tensors live, what moves, and the errors that name a device."""

import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import tenfold as ten
from tests.backends.gpu.devices_at_hand import whole_numbers

F32 = ten.float32


def test_every_way_to_make_a_tensor(gpu):
    makers = [
        lambda **where: ten.asarray(whole_numbers(3), **where),
        lambda **where: ten.asarray(2.5, F32, **where),
        lambda **where: ten.array([[1, 2]], **where),
        lambda **where: ten.ones((2, 0), F32, **where),
        lambda **where: ten.full(3, 7, **where),
        lambda **where: ten.arange(1, 2, 0.25, F32, **where),
        lambda **where: ten.linspace(0, 1, 5, dtype=F32, **where),
        lambda **where: ten.eye(3, dtype=F32, **where),
        lambda **where: ten.zeros_like(np.ones(2, F32), **where),
        lambda **where: ten.fft.fftfreq(4, dtype=F32, **where),
    ]
    for make in makers:
        with ten.options(device=gpu):
            by_default = make()
        for made in (make(device=gpu), by_default):
            assert (made.device, made.tolist(), make().device) == (gpu, make().tolist(), "cpu")


def test_moving(gpu):
    x = ten.arange(6, dtype=F32).reshape(2, 3).T
    there = x.to_device(gpu)
    back = (there + 1).to_device("cpu")
    there[0] = 9
    assert (there.device, back.device, there.to_device(gpu) is there) == (gpu, "cpu", True)
    assert (x.tolist(), back.tolist()) == ([[0, 3], [1, 4], [2, 5]], [[1, 4], [2, 5], [3, 6]])
    assert ten.astype(ten.ones(2), F32, device=gpu).device == ten.asarray(ten.ones(2), F32, device=gpu).device == gpu
    assert ten.ones_like(there).device == there[0, 0].device == np.diag(there[0]).device == gpu
    assert pickle.loads(pickle.dumps(there)).tolist() == there.tolist()
    with pytest.raises(ValueError, match="needs a copy"):
        ten.asarray(np.ones(2, F32), device=gpu, copy=False)


@pytest.mark.parametrize("odd", [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x[::-1, ::2]])
def test_odd_arrays_upload_as_clean_ones(gpu, odd):
    array = odd(whole_numbers((5, 6)))
    assert (ten.asarray(array, device=gpu) + array).tolist() == (2 * array).tolist()


def test_views_share_memory_as_in_numpy(gpu):
    x = ten.ones(6, F32, device=gpu)
    assert [np.shares_memory(x[::2], other) for other in (x, x[1::2], x[2:3], x.copy())] == [True, False, True, False]


def test_the_listed_devices_open(gpu):
    listed = ten.devices()
    assert listed[0] == "cpu" and f"{gpu.partition(':')[0]}:0" in listed
    assert [ten.ones(1, F32, device=each).device for each in listed] == listed


def test_data_stays_on_the_device(gpu):
    x = ten.asarray(whole_numbers((67, 1031)), device=gpu)
    with ten.profile() as profile:
        for _ in range(3):
            x = (x - x.max() + x.mean(axis=0)).materialize()
            x[3] = 0
    assert profile.bytes_transferred <= 1024  # a software adapter reports on its loops
    with ten.profile() as profile:
        assert x.materialize()[3, :2].tolist() == [0, 0] and x[3, 5] == 0
    assert 0 < profile.bytes_transferred <= 1024


def test_a_known_graph_at_a_new_size_neither_plans_nor_compiles(gpu):
    def run(rows, columns, start, factor):
        x = ten.ones((rows, columns), F32, device=gpu).materialize()
        assert (x[start:] * factor).sum(axis=1).tolist() == [columns * factor] * (rows - start)

    run(40, 200, 1, 2.0)
    with ten.profile() as profile:
        run(51, 333, 2, 3.0)
    assert (profile.plans, profile.compilations) == (0, 0)


def test_updates_happen_in_place(gpu):
    x = ten.zeros(100_003, F32, device=gpu).materialize()
    with ten.profile() as profile:
        x[5:9] = 1
        x.materialize()
    assert profile.bytes_allocated < 1024 and x.sum() == 4


def test_numpy_steps_go_through_the_host(gpu):
    array = whole_numbers((5, 5)) + 20 * np.eye(5, dtype=F32)
    x = ten.asarray(array, device=gpu)
    with ten.profile() as profile:
        lazy, eager = (np.linalg.inv(x * 2) + 1).materialize(), np.unique(x)
    assert (lazy.device, eager.device) == (gpu, gpu)
    np.testing.assert_allclose(np.asarray(lazy), np.linalg.inv(array * 2) + 1, rtol=1e-5)
    assert eager.tolist() == np.unique(array).tolist()
    assert "inv (through the host)" in str(profile) and "unique (through the host)" in str(profile)


def test_explain_and_profile(gpu):
    y = ten.exp(ten.ones((40, 50), F32, device=gpu).materialize()).sum(axis=1)
    plan = ten.explain(y)
    assert (plan.device, len(plan.kernels), plan.output_bytes, y.is_materialized) == (gpu, 1, 160, False)
    assert f"Plan on {gpu}: 1 kernel" in str(plan)
    with ten.profile() as profile:
        y.materialize()
    assert profile.launches == 1 and sum([line.bytes_moved for line in profile.lines]) >= 8160


def test_one_plan_for_each_device(gpu):
    shared = ten.add(whole_numbers(5), 1)
    here, there = ten.materialize(shared + ten.ones(5, F32), shared + ten.ones(5, F32, device=gpu))
    assert (here.device, there.device) == ("cpu", gpu)
    assert here.tolist() == there.tolist() == (shared + 1).tolist()


def test_mixed_devices_raise_on_the_line(gpu):
    here, there = ten.ones(3, F32), ten.ones(3, F32, device=gpu)
    places = ten.asarray([0, 1])
    for mix in (
        lambda: here + there,
        lambda: there * here.sum(),
        lambda: there @ here,
        lambda: there[places],
        lambda: ten.concat([there, here]),
        lambda: here.__setitem__(slice(None), there),
        lambda: np.add(here, 1, out=there),
        lambda: np.convolve(here, there),
    ):
        with pytest.raises(ten.DeviceError, match=rf'different devices.*to_device\("{gpu}"\)'):
            mix()
    assert here.tolist() == there.tolist() == [1, 1, 1]


def test_a_missing_dtype_is_never_narrowed(bare):
    x = ten.ones(3, ten.int32, device=bare)
    for widen in (lambda: ten.ones(3, device=bare), lambda: ten.ones(3).to_device(bare), x.mean, lambda: x / 2):
        with pytest.raises(ten.DeviceError, match=f"{bare} has no float64. Ask for float32"):
            widen()
    assert "float64" not in ten.__array_namespace_info__().dtypes(device=bare)


def test_exhausted_memory_loses_nothing(gpu):
    x = ten.ones(1 << 20, F32, device=gpu).materialize()
    with pytest.raises(ten.OutOfMemory, match=f"4,398,046,511,104 bytes .* on {gpu}.*Reduce or slice"):
        (x[:, None] + x).materialize()
    assert x.sum() == 1 << 20


@pytest.mark.parametrize(
    ("setup", "name", "message"),
    [
        ("sys.modules['cuda'] = None", "cuda", 'pip install "tenfold[cuda]"'),
        ("sys.modules['wgpu'] = None", "wgpu", 'pip install "tenfold[wgpu]"'),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "cuda", "needs an NVIDIA GPU and driver"),
        ("import wgpu; wgpu.gpu.enumerate_adapters_sync = list", "wgpu", "Install the GPU's Vulkan"),
        ("", "gpu", 'Use "cpu", "cuda", "wgpu"'),
    ],
)
def test_what_is_missing_is_named(setup, name, message):
    pytest.importorskip({"cuda": "cuda.bindings", "wgpu": "wgpu", "gpu": "numpy"}[name])
    code = f"import os, sys\n{setup}\nimport tenfold as ten\nten.ones(1, device={name!r})"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "DeviceError" in error and message in error


def test_auto_never_takes_a_software_adapter(wgpu):
    from tenfold._backends.gpu.webgpu.device import adapters

    code = (
        "import sys; sys.modules['cuda'] = None; import tenfold as ten; print(ten.ones(1, 'f4', device='auto').device)"
    )
    is_software = adapters()[0].info["adapter_type"] == "CPU"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ("cpu" if is_software else wgpu)
    assert not is_software or sys.platform != "linux" or adapters()[0].info["backend_type"] == "Vulkan"


def test_auto_prefers_cuda(cuda):
    assert ten.ones(1, device="auto").device == cuda
    with pytest.raises(ten.DeviceError, match=r"'cuda:999' is not available. The devices are \[cpu, cuda:0"):
        ten.ones(1, device="cuda:999")


def test_threads_share_a_device(gpu):
    x, totals = ten.arange(1000, dtype=F32, device=gpu), {}
    threads = [threading.Thread(target=lambda n=n: totals.update({n: float((x * n).sum())})) for n in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert totals == {n: 499_500 * n for n in range(4)}


def test_ctrl_c_waits_for_an_update_in_place(gpu, monkeypatch):
    x = ten.ones(1000, F32, device=gpu).materialize()
    accelerator = x._place.accelerator
    submit = accelerator.submit
    x += 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(accelerator, "submit", lambda commands: (submit(commands), signal.raise_signal(signal.SIGINT)))
        x.materialize()
    assert x.sum() == 2000


def test_results_that_read_nothing_are_on_their_operands_device(gpu):
    def results(x):
        empty, whole = x[:0], x[0].astype("uint8")
        return [
            *(empty.sum(axis=0), empty.all(), empty.max(axis=0, initial=1), empty.T @ empty, np.einsum("ij->j", empty)),
            *(np.concatenate([empty, empty]), np.pad(empty, 1), np.bincount(whole[:0]), whole > -1, np.iscomplex(x)),
            *(np.linspace(x[0], x[1], 3), np.histogram(x, 3)[1], ten.skeleton(lambda a: a + 1)(empty)),
        ]

    array = whole_numbers((2, 3))
    for own, default in ((gpu, "cpu"), ("cpu", gpu)):
        with ten.options(device=default):
            for actual, wanted in zip(results(ten.asarray(array, device=own)), results(array), strict=True):
                assert actual.device == own and np.allclose(np.asarray(actual), wanted)


def test_float32_statistics_need_no_float64(bare):
    def results(x):
        return np.nanmean(x), np.nanstd(x, 0, ddof=1.0), x.mean(where=x > 0), np.histogram(x, 3, weights=x)[0]

    array = whole_numbers((5, 3))
    for actual, wanted in zip(results(ten.asarray(array, device=bare)), results(array), strict=True):
        assert (actual.device, actual.dtype) == (bare, F32) and np.allclose(np.asarray(actual), wanted)


def test_a_structured_tensor_goes_dense(gpu):
    array = np.diag(whole_numbers(100))
    tiled = ten.retile(ten.asarray(array, symmetry=ten.Symmetric(), sparsity="auto"), 16)
    for there in (tiled.to_device(gpu), ten.asarray(array, symmetry=ten.Symmetric(), device=gpu)):
        assert (there.device, there.physical.stored_tiles, (there + 1).tolist()) == (gpu, 1, (array + 1).tolist())
    with ten.options(device=gpu):
        assert (tiled @ tiled).device == "cpu" and (tiled @ tiled).tolist() == (array @ array).tolist()
