"""Joins, pads, triangles, rolls and repeats, over the sizes that choose their loops."""

import numpy as np
import pytest
from support import agree

import rushlight

DTYPES = ("float32", "uint8", "complex128", "bfloat16", "int64")


@pytest.mark.parametrize("seed", range(10))
def test_random_joins(seed):
    def program(torch):
        rng, dtype = np.random.default_rng(seed), getattr(torch, DTYPES[seed % 5])
        rows = int(rng.choice([1, 7, 1100]))
        whole = torch.from_numpy(rng.integers(0, 99, (rows, 140))).to(dtype)
        pieces = [whole[:, 3 : 3 + width] for width in rng.choice([0, 1, 2, 3, 7, 16, 33, 137], 4)]
        columns = [whole[:, at].contiguous() for at in range(rng.integers(2, 10))]
        joined, out = torch.cat(pieces, 1), torch.empty(rows, len(columns), dtype=dtype)
        rolled = [joined.roll(int(rng.integers(-9, 9)), dim) for dim in (0, 1)]
        return joined, torch.stack(columns, 1, out=out), rolled

    assert agree(program)


def test_a_join_into_out_reads_its_pieces_first():
    line = rushlight.arange(4)
    assert rushlight.cat([line[2:], line[:2]], out=line) is line
    assert line.tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("most", [1, 3, 12])
def test_repeats_by_counts(dtype, most):
    def program(torch):
        counts = torch.from_numpy(np.random.default_rng(0).integers(0, most, 202).astype(dtype))
        return torch.repeat_interleave(counts), torch.arange(101.0).repeat_interleave(counts[::2])

    assert agree(program)


@pytest.mark.parametrize("cut", ["unbind(1)", "split(2, 1)", "split([1, 0, 4], 1)", "chunk(3, 0)"])
def test_gradients_of_some_pieces(cut):
    def program(torch):
        leaf = torch.arange(15.0).view(5, 3).requires_grad_()
        pieces = eval(f"leaf.t().{cut}")
        return torch.autograd.grad(pieces[0].sum() + pieces[2].square().sum(), leaf)

    assert agree(program)


@pytest.mark.parametrize(
    "call",
    ["select_scatter(x, x[0], 0, 1)", "slice_scatter(x, x[:1], 0, 1)", "diagonal_scatter(x, x[0])"]
    + ["fill(x, 1)", "fill(x, x[0, 0])", "narrow_copy(x, 0, 1, 1)", "take(x, i)", "put(x, i, x[0])"]
    + ["index_add(x, 0, i, x)", "scatter(x, 0, i[None], x)", "masked_scatter(x, x > 0, x)"],
)
def test_a_copying_op_is_one_node(call):
    def program(torch):
        x, i = torch.ones(2, 2, requires_grad=True) * 2, torch.tensor([1, 0])
        node = eval(f"torch.{call}", {"torch": torch, "x": x, "i": i}).grad_fn
        return node.name(), node.next_functions[0][0].name()

    assert agree(program)


@pytest.mark.parametrize("name", ["tril_", "triu_"])
@pytest.mark.parametrize("diagonal", [-2, 0, 1])
def test_triangles_of_a_transpose(name, diagonal):
    assert agree(lambda torch: getattr(torch.arange(70.0).view(2, 5, 7).mT, name)(diagonal))


@pytest.mark.parametrize("seed", range(15))
def test_random_constant_pads(seed):
    def program(torch):
        rng, dtype = np.random.default_rng(seed), getattr(torch, DTYPES[seed % 5])
        shape = rng.choice([1, 2, 3, 9], rng.integers(1, 5))
        shape[rng.integers(len(shape))] *= rng.choice([1, 1, 30, 300])
        tensor = torch.from_numpy(rng.integers(0, 99, shape)).to(dtype)
        if len(shape) == 4 and min(shape) > 1 and rng.integers(2):
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        elif len(shape) < 4:
            tensor = [tensor, tensor[::2], tensor[..., ::2], tensor.transpose(0, -1)][seed % 4]
        pad = rng.choice([0, 0, 1, 5], 2 * rng.integers(1, len(shape) + 1)).tolist()
        if tensor.size(-1) > 1 and rng.integers(3) == 0:
            pad[0] = -1
        return torch.constant_pad_nd(tensor, pad, int(rng.integers(3)))

    assert agree(program)


@pytest.mark.parametrize("seed", range(10))
def test_random_triangles(seed):
    def program(torch):
        rng, dtype = np.random.default_rng(seed), getattr(torch, DTYPES[seed % 5])
        rows, columns = (int(rng.choice(sizes)) for sizes in ([1, 5, 3000], [1, 3, 19]))
        diagonal = int(rng.choice([-4000, -7, -1, 0, 1, 2, 30]))
        matrix = torch.ones(rows, columns, dtype=dtype)
        results = matrix.tril(diagonal), matrix.triu(diagonal), matrix.clone().triu_(diagonal)
        listed = [f(rows, columns, diagonal) for f in (torch.tril_indices, torch.triu_indices)]
        return results, listed, matrix.tril_(diagonal)

    assert agree(program)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_block_diag_of_large_blocks(dtype):
    def program(torch):
        block = (torch.arange(200 * 181) % 97 + 1).reshape(200, 181).to(getattr(torch, dtype))
        odd = block[:0], block[:3, :0], block[0, 0], block[:, 1], block[:9].t(), block[:2] > 9
        return torch.block_diag(block, *odd, block[1:]).numpy()

    assert agree(program)
