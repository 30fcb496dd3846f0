import copy
import gc
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from support import agree

import rushlight

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "maximize": True, "betas": (0.4, 0.6)}),
    ("AdamW", {"weight_decay": 0.3, "foreach": True}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"rho": 0.7}),
    ("Adamax", {"weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("RAdam", {"weight_decay": 0.2}),
    ("ASGD", {"t0": 3, "lambd": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("Rprop", {}),
    ("Rprop", {"etas": (0.3, 2), "step_sizes": (0.03, 0.2), "maximize": True}),
]


def leaves(lib, dtype="float32"):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape).astype(dtype) for shape in ((5, 7), (40,), ())]
    return [lib.from_numpy(np.asarray(each)).requires_grad_() for each in arrays]


def descend(optimizer, params, steps):
    for step in range(steps):
        optimizer.zero_grad()
        # The last parameter joins late, so that its count of steps lags.
        sum(((each - 0.5).abs() ** 2).sum() for each in params[: 2 + (step > 1)]).backward()
        optimizer.step()


@pytest.mark.parametrize(("name", "options"), CASES)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_steps_and_state(name, options, dtype):
    def program(lib):
        params = leaves(lib, dtype)
        groups = [{"params": params[:1], "lr": 0.02}, {"params": params[1:]}]
        optimizer = getattr(lib.optim, name)(groups, lr=0.05, **options)
        descend(optimizer, params, 9)
        return params, optimizer.state_dict(), repr(optimizer)

    assert agree(program, slack=100 if (name, dtype) == ("NAdam", "complex128") else 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adafactor", {}),
        (
            "Adafactor",
            {"lr": 0.5, "eps": (0.1, 2), "d": 1.5, "weight_decay": 0.1, "maximize": True},
        ),
        ("Muon", {}),
        ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3}),
    ],
)
def test_whole_tensor_optimizers(name, options):
    def program(lib):
        lib.manual_seed(0)
        shapes = [(5, 7), (9, 4), (1, 3)] if name == "Muon" else [(5, 7), (2, 3, 4), (6,)]
        params = [lib.randn(shape, requires_grad=True) for shape in shapes]
        optimizer = getattr(lib.optim, name)(params, **options)
        descend(optimizer, params, 6)
        return params, optimizer.state_dict(), repr(optimizer)

    assert agree(program, slack=10 if name == "Muon" else 1)  # it works in bfloat16


@pytest.mark.parametrize(
    "source",
    [
        "Muon(params)",
        "Muon(params[:1], adjust_lr_fn='other')",
        "Rprop(params, etas=(1.0, 1.2))",
        "Adafactor(params, d=0.5)",
        "Adafactor(params, eps=(-1, 0))",
        "ASGD(params, lr=-1)",
    ],
)
def test_refused_options(source):
    assert not agree(
        lambda lib: eval(f"optim.{source}", {"optim": lib.optim, "params": leaves(lib)})
    )


def converted(value, lib):
    if isinstance(value, dict):
        return {key: converted(each, lib) for key, each in value.items()}
    return lib.tensor(value.tolist()) if hasattr(value, "tolist") else value


@pytest.mark.parametrize("name", ["SGD", "AdamW", "NAdam", "ASGD", "Rprop", "Adafactor"])
def test_resuming_from_the_other_librarys_state(name):
    def program(lib):
        other = torch if lib is rushlight else rushlight
        params = leaves(other)
        options = {"momentum": 0.9} if name == "SGD" else {}
        first = getattr(other.optim, name)(params, lr=0.03, **options)
        descend(first, params, 3)
        params = leaves(lib)
        second = getattr(lib.optim, name)(params)
        second.load_state_dict(converted(first.state_dict(), lib))
        descend(second, params, 3)
        return params

    assert agree(program)


