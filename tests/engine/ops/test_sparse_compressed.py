"""The layouts sparse_csr and sparse_csc, compared with PyTorch and with strided tensors."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch as oracle
from support import agree, assert_same

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
FIXTURE = Path(__file__).parents[2] / "fixtures" / "compressed.pt"


def strided(torch, *shape, seed=0, share=1.0, dtype="float64"):
    rng = np.random.default_rng(seed)
    values = rng.uniform(1, 4, shape) * rng.choice([-1, 1], shape) * (rng.random(shape) < share)
    values = values * (1 + 0.5j) if "complex" in dtype else values
    return torch.from_numpy(values).to(getattr(torch, dtype))


def operands(torch, dtype="float64"):
    """`s` and `r` have compressed rows, `c` columns; `b` is a batch, and `h` has a dense dimension."""
    a, other = (strided(torch, 4, 5, seed=seed, share=0.5, dtype=dtype) for seed in (1, 2))
    a[2] = 0
    s = a.to_sparse_csr()
    return {
        "s": s,
        "r": other.to_sparse_csr(),
        "c": other.to_sparse_csc(),
        "b": torch.stack([a, a.flip(1)]).to_sparse_csr(),
        "h": torch.stack([a, 2 * a], -1).to_sparse_csr(1),
        "n": torch.sparse_csr_tensor(
            s.crow_indices().int(), s.col_indices().int(), s.values(), (4, 5)
        ),
        "d": strided(torch, 4, 5, dtype=dtype),
        "e": strided(torch, 5, 70, seed=3, dtype=dtype),
    }


def lines(text):
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


def run(text, torch, named):
    return eval(text, named | {"torch": torch})


CONVERSIONS = lines("""
    s; c; b; h; n; b.to_dense(); h.to_dense(); c.to_dense(); s.to_sparse(); c.to_sparse_coo()
    s.to_sparse_csc(); c.to_sparse_csr(); d.to_sparse().to_sparse_csr(); b.to_sparse(); n.clone()
    d.to_sparse(layout=torch.sparse_csc); s.float(); s.t(); c.t(); b.mT; b.transpose(1, 2)
    s.crow_indices(), s.col_indices(), s.values(), c.ccol_indices(), c.row_indices(), n.col_indices()
    s._nnz(), b._nnz(), b.sparse_dim(), b.dense_dim(), h.dense_dim(), len(s), s.numel()
    s.is_sparse, s.is_sparse_csr, d.is_sparse_csr, s.layout, s.shape
    torch.sparse_csr_tensor([0, 1, 3], [2, 0, 1], [1, 2, 3]); torch.zeros(2, 3, layout=torch.sparse_csr)
    torch.sparse_csc_tensor([0, 1, 1], [2], [1.5], (4, 2), requires_grad=True); torch.zeros_like(b)
    torch.sparse_compressed_tensor([0, 1], [2], [[1, 2]], layout=torch.sparse_csr, dtype=torch.int8)
    torch.zeros(0, 3).to_sparse_csr(); torch.zeros(3, 0).to_sparse_csc(); s.clone().zero_()
    s + n; s.clone().fill_(2)
    torch.empty_like(n).col_indices()
""")
PROGRAMS = lines("""
    s + r; s.add(r, alpha=2); d + s; d.clone().add_(s); s * r; s * d; s * 2; 2 * c; -s; s.abs().sqrt()
    torch.sin(b); c.relu(); h.tanh(); s.isnan(); s.clone().sin_(); s.clone().mul_(3); s.clone().add_(r)
    s.sum(); s.sum(1, keepdim=True); s[1, 2]; b[1]; s.select(0, 1); d.sparse_mask(s)
    s @ e; n @ e; c @ e; d @ s.t(); d.t() @ s; s @ r.t(); s @ e[:, 0]; torch.mv(s, e[:, 1])
    torch.mm(s, e[:, :3]); torch.sparse.mm(c, e); torch.addmm(d[:, :1], s, e, beta=2, alpha=3)
    torch.sparse.addmm(d, s, e[:, :5]); torch.addmv(d[:, 0], s, e[:, 0]); torch.nn.functional.linear(d, s)
    torch.sparse.sampled_addmm(s, d, e[:, :5], beta=2, alpha=3); s.t() @ r; s.t() @ c; c @ r.t()
    torch.sparse.sampled_addmm(b, torch.stack([d, -d]), torch.stack([e[:, :5], e[:, 5:10]]))
    torch.sparse.sampled_addmm(s, torch.stack([d, -d]), torch.stack([e[:, :5], e[:, 5:10]]))
