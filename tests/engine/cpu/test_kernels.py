"""The CPU loops against NumPy, over sizes and strides that reach each of their variants."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import rushlight
from rushlight import from_numpy
from rushlight.engine.ops.linalg.matmul import linear

SIZES = [1, 2, 3, 7, 8, 17, 64, 67, 130, 1031]


def scattered(rng, shape, dtype):
    """Small whole numbers, whose sums are exact, in a random arrangement in memory."""
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    whole = rng.integers(0, 5, [shape[dim] * abs(steps[dim]) for dim in order]).astype(dtype)
    return whole.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


def random_shape(rng, most=300_000):
    while True:
        shape = tuple(rng.choice(SIZES, rng.integers(1, 5)))
        if np.prod(shape) <= most:
            return shape


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "float64"])
def test_pointwise_loops(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = random_shape(rng)
        a = scattered(rng, shape, dtype)
        b = scattered(rng, [size if rng.random() < 0.7 else 1 for size in shape], dtype)
        np.testing.assert_array_equal((from_numpy(a) * from_numpy(b)).numpy(), a * b)
        np.testing.assert_array_equal(from_numpy(a).contiguous().numpy(), a)
        wanted = a + b
        from_numpy(a).add_(from_numpy(b))
        np.testing.assert_array_equal(a, wanted)


@pytest.mark.parametrize("offset", [0, 1, 5])
def test_results_too_large_for_the_cache(offset):
    array = np.arange(9_000_011, dtype=np.float32)
    target = np.zeros(array.size + 16, np.float32)
    rushlight.neg(from_numpy(array), out=from_numpy(target[offset : offset + array.size]))
    np.testing.assert_array_equal(target[offset : offset + array.size], -array)
    np.testing.assert_array_equal((-from_numpy(array[offset:])).numpy(), -array[offset:])
    rows = array[: 64_000 * (127 + offset)].reshape(64_000, -1)
    np.testing.assert_array_equal((from_numpy(rows) - from_numpy(rows[0])).numpy(), rows - rows[0])
    assert not target[:offset].any() and not target[offset + array.size :].any()


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_reduction_loops(dtype):
    rng = np.random.default_rng(1)
    for _ in range(150):
        shape = random_shape(rng, 1_200_000)
        array = scattered(rng, shape, dtype)
        dims = tuple(
            int(dim) for dim in rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]
        )
        tensor = from_numpy(array)
        np.testing.assert_array_equal(tensor.sum(dims).numpy(), array.sum(dims, np.float64))
        np.testing.assert_array_equal(tensor.argmax(dims[0]).numpy(), array.argmax(dims[0]))
        assert tensor.argmin().item() == array.argmin()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_matmul_loops(dtype):
    rng = np.random.default_rng(2)
    for _ in range(120):
        rows, depth, columns = rng.choice([*SIZES[:-1], 400, 801], 3)
        batch = [(), (), (3,), (2, 1)][rng.integers(4)]
        a = scattered(rng, (*batch, rows, depth), dtype)
        b = scattered(rng, (*batch[rng.integers(3) :], depth, columns), dtype)
        np.testing.assert_array_equal((from_numpy(a) @ from_numpy(b)).numpy(), a.astype(float) @ b)
        weight, bias = scattered(rng, (columns, depth), dtype), scattered(rng, (columns,), dtype)
        product = linear(*map(from_numpy, (a, weight, bias)))
        np.testing.assert_array_equal(product.numpy(), a.astype(float) @ weight.T + bias)


@pytest.mark.parametrize("dtype", ["complex64", "complex128", "bfloat16"])
def test_matmul_loops_of_pairs(dtype):
    rng, own = np.random.default_rng(2), getattr(rushlight, dtype)

    def operand(*shape):
        values = scattered(rng, shape, dtype if own.is_complex else "float32")
        values -= 2 + 1j * rng.integers(-2, 3, shape) if own.is_complex else 2
        return values, from_numpy(values).to(own)

    small, deep = [(40, 3, 3, 3), (50, 4, 5, 1)], [(1, 1, 9001, 1), (1, 5, 30_000, 3)]
    others = [(1, 3, 70, 41), (1, 41, 70, 2), (2, 1, 301, 70), (1, 131, 601, 130), (1, 50, 8, 900)]
    for batch, rows, depth, columns in small + deep + 2 * others:
        sizes = (batch, rows, depth), (batch, depth, columns), (1, columns)
        (a, left), (b, right), (c, bias) = (operand(*each) for each in sizes)
        assert rushlight.equal(bias.baddbmm(left, right), from_numpy(a @ b + c).to(own))


@pytest.mark.parametrize("sizes", [(70, 70, 70), (3, 20_000, 4), (40, 30, 1), (400, 1, 400)])
def test_products_are_written_into_out(sizes):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 5, shape[::-1]).astype("f4").T for shape in (sizes[:2], sizes[1:]))
    wanted, out = a @ b, rushlight.full(sizes[::2], np.nan)
    assert rushlight.mm(from_numpy(a), from_numpy(b), out=out) is out and out._version == 1
    np.testing.assert_array_equal(out.numpy(), wanted)
    if len(set(sizes)) == 1:
        np.testing.assert_array_equal(rushlight.mm(out, from_numpy(b), out=out).numpy(), wanted @ b)


def test_results_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(3)
    a, b = (from_numpy(rng.standard_normal((700, 900))) for _ in range(2))
    before, results = rushlight.get_num_threads(), []
    try:
        for threads in (1, 2, 7):
            rushlight.set_num_threads(threads)
            made = a.sum(), a.sum(0), a.mean(1), a @ b.t(), a.float().t() @ b.float(), a * b
            results.append([each.numpy().tobytes() for each in made])
    finally:
        rushlight.set_num_threads(before)
    assert results[0] == results[1] == results[2]


@pytest.mark.skipif("RUSHLIGHT_ISA" in os.environ, reason="this is the run that the test starts")
def test_the_loops_with_the_target_held_to_avx2():
    from rushlight.engine.language import jit

    if "+avx512f" not in jit.host().features:
        pytest.skip("this processor has nothing wider than AVX2")
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-k", "not float64", __file__]
    run = subprocess.run(
        command, env=os.environ | {"RUSHLIGHT_ISA": "avx2"}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-3000:]


@pytest.mark.parametrize(("size", "groups", "stride"), [(2, 1, 1), (9, 2, 2), (9, 4, 3)])
@pytest.mark.parametrize("odd", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_reaches_only_its_own_results(size, groups, stride, odd):
    draw = np.random.default_rng(0).standard_normal
    source, weight, bias = draw((2, 4, size, size + 1)), draw((4, 8, 3, 3)), draw(8 * groups)
    weight[3, 1, 0, 2] = odd
    options = {"stride": stride, "padding": 1, "dilation": (1, 2), "groups": groups}
    exact = torch.conv_transpose2d(*map(torch.tensor, (source, weight, bias)), **options)
    for _ in range(2):  # the second call runs as a program
        ours = rushlight.conv_transpose2d(*map(rushlight.tensor, (source, weight, bias)), **options)
        np.testing.assert_allclose(ours.numpy(), exact.numpy(), atol=1e-12)
