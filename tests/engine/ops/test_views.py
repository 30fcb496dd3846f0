"""Joining at scale, reinterpreted memory, and ops that change a tensor's own shape."""

import numpy as np
import pytest
from support import agree

import rushlight


def grid(torch, *shape):
    return torch.arange(float(np.prod(shape))).reshape(shape)


def leaf(torch, *shape):
    return grid(torch, *shape).clone().requires_grad_()


def weighed(torch, tensor):
    return (tensor * grid(torch, *tensor.shape)).sum()


@pytest.mark.parametrize(
    "statement",
    [
        "torch.cat([big, big[:, 3:77], big[:, :1]], 1)",
        "torch.cat([big[:5], big, big[1:2]])",
        "[torch.stack([big + at for at in range(count)], -1) for count in range(2, 6)]",
        "torch.stack([big.byte(), big.byte() + 1, big.byte() + 2], 2)",
        "torch.cat([big.t(), big.t()], 1)",
        "torch.cat([big[:, at : at + at % 4].clone() for at in range(100)], 1)",
        "torch.stack(list(big.view(-1)[:5000]))",
        "torch.stack(list(big.t()))",
        "torch.cat([last, last[:, :2]], 1), torch.cat([last] * 40, 2), last.roll(1, 2)",
        "torch.cat([last, last.contiguous()]), last.dim_order()",
        "torch.cat([big.to('meta')] * 40).shape",
        "big.tril(5), big.triu(-7), big.clone().triu_(3), big.t().clone().tril_()",
        "big.flip(1), big.roll((3, 5), (0, 1)), big.repeat(2, 2)",
        "[big[:, :297].reshape(301, 99, 3).byte().flip(dims) for dims in (1, 2, (0, 1), (1, 2))]",
        "[big.view(-1)[:8200].view(-1, n).flip(dim) for n in (2, 4) for dim in (0, 1)]",
        "big.view(torch.int32), big[1:].view(torch.uint8), big[:, :4].view(dtype=torch.int16)",
        "big[0, 2:8].view(torch.float64).view(torch.int64)",
        "big[:7, :3].clone().fill_diagonal_(-1, True), big[:9, :3].clone().fill_diagonal_(-1, True)",
        "big[:5, :3].clone().fill_diagonal_(-1), grid(torch, 2, 2, 2).fill_diagonal_(9)",
        "big[0].long().apply_(lambda n: n * 1.5)",
        "torch.zeros(2).resize_as_(big).shape",
    ],
)
def test_results(statement):
    def program(torch):
        last = grid(torch, 2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
        return eval(
            statement, {"torch": torch, "big": grid(torch, 301, 299), "last": last, "grid": grid}
        )

    assert agree(program)


@pytest.mark.parametrize(
    "statement",
    [
        "x.t().view(torch.int8)",
        "x[0, 0].view(torch.int8)",
        "x[0, 1:3].view(torch.float64)",
        "x[0, :3].view(torch.float64)",
        "torch.view_as_complex(x[0, 1:3])",
        "x.as_strided((4, 4), (4, 1))",
        "x.as_strided((2,), (1,), 11)",
        "x.as_strided((2,), (1,), -1)",
        "x.as_strided((2,), (-1,), 3)",
        "x.as_strided((2,), (1, 1))",
        "x.as_strided((5, 2), (1 << 62, 1))",
        "x.requires_grad_().t_()",
        "x.requires_grad_().apply_(abs)",
        "x.apply_(lambda n: None)",
        "x[0].fill_diagonal_(1)",
        "iter(x[0, 0])",
    ],
)
def test_errors(statement):
    assert not agree(lambda torch: eval(statement, {"torch": torch, "x": grid(torch, 3, 4)}))


@pytest.mark.parametrize(
    "statement",
    [
        "y = y.as_strided((2, 3), (1, 2), 1)",
        "y = y[1].as_strided((3,), (1,))",
        "y = y.split(1)[2]",
        "y = torch.stack([row * at for at, row in enumerate(y)])",
        "y.t_()",
        "y.t_().unsqueeze_(1).mul_(2).squeeze_()",
        "y.as_strided_((2, 2), (1, 3))",
        "row = y[1]; y.t_().mul_(3); y = row",
        "part = y[1:]; part.t_().mul_(grid(torch, 3, 2))",
        "y.fill_diagonal_(5)",
        "y = torch.view_as_complex(y[:2, :2].clone()); y.imag = y.real * 2; y = y.abs()",
    ],
)
def test_gradients(statement):
    def program(torch):
        x = leaf(torch, 3, 3)
        names = {"torch": torch, "y": x + 1, "grid": grid}
        exec(statement, names)
        weighed(torch, names["y"]).backward()
        return names["y"], x.grad

    assert agree(program, strides=False)


def test_a_history_follows_a_transposition_under_no_grad():
    x = leaf(rushlight, 2, 2)
    y = x * 1
    with rushlight.no_grad():
        y.t_()
    weighed(rushlight, y).backward()
    assert x.grad.tolist() == [[0, 2], [1, 3]]


def test_a_leaf_changes_shape_under_no_grad():
    def program(torch):
        x = leaf(torch, 2, 3)
        with torch.no_grad():
            x.t_().unsqueeze_(0)
        weighed(torch, x).backward()
        return x.grad

    assert agree(program, strides=False)


def test_a_saved_tensor_must_keep_its_shape():
    other = grid(rushlight, 2, 2)
    loss = (leaf(rushlight, 2, 2) * other).sum()
    other.t_()
    with pytest.raises(RuntimeError, match=r"in.?place"):
        loss.backward()


def test_pieces_share_one_node():
    pieces = leaf(rushlight, 5, 2).unbind()
    assert len({id(piece.grad_fn) for piece in pieces}) == 1


def test_reversed_views_are_joined_and_restrided():
    backwards = grid(rushlight, 3, 2)[::-1]
    assert rushlight.cat([backwards, backwards], 1).tolist() == [[4, 5] * 2, [2, 3] * 2, [0, 1] * 2]
    assert backwards.tril().tolist() == [[4, 0], [2, 3], [0, 1]]
    assert backwards.as_strided((3,), (-2,)).tolist() == [4, 2, 0]
    with pytest.raises(RuntimeError, match="out of bounds"):
        backwards.as_strided((4,), (-2,))


def test_impossible_repetitions_raise():
    with pytest.raises(RuntimeError, match="memory"):
        rushlight.ones(4).repeat_interleave(rushlight.full((4,), 1 << 62))
