"""Swapping tensors, the ways of converting a module, and folding batch norms."""

import weakref

import pytest
from support import agree

import rushlight


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("way", ["overwrite", "swap"])
def test_future_ways_of_converting(way, assign):
    def program(t):
        t.manual_seed(0)
        layer, other = t.nn.Linear(2, 3), t.nn.Linear(2, 3).double()
        layer(t.ones(2)).sum().backward()
        weight, grad = layer.weight, layer.weight.grad
        choose = getattr(t.__future__, f"set_{way}_module_params_on_conversion")
        choose(True)
        try:
            layer.double()
            found = [layer.weight is weight, layer.weight.grad is grad, weight.dtype, grad.dtype]
            found += [layer.weight.grad.clone(), type(layer.weight).__name__]
            weight = layer.weight
            layer.load_state_dict(other.state_dict(), assign=assign)
        finally:
            choose(False)
        layer(t.ones(2).double()).sum().backward()
        return found, layer.weight is weight, layer.weight, layer.weight.grad

    assert agree(program)


def test_swap_tensors():
    def program(t):
        a, b = t.nn.Parameter(t.ones(2)), t.arange(6).view(2, 3).T
        a.note, a.grad = "a", t.ones(2)
        t.utils.swap_tensors(a, b)
        (b * 3).sum().backward()
        return a, b, b.grad, a.grad, type(b).__name__, b.note, hasattr(a, "note")

    assert agree(program)


@pytest.mark.parametrize("loss", ["a + 1", "a * b", "b * c"])
def test_a_swap_between_forward_and_backward_is_an_error(loss):
    def program(t):
        a, b, c = t.ones(2, requires_grad=True), t.ones(2), t.ones(2, requires_grad=True)
        total = eval(loss, {"a": a, "b": b, "c": c}).sum()
        t.utils.swap_tensors(a, b)
        total.backward()

    assert not agree(program)


def test_a_weakly_held_tensor_is_not_swapped():
    a = rushlight.ones(2)
    held = weakref.ref(a)
    with pytest.raises(RuntimeError, match="weakref"):
        rushlight.utils.swap_tensors(rushlight.zeros(2), held())


@pytest.mark.parametrize(
    "source",
    [
        "U.fuse_conv_bn_eval(nn.Conv2d(2, 3, 2).eval(), bn)",
        "U.fuse_conv_bn_eval(nn.Conv1d(2, 3, 2, bias=False).half().eval(), bn)",
        "U.fuse_conv_bn_eval(nn.Conv1d(2, 3, 2).eval(), nn.BatchNorm1d(3, affine=False).eval())",
        "U.fusion.fuse_conv_bn_eval(nn.ConvTranspose2d(2, 3, 2).eval(), bn, transpose=True)",
        "U.fuse_linear_bn_eval(nn.Linear(2, 3).eval(), bn)",
        "U.convert_conv2d_weight_memory_format(nn.Sequential(nn.Conv2d(2, 3, 2)), t.channels_last)",
        "U.fuse_linear_bn_eval(nn.Linear(2, 3), bn)  # refused",
        "U.fuse_linear_bn_eval(nn.Linear(2, 4).eval(), bn)  # refused",
    ],
)
def test_fusion(source):
    def program(t):
        t.manual_seed(0)
        bn = t.nn.BatchNorm1d(3).eval()
        for tensor in (bn.weight, bn.bias, bn.running_mean, bn.running_var):
            tensor.data.uniform_(0.5, 2)
        layer = eval(source, {"t": t, "nn": t.nn, "U": t.nn.utils, "bn": bn})
        return dict(layer.named_parameters())

    assert agree(program) == ("refused" not in source)


def test_consuming_a_prefix():
    def program(t):
        t.manual_seed(0)
        inner = t.nn.Sequential(t.nn.BatchNorm1d(2))
        state = t.nn.ModuleDict({"module": inner, "modular": t.nn.Linear(1, 1)}).state_dict()
        t.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
        return state, state._metadata

    assert agree(program)
