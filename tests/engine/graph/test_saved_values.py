"""Inputs that PyTorch does not save may be overwritten between forward and backward."""

from importlib import import_module

import numpy as np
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


def same(*shapes):
    return shapes, False


def flipped(*shapes):
    """With the strides in reverse order."""
    return shapes, True


# PyTorch saves a copy of the inputs that are named first, and a view of those named second.
KEPT = [
    ("F.linear(a, b)", same((3, 2), (4, 2)), "", "b"),
    ("F.linear(a, b)", same((2, 3, 2), (4, 2)), "", "ab"),
    ("F.linear(a, b)", flipped((2, 3, 2), (4, 2)), "a", "b"),
    ("a @ b", same((2,), (2, 3)), "", "a"),
    ("a @ b", same((3, 2), (4, 2, 3)), "b", "a"),
    ("a @ b", same((1, 3, 2), (4, 2, 3)), "b", "a"),
    ("a @ b", same((2, 1, 2, 2), (3, 2, 2)), "ab", ""),
    ("a @ b", same((2, 3, 2, 2), (2, 3, 2, 2)), "", "ab"),
    ("a @ b", flipped((2, 3, 2, 2), (2, 3, 2, 2)), "ab", ""),
    ("torch.einsum('ij,jk', a, b)", same((3, 2), (2, 3)), "", "ab"),
    ("torch.inner(a, b)", same((3, 2), (3, 2)), "", "ab"),
    ("F.conv1d(a, b, padding='same')", same((1, 2, 5), (3, 2, 2)), "a", ""),
    ("F.scaled_dot_product_attention(a, b, c, d)", same(*[(2, 3, 3)] * 4), "abd", "c"),
    ("torch.gru_cell(a, b, c, d)", same((2, 2), (2, 1), (3, 2), (3, 1)), "", "cd"),
    ("F.instance_norm(a, weight=b)", same((2, 3, 4), (3,)), "b", "a"),
    ("F.group_norm(a, 1)", flipped((2, 3, 4)), "a", ""),
    ("F.tanhshrink(a) + torch.special.ndtr(b)", same((3,), (3,)), "ab", ""),
    ("torch.float_power(a, b)", same((3,), (3,)), "ab", ""),
    ("torch.norm_except_dim(a, 2, 1)", same((2, 3, 4)), "a", ""),
    ("torch.linalg.solve(a, b) * a.det() * a.logdet()", same((1, 1), (1, 2)), "a", ""),
    ("F.cosine_similarity(a, b)", same((2, 1, 3), (2, 3)), "", "ab"),
    ("F.prelu(a - 1, b)", same((2, 3), (1,)), "", "b"),
    ("2 / a", same((3,)), "a", ""),
    ("torch.einsum('ijb,kjb', a, b)", same((2, 3, 4), (2, 3, 4)), "ab", ""),
    ("F.mse_loss(a, b)", same((3, 2), (2,)), "", "b"),
    ("F.multilabel_soft_margin_loss(a, b)", same((3, 2), (3, 2)), "a", ""),
    ("F.pdist(a)", flipped((3, 4)), "a", ""),
]


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(("source", "layout", "copies", "views"), KEPT)
def test_inputs_may_change_where_pytorch_keeps_its_own(source, layout, copies, views, create_graph):
    def program(torch):
        rng, (shapes, flips) = np.random.default_rng(0), layout
        arrays = [rng.uniform(0.5, 1.5, shape).astype("f", "CF"[flips]) for shape in shapes]
        given = [torch.from_numpy(each).requires_grad_() for each in arrays]
        names = dict(zip("abcd", given, strict=False))
        result = eval(source, names | {"torch": torch, "F": torch.nn.functional})
        for name in copies:
            arrays["abcd".index(name)][...] = 5
        for name in copies + views:
            names[name].data = torch.zeros_like(names[name])
        seed = torch.from_numpy(rng.standard_normal(tuple(result.shape))).to(result.dtype)
        return torch.autograd.grad(result, given, seed, create_graph=create_graph)

    if not (create_graph and "linalg" in source):  # then PyTorch reads the matrix again
        assert agree(program, strides=False, slack=10)


def test_an_attention_mask_may_be_refilled():
    def program(torch):
        torch.manual_seed(0)
        query, mask = torch.randn(1, 1, 3, 4, requires_grad=True), np.tri(3, dtype=bool)
        shared = torch.from_numpy(mask).expand(1, 1, 3, 3)
        result = torch.nn.functional.scaled_dot_product_attention(query, query, query, shared)
        mask[:] = True
        return torch.autograd.grad(result.sum(), query)

    assert agree(program, strides=False)


@pytest.mark.parametrize("source", ["x * w", "x.bmm(w)", "F.conv1d(x, w)"])
def test_a_saved_input_takes_new_data_where_pytorchs_does(source):
    def program(torch):
        x, w = torch.ones(2, 2, 2, requires_grad=True), torch.ones(2, 2, 2)
        result = eval(source, {"x": x, "w": w, "F": torch.nn.functional})
        w.data = w * 3
        return torch.autograd.grad(result.sum(), x)

    assert agree(program, strides=False)


FLAT = """
    x.relu()
    F.leaky_relu(x * 1, inplace=True)
    F.relu6(x)
    F.softshrink(x)
    F.max_pool2d(x, 2)
    F.avg_pool2d(x, 2)
    F.adaptive_max_pool2d(x, 1)
    F.pad(x, (1, 1, 1, 1), "reflect")
"""


@pytest.mark.parametrize("source", [line.strip() for line in FLAT.strip().splitlines()])
def test_a_flat_second_derivative_is_zeros(source):
    def program(torch):
        torch.manual_seed(0)
        x = torch.randn(1, 2, 4, 4, requires_grad=True)
        result = eval(source, {"x": x, "F": torch.nn.functional})
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        return slope, torch.autograd.grad(slope.sum(), x)

    assert agree(program, strides=False)


@pytest.mark.parametrize("layer", ["BatchNorm1d", "InstanceNorm1d"])
def test_running_statistics_at_the_end_of_a_checkpoint(layer):
    def program(torch):
        checkpoint = import_module(f"{torch.__name__}.utils.checkpoint").checkpoint
        norm = getattr(torch.nn, layer)(2, track_running_stats=True)
        x = torch.arange(12.0).view(2, 2, 3).requires_grad_()
        checkpoint(norm, x, use_reentrant=False).sum().backward()
        return norm.state_dict()

    assert agree(program)
