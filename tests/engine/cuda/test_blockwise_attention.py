"""Long attention that cuDNN leaves goes through blocks of queries, which here are made tiny."""

import math
import random

import numpy as np
import pytest
from simulator.fixtures import gpu  # noqa: F401

import rushlight as rl
from rushlight.core.plans import forget_plans
from rushlight.engine.ops.layers import blockwise_attention
from rushlight.utils.checkpoint import checkpoint

attend = rl.nn.functional.scaled_dot_product_attention
pytestmark = pytest.mark.usefixtures("gpu", "small_blocks")
ERRORS = {rl.float64: 1e-12, rl.float32: 1e-5, rl.bfloat16: 2**-8}  # of the largest value


@pytest.fixture(scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blockwise_attention, "_MOST_SCORES", 1)
        patch.setattr(blockwise_attention, "_FEWEST_QUERIES", 4)
        forget_plans()
        yield
    forget_plans()


def data(*shape, dtype=rl.float32, seed=0):
    return rl.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape)).to(dtype)


def with_gradients(program, tensors, rounded=rl.float32):
    leaves = [each.detach().requires_grad_(each.is_floating_point()) for each in tensors]
    result = program(*leaves)
    seed = data(*result.shape, dtype=rounded, seed=9).to(result)
    return [result, *rl.autograd.grad(result, [x for x in leaves if x.requires_grad], seed)]


def assert_near(ours, exact):
    for found, wanted in zip(ours, exact, strict=True):
        wanted = wanted.detach().cpu().double()
        assert found.shape == wanted.shape
        error = (found.detach().cpu().double() - wanted).abs().max()
        assert error <= ERRORS[found.dtype] * wanted.abs().max()


def check(program, *tensors):
    """Against float64 on the CPU."""
    dtype = tensors[0].dtype
    ours = with_gradients(program, [each.cuda() for each in tensors], dtype)
    wide = [each.double() if each.is_floating_point() else each for each in tensors]
    assert_near(ours, with_gradients(program, wide, dtype))
    return ours[0]


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_the_cpu(seed):
    draw, dtype = random.Random(seed), [*ERRORS][seed % 3]
    queries, keys = [(9, 9), (5, 11), (10, 3), (9, 2)][seed % 4]
    stacks = [[(2, 2)] * 3, [(4,), (2,), (2,)], [(1, 4), (1, 2), (1, 1)], [(2,), (), (3, 1)]][
        seed // 3
    ]
    sizes = (queries, 4), (keys, 4), (keys, 3)
    tensors = [data(*stacks[at], *sizes[at], dtype=dtype, seed=at) for at in range(3)]
    shape = [(queries, keys), (keys,), (stacks[0][-1], 1, keys), (queries, 1), None][seed % 5]
    if shape:
        mask = data(*shape, dtype=dtype, seed=3)
        is_bool = shape[-1] == 1 or draw.random() < 0.4
        tensors.append(mask > -0.5 if is_bool else mask.masked_fill(mask < -1.2, -math.inf))
    options = {"is_causal": seed % 4 < 3 and seed != 5, "enable_gqa": seed // 3 in (1, 2)}
    result = check(lambda *given: attend(*given, scale=0.7, **options), *tensors)
    assert result.dtype is dtype
    assert seed // 3 == 2 or "Efficient" in result.grad_fn.name()


@pytest.mark.parametrize("is_causal", [False, True])
def test_dropout(is_causal):
    """With the identity as values, the result is the weights, and shows which were kept."""
    q, k, v = (data(2, 3, 12, 12, seed=seed) for seed in range(3))
    operands = q.cuda(), k.cuda(), rl.eye(12).cuda()

    def dropped(*tensors):
        rl.manual_seed(0)
        return attend(*tensors, dropout_p=0.3, is_causal=is_causal)

    kept = dropped(*operands).cpu() != 0
    assert not rl.equal(kept, attend(*operands, None, 0.3, is_causal).cpu() != 0)
    seen = rl.ones_like(kept).tril() if is_causal else rl.ones_like(kept)
    assert abs(kept.sum() / seen.sum() - 0.7) < 0.06
    blocks = kept[..., 4:, :4].reshape(12, 16)
    assert len({tuple(each) for each in blocks.tolist()}) == 12  # no head or block repeats another
    assert not attend(*operands, dropout_p=1.0).any()

    def program(q, k, v):
        if q.is_cuda:
            return dropped(q, k, v)
        return (q @ k.mT / 12**0.5).masked_fill(~seen, -math.inf).softmax(-1) * kept / 0.7 @ v

    check(program, q, k, v)
    check(lambda *x: checkpoint(program, *x, use_reentrant=False), q, k, v)
    check(lambda *x: rl.autograd.grad(program(*x).sum(), x[0], create_graph=True)[0], q, k, v)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_other_devices_keep_their_kernels(device):
    x = data(1, 2, 6, 4).to(device).requires_grad_()
    assert "Flash" in attend(x, x, x).grad_fn.name()


def test_transforms():
    x = data(2, 6, 4)

    def squares(x):
        return attend(x, x, x, is_causal=True).square().sum((1, 2))

    for transform in (
        rl.func.jacrev(squares),
        lambda x: rl.func.jvp(squares, (x,), (x,))[1],
        rl.vmap(lambda x: attend(x, x, x)),
        lambda x: rl.autograd.functional.jacobian(squares, x, vectorize=True),
    ):
        assert_near([transform(x.cuda())], [transform(x.double())])


def test_a_backward_pass_under_autocast_computes_what_the_forward_one_did():
    x = data(1, 2, 6, 4, dtype=rl.bfloat16)
    with rl.autocast("cuda", rl.bfloat16):
        check(attend, x, 3 * x.flip(2), x)


def test_a_bool_mask_may_change_before_the_backward_pass():
    def program(x, mask):
        result = attend(x, x, x, mask := mask.clone())
        mask.logical_not_()
        return result

    check(program, data(1, 1, 6, 4), data(6, 6) > 0)


def test_memory_is_linear_in_the_length(monkeypatch):
    monkeypatch.setattr(blockwise_attention, "_FEWEST_QUERIES", 8)
    x = data(1, 1, 256, 2, dtype=rl.bfloat16).cuda().requires_grad_()
    mask = data(256, dtype=rl.bfloat16).cuda().expand(256, 256)
    rl.cuda.reset_peak_memory_stats()
    before = rl.cuda.memory_allocated()
    attend(x, x, x, mask, 0.1, True).sum().backward()
    assert rl.cuda.max_memory_allocated() - before < 256 * 256 * 2  # half of the scores


def test_a_compiled_step_drops_other_weights_each_time():
    def step(x):
        loss = attend(x, x, x, dropout_p=0.3, is_causal=True).square().sum()
        return loss, *rl.autograd.grad(loss, x)

    compiled, x = rl.compile(step, fullgraph=True), data(1, 2, 6, 4).cuda().requires_grad_()
    for seed in range(9):
        found = []
        for function in (compiled, step):
            rl.manual_seed(seed)
            found.append(function(x))
        assert_near(*found)
