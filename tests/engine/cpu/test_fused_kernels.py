"""Ops that have a kernel of their own beside a twin made of other ops."""

import math

import pytest
import torch as reference
from support import agree

import rushlight

GENERATOR = reference.Generator()


def draw(*shape, dtype=reference.float64):
    return reference.randn(shape, dtype=dtype, generator=GENERATOR)


@pytest.fixture(autouse=True)
def seeded():
    GENERATOR.manual_seed(0)


def compare(function, *operands, learn=(0,), tolerance=1e-9):
    """The result, and the gradients of the operands at the positions in `learn`."""
    found = []
    for torch in (reference, rushlight):
        tensors = [torch.tensor(each.numpy()) for each in operands]
        leaves = [tensors[at].requires_grad_() for at in learn]
        result = function(torch, *tensors)
        weights = torch.arange(result.numel(), dtype=result.dtype).cos().view(result.shape)
        grads = torch.autograd.grad(result, leaves, weights) if leaves else ()
        found.append([reference.tensor(each.detach().numpy()) for each in (result, *grads)])
    reference.testing.assert_close(*found, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "rank"), [("bilinear", 2), ("bilinear", 3), ("nearest", 2), ("bicubic", 2)]
)
def test_grid_sample_gradients(mode, rank, padding):
    images, grid = draw(2, 3, *(4, 5, 3)[:rank]), draw(2, *(3, 7, 2)[:rank], rank) * 1.5
    for corners in (False, True):

        def sample(torch, *operands, corners=corners):
            return torch.nn.functional.grid_sample(*operands, mode, padding, corners)

        compare(sample, images, grid, learn=(0, 1))


@pytest.mark.parametrize("learn", [(0,), (1,)])
def test_grid_sample_with_one_gradient(learn):
    def sample(torch, images, grid):
        return torch.nn.functional.grid_sample(images.mT, grid, align_corners=False)

    compare(sample, draw(3, 2, 6, 5).float(), draw(3, 9, 5, 2).float(), learn=learn, tolerance=1e-4)


def test_grid_sample_can_be_differentiated_twice():
    def sample(*operands):
        return rushlight.nn.functional.grid_sample(*operands, align_corners=True)

    operands = [rushlight.tensor(each.numpy()) for each in (draw(1, 2, 3, 3), draw(1, 2, 2, 2))]
    assert rushlight.autograd.gradgradcheck(sample, [each.requires_grad_() for each in operands])


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
def test_pdist(p):
    def distances(torch, rows):
        return torch.nn.functional.pdist(rows, p)

    rows = draw(11, 37)
    rows[3], rows[5, 0] = rows[1], rows[6, 0]
    compare(distances, rows)
    compare(distances, rows.float(), tolerance=1e-4)
    compare(distances, rows[:, :0], learn=())


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_multilabel_margin_loss(reduction):
    def loss(torch, *operands):
        return torch.nn.functional.multilabel_margin_loss(*operands, reduction=reduction)

    labels = reference.randint(-1, 21, (6, 21), generator=GENERATOR)
    labels[0, 0], labels[1], labels[2, 3] = -1, 4, -1
    for learn in ((), (0,)):
        compare(loss, draw(6, 21), labels, learn=learn)
        compare(loss, draw(21), labels[2], learn=learn)
    with pytest.raises(RuntimeError, match="out of range"):
        loss(rushlight, rushlight.zeros(2), rushlight.tensor([2, 0]))


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-4)])
def test_ctc_loss(zero_infinity, dtype, tolerance):
    def loss(torch, scores, targets):
        lengths = [30, 25, 3, 7, 1], [12, 8, 5, 0, 1]  # the third is impossible
        return torch.nn.functional.ctc_loss(scores, targets, *lengths, 0, "none", zero_infinity)

    scores = draw(30, 5, 4, dtype=getattr(reference, dtype)).log_softmax(2)
    targets = reference.randint(1, 4, (5, 12), generator=GENERATOR)
    for learn in ((), (0,)):
        compare(loss, scores, targets, learn=learn, tolerance=tolerance)
    with pytest.raises(RuntimeError, match="not among"):
        loss(rushlight, rushlight.tensor(scores.numpy()), rushlight.full((5, 12), 4))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_cross(dim):
    def cross(torch, a, b):
        return torch.linalg.cross(a, b, dim=dim)

    for learn in ((0,), (1,), (0, 1)):
        compare(cross, draw(3, 3, 3), draw(3, 3, 3), learn=learn)


@pytest.mark.parametrize("shape", [(3, 21, 5, 7), (2, 3, 4, 9), (1, 20, 4, 4), (4, 6, 3, 2, 5)])
def test_one_group_of_channels_that_lie_last(shape):
    def program(library):
        library.manual_seed(0)
        x = (library.randn(shape[0], *shape[2:], shape[1]) + 5).movedim(-1, 1).requires_grad_()
        weight, bias = library.randn(2, shape[1])
        y = library.nn.functional.group_norm(x, 1, weight, bias)
        return y, library.autograd.grad(y, x, library.randn(shape))

    assert agree(program, slack=30)


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss"])
def test_a_single_class(name, reduction):
    def program(library):
        library.manual_seed(0)
        x, target = library.randn(3, 1, 5, 7).requires_grad_(), library.zeros(3, 5, 7).long()
        target[1, 2] = -100
        loss = getattr(library.nn.functional, name)(x, target, reduction=reduction)
        return loss, library.autograd.grad(loss.sum(), x)

    assert agree(program)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize(
    "view", ["x.permute(0, 3, 1, 2)", "x[:, 1:, ::2]", "x[:1, :1].expand_as(x)"]
)
def test_a_few_points_of_strided_images(view, mode):
    def program(library):
        library.manual_seed(0)
        x, grid = library.randn(2, 9, 12, 11).requires_grad_(), library.rand(2, 1, 5, 2) * 2.4 - 1.2
        y = library.nn.functional.grid_sample(
            eval(view), grid.requires_grad_(), mode, "zeros", True
        )
        return y, library.autograd.grad(y, (x, grid), library.randn(y.shape))

    assert agree(program, strides=False, slack=10)