""") + [
    f"torch.sparse.mm({m}, e, {how!r})" for m in "sn" for how in ("sum", "mean", "amax", "amin")
]


@pytest.mark.parametrize("text", CONVERSIONS)
def test_conversions_print_as_in_pytorch(text):
    assert agree(lambda torch: repr(run(text, torch, operands(torch))))


@pytest.mark.parametrize("text", PROGRAMS)
def test_values(text):
    assert agree(lambda torch: run(text, torch, operands(torch)))
    agree_where_accepted(lambda torch: run(text, torch, operands(torch, "complex64")))


def agree_where_accepted(program):
    try:
        theirs = program(oracle)
    except (RuntimeError, TypeError):
        return
    assert_same(program(rushlight), theirs)


@pytest.mark.parametrize("text", [each for each in PROGRAMS if "isnan" not in each])
def test_gradients_match_finite_differences(text):
    def function(v, d, e):
        named = operands(rushlight)
        for key in "sn":
            named[key] = rushlight.sparse_csr_tensor(
                named[key].crow_indices(), named[key].col_indices(), v, (4, 5)
            )
        result = run(text, rushlight, named | {"d": d, "e": e.repeat(1, 2)}).to_dense()
        return (result * strided(rushlight, *result.shape or (1,))).sum() + v.sum()

    named = operands(rushlight)
    leaves = named["s"].values(), named["d"], named["e"][:, :5]
    leaves = [each.clone().requires_grad_() for each in leaves]
    grads = rushlight.autograd.grad(function(*leaves), leaves, materialize_grads=True)
    ways = [strided(rushlight, *each.shape, seed=7) for each in leaves]
    ends = [
        function(*(x + h * w for x, w in zip(leaves, ways, strict=True))) for h in (1e-6, -1e-6)
    ]
    exact = sum((grad * way).sum() for grad, way in zip(grads, ways, strict=True))
    assert exact.item() == pytest.approx((ends[0] - ends[1]).item() / 2e-6, 1e-5)


@pytest.mark.parametrize(
    "text",
    lines("""
    s @ e; torch.sparse.mm(s, e); torch.sparse.mm(s, e, 'mean'); torch.sparse.mm(s, e, 'amax')
    s.values(); s.to_dense(); torch.sparse.sampled_addmm(s, d, e[:, :5], beta=2).values()
    """),
)
def test_a_leaf_gets_pytorchs_gradient(text):
    def program(torch):
        named = operands(torch)
        leaves = [named[key].requires_grad_() for key in "se"]
        run(text, torch, named).square().sum().backward()
        return [each.grad for each in leaves]

    assert agree(program, strides=False)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_second_derivatives_are_those_of_strided_tensors(dtype):
    named = operands(rushlight, dtype)
    s, d, kept = named["s"], named["d"], named["s"].to_dense() != 0
    leaves = v, e = s.values().clone().requires_grad_(), named["e"].requires_grad_()

    def derivatives(result):
        grads = rushlight.autograd.grad((result**3).sum().real, leaves, create_graph=True)
        return rushlight.autograd.grad(sum(each.abs().square().sum() for each in grads), leaves)

    matrix = rushlight.sparse_csr_tensor(s.crow_indices(), s.col_indices(), v, s.shape)
    found = derivatives(rushlight.sparse.sampled_addmm(matrix, d, e[:, :5], beta=2) @ e)
    twin = d.new_zeros(d.shape).masked_scatter(kept, v)
    rushlight.testing.assert_close(found, derivatives((2 * twin + (d @ e[:, :5]) * kept) @ e))


def test_a_large_matrix_is_never_made_dense():
    size = 300_000
    values = rushlight.full((size,), 2.0, requires_grad=True)
    matrix = rushlight.sparse_csr_tensor(rushlight.arange(size + 1), rushlight.arange(size), values)
    (matrix.t() @ (matrix @ rushlight.ones(size, 1))).sum().backward()
    assert values.grad.unique().tolist() == [4]


def test_unsorted_and_repeated_indices_are_summed():
    parts = [0, 3, 4], [2, 0, 2, 1], [1.0, 2.0, -4.0, 8.0]
    matrix = rushlight.sparse_csr_tensor(*parts)
    assert (
        matrix.to_dense().tolist()
        == (matrix @ rushlight.eye(3)).tolist()
        == [[2, 0, -3], [0, 8, 0]]
    )
    assert matrix.abs().values().tolist() == [2, 3, 8]
    with pytest.raises(RuntimeError, match="unsorted"):
        rushlight.sparse_csr_tensor(*parts, check_invariants=True)
    with pytest.raises(NotImplementedError, match="repeat"):
        matrix.requires_grad_().values().sum().backward()


@pytest.mark.parametrize(
    "parts",
    [
        ([1, 2], [0, 1], [1, 2]),
        ([0, 3], [0, 1], [1, 2]),
        ([0, 3, 2], [0, 1], [1, 2]),
        ([0, 1], [-1], [1]),
        ([0, 1], [2], [1], (1, 2)),
        ([0, 1], [0], [1], (2, 2)),
        ([0, 1], [0], [1], (1,)),
        ([0, 1], [0], [1, 2]),
        ([0.0, 1.0], [0], [1]),
    ],
)
def test_bad_parts_are_refused(parts):
    with pytest.raises(RuntimeError):
        rushlight.sparse_csr_tensor(*parts)


@pytest.mark.parametrize("part", ["crow_indices", "col_indices"])
@pytest.mark.parametrize("text", lines("s @ e; s.to_dense(); torch.sparse.mm(s, e, 'amax')"))
def test_indices_that_were_overwritten_are_checked(text, part):
    named = operands(rushlight)
    getattr(named["s"], part)()[1] = 1 << 40
    with pytest.raises(RuntimeError):
        run(text, rushlight, named)


@pytest.mark.parametrize(
    "text", lines("s.exp(); torch.cat([s, s]); s.view(-1); torch.sparse.sum(s)")
)
def test_what_is_unsupported_is_named(text):
    with pytest.raises(NotImplementedError, match="exp|cat|view|sparse.sum"):
        run(text, rushlight, operands(rushlight))


def test_a_compressed_parameter_trains():
    weight = rushlight.nn.Parameter(operands(rushlight)["s"])
    before = weight.detach().to_dense()
    rushlight.sparse.mm(weight, rushlight.ones(5, 1).double()).sum().backward()
    rushlight.optim.SGD([weight], lr=0.5).step()
    assert weight.layout is rushlight.sparse_csr
    assert weight.to_dense().equal(before - 0.5 * (before != 0))


def contents(torch):
    named = operands(torch)
    return {key: named[key] for key in "scbhn"} | {"p": torch.nn.Parameter(named["r"])}


def test_copies_and_pickles():
    original = contents(rushlight)
    for copied in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        assert repr(copied) == repr(original)
        assert type(copied["p"]) is type(original["p"])


@pytest.mark.parametrize(
    ("writer", "reader"), [(rushlight, oracle), (oracle, rushlight), (rushlight, rushlight)]
)
def test_files(writer, reader):
    file = io.BytesIO()
    writer.save(contents(writer), file)
    file.seek(0)
    assert repr(reader.load(file)) == repr(contents(reader))


def test_a_file_of_an_earlier_release_opens():
    assert repr(rushlight.load(FIXTURE)) == repr(contents(rushlight))
    assert "sparse" in str(rushlight.describe(rushlight.load(FIXTURE)))
