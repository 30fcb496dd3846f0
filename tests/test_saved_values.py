"""Inputs that PyTorch does not save may be overwritten between forward and backward."""

import pytest
from support import agree

PROGRAMS = """
    F.cross_entropy(x, labels)
    F.cross_entropy(x, labels, label_smoothing=0.1, reduction="none")
    F.l1_loss(x, y)
    F.mse_loss(x, y, weight=torch.ones(3, 4))
    F.kl_div(x, y.softmax(1).detach(), reduction="sum")
    F.poisson_nll_loss(x, torch.ones(3, 4))
    F.gaussian_nll_loss(x, y, torch.ones(3, 4))
    F.margin_ranking_loss(x, y, torch.ones(3, 4))
    F.hinge_embedding_loss(x, -torch.ones(3, 4))
    D.Normal(x, 2.0).log_prob(y)
    D.kl_divergence(D.Normal(x, 2.0), D.Normal(y, 1.0))
"""


@pytest.mark.parametrize("overwrite", ["each.detach().zero_()", "each.data.zero_()"])
@pytest.mark.parametrize("source", [line.strip() for line in PROGRAMS.strip().splitlines()])
def test_gradients_are_those_of_the_original_inputs(source, overwrite):
    def program(torch):
        torch.manual_seed(0)
        x, y = (torch.randn(3, 4, requires_grad=True) for _ in range(2))
        names = {"F": torch.nn.functional, "D": torch.distributions, "labels": torch.arange(3)}
        result = eval(source, names | {"torch": torch, "x": x, "y": y})
        for each in (x, y):
            eval(overwrite, {"each": each})
        return torch.autograd.grad(result.sum(), (x, y), materialize_grads=True)

    assert agree(program, strides=False)
