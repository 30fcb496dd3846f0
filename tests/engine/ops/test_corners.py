"""Values that don't fit, windows that overlap, sparse results' indices, and other corners."""

import math
from itertools import product

import pytest
from support import agree

import rushlight

FILLS = """
    x.masked_fill(m, v); x.masked_fill_(m, v); x.index_fill(0, i, v); x.index_fill_(0, i, v);
    x.__setitem__(m, v) or x; x.__setitem__(m[0], v) or x; x.fill_diagonal_(v); x.new_full((2,), v)
"""
OF_NUMBERS = "x.fill_(v); x.where(m, v); torch.threshold(x, 5, v); x.clamp(max=v)"
FACTORS = "x.add(x, alpha=v); x.sub(x, alpha=v); x.addcmul(x, x, value=v); x.addmm(x, x, beta=v)"


def check_fill(call, dtype, value, as_tensor):
    def program(torch):
        wide = {int: torch.int64, float: torch.float64, complex: torch.complex128}[type(value)]
        x, v = torch.ones(2, 2, dtype=getattr(torch, dtype)), torch.tensor(value, dtype=wide)
        m, i = torch.tensor([[True, False], [True, True]]), torch.tensor([0])
        return eval(call, {"torch": torch, "x": x, "m": m, "i": i, "v": v if as_tensor else value})

    return agree(program)


@pytest.mark.parametrize("call", [each.strip() for each in FILLS.split(";")])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32", "complex64"])
def test_a_fill_value_must_fit(call, dtype):
    for value, as_tensor in product([7, 300, 1 << 40, 1e300, -math.inf, 2j], [False, True]):
        check_fill(call, dtype, value, as_tensor)


@pytest.mark.parametrize("call", f"{OF_NUMBERS}; {FACTORS}".split("; "))
def test_a_number_must_not_wrap_around(call):
    assert check_fill(call, "int8", 7, False)
    assert not check_fill(call, "int8", 300, False)


SCALED = "x.addcdiv(x, x, value=v); x.lerp(x, v); x[None].baddbmm(x[None], x[None], alpha=v)"
ENDS = "torch.linspace(0, v, 3, dtype=x.dtype); torch.logspace(v, 0, 3, dtype=x.dtype)"


@pytest.mark.parametrize("call", f"{FACTORS}; {SCALED}; {ENDS}".split("; "))
def test_a_number_must_not_overflow_a_float(call):
    assert check_fill(call, "float32", 2.0, False)
    for dtype, value in [("float32", 1e39), ("float16", 1e39), ("float32", 1j)]:
        assert not check_fill(call, dtype, value, False)


@pytest.mark.parametrize(
    ("call", "dtype", "value", "fits"),
    [
        ("x.add(x, alpha=v)", "float16", 1e5, False),
        ("x.addcmul(x / 8, x, value=v)", "float16", 1e5, True),
        ("x ** v", "int8", 300, False),
        ("torch.linspace(0, v, 3, dtype=x.dtype)", "uint8", -1, True),
        ("torch.nn.functional.pad(x, (1, 1), value=v)", "uint8", -1, False),
        ("torch.nn.utils.rnn.pad_sequence([x, x[:1]], padding_value=v)", "uint8", -1, False),
    ],
)
def test_numbers_beyond_a_narrow_dtype(call, dtype, value, fits):
    assert check_fill(call, dtype, value, False) == fits


@pytest.mark.parametrize("name", ["sum", "mean", "nansum", "prod", "cumsum", "cumprod"])
def test_dtype_and_out_must_agree(name):
    def program(torch, dtype):
        return getattr(torch, name)(torch.ones(2, 2), 0, dtype=dtype, out=torch.empty(0).double())

    assert agree(lambda torch: program(torch, torch.float64))
    assert not agree(lambda torch: program(torch, torch.float32))


@pytest.mark.parametrize("value", [1, 1j])
def test_an_out_does_not_choose_what_mean_converts(value):
    assert not agree(lambda torch: torch.mean(torch.tensor([value]), out=torch.empty(())))


@pytest.mark.parametrize("equation", ["ij,kl->", "ij,kl->ik", "ij,kj->ik"])
def test_einsum_widens_integers_that_it_sums_alone(equation):
    assert agree(lambda torch: torch.einsum(equation, *[torch.full((2, 3), 100).char()] * 2))


def test_a_refused_out_keeps_its_shape():
    out = rushlight.zeros(5, dtype=rushlight.float64)
    with pytest.raises(RuntimeError, match="float64"):
        rushlight.gather(rushlight.ones(2), 0, rushlight.tensor([1]), out=out)
    assert out.shape == (5,)


