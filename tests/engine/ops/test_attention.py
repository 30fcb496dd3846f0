"""Attention's kernels, against PyTorch and against the composed twin."""

import math

import numpy as np
import pytest
from support import agree

import rushlight

CASES = {
    "plain": {},
    "causal": {"is_causal": True},
    "causal with more keys": {"is_causal": True, "keys": 300, "queries": 37},
    "causal with few keys": {"is_causal": True, "keys": 5},
    "one head, split": {"batch": (1,), "queries": 300, "is_causal": True},
    "no batch": {"batch": (), "width": 3, "scale": -0.3},
    "wide": {"depth": 80, "width": 130, "queries": 9},
    "bool mask": {"mask": (70, 150), "kind": bool},
    "padding": {"mask": (2, 1, 1, 150), "kind": bool},
    "mask by query": {"mask": (3, 70, 1), "kind": bool},
    "learned mask": {"mask": (3, 70, 150), "kind": float},
    "learned key bias": {"mask": (1, 150), "kind": float},
    "dropout": {"dropout_p": 0.3, "mask": (70, 150), "kind": float},
    "causal dropout": {"dropout_p": 0.3, "is_causal": True},
    "all dropped": {"dropout_p": 1.0},
    "grouped": {"batch": (2, 6), "key_batch": (2, 2), "enable_gqa": True},
    "broadcast": {"batch": (2, 1, 3), "key_batch": (2, 1)},
    "one query": {"queries": 1, "depth": 40, "width": 150},
    "three queries": {"queries": 3, "mask": (3, 150), "kind": bool},
    "one grouped query": {"queries": 1, "batch": (6,), "key_batch": (3,), "enable_gqa": True},
    "one key": {"keys": 1, "mask": (70, 1), "kind": bool},
}


def attend(torch, function=None, dtype="float64", **options):
    """The result without a graph, the result with one, and the gradients."""
    rng = np.random.default_rng(0)
    sizes = {"batch": (2, 3), "queries": 70, "keys": 150, "depth": 20, "width": 20}
    batch, queries, keys, depth, width = (options.pop(*item) for item in sizes.items())
    key_batch, mask, kind = (
        options.pop("key_batch", batch),
        options.pop("mask", None),
        options.pop("kind", None),
    )
    drawn = getattr(torch, options.pop("drawn", dtype))

    def tensor(*shape):
        return torch.tensor(rng.normal(size=shape)).to(drawn).to(getattr(torch, dtype))

    inputs = [
        tensor(*batch, queries, depth),
        tensor(*key_batch, depth, keys).mT.contiguous(),
        tensor(*key_batch, keys, width + 2)[..., 1:-1],
    ]
    if mask:
        allowed = rng.random(mask) < 0.7
        allowed[..., 60:] &= mask[-2] == 3  # whole blocks are hidden
        allowed[..., 1:2, :] = False  # and a query sees nothing
        allowed = torch.tensor(allowed)
        inputs.append(allowed if kind is bool else tensor(*mask).masked_fill(~allowed, -math.inf))
    function = function or torch.nn.functional.scaled_dot_product_attention
    torch.manual_seed(0)
    plain = function(*inputs, **options)
    leaves = [each.requires_grad_() for each in inputs if each.is_floating_point()]
    result = function(*inputs, **options)
    return plain, result, torch.autograd.grad(result, leaves, tensor(*result.shape))


@pytest.mark.parametrize("case", CASES)
def test_kernels_agree_with_pytorch(case):
    assert agree(lambda torch: attend(torch, **CASES[case]), strides=False)


