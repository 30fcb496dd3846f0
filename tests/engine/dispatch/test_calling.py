"""However a call spells its arguments, the op receives the same ones."""

import inspect

import pytest
from support import agree

import rushlight

CALLS = """
    x.sum(keepdim=True, dim=1), x.sum(1, keepdims=True), x.sum(axis=0, keepdims=True)
    torch.sum(x=x, axis=1), torch.sum(dim=1, input=x), torch.cumsum(axis=1, a=x)
    torch.argmax(x, None, True), torch.argmax(x, keepdim=True), torch.argmax(x, axis=None)
    torch.cat([x, x], axis=1), torch.topk(x, k=2, largest=False, axis=0)
    torch.sum(x, 0, out=None), torch.sum(x, axis=0, out=torch.zeros(3, dtype=torch.float64))
    torch.sum(x.long(), 1, out=torch.zeros(2))
    torch.sum(x.to_sparse()), torch.sum(x.to_sparse(), dim=1).to_dense()
    torch.add(x[0], x[1], out=x[0]), torch.sum(x + 0, 0, out=x[1]), torch.diff(x[0], out=x[1, 1:]), x
    torch.mm(mat2=x.t(), input=x.to_sparse()), x.clone().cumsum_(axis=1)
"""
WRONG = """
    torch.cumsum(x)
    torch.cumsum(dim=0)
    torch.mm(x, mat3=x)
    torch.mm(x, x, x)
    torch.mm(x, [1, 2])
    torch.sum(x, 1, axis=0)
    torch.sum(x, 1, dim=0)
    torch.sum(x, 1, out=[])
    torch.flip(x, [0], out=x)
    torch.nn.functional.hardshrink(1.5, out=x)
    torch.nn.functional.softshrink(1.5, out=x)
"""


def program(source):
    return lambda torch: eval(source, {"torch": torch, "x": torch.arange(6.0).view(2, 3)})


@pytest.mark.parametrize("source", [line.strip() for line in CALLS.strip().splitlines()])
def test_spellings(source):
    assert agree(program(source))


@pytest.mark.parametrize("source", [line.strip() for line in WRONG.strip().splitlines()])
def test_wrong_calls_raise(source):
    with pytest.raises(TypeError):
        program(source)(rushlight)
    assert not agree(program(source))


def test_a_missing_argument_is_named():
    with pytest.raises(TypeError, match="'dim'"):
        rushlight.cumsum(rushlight.ones(2))
    assert list(inspect.signature(rushlight.kron).parameters) == ["input", "other"]


@pytest.mark.parametrize("call", ["torch.add(x, x, out=row)", "torch.cumsum(x, 0, out=row)"])
def test_a_view_whose_base_has_gained_a_history_is_no_destination(call):
    def gained(torch):
        base = torch.zeros(2, 3)
        row = base[0]
        base.add_(torch.ones(3, requires_grad=True))
        return eval(call, {"torch": torch, "x": torch.ones(3), "row": row})

    assert not agree(gained)


@pytest.mark.parametrize("name", ["mul", "add", "maximum", "atan2"])
def test_an_operand_that_is_out_is_not_resized(name):
    small = rushlight.arange(3.0)
    with pytest.raises(RuntimeError, match="does not match its destination"):
        getattr(rushlight, name)(small, rushlight.ones(2, 3), out=small)
    assert small.tolist() == [0, 1, 2]
