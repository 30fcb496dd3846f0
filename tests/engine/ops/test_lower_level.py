"""What the table can't say of rarer ops: randomness, modules, options and nested results."""

import subprocess
import sys

import pytest
from support import agree

import rushlight


@pytest.mark.parametrize(
    ("rank", "shape", "sizes"),
    [
        (2, (2, 3, 11, 9), {"output_ratio": (0.5, 0.7)}),
        (2, (3, 7, 9), {"output_size": (1, 8)}),
        (3, (2, 2, 7, 8, 9), {"output_size": (3, 4, 5)}),
        (2, (0, 2, 5, 5), {"output_size": 2}),
    ],
)
def test_fractional_pooling_draws_pytorchs_windows(rank, shape, sizes):
    def program(torch):
        torch.manual_seed(1)
        pool = getattr(torch.nn, f"FractionalMaxPool{rank}d")(2, return_indices=True, **sizes)
        x = torch.randn(shape, requires_grad=True)
        values, indices = pool(x)
        values.square().sum().backward()
        return repr(pool), values, indices, x.grad, values.grad_fn.name()

    assert agree(program)


@pytest.mark.parametrize(
    "sizes",
    [{}, {"output_size": 5}, {"output_ratio": 1.5}, {"output_size": 2, "output_ratio": 0.5}],
)
def test_fractional_pooling_refuses_impossible_sizes(sizes):
    assert not agree(lambda torch: torch.nn.FractionalMaxPool2d(2, **sizes)(torch.ones(1, 5, 5)))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("chunks", [None, {}, {"batch_chunk_size": 2}])
def test_linear_cross_entropy_in_chunks(reduction, chunks):
    def program(torch):
        torch.manual_seed(2)
        options = None if chunks is None else torch.nn.LinearCrossEntropyOptions(**chunks)
        loss = torch.nn.LinearCrossEntropyLoss(
            3,
            6,
            bias=True,
            weight=torch.rand(6),
            ignore_index=4,
            reduction=reduction,
            options=options,
        )
        x = torch.randn(5, 3, requires_grad=True)
        result = loss(x, torch.tensor([0, 4, 5, 2, 2]))
        result.square().sum().backward()
        return repr(loss), result, x.grad, [each.grad for each in loss.parameters()]

    assert agree(program)


@pytest.mark.parametrize("density", [False, True])
def test_histogramdd(density):
    def program(torch):
        torch.manual_seed(3)
        points, weight = torch.randn(4, 9, 2), torch.rand(4, 9)
        edges = [torch.tensor([-1.0, 0.0, 2.0]), torch.tensor([-2.0, -1.0, 0.5, 1.0])]
        return [
            torch.histogramdd(points, 3, density=density),
            torch.histogramdd(points, [2, 4], range=[-1.0, 1.0, 0.0, 2.0], density=density),
            torch.histogramdd(points, edges, weight=weight, density=density),
        ]

    assert agree(program)


@pytest.mark.parametrize(("p", "train"), [(0.3, True), (1.0, None), (0.3, False)])
def test_native_dropout(p, train):
    def program(torch):
        torch.manual_seed(4)
        return torch.native_dropout(torch.randn(3, 7, requires_grad=True), p, train)

    assert agree(program)


def test_empty_permuted():
    assert agree(lambda torch: torch.empty_permuted((2, 3, 4), (1, 2, 0)).stride())
    assert not agree(lambda torch: torch.empty_permuted((2, 3), (1, 1)))


def test_copies_of_views_have_their_own_memory():
    x = rushlight.ones(3, 2)
    copies = [rushlight.view_copy(x, (6,)), rushlight.alias_copy(x), *rushlight.unbind_copy(x)]
    copies.append(rushlight.view_as_real_copy(rushlight.view_as_complex_copy(x)))
    x.zero_()
    assert all((each == 1).all() for each in copies)


def test_unsafe_pieces_may_be_written_in_place():
    def program(torch):
        x = torch.arange(4.0, requires_grad=True)
        first, second = (x * 2).unsafe_chunk(2)
        (first.sigmoid_() * second.tanh_()).sum().backward()
        return x.grad

    assert agree(program)


def test_as_strided_scatter_passes_the_gradient_of_what_it_keeps():
    x, src = rushlight.zeros(5, requires_grad=True), rushlight.ones(2, requires_grad=True)
    x.as_strided_scatter(src, (2,), (2,), 1).backward(rushlight.arange(1.0, 6.0))
    assert (x.grad.tolist(), src.grad.tolist()) == ([1, 0, 3, 0, 5], [2, 4])