@pytest.mark.parametrize("case", ["causal dropout", "padding", "learned mask", "grouped"])
def test_kernels_agree_with_the_twin(case, drop_kernels):
    def run():
        plain, result, grads = attend(rushlight, dtype="float32", **CASES[case])
        return np.concatenate([each.detach().numpy().ravel() for each in (plain, result, *grads)])

    fused = run()
    drop_kernels()
    np.testing.assert_allclose(fused, run(), 1e-4, 1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(dtype):
    options = {"dtype": dtype, "queries": 2, "mask": (2, 150), "kind": float}
    assert agree(lambda torch: attend(torch, **options), strides=False)


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True, "queries": 71, "keys": 151, "depth": 34, "width": 34},
        {"mask": (2, 1, 1, 151), "kind": bool, "queries": 71, "keys": 151},
        {"batch": (2, 6), "key_batch": (2, 2), "enable_gqa": True, "queries": 71, "keys": 5},
        {"depth": 21, "width": 21},  # no whole pairs
    ],
    ids=["causal", "padding", "grouped", "odd"],
)
def test_bfloat16_is_as_accurate_as_in_pytorch(options):
    torch = pytest.importorskip("torch")

    def flat(library, dtype):
        plain, result, grads = attend(library, dtype=dtype, drawn="bfloat16", **options)
        assert {each.dtype for each in (result, *grads)} == {getattr(library, dtype)}
        return [each.detach().double().numpy() for each in (plain, result, *grads)]

    exact = flat(torch, "float64")
    found = flat(rushlight, "bfloat16"), flat(torch, "bfloat16")
    for ours, theirs, wanted in zip(*found, exact, strict=True):
        assert np.linalg.norm(ours - wanted) <= 1.1 * np.linalg.norm(theirs - wanted)


def test_bits_do_not_depend_on_threads():
    def run(threads):
        rushlight.set_num_threads(threads)
        _, result, grads = attend(rushlight, **CASES["one head, split"])
        return [each.tolist() for each in (result, *grads)]

    before = rushlight.get_num_threads()
    try:
        assert run(1) == run(3)
    finally:
        rushlight.set_num_threads(before)


@pytest.mark.parametrize("causal", [False, True])
def test_long_heads_whose_rows_lie_a_power_of_two_apart(causal):
    """Their keys are copied a block at a time, for several groups of queries."""

    def program(torch):
        wide = torch.tensor(np.random.default_rng(0).normal(size=(1, 1, 601, 256)))
        leaves = [wide[..., at : at + 20].requires_grad_() for at in (0, 20, 40)]
        query = leaves[0].expand(1, 33, -1, -1)[:, :, :530]  # too many heads to be cut into parts
        attend = torch.nn.functional.scaled_dot_product_attention
        result = attend(query, *leaves[1:], is_causal=causal, enable_gqa=True)
        return result, torch.autograd.grad(result, leaves, result.detach())

    assert agree(program, strides=False)


def test_result_is_laid_out_as_the_query():
    def program(torch):
        query, key, value = torch.arange(720.0).sin().view(2, 5, 3, 3, 8).permute(2, 0, 3, 1, 4)
        return torch.nn.functional.scaled_dot_product_attention(query, key, value)

    assert agree(program)


def test_extreme_scores():
    def program(torch):
        x = torch.arange(240.0).sin().view(2, 20, 6).requires_grad_()
        lowest = torch.zeros(20, 20).index_fill(0, torch.tensor(3), torch.finfo(torch.float32).min)
        attend = torch.nn.functional.scaled_dot_product_attention
        uniform = attend(x, x, x, lowest)
        poisoned = x.detach().index_fill(1, torch.tensor(2), math.nan)
        return (
            uniform,
            torch.autograd.grad(uniform.square().sum(), x),
            attend(x * 1e9, x, x),
            attend(poisoned, x, x),
        )

    assert agree(program, strides=False)


def test_meta_tensors_have_only_a_shape():
    x = rushlight.empty(2, 3, 5, 8, device="meta", requires_grad=True)
    result = rushlight.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    assert result.is_meta
    assert rushlight.autograd.grad(result, x, result)[0].shape == x.shape


def test_a_result_with_a_learned_mask_is_contiguous_and_writable():
    def program(torch):
        x = torch.arange(240.0).sin().view(2, 5, 3, 8).transpose(1, 2).requires_grad_()
        bias = torch.eye(5, requires_grad=True)
        result = torch.nn.functional.scaled_dot_product_attention(x, x, x, bias).mul_(2)
        return result, [each.contiguous() for each in torch.autograd.grad(result.sum(), (x, bias))]

    assert agree(program)
