"""Softmax, norms and sums on a GPU: their values in each layout of threads, and their traffic."""

import math

import numpy as np
import pytest
from simulator.fixtures import gpu, simulated  # noqa: F401
from simulator.processor import traffic

import rushlight as rl
from rushlight import nn
from rushlight.engine.cuda import launch

pytestmark = pytest.mark.usefixtures("gpu")
F = nn.functional


def data(*shape, dtype=rl.float32, seed=0):
    return rl.tensor(np.random.default_rng(seed).standard_normal(shape)).to(dtype)


def shifted(tensor):
    """The same values and strides, at an address that wide accesses can't use."""
    room = tensor.new_empty(tensor.numel() + 1)
    return room.as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor)


def differentiated(program, *tensors, place=lambda tensor: tensor):
    leaves = [place(each).detach().requires_grad_() for each in tensors]
    result = program(*leaves)
    seed = data(*result.shape, seed=1).bfloat16()  # which every dtype holds exactly
    return result, *rl.autograd.grad(result, leaves, place(rl.empty_like(result).copy_(seed)))


def assert_accurate(program, *tensors, roundings=4):
    """Against float64 on the CPU, relative to each result's largest element."""
    found = differentiated(program, *(each.cuda() for each in tensors))
    wanted = differentiated(program, *(each.double() for each in tensors))
    for ours, exact in zip(found, wanted, strict=True):
        eps = max(rl.finfo(ours.dtype).eps, 1e-14)
        limit = roundings * eps * exact.abs().nan_to_num(0, 0).max().item()
        np.testing.assert_allclose(ours.detach().cpu().double(), exact.detach(), 0, limit)


@pytest.fixture
def few_blocks(monkeypatch):
    monkeypatch.setattr(launch, "MOST_BLOCKS", 2)  # so that a block takes several items


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def rms_norm(x, weight):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


ROWS = [
    (2051, 12, rl.float32),  # several rows in a warp
    (85, 197, rl.float16),  # an odd length
    (23, 776, rl.bfloat16),
    (7, 2502, rl.float32),  # a block, with half-wide accesses
    (5, 4096, rl.float64),
    (3, 33_004, rl.float32),  # too long for registers
]


@pytest.mark.parametrize(("count", "length", "dtype"), ROWS)
def test_softmax(count, length, dtype, few_blocks):
    x = data(count, length, dtype=dtype)
    assert_accurate(lambda x: x.softmax(1), x)
    assert_accurate(lambda x: x.log_softmax(1), x, roundings=8)


@pytest.mark.parametrize("shape", [(3, 21, 50), (2, 300, 3), (1, 40, 4100)])
def test_softmax_across_rows(shape):
    assert_accurate(lambda x: x.softmax(1), data(*shape))


@pytest.mark.parametrize("length", [40, 40_000])
def test_softmax_of_extreme_rows(length):
    x = data(6, length)
    x[0, :-3], x[1], x[2, -1], x[3, 7] = -math.inf, -math.inf, math.nan, math.inf
    x[4], x[5] = rl.linspace(-3000, 3000, length), rl.finfo().min
    for function in (rl.softmax, rl.log_softmax):
        np.testing.assert_allclose(function(x.cuda(), 1).cpu(), function(x, 1), 1e-6, 1e-30)
    tail = rl.linspace(-120, 0, length)
    wanted = tail.double().softmax(0)
    np.testing.assert_allclose(tail.cuda().softmax(0).cpu(), wanted, 1e-6, 2e-45)


@pytest.mark.parametrize(("count", "length", "dtype"), ROWS)
def test_norms_of_rows(count, length, dtype, few_blocks):
    x, weight = data(count, length, dtype=dtype), data(length, dtype=dtype, seed=2)
    assert_accurate(layer_norm, x + 3, weight, weight.flip(0))
    assert_accurate(rms_norm, x, weight)


def test_a_large_mean_or_scale_costs_a_norm_no_accuracy():
    x = data(20, 1024)
    for each in (x + 1e5, x * 1e25):
        assert_accurate(lambda x: F.layer_norm(x, [1024]), each)
    assert_accurate(lambda x: F.batch_norm(x, None, None, training=True), x.view(20, 4, 256) + 1e5)
    assert not F.layer_norm(rl.full((20, 1000), 0.1, device="cuda"), [1000]).any()


def batch_norm(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, True)


def frozen_batch_norm(x, weight, bias):
    return F.batch_norm(x, bias.detach(), weight.detach().abs(), weight, bias)


def group_norm(x, weight, bias):
    return F.group_norm(x, 2, weight, bias)


def instance_norm(x, weight, bias):
    return F.instance_norm(x, None, None, weight, bias)


