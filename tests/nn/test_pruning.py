"""Pruning, orthogonal weights and causal biases, against PyTorch's."""

import copy
import importlib

import pytest
from support import agree


def pruned(t, steps):
    t.manual_seed(0)
    P = importlib.import_module(f"{t.__name__}.nn.utils.prune")
    a, b = t.nn.Conv1d(4, 6, 3), t.nn.Linear(1, 5)
    exec(steps, {"t": t, "P": P, "a": a, "b": b, "w": "weight"})
    return P, t.nn.Sequential(a, b)


@pytest.mark.parametrize(
    "steps",
    [
        "P.identity(a, w)",
        "P.random_unstructured(a, w, 0.3); P.l1_unstructured(a, 'bias', 2)",
        "P.l1_unstructured(a, w, 0.3); P.l1_unstructured(a, w, 0.5, t.rand(6, 4, 3))",
        "P.random_structured(a, w, 2, 0); P.ln_structured(a, w, 0.5, 2, 0); P.identity(a, w)",
        "P.ln_structured(a, w, 1, 1, -2); P.custom_from_mask(a, w, t.rand(6, 4, 3) > 0.5)",
        "P.l1_unstructured(a, w, 9); P.global_unstructured([(a, w), (b, w)], P.L1Unstructured, amount=0.4)",
        "P.L1Unstructured.apply(a, w, amount=0.5); P.remove(a, w)",
        "a.weight.data = P.LnStructured(2, 2, 0).prune(a.weight.data)",
    ],
)
def test_pruning(steps):
    def program(t):
        P, model = pruned(t, steps)
        hooks = [type(hook).__name__ for hook in model[0]._forward_pre_hooks.values()]
        optimizer = t.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            model(t.ones(2, 4, 3)).sum().backward()
            optimizer.step()
        return hooks, P.is_pruned(model), model.state_dict(), model[0].weight

    assert agree(program)


@pytest.mark.parametrize(
    "steps",
    [
        "P.l1_unstructured(a, w, 1.5)",
        "P.l1_unstructured(a, w, 73)",
        "P.l1_unstructured(a, w, '1')",
        "P.l1_unstructured(a, w, 1, t.ones(2))",
        "P.random_structured(a, 'bias', 1, 0)",
        "P.random_structured(a, w, 1, 3)",
        "P.custom_from_mask(a, w, t.ones(3))",
        "P.global_unstructured([(a, w)], P.RandomStructured, amount=1)",
        "P.remove(a, w)",
    ],
)
def test_refused_pruning(steps):
    assert not agree(lambda t: pruned(t, steps))


@pytest.mark.parametrize("trivialized", [True, False])
@pytest.mark.parametrize("how", [None, "cayley", "householder"])
@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
def test_orthogonal(shape, how, trivialized):
    def program(t):
        t.manual_seed(0)
        layer = t.nn.Linear(*shape).double()
        t.nn.utils.parametrizations.orthogonal(layer, "weight", how, use_trivialization=trivialized)
        first = copy.deepcopy(layer.state_dict())
        (layer.weight * t.randn(shape[::-1])).sum().backward()
        t.optim.SGD(layer.parameters(), lr=0.1).step()
        return first, layer.weight

    assert agree(program, strides=False)


@pytest.mark.parametrize("corner", ["causal_upper_left", "causal_lower_right"])
@pytest.mark.parametrize("queries", [2, 5])
def test_causal_bias(corner, queries):
    def program(t):
        t.manual_seed(0)
        bias = getattr(importlib.import_module(f"{t.__name__}.nn.attention.bias"), corner)(
            queries, 5
        )
        query, key = t.randn(1, 2, queries, 4, requires_grad=True), t.randn(1, 2, 5, 4)
        attend = t.nn.functional.scaled_dot_product_attention
        with pytest.raises(ValueError, match="causal"):
            attend(query, key, key, bias, is_causal=True)
        result = attend(query, key, key, attn_mask=bias, scale=0.3)
        return repr(bias), type(result).__name__, result, t.autograd.grad(result.sum(), query)

    assert agree(program, strides=False)
