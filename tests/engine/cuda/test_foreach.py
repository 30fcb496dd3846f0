"""Optimizers and gradient clipping take one launch for many parameters."""

import math

import numpy as np
import pytest
from simulator.fixtures import gpu, simulated  # noqa: F401
from simulator.processor import traffic

import rushlight as rl
from rushlight import nn
from rushlight.engine.cuda import launch
from rushlight.engine.dispatch import foreach

pytestmark = pytest.mark.usefixtures("gpu")
SIZES = [1, 1023, 1024, 1025, 3, 17_000, 2048]


def data(*shape, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return rl.tensor(values, dtype=rl.float32, device="cuda")


def awkward():
    """Some can share a launch, some make one of their own kind, and some must go alone."""
    tensors = [*map(data, SIZES), data(), data(0), data(1500)[1:], data(40, 6)[:, ::2]]
    tensors += [data(2, 3, 4, 5).contiguous(memory_format=rl.channels_last), data(7).cpu()]
    return [*tensors, data(2100).bfloat16(), data(9).bfloat16()]


def stepped(tensors, make, steps=3):
    params = [each.requires_grad_() for each in tensors]
    optimizer = make(params)
    for step in range(steps):
        for at, param in enumerate(params):
            grad = rl.empty_like(param).copy_(data(*param.shape, seed=step + 1))
            param.grad = None if (step, at) == (1, 2) else grad  # so its count falls behind
        optimizer.step()
    states = [each for param in params for each in optimizer.state[param].values()]
    return [each.detach().cpu() for each in (*params, *states)]


@pytest.mark.parametrize(
    "make",
    [
        lambda params: rl.optim.SGD(params, 0.1, 0.9, nesterov=True, maximize=True),
        lambda params: rl.optim.AdamW(params, 0.1, amsgrad=True),
    ],
)
def test_a_shared_launch_gives_the_bits_of_separate_ones(make, monkeypatch):
    monkeypatch.setattr(launch, "MOST_BLOCKS", 5)  # so that a block takes several pieces
    together = stepped(awkward(), make)
    monkeypatch.setattr(foreach, "kind_of", lambda *specs: None)
    alone = stepped(awkward(), make)
    assert len(together) == len(alone) and all(map(rl.equal, together, alone))


def test_tied_parameters_each_get_their_update():
    memory = rl.zeros(3000, device="cuda")
    params = [nn.Parameter(each) for each in (memory[:2000], memory[1000:], memory[1000:])]
    for param in params:
        param.grad = rl.ones_like(param)
    rl.optim.SGD(params, 1).step()
    assert memory.tolist() == [-1] * 1000 + [-3] * 1000 + [-2] * 1000


def test_the_parameters_before_a_bad_one_are_updated():
    good, bad = (nn.Parameter(rl.zeros(3, device="cuda")) for _ in range(2))
    good.grad, bad.grad = rl.ones_like(good), rl.ones_like(bad)
    optimizer = rl.optim.Adam([good, bad], 1, eps=0)
    optimizer.state[bad].update(exp_avg=rl.zeros(4, device="cuda"))
    with pytest.raises(RuntimeError, match="can't be updated"):
        optimizer.step()
    assert good.tolist() == pytest.approx([-1] * 3) and optimizer.state[good]["step"] == 1
    assert bad.tolist() == [0] * 3 and (good._version, bad._version) == (1, 0)


def many(count):
    params = [nn.Parameter(rl.zeros(1 + at % 5, device="cuda")) for at in range(count)]
    for at, param in enumerate(params):
        param.grad = rl.full_like(param, at + 1)
    return params


def test_more_parameters_than_one_launch_holds():
    params = many(250)
    norm = math.sqrt(sum((1 + at % 5) * (at + 1) ** 2 for at in range(250)))
    assert nn.utils.clip_grad_norm_(params, norm / 2).item() == pytest.approx(norm)
    rl.optim.SGD(params, 2).step()
    for at, param in enumerate(params):
        assert param.tolist() == pytest.approx([-at - 1] * len(param))


@pytest.mark.usefixtures("simulated")
def test_launches_and_traffic():
    params = many(96)
    optimizer, size = rl.optim.AdamW(params), 4 * sum(map(len, params))
    optimizer.step()
    with traffic() as found:
        optimizer.step()
    assert (found.launches, found.loaded, found.stored) == (1, 4 * size, 3 * size)
    with traffic() as found:
        nn.utils.clip_grad_norm_(params, 1)
    assert found.launches == 5


@pytest.mark.parametrize("limit", [1.0, 1e9])
@pytest.mark.parametrize("kept", [slice(8), slice(-2, None), slice(12)])
def test_clipping(limit, kept):
    found = []
    for device in ("cpu", "cuda"):
        grads = [each.to(device) for each in [data(9000)[1:], *awkward()][kept]]
        params = [nn.Parameter(rl.zeros_like(each)) for each in grads]
        for param, grad in zip(params, grads, strict=True):
            param.grad = grad
        norm = nn.utils.clip_grad_norm_(params, limit)
        assert norm.device.type == device
        found.append([each.cpu() for each in (norm, *grads)])
    for wanted, ours in zip(*found, strict=True):
        assert ours.dtype == wanted.dtype
        np.testing.assert_allclose(ours.double(), wanted.double(), 2e-7)


def test_clipping_a_norm_that_is_not_finite():
    params = many(3)
    params[1].grad[0] = math.nan
    with pytest.raises(RuntimeError, match=r"non-finite \(nan\)"):
        nn.utils.clip_grad_norm_(params, 1, error_if_nonfinite=True)
    assert params[0].grad.tolist() == [1]
    assert nn.utils.clip_grad_norm_(params, 1).isnan() and params[0].grad.isnan().all()


def training(wrap):
    rl.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 9), nn.LayerNorm(9), nn.Linear(9, 2)).cuda()
    optimizer = rl.optim.AdamW(model.parameters(), 0.1)

    @wrap
    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()

    for number in range(6):
        optimizer.param_groups[0]["lr"] = 0.1 / (number + 1)
        step(data(5, 4, seed=number))
    return step, nn.utils.parameters_to_vector(model.parameters()).detach().cpu()


def test_a_compiled_step_replays_the_shared_launch():
    (_, eager), (step, compiled) = training(lambda step: step), training(rl.compile)
    np.testing.assert_allclose(compiled, eager, 1e-5, 1e-6)
    assert "replayed whole" in rl.compiler.explain(step), rl.compiler.explain(step)
