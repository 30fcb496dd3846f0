"""Products large enough for the kernels of Linear layers, at the edges of their tiles and slabs."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.core import plans
from rushlight.nn import functional as F

# Rows, depth and columns. The rows fill each width of tile, and the depths take one slab or several.
LAYERS = [(7, 770, 301), (13, 258, 333), (31, 513, 131), (47, 260, 145), (79, 2110, 129)]
LAYERS += [(128, 4300, 140), (203, 530, 150), (530, 130, 810)]


def whole_numbers(dtype, *shapes):
    """Their sums are exact in any order."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, shape).astype(np.float64) for shape in shapes]
    return arrays, [rl.tensor(each).to(dtype) for each in arrays]


def assert_rounded(found, exact):
    assert found.equal(rl.tensor(exact).to(found.dtype))


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16], ids=str)
@pytest.mark.parametrize(("rows", "depth", "columns"), LAYERS)
def test_linear_and_its_gradients(rows, depth, columns, dtype):
    shapes = (rows, depth), (columns, depth), (columns,), (rows, columns)
    (x, weight, bias, grad), (*leaves, arriving) = whole_numbers(dtype, *shapes)
    assert_rounded(F.linear(*leaves[:2]), x @ weight.T)
    assert_rounded(rl.addmm(arriving, leaves[0], leaves[1].T), x @ weight.T + grad)
    result = F.linear(*(each.requires_grad_() for each in leaves))
    assert_rounded(result, x @ weight.T + bias)
    to_x, to_weight, _ = rl.autograd.grad(result, leaves, arriving)
    assert_rounded(to_x, grad @ weight)
    assert_rounded(to_weight, grad.T @ x)


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16], ids=str)
def test_what_lies_beside_an_operand_stays_out_of_a_product(dtype):
    (x, weight), tensors = whole_numbers(dtype, (2, 62, 300), (2, 133, 300))
    left, right = (F.pad(each, [1] * 4, value=np.nan)[:, 1:-1, 1:-1] for each in tensors)
    assert_rounded(left @ right.mT, x @ weight.swapaxes(1, 2))
    assert_rounded(left[:, :61].mT @ right[:, :61], x[:, :61].swapaxes(1, 2) @ weight[:, :61])


def test_few_rows_have_the_same_bits_in_slabs_of_any_length():
    """More threads take fewer rows each, and so deeper slabs."""
    rl.manual_seed(0)
    x, weight, before = rl.randn(128, 2500), rl.randn(150, 2500), rl.get_num_threads()
    found = []
    try:
        for threads in 1, 16:
            rl.set_num_threads(threads)
            plans.forget_plans()
            found.append(F.linear(x, weight))
    finally:
        rl.set_num_threads(before)
    assert found[0].equal(found[1])