def test_exactly_the_windows_that_overlap_refuse_writes():
    for shape, strides in product([(2, 3), (3, 3), (4, 1), (2, 2, 3)], product(range(6), repeat=3)):
        strides, memory = strides[: len(shape)], rushlight.zeros(32)
        places = rushlight.arange(32).as_strided(shape, strides)
        if len(places.unique()) == places.numel():
            memory.as_strided(shape, strides).add_(1)
            assert memory.sum() == places.numel()
        else:
            with pytest.raises(RuntimeError, match="single memory location"):
                memory.as_strided(shape, strides).add_(1)
            assert not memory.any()


SPARSE = """
    s * 2; s / 2; -s; s + s; s * s; s * torch.ones(2, 2, 3); s.abs(); s.sqrt(); s ** 2; s.transpose(0, 0);
    s.select(2, 0); s.unsqueeze(3); s.narrow_copy(2, 0, 1); s.index_select(2, torch.tensor([0]));
    torch.sparse.sum(s, 2); torch.sparse.softmax(s, 2); torch.ones(2, 2, 3).sparse_mask(s); s.double()
"""


@pytest.mark.parametrize("call", [each.strip() for each in SPARSE.split(";")])
def test_a_sparse_result_outlives_its_operands_indices(call):
    indices = rushlight.tensor([[0], [1]])
    s = rushlight.sparse_coo_tensor(indices, rushlight.ones(1, 3), (2, 2, 3))
    result = eval(call, {"torch": rushlight, "s": s})
    wanted = result.to_dense()
    indices.zero_()
    assert s._indices().tolist() == [[0], [0]] and result.to_dense().equal(wanted)


def test_a_sparse_write_keeps_sharing_its_buffers():
    indices, values = rushlight.tensor([[0], [1]]), rushlight.ones(1)
    s = rushlight.sparse_coo_tensor(indices, values, (2, 2)).mul_(3)
    assert values.item() == 3 and s.detach()._indices().data_ptr() == indices.data_ptr()


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_nan_position_samples_nan(mode, padding):
    for rank, create_graph in product((2, 3)[: 1 + (mode != "bicubic")], (False, True)):
        image = rushlight.ones(1, 1, *[4] * rank, requires_grad=True)
        grid = (
            rushlight.zeros(rank + 1, rank)
            .fill_diagonal_(math.nan)
            .view(1, *[1] * (rank - 1), -1, rank)
        )
        found = rushlight.nn.functional.grid_sample(image, grid, mode, padding, False).flatten()
        assert found.isnan().tolist() == [True] * rank + [False]
        (grad,) = rushlight.autograd.grad(found[-1], image, create_graph=create_graph)
        assert grad.sum().item() == pytest.approx(1)


@pytest.mark.parametrize("rank", [2, 3])
def test_an_infinite_position(rank):
    def program(torch):
        grid = torch.tensor([math.inf, 0, 0][:rank]).view(*[1] * (rank + 1), rank)
        return torch.nn.functional.grid_sample(
            torch.ones(1, 1, *[2] * rank), grid, align_corners=True
        )

    assert agree(program)


def test_logcumsumexp_of_complex_numbers():
    def program(torch):
        x = torch.tensor([[1 + 5j, 2 - 4j, 90 + 7j], [-3j, 1, 0.5 + 9j]], requires_grad=True)
        y = x.logcumsumexp(1)
        return y, x.logcumsumexp(-2), x[0, 0].logcumsumexp(0), torch.autograd.grad(y.imag.sum(), x)

    assert agree(program)


def test_lstsq_gives_the_ranks_of_its_own_matrices():
    a, b = [[[1.0, 0], [0, 2], [0, 0]]], [[[1.0], [2], [3]]] * 4
    assert agree(
        lambda torch: torch.linalg.lstsq(torch.tensor(a), torch.tensor(b), driver="gelsd"),
        strides=False,
    )


@pytest.mark.parametrize("shape", [(1, 2, 3, 4), (2, 1, 3, 4), (2, 3, 4, 5), (1, 3)])
@pytest.mark.parametrize("names", ["contiguous_format", "channels_last", ""])
def test_listed_formats_settle_a_dim_order(shape, names):
    def program(torch):
        return torch.zeros(shape).dim_order(
            ambiguity_check=[getattr(torch, n) for n in names.split()]
        )

    agree(program)
