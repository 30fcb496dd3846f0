"""L-BFGS must probe the points that PyTorch's does."""

import pytest
import torch
from support import agree, assert_same

import rushlight

LOSSES = {
    "valley": lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
    "far": lambda x: ((x - 300).pow(2) * 1e-3 + (x * 0.1).exp()).sum(),
    "bumpy": lambda x: (x * x + (9 * x).sin()).sum(),
    "kinked": lambda x: (x.abs() + 0.1 * x * x).sum(),
}
WOLFE = {"line_search_fn": "strong_wolfe"}


def problem(t, loss, **options):
    starts = [-1.2, 1.0], [[0.5], [0.3]], [7.0]
    params = [t.tensor(each, dtype=t.float64, requires_grad=True) for each in starts]
    optimizer, probed = t.optim.LBFGS(params, **options), []

    def closure():
        optimizer.zero_grad()
        x = t.cat([params[0], params[1].flatten()])  # the third gets no gradient
        probed.append(x.detach())
        (value := LOSSES[loss](x)).backward()
        return value

    return optimizer, closure, probed


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 4, "history_size": 2},
        {"max_iter": 6, **WOLFE},
        {"lr": 30, "max_iter": 3, "max_eval": 20, **WOLFE},
        {"lr": 0.001, "max_iter": 5, "max_eval": 3, **WOLFE},
        {"max_iter": 1, **WOLFE},
        {"tolerance_grad": 0.5, "tolerance_change": 1e-2, **WOLFE},
    ],
)
def test_iterates(loss, options):
    def program(t):
        optimizer, closure, probed = problem(t, loss, **options)
        losses = [optimizer.step(closure) for _ in range(2)]
        state = optimizer.state_dict()["state"][0]
        return losses, t.stack(probed), state["n_iter"], state["func_evals"]

    assert agree(program, slack=1e4)


@pytest.mark.parametrize("libraries", [(rushlight, torch), (torch, rushlight)])
def test_state_moves_between_libraries(libraries, tmp_path):
    (first, closure, probed), (second, other, again) = (
        problem(t, "valley", max_iter=4, **WOLFE) for t in libraries
    )
    first.step(closure)
    libraries[0].save([first.state_dict(), first.param_groups[0]["params"]], tmp_path / "state")
    state, values = libraries[1].load(tmp_path / "state")
    second.load_state_dict(state)
    for param, value in zip(second.param_groups[0]["params"], values, strict=True):
        param.detach().copy_(value.detach())
    probed.clear()
    first.step(closure)
    second.step(other)
    assert_same(*((probed, again) if libraries[0] is rushlight else (again, probed)), slack=1e3)


def test_complex_parameters():
    def program(t):
        z = t.tensor([1 + 2j, -1j], requires_grad=True)
        optimizer = t.optim.LBFGS([z], max_iter=3)

        def closure():
            optimizer.zero_grad()
            (loss := (z - 1j).abs().pow(3).sum()).backward()
            return loss

        optimizer.step(closure)
        return z

    assert agree(program)


def test_refusals():
    assert not agree(lambda t: problem(t, "far", lr=-1))
    assert not agree(lambda t: t.optim.LBFGS([{"params": [t.ones(1)]}, {"params": [t.ones(1)]}]))
    optimizer, closure, _ = problem(rushlight, "far", line_search_fn="armijo")
    with pytest.raises(RuntimeError, match="armijo"):
        optimizer.step(closure)
