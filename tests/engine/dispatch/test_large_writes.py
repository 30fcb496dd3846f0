"""Large fills, copies and `out=` results, which take ways of their own."""

import numpy as np
import pytest
import torch
from support import agree

import rushlight

DTYPES = [
    "bool",
    "uint8",
    "int16",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [0, -0.0, 1, -1, 257, 0.1])
def test_fills_stay_inside_their_rows(dtype, value):
    if dtype == "uint8" and value == 257:
        value = 255

    def program(library):
        whole = library.full((41, 30011), 3, dtype=getattr(library, dtype))
        whole[1:-1, 3:-5].fill_(value)
        flat = library.full((1_100_003,), value, dtype=whole.dtype)
        flat[7:-1].copy_(whole[0, 0])
        return [each.view(library.uint8).numpy().tobytes() for each in (whole, flat)]

    assert program(rushlight) == program(torch)


def test_each_row_is_filled_with_its_own_value():
    column = rushlight.tensor([0.0, 1.5, -0.0, 0.0] * 8)[:, None]
    filled = column.expand(32, 9001).contiguous().numpy()
    assert filled.tobytes() == np.repeat(column.numpy(), 9001, 1).tobytes()


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_copies_of_long_rows(dtype):
    values = (np.arange(7 << 20) % 251).astype(np.uint8).view(dtype).reshape(7, -1)
    source = rushlight.from_numpy(values.copy())
    assert source.clone().numpy().tobytes() == values.tobytes()
    assert source.flip(0)[:, 1:].clone().numpy().tobytes() == values[::-1, 1:].tobytes()
    source[:, 3:].copy_(source[:, :-3])
    values[:, 3:] = values[:, :-3].copy()
    assert source.copy_(source).numpy().tobytes() == values.tobytes()


def operands(library):
    library.manual_seed(0)
    names = {"T": library, "a": library.randn(200, 200), "b": library.randn(200, 200)}
    names |= {"v": library.randn(200), "out": library.ones(200, 200)}
    return names | {"i": library.tensor([3, 199, 0]), "j": library.randint(200, (5, 200))}


BUILT = [
    "T.scatter(a, 0, j[:1], b, out=out)",
    "T.scatter(a, 0, j, value=2, out=out)",
    "T.scatter(a, 0, j, 2, reduce='add', out=out)",
    "T.scatter(a, 0, j[:0], b, out=out)",
    "T.scatter_add(a.t(), 1, j, b, out=out)",
    "T.index_add(a, 1, i, b[:, :3], out=out)",
    "T.index_add(a, 0, index=i.int(), source=b[:3], alpha=-2, out=out)",
    "T.index_copy(a, 0, i, b[:3], out=out)",
    "T.addr(a, v, b[0], out=out)",
    "T.addr(v, v, b[0], beta=2, alpha=0.5, out=out)",
    "T.addr(a / 0, v, b[0], beta=0, out=out)",
    "T.addr(a.long(), v.long(), j[0], alpha=3, out=out)",
    "T.kron(a[:10, :20], b[:10, :20].t().contiguous(), out=out)",
    "T.diag(v, out=out)",
    "T.diag(v[2:], -2, out=out)",
    "T.renorm(a, 2, 1, 14, out=out)",
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", BUILT)
@pytest.mark.parametrize("out", ["out", "out.t()", "out.view(-1)", "T.ones(3, 200, 200)[1]"])
def test_results_built_in_out(source, out):
    def program(library, out):
        names = operands(library)
        names["out"] = eval(out, names)
        version = names["out"]._version
        assert eval(source, names) is names["out"]
        assert library is torch or names["out"]._version > version
        return names["out"]

    agree(lambda library: program(library, out if library is rushlight else "out"), strides=False)


@pytest.mark.parametrize("source", BUILT)
@pytest.mark.parametrize("out", ["a", "b", "T.from_numpy(b.numpy())"])
def test_out_may_be_an_operand(source, out):
    names = operands(rushlight)
    wanted = eval(source.replace(", out=out", ""), names)
    names["out"] = eval(out, names)
    np.testing.assert_array_equal(eval(source, names).numpy(), wanted.numpy())


@pytest.mark.parametrize(
    "source",
    [
        "T.scatter(a, 0, j + 1, b, out=out)",
        "T.scatter_add(a, 0, j - 1, b, out=out)",
        "T.scatter(a, 0, j, b.double(), out=out)",
        "T.index_copy(a, 0, i + 1, b[:3], out=out)",
        "T.index_add(a, 0, i, b[:4], out=out)",
        "T.index_add(a.requires_grad_(), 0, i, b[:3], out=out)",
        "T.addr(a[:3], v, v, out=out)",
        "T.diag(v.requires_grad_(), out=out)",
        "T.renorm(a, 2, 2, 1, out=out)",
    ],
)
def test_a_failure_leaves_out_unchanged(source):
    names = operands(rushlight)
    with pytest.raises((RuntimeError, IndexError)):
        eval(source, names)
    assert names["out"].eq(1).all()