def test_a_singular_system_has_a_status():
    def program(torch):
        a = torch.tensor([[[1.0, 2.0], [2.0, 4.0]], [[2.0, 0.0], [0.0, 4.0]]])
        result, info = torch.linalg.solve_ex(a, torch.ones(2, 2))
        return result.isfinite(), result[1], info

    assert agree(program, strides=False)


@pytest.mark.parametrize("pivots", [[1, 3], [0, 1], [1, -2], [-2, 1]])
def test_ldl_solve_refuses_pivots_that_would_leave_the_matrix(pivots):
    with pytest.raises(RuntimeError, match="pivots"):
        rushlight.linalg.ldl_solve(rushlight.eye(2), rushlight.tensor(pivots), rushlight.eye(2))


def test_ldl_says_that_it_needs_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.linalg", None)
    with pytest.raises(ImportError, match=r"rushlight\[scipy\]"):
        rushlight.linalg.ldl_factor(rushlight.eye(2))


def test_native_functions_have_a_module():
    assert rushlight._VF.lstm is rushlight.lstm
    assert not hasattr(rushlight._VF, "stft")


def test_pydoc_finds_attributes_under_the_alias():
    program = (
        "import pydoc, rushlight; rushlight.install_as_torch(); "
        "assert pydoc.locate('torch.Tensor') is rushlight.Tensor; "
        "assert pydoc.locate('torch.nn.Linear') is rushlight.nn.Linear"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("a", "b"), [((8, 4), (3, 4, 8)), ((3, 4, 4), (4, 8)), ((4, 8), (8, 4)), ((3, 4, 8), (3, 8, 4))]
)
def test_grouped_mm(a, b):
    def program(torch):
        torch.manual_seed(5)
        x, y = torch.randn(a, requires_grad=True), torch.randn(b, requires_grad=True)
        offs = torch.tensor([4, 4, 8], dtype=torch.int32) if 2 in (len(a), len(b)) else None
        result = torch.nn.functional.grouped_mm(x, y, offs=offs)
        return result, torch.autograd.grad(result, (x, y), torch.randn(result.shape))

    assert agree(program, strides=False)


@pytest.mark.parametrize(
    ("pattern", "lengths", "is_valid"),
    [
        ("b (h k) w -> (b k) w h", {"k": 2}, True),
        ("... w -> w (...) 1", {}, True),
        ("b ... -> ... () b", {}, True),
        ("b (h k) w -> b h k w", {}, False),
        ("b h w -> b h", {}, False),
        ("b h -> h b", {}, False),
        ("b h w -> b (h w", {}, False),
    ],
)
def test_rearrange(pattern, lengths, is_valid):
    def program(torch):
        return torch.func.rearrange(torch.arange(24).view(2, 4, 3), pattern, **lengths)

    if is_valid:
        assert agree(program)
    else:
        with pytest.raises(ValueError, match="rearrange"):
            program(rushlight)


def test_control_flow():
    x = rushlight.tensor(3.0)
    assert rushlight.cond(x > 5, rushlight.neg, rushlight.square, (x,)) == 9
    assert rushlight.while_loop(lambda x: x < 20, lambda x: (x * 2,), (x,)) == (24,)


def test_map_in_place():
    assert agree(lambda torch: torch.ones(2, 3).map_(torch.arange(3.0), lambda a, b: a - 2 * b))


def test_functional_has_the_helpers_that_copied_layers_import():
    from rushlight.nn.functional import Tensor, has_torch_function

    assert Tensor is rushlight.Tensor
    assert has_torch_function is rushlight.overrides.has_torch_function


def test_linear_cross_entropy_takes_half_precision_under_autocast():
    loss, target = rushlight.nn.LinearCrossEntropyLoss(3, 4), rushlight.tensor([0, 3])
    x = rushlight.ones(2, 3)
    with rushlight.autocast("cpu"):
        result = loss(x.bfloat16(), target)
    assert result.equal(loss(x, target))


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_a_segment_that_ties_with_initial_keeps_its_gradient(reduce):
    def program(torch):
        data = torch.tensor([1.0, 0, 1, 2, 1, 1, 5, -5], requires_grad=True)
        lengths = torch.tensor([2, 0, 2, 2, 1, 1])
        found = torch.segment_reduce(data, reduce, lengths=lengths, initial=1)
        return found.detach(), torch.autograd.grad(found.sum(), data)

    assert agree(program)


def test_native_dropout_draws_in_the_order_of_memory():
    def program(torch):
        torch.manual_seed(0)
        return torch.native_dropout(torch.arange(12.0).view(3, 4).T, 0.5, True)

    assert agree(program)
