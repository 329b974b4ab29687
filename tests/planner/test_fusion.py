"""What the planner fuses, shares and stores."""

import numpy as np
import pytest

import tenfold as ten

pytestmark = pytest.mark.usefixtures("compiled")


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * x[0] + x[1]


def stencil(u):
    return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


ONE_KERNEL = {
    "softmax": softmax,
    "layer norm": layer_norm,
    "stencil": stencil,
    "rolled stencil": lambda u: np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u,
    "padded stencil": lambda u: stencil(np.pad(u, 1)),
    "through views": lambda x: (np.exp(x) + 1).T[::-2, 1:] * 2,
    "through a reshape": lambda x: (x * 2).reshape(-1) + 1,
    "concat": lambda x: np.concatenate([x * 2, np.sin(x)], axis=1) + 1,
    "stack": lambda x: np.stack([x + 1, np.flip(x)], axis=-1),
    "into and out of a reduction": lambda x: np.sqrt((x * x).sum(axis=1)) + 1,
    "row variance": lambda x: x.std(axis=1),
    "range of columns": lambda x: x.max(axis=0) - x.min(axis=0),
}


@pytest.mark.parametrize("shape", [(4, 5), (1001, 3), (301, 257)], ids=str)
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name, shape):
    x = normal(*shape)
    result = ONE_KERNEL[name](ten.asarray(x))
    plan = ten.explain(result)
    with ten.profile() as profile:
        np.testing.assert_allclose(result.numpy(), ONE_KERNEL[name](x), rtol=1e-12, atol=1e-13)
    assert (len(plan.kernels), len(plan.numpy_steps)) == (profile.launches, profile.numpy_steps) == (1, 0)


@pytest.mark.parametrize(("centres", "dimensions"), [(64, 16), (8, 3), (33, 100), (5, 40)])
def test_k_means_stores_only_the_labels(centres, dimensions):
    def assign(points, centres):
        differences = points[:, None, :] - centres[None, :, :]
        return differences, (differences * differences).sum(axis=-1).argmin(axis=1)

    arrays = normal(2001, dimensions), normal(centres, dimensions)
    differences, labels = assign(*map(ten.asarray, arrays))
    assert ten.explain(labels).peak_bytes == labels.nbytes
    with ten.profile() as profile:
        labels.materialize()
    assert (profile.launches, profile.bytes_allocated) == (1, labels.nbytes)
    assert not differences.is_materialized
    np.testing.assert_array_equal(labels.numpy(), assign(*arrays)[1])


def test_common_subexpressions_are_computed_once_and_dead_code_never():
    x = ten.asarray(normal(1001))
    unread = ten.sin(x)
    (kernel,) = ten.explain(ten.exp(x) * ten.exp(x)).kernels
    assert kernel.operations == ("exp", "multiply")
    assert not unread.is_materialized


def test_several_outputs_share_a_kernel():
    x = normal(301, 257)
    shared = ten.exp(ten.asarray(x))
    outputs = shared + 1, shared * 2, shared.sum(axis=1)
    with ten.profile() as profile:
        ten.materialize(*outputs)
    assert profile.launches == 1
    for output, expected in zip(outputs, (np.exp(x) + 1, np.exp(x) * 2, np.exp(x).sum(axis=1)), strict=True):
        np.testing.assert_allclose(output.numpy(), expected, rtol=1e-13)


def test_repeated_stencils_are_stored_and_reuse_two_buffers():
    expected = normal(201, 203)
    u = ten.asarray(expected)
    for _ in range(12):
        u, expected = (stencil(np.pad(each, 1)) for each in (u, expected))
    plan = ten.explain(u)
    assert 6 <= len(plan.kernels) <= 12
    assert plan.peak_bytes <= u.nbytes + 2 * np.pad(expected, 1).nbytes
    np.testing.assert_array_equal(u.numpy(), expected)


def test_an_update_of_a_dead_value_allocates_nothing():
    x = ten.asarray(normal(100_001))
    with ten.profile() as profile:
        x[10:20] = 1
        x *= 2
        x.materialize()
    assert profile.bytes_allocated == 0
    assert x[10:20].tolist() == [2] * 10


def test_explaining_runs_and_compiles_nothing():
    x = ten.asarray(normal(53, 59))
    result = ten.sort(ten.tan(x) * 7, axis=0).sum(axis=1)
    with ten.profile() as profile:
        plan = ten.explain(result)
    assert (profile.launches, profile.numpy_steps, profile.compilations, profile.bytes_allocated) == (0, 0, 0, 0)
    assert (len(plan.kernels), len(plan.numpy_steps)) == (2, 1)
    assert not result.is_materialized
    assert all(words in str(plan) for words in ("tan, multiply", "a NumPy step reads it", "test_fusion.py:"))
    assert ten.explain(result.materialize()).kernels == []


def test_pairwise_forces_store_no_pairs():
    def forces(x):
        offsets = x[None] - x[:, None]
        return (offsets * (((offsets**2).sum(axis=2) + 0.1) ** -1.5)[:, :, None]).sum(axis=1)

    result = forces(ten.asarray(x := normal(301, 3)))
    assert ten.explain(result).buffer_sizes == (x.nbytes,)
    np.testing.assert_allclose(result, forces(x), atol=1e-10)


def test_padded_steps_store_each_state_once():
    def steps(u):
        for _ in range(3):
            u = u + stencil(np.pad(u, 1)) ** 2 / 9
        return u

    result = steps(ten.asarray(x := normal(301, 257)))
    assert len(ten.explain(result).kernels) == 3
    np.testing.assert_array_equal(result, steps(x))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(1, 17, 17), (1, 257, 65), (20, 33, 19), (2, 515, 131)], ids=str)
def test_transposed_operands(dtype, shape):
    def function(a, b):
        return np.where(b.real > 0, a.mT[:, ::-1], a.mT[..., ::-1]) + np.roll(a.mT, 1, 2)

    arrays = (normal(*shape) * 9).astype(dtype), (normal(shape[0], shape[2], shape[1]) * 7).astype(dtype)
    np.testing.assert_array_equal(function(*map(ten.asarray, arrays)), function(*arrays), strict=True)


def test_results_too_large_for_the_caches():
    x = normal(2051, 1027)
    for function in (lambda a: a[:, 3:] * 2, lambda a: np.exp(a * 0) + a, softmax):
        np.testing.assert_allclose(function(ten.asarray(x)), function(x), rtol=1e-13)
