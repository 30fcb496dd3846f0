"""Counts of operations, beside PyTorch's on the meta device, where it fuses nothing."""

from importlib import import_module

import pytest
from support import agree

import rushlight
from rushlight.engine import backend


def counter(t, **options):
    module = import_module(f"{t.__name__}.utils.flop_counter")
    return module.FlopCounterMode(**{"display": False} | options)


CASES = """
F.linear(x(3, 4), x(5, 4), x(5)); F.linear(x(2, 3, 4).detach(), x(5, 4)); F.linear(x(4), x(5, 4))
F.linear(x(1, 300), x(300, 300)); x(2, 3, 4) @ x(4, 5); x(2, 1, 3, 4) @ x(6, 4, 5); x(4) @ x(4, 5)
x(3, 4) @ x(4); x(2, 3, 4) @ x(4); x(4) @ x(4); t.addmm(x(5), x(3, 4), x(4, 5), beta=2)
t.baddbmm(x(5), x(2, 3, 4), x(2, 4, 5)); t.einsum("bij,bjk->bik", x(2, 3, 4), x(2, 4, 5))
t.einsum("ij,jk,kl", x(3, 4), x(4, 5), x(5, 6)); t.tensordot(x(2, 3, 4), x(3, 4, 5))
F.conv1d(x(3, 9).detach(), x(4, 3, 2)); F.conv2d(x(2, 3, 9, 8), x(4, 3, 3, 2), x(4), 2, 1)
F.conv_transpose2d(x(2, 3, 5, 4), x(3, 4, 3, 2), stride=2)
F.conv2d(x(2, 4, 5, 5), x(6, 2, 3, 3).detach(), groups=2)
F.scaled_dot_product_attention(x(2, 3, 5, 4), x(2, 3, 7, 4), x(2, 3, 7, 4), is_causal=True)
F.scaled_dot_product_attention(x(3, 2, 4).detach(), x(3, 7, 4).detach(), x(3, 7, 6))
nn.TransformerEncoderLayer(8, 2, 16)(x(5, 2, 8)); nn.GRUCell(4, 3)(x(2, 4))
nn.LSTM(4, 3, 2, bidirectional=True)(x(5, 2, 4))[0]; nn.GRU(4, 3)(x(5, 2, 4), x(1, 2, 3))[0]
F.linear(x(3, 4), x(4)); nn.LSTM(4, 3, proj_size=2)(x(5, 2, 4))[0]
t.autograd.grad((x(3, 4) @ (w := x(4, 5))).square().sum(), w, create_graph=True)[0]
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("source", CASES.strip().replace("\n", "; ").split("; "))
def test_totals(source, device):
    def program(t):
        names = {"t": t, "nn": t.nn, "F": t.nn.functional}
        names["x"] = lambda *shape: t.ones(shape, requires_grad=True)
        with t.device(device if t is rushlight else "meta"), counter(t) as counted:
            result = eval(source, names)
            forward = counted.get_total_flops()
            result.sum().backward()
        return forward, counted.get_total_flops()

    assert agree(program)


def small_model(t):
    nn = t.nn
    head = nn.Sequential(nn.Linear(36, 50), nn.ReLU(), nn.Linear(50, 2, bias=False))
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), head)


def test_modules_get_their_forward_and_backward_passes():
    def program(t):
        model, x = small_model(t), t.ones(2, 3, 5, 5, requires_grad=True)
        model(x)  # plans from before the block must not escape the count
        with counter(t) as counted:
            model(x * 1).sum().backward()
        model(x)
        counts = counted.get_flop_counts()
        rows = sorted((name, str(op), n) for name in counts for op, n in counts[name].items())
        return rows, counts["Global"][t.ops.aten.convolution]

    assert agree(program)
    assert not backend.wrappers


def test_the_table(capsys):
    with counter(rushlight, display=True, depth=2):
        small_model(rushlight)(rushlight.ones(2, 3, 5, 5))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows[2:4] == [
        ["Sequential", "11.488K", "100.00%"],
        ["-", "aten.convolution", "3.888K", "33.84%"],
    ]
    assert [row[0] for row in rows[4:] if row[0] != "-"] == ["Sequential.0", "Sequential.2"]


def test_a_grouped_weight_gradient_costs_what_its_forward_pass_does():
    layer = rushlight.nn.Conv1d(4, 4, 3, groups=4)
    with counter(rushlight) as counted:
        layer(rushlight.ones(1, 4, 7)).sum().backward()
    assert list(counted.get_flop_counts()["Global"].values()) == [2 * 5 * 12] * 2


def test_a_formula_for_a_custom_op():
    def program(t):
        @t.library.custom_op("tests::gram", mutates_args=())
        def gram(x: t.Tensor) -> t.Tensor:
            return x @ x.T

        formulas = {t.ops.tests.gram: lambda x, out_shape: x[1] * out_shape[0]}
        with counter(t, custom_mapping=formulas) as counted:
            gram(t.ones(3, 5))
        return counted.get_total_flops()

    assert agree(program)
