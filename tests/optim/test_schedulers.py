"""Schedulers and weight averages, step by step against PyTorch's."""

import copy
import warnings

import pytest
import torch
from support import agree, assert_same

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SINGLE = [
    "LambdaLR(o, [lambda e: 0.9**e, lambda e: 1 / (e + 1)], **k)",
    "MultiplicativeLR(o, lambda e: 0.9, **k)",
    "StepLR(o, 3, 0.5, **k)",
    "MultiStepLR(o, [0, 2, 6, 6], 0.5, **k)",
    "ConstantLR(o, 0.25, 6, **k)",
    "LinearLR(o, 0.2, 0.8, 7, **k)",
    "ExponentialLR(o, 0.8, **k)",
    "PolynomialLR(o, 9, 2.0, **k)",
    "CosineAnnealingLR(o, 4, 0.01, **k)",
    "CosineAnnealingWarmRestarts(o, 2, 2, 0.01, **k)",
    "CosineAnnealingWarmRestarts(o, 4, **k)",
    "CyclicLR(o, 0.01, [0.2, 0.3], 2, 3, 'triangular2', **k)",
    "CyclicLR(o, 0.01, 0.2, 3, mode='exp_range', gamma=0.9, cycle_momentum=False, **k)",
    "CyclicLR(o, 0.01, 0.2, 2, scale_fn=lambda x: 1 / x, **k)",
    "OneCycleLR(o, [0.5, 1.0], 20, **k)",
    "OneCycleLR(o, 0.5, None, 4, 5, anneal_strategy='linear', three_phase=True, **k)",
    "SWALR(o, 0.02, 7, **k)",
    "SWALR(o, [0.02, 0.3], 0, 'linear', **k)",
]
OTHERS = [
    "SequentialLR(o, [LinearLR(o, 0.1), CosineAnnealingLR(o, 5), ExponentialLR(o, 0.5)], [3, 9])",
    "SequentialLR(o, [ConstantLR(o), CosineAnnealingWarmRestarts(o, 3), StepLR(o, 2)], [2, 8])",
    "ChainedScheduler([ConstantLR(o), ExponentialLR(o, 0.9), CosineAnnealingLR(o, 6)])",
    "ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=[0.005, 0])",
    "ReduceLROnPlateau(o, 'max', 0.5, 0, 1.5, 'abs')",
]


def optimizer(t, kind="SGD"):
    groups = [{"params": [t.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.4)]
    return getattr(t.optim, kind)(groups)


def build(t, source, o, **k):
    return eval(
        source, vars(t.optim.lr_scheduler) | {"SWALR": t.optim.swa_utils.SWALR, "o": o, "k": k}
    )


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(value[key]) for key in sorted(value)}
    if isinstance(value, (list, tuple)):
        return [rounded(each) for each in value]
    return round(float(value), 12) + 0.0 if type(value) in (int, float) else value


def follow(scheduler, steps, start=0):
    seen = []
    for at in range(start, start + steps):
        seen.append(rounded([scheduler.state_dict(), scheduler.optimizer.state_dict()]))
        scheduler.step(*[abs(at - 3) % 5] * ("Plateau" in type(scheduler).__name__))
    return seen


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("source", SINGLE + OTHERS)
def test_every_step(source, kind):
    ours, theirs = (follow(build(t, source, optimizer(t, kind)), 18) for t in (rushlight, torch))
    assert ours == theirs


@pytest.mark.parametrize("source", SINGLE)
def test_resuming_and_jumping(source):
    def program(t):
        o = optimizer(t)
        follow(build(t, source, o), 5)
        resumed = build(t, source, o, last_epoch=5)
        seen = follow(resumed, 4)
        for epoch in (2, 13, 6.5 if "Restarts" in source else 0):
            resumed.step(epoch)
            seen += follow(resumed, 2)
        return seen

    assert program(rushlight) == program(torch)


@pytest.mark.parametrize("libraries", [(rushlight, torch), (torch, rushlight)])
@pytest.mark.parametrize("source", SINGLE + OTHERS)
def test_state_moves_between_libraries(source, libraries):
    saved, loaded = (build(t, source, optimizer(t)) for t in libraries)
    follow(saved, 5)
    loaded.optimizer.load_state_dict(saved.optimizer.state_dict())
    loaded.load_state_dict(copy.deepcopy(saved.state_dict()))
    assert follow(loaded, 8, 5) == follow(saved, 8, 5)


@pytest.mark.parametrize(
    "source",
    [
        "StepLR(None, 1)",
        "StepLR(o, 1, last_epoch=3)",
        "LambdaLR(o, [abs])",
        "LinearLR(o, 0)",
        "ConstantLR(o, 2)",
        "CosineAnnealingWarmRestarts(o, 1.5)",
        "CyclicLR(o, 0.1, 0.2, mode='square')",
        "OneCycleLR(o, 0.1)",
        "OneCycleLR(o, 0.1, 10).step(11)",
        "ReduceLROnPlateau(o, factor=1)",
        "SequentialLR(o, [StepLR(o, 1)], [1])",
        "ChainedScheduler([ReduceLROnPlateau(o)])",
    ],
)
def test_refusals(source):
    assert not agree(lambda t: build(t, source, optimizer(t)))


def test_a_subclass_fills_a_tensor_rate_without_warnings():
    class Halving(rushlight.optim.lr_scheduler._LRScheduler):
        def get_lr(self):
            return [base / 2**self.last_epoch for base in self.base_lrs]

    rate = rushlight.tensor(1.0)
    with warnings.catch_warnings(action="error"):
        scheduler = Halving(rushlight.optim.SGD([rushlight.zeros(1, requires_grad=True)], rate))
        scheduler.step()
        scheduler.step()
    assert rate.item() == scheduler.get_last_lr()[0].item() == 0.25


@pytest.mark.parametrize(
    "options",
    [
        "",
        "use_buffers=True",
        "avg_fn=get_ema_avg_fn(0.8), use_buffers=True",
        "multi_avg_fn=get_ema_multi_avg_fn(0.8), use_buffers=True",
        "multi_avg_fn=get_swa_multi_avg_fn()",
    ],
)
def test_averaged_model(options):
    def program(t):
        t.manual_seed(0)
        model, swa = t.nn.Sequential(t.nn.Linear(3, 2), t.nn.BatchNorm1d(2)), t.optim.swa_utils
        averaged = swa.AveragedModel(model, **eval(f"dict({options})", dict(vars(swa))))
        for _ in range(4):
            model[0].reset_parameters()
            model(t.randn(5, 3))
            averaged.update_parameters(model)
        before = copy.deepcopy(averaged.state_dict())
        swa.update_bn([(t.randn(4, 3), None) for _ in range(3)], averaged.eval())
        return before, averaged.state_dict(), averaged(t.ones(1, 3))

    assert_same(program(rushlight), program(torch))