def test_copies_carry_on_alone():
    params = leaves(rushlight)
    optimizer = rushlight.optim.Adam(params, lr=rushlight.tensor(0.1))
    descend(optimizer, params, 3)
    twins = [copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    descend(optimizer, params, 2)
    for twin in twins:
        descend(twin, twin.param_groups[0]["params"], 2)
        assert twin.param_groups[0]["params"][0].tolist() == params[0].tolist()


def test_subclasses_get_hooks_and_closures():
    def program(lib):
        class Sign(lib.optim.Optimizer):
            @lib.no_grad()
            def step(self, closure=None):
                for param in self.param_groups[0]["params"]:
                    param.sub_(param.grad.sign(), alpha=self.defaults["lr"])

        params, log = leaves(lib), []

        def closure():
            loss = sum(each.sum() for each in params)
            loss.backward()
            return loss

        with lib.no_grad():
            log.append(lib.optim.SGD(zip("abc", params, strict=True)).step(closure))
        optimizer = Sign(params, {"lr": 0.5})
        optimizer.register_step_post_hook(lambda _, args, kwargs: log.append((len(args), kwargs)))
        with optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": 1})):
            optimizer.step()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        return params, log, params[0].grad

    assert agree(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda lib, p: lib.optim.SGD([]),
        lambda lib, p: lib.optim.SGD(p[0]),
        lambda lib, p: lib.optim.SGD([p[0] * 2]),
        lambda lib, p: lib.optim.SGD([{"params": set(p)}]),
        lambda lib, p: lib.optim.SGD([{"params": p}, {"params": p[0]}]),
        lambda lib, p: lib.optim.SGD([("a", p[0]), p[1]]),
        lambda lib, p: lib.optim.SGD(p, nesterov=True),
        lambda lib, p: lib.optim.Adam(p, lr=-1),
        lambda lib, p: lib.optim.Adam(p, betas=(0.9, 1.0)),
        lambda lib, p: lib.optim.Adam(p).load_state_dict(lib.optim.Adam(p[:1]).state_dict()),
    ],
)
def test_bad_arguments(program):
    assert not agree(lambda lib: program(lib, leaves(lib)))


def test_state_of_another_shape_is_refused_untouched():
    params = leaves(rushlight)
    optimizer = rushlight.optim.Adam(params)
    descend(optimizer, params, 1)
    state, before = optimizer.state[params[0]], params[0].tolist()
    state["exp_avg"] = rushlight.zeros(7)
    with pytest.raises(RuntimeError, match=r"\[5, 7\].*\[7\]"):
        optimizer.step()
    assert (params[0].tolist(), state["step"].item()) == (before, 1)
    with pytest.raises(NotImplementedError, match="differentiable"):
        rushlight.optim.Adam(params, differentiable=True)


@pytest.mark.parametrize("order", [2, 1, "inf"])
@pytest.mark.parametrize("limit", [0.5, 1e3])
def test_clipping(order, limit):
    def program(lib):
        utils, params = lib.nn.utils, [*leaves(lib), *leaves(lib, "float64")]
        sum((each * each).sum() for each in params[1:]).backward()
        norm = utils.clip_grad_norm_(iter(params), limit, order)
        grads = [each.grad for each in params[1:]]
        again = utils.get_total_norm(grads[:2], order)
        utils.clip_grads_with_norm_(params, 0.3, again)
        utils.clip_grad_value_(params[1], 0.01)
        return norm.float(), norm.dtype, again, [each.float() for each in grads]

    assert agree(program)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_clipping_what_is_not_finite(strict, value):
    def program(lib):
        param = lib.zeros(2, requires_grad=True)
        param.grad = lib.tensor([1, value])
        return lib.nn.utils.clip_grad_norm_(param, 1, error_if_nonfinite=strict), param.grad

    assert agree(program) != strict


def trainer(lib):
    lib.manual_seed(3)
    nn = lib.nn
    net = nn.Sequential(
        nn.Linear(4, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 2)
    )
    optimizer, rng = lib.optim.Adam(net.parameters()), np.random.default_rng(0)

    def step():
        states = lib.from_numpy(rng.standard_normal((64, 4), np.float32))
        actions = lib.from_numpy(rng.integers(0, 2, (64, 1)))
        loss = nn.HuberLoss()(net(states).gather(1, actions), states[:, :1] * states[:, 1:2])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
        return loss.item()

    return net, step


def test_one_seed_gives_pytorchs_weights_and_losses():
    (ours, our_step), (theirs, their_step) = trainer(rushlight), trainer(torch)
    assert [p.tolist() for p in ours.parameters()] == [p.tolist() for p in theirs.parameters()]
    losses = np.array([(our_step(), their_step()) for _ in range(100)])
    np.testing.assert_allclose(*losses.T, rtol=1e-3)


def test_training_makes_no_garbage_for_the_cycle_collector():
    _, step = trainer(rushlight)
    step()
    gc.disable()
    tracemalloc.start()
    try:
        held = []
        for _ in range(2):
            for _ in range(150):
                step()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held[1] - held[0] < 4096