@pytest.mark.parametrize("layout", [rl.contiguous_format, rl.channels_last])
@pytest.mark.parametrize(
    ("norm", "shape", "dtype"),
    [
        (batch_norm, (3, 5, 3, 3), rl.float64),
        (batch_norm, (40, 4, 32, 32), rl.float32),
        (batch_norm, (9, 40, 7, 7), rl.bfloat16),
        (frozen_batch_norm, (6, 16, 14, 14), rl.float16),
        (group_norm, (2, 72, 12, 12), rl.float32),
        (group_norm, (1, 4, 260, 260), rl.float32),
        (instance_norm, (3, 5, 6, 7), rl.float32),
    ],
)
def test_norms_of_channels(norm, shape, dtype, layout, few_blocks):
    x = (data(*shape, dtype=dtype) + 2).contiguous(memory_format=layout)
    weight, bias = (
        data(shape[1], seed=seed).to(rl.promote_types(dtype, rl.float32)) for seed in (2, 3)
    )
    assert_accurate(norm, x, weight, bias)
    assert norm(x.cuda(), weight.cuda(), bias.cuda()).stride() == norm(x, weight, bias).stride()


def test_batch_norm_tracks_its_statistics_also_under_compile():
    x, found = data(30, 6) * 2 + 1, []
    for device, wrap in (("cpu", lambda f: f), ("cuda", lambda f: f), ("cuda", rl.compile)):
        layer, given = nn.BatchNorm1d(6).to(device), x.to(device)
        run = wrap(lambda x, layer=layer: layer(x).relu())
        with rl.no_grad():
            results = [run(given + step) for step in range(4)]
            layer.eval()
            results += [run(given + step) for step in range(4)]
        found.append(rl.stack([*rl.cat(results), layer.running_mean, layer.running_var]).cpu())
    for each in found[1:]:
        np.testing.assert_allclose(each, found[0], 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("shape", "dims", "dtype"),
    [
        ((300_000,), (0,), rl.float32),
        ((70_001,), (0,), rl.int8),
        ((2100, 1008), (0,), rl.float16),
        ((3, 6000, 5), (1,), rl.float32),
        ((20, 3, 1000), (0, 2), rl.float64),
        ((130, 130), (1,), rl.float32),
    ],
)
def test_sums_are_exact(shape, dims, dtype, few_blocks):
    x = (data(*shape) * 4).round().to(dtype)
    for function in (lambda x: x.sum(dims), lambda x: x.argmax(dims[-1])):
        assert function(x.cuda()).cpu().equal(function(x))


def test_cross_entropy_over_a_vocabulary(few_blocks):
    target = rl.tensor([0, 2999, -100, 1500])
    assert_accurate(
        lambda x: F.cross_entropy(x, target.to(x.device), label_smoothing=0.1), data(4, 3000)
    )


def test_results_are_the_same_at_any_alignment():
    x, weight = data(18, 1024).cuda(), data(1024, seed=2).cuda()
    cases = [
        (lambda x: x.softmax(1), x),
        (layer_norm, x, weight, weight),
        (batch_norm, x.view(18, 4, 256), weight[:4], weight[4:8]),
        (lambda x: x.sum(), x.double()),
    ]
    for program, *tensors in cases:
        usual, other = (
            differentiated(program, *tensors),
            differentiated(program, *tensors, place=shifted),
        )
        assert all(map(rl.equal, usual, other))


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize(("count", "length"), [(512, 64), (32, 1024), (4, 8192)])
def test_rows_are_read_once_and_widely(count, length):
    x, weight = data(count, length).cuda().requires_grad_(), data(length).cuda().requires_grad_()
    grad, size = rl.ones_like(x), 4 * x.numel()
    for program, launches in (
        (lambda: x.softmax(1), 1),
        (lambda: x.log_softmax(1), 1),
        (lambda: layer_norm(x, weight, weight), 2),
        (lambda: rms_norm(x, weight), 2),
    ):
        with traffic(x) as forward:
            result = program()
        # Each thread of a layer norm also reads its row's first element.
        assert forward.launches == 1 and size <= forward.watched <= size * 1.125
        assert forward.loaded + forward.stored > 14 * forward.accesses
        with traffic(grad) as backward:
            rl.autograd.grad(result, x, grad)
        assert (backward.launches, backward.watched) == (launches, size)


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize("layout", [rl.contiguous_format, rl.channels_last])
def test_batch_norm_reads_its_input_twice(layout):
    x = data(8, 16, 16, 16).cuda().contiguous(memory_format=layout).requires_grad_()
    weight, grad = data(16).cuda().requires_grad_(), rl.ones_like(x)
    with traffic(x) as forward:
        result = batch_norm(x, weight, None)
    with traffic(x) as backward:
        rl.autograd.grad(result, [x, weight], grad)
    for each in (forward, backward):
        assert each.launches == 3 and each.watched < 2.1 * 4 * x.numel()


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize("dims", [(0, 1), (0,)])
def test_a_large_sum_takes_two_launches_and_wide_accesses(dims):
    x = rl.empty(2048, 1024, device="cuda")
    with traffic() as found:
        x.sum(dims)
    assert found.launches == 2 and found.loaded + found.stored < 1.04 * 4 * x.numel()
    assert found.loaded > 15 * found.accesses
