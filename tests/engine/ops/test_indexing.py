import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import agree

import rushlight

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)


def counting(torch, *shape):
    return torch.arange(float(math.prod(shape))).reshape(shape)


@st.composite
def expressions(draw):
    """A shape, an order of dimensions in memory, and a key whose arrays stand for tensors."""
    shape = draw(st.lists(st.sampled_from([3, 2, 4, 1, 3, 2, 4, 0]), max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    bound = st.none() | st.integers(-5, 5)
    key, dim = [], 0
    kinds = "index index int slice slice mask list scalar none bool ellipsis".split()
    for kind in draw(st.lists(st.sampled_from(kinds), max_size=len(shape) + 1)):
        size = max(shape[dim] if dim < len(shape) else 1, 1)
        if kind == "slice":
            entry = slice(draw(bound), draw(bound), draw(st.sampled_from([None, 2, 3])))
        elif kind == "mask":
            entry = np.asarray(rng.random(shape[dim : dim + draw(st.integers(1, 2))]) < 0.6)
            dim += entry.ndim - 1
        elif kind in ("index", "list", "scalar", "int"):
            sizes = draw(st.sampled_from([(2,), (1,), (3, 1), (3, 2)]))
            entry = rng.integers(-size, size, sizes if kind in ("index", "list") else ())
            entry = entry.tolist() if kind in ("list", "int") else np.asarray(entry)
        elif kind == "ellipsis" and not any(each is ... for each in key):
            entry, dim = ..., max(dim, len(shape) - 1) - 1
        else:
            entry, dim = True if kind == "bool" else None, dim - 1
        key.append(entry)
        dim += 1
    return shape, draw(st.permutations(range(len(shape)))), key


def build(torch, shape, order, key):
    stored = counting(torch, *[shape[dim] for dim in order])
    tensor = stored.permute([order.index(dim) for dim in range(len(shape))]).requires_grad_()
    key = tuple(torch.from_numpy(each) if type(each) is np.ndarray else each for each in key)
    return tensor, key[0] if len(key) == 1 and type(key[0]) is not list else key


@seeded
@given(expressions())
@example(([3, 3], [1, 0], [None, np.array([False, True, True])]))
def test_random_reads(expression):
    def program(torch):
        tensor, key = build(torch, *expression)
        return tensor[key]

    def gradient(torch):
        tensor, key = build(torch, *expression)
        return torch.autograd.grad(tensor[key], tensor, counting(torch, *tensor[key].shape))

    if agree(program):
        agree(gradient, strides=False)


@seeded
@given(expressions(), st.integers(0, 5))
def test_random_writes(expression, dropped):
    def program(torch):
        leaf, key = build(torch, *expression)
        tensor = leaf.clone()
        values = (
            (-1 - leaf.detach()[key])
            if not dropped
            else counting(torch, *leaf[key].shape[dropped:])
        )
        tensor[key] = 7 if dropped == 5 else values.requires_grad_()
        seed = counting(torch, *tensor.shape)
        inputs = [leaf] if dropped == 5 else [leaf, values]
        return tensor, torch.autograd.grad(tensor, inputs, seed, materialize_grads=True)

    agree(program, strides=False)


KEYS = """
    1; -1, :; :; ...; (); None; 0:3, 0:4; ..., ...; :, 1:; 5:2; True; []; [[0, 1], [1, 2]]
    [True, False, True]; range(2); torch.tensor(1); [torch.tensor(0), torch.tensor(1)]
    np.int32(1); np.array(1), 2; np.array([2, 0], "int16"); np.array([2, 1, 0])[::2]
    torch.tensor([1, 0, 1], dtype=torch.uint8); torch.tensor(1) : np.int64(3); torch.Size([1, 2])
    1.0; 3; 0, 0, 0; ::0; 0.5:; [0, 1], [0, 1, 2]; torch.tensor([0], dtype=torch.int16)
"""


@pytest.mark.parametrize("key", KEYS.strip().replace("\n", ";").split(";"))
def test_spellings(key):
    def program(torch):
        grid = counting(torch, 3, 4).requires_grad_()
        result = eval(f"grid[{key}]", {"torch": torch, "np": np, "grid": grid})
        return result, result.grad_fn.name(), result._base is grid

    agree(program)


@pytest.mark.parametrize("key", [np.s_[::-1], np.s_[2:0:-1, ::-3], np.s_[-9::-1], np.s_[::-2, [1]]])
def test_negative_steps_follow_numpy(key):
    array, grid = np.arange(12.0).reshape(3, 4), counting(rushlight, 3, 4).requires_grad_()
    assert grid[key].tolist() == array[key].tolist()
    grid[key].sum().backward()
    expected = np.zeros((3, 4))
    expected[key] = 1
    assert grid.grad.tolist() == expected.tolist()


def test_lists_and_arrays_can_be_assigned():
    grid = rushlight.zeros(3, 2)
    grid[0], grid[[2, 1]] = [1, 2], np.array([[5.0, 6.0], [3.0, 4.0]])
    grid[grid > 5] = np.float32(9)
    assert grid.tolist() == [[1, 2], [3, 4], [5, 9]]


def test_a_slice_bound_may_change_before_backward():
    leaf, start = rushlight.zeros(1, 3, requires_grad=True), rushlight.tensor(0)
    part = leaf[0, start : start + 1]
    start += 1
    part.sum().backward()
    assert leaf.grad.tolist() == [[1, 0, 0]]


@pytest.mark.parametrize(
    "write",
    [
        lambda x, i: x.__setitem__(i, 1),
        lambda x, i: x.view(1, 3).index_put_((i * 0, i), rushlight.ones(()), True),
        lambda x, i: x.scatter_(0, i, 1),
        lambda x, i: x.index_add_(0, i, rushlight.ones(len(i))),
        lambda x, i: x.scatter_reduce_(0, i, rushlight.ones(len(i)), "amax", include_self=False),
        lambda x, i: x.put_(i, rushlight.ones(len(i))),
    ],
)
@pytest.mark.parametrize("length", [2, 100_001])
def test_a_failed_write_changes_nothing(write, length):
    target, index = rushlight.zeros(3), rushlight.zeros(length, dtype=rushlight.int64)
    index[-1] = 7
    with pytest.raises((IndexError, RuntimeError), match=r"index 7 .* dimension \d with size 3"):
        write(target, index)
    assert (target.tolist(), target._version) == ([0, 0, 0], 0)


def test_writes_read_their_operands_first():
    line = rushlight.tensor([1, 2, 0])
    line[line] = line
    assert line.tolist() == [0, 1, 2]
    line[rushlight.tensor([False, True, True])] = line[:2]
    assert line.tolist() == [0, 0, 1]


@pytest.mark.parametrize("threads", [1, 3, 4])
@pytest.mark.parametrize("row", [(), (3,), (70,), (5000,)])
def test_large_scatters_keep_index_order(threads, row):
    rng, count = np.random.default_rng(0), 400_000 // math.prod(row)
    index, values = rng.integers(0, 99, count), rng.random((count, *row), np.float32)
    summed, last = np.zeros((2, 99, *row), np.float32)
    np.add.at(summed, index, values)
    last[index] = values
    index, values = rushlight.from_numpy(index), rushlight.from_numpy(values)
    zeros, spread = rushlight.zeros(99, *row), index.view(-1, *[1] * len(row)).expand_as(values)
    previous = rushlight.get_num_threads()
    rushlight.set_num_threads(threads)
    try:
        assert np.array_equal(zeros.index_add(0, index, values), summed)
        assert np.array_equal(zeros.scatter_add(0, spread.contiguous(), values), summed)
        assert np.array_equal(zeros.index_put((index,), values), last)
    finally:
        rushlight.set_num_threads(previous)


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
def test_large_masks(density):
    array = np.random.default_rng(0).random((7, 101, 103))
    mask, tensor = array < density, rushlight.tensor(array)
    ours = rushlight.from_numpy(mask)
    assert np.array_equal(tensor[ours], array[mask])
    assert np.array_equal(tensor[ours[..., 0]], array[mask[..., 0]])
    assert np.array_equal(ours.nonzero(), np.argwhere(mask))
    assert np.array_equal(ours.nonzero(as_tuple=True), mask.nonzero())
    tensor[ours] *= -1
    assert np.array_equal(tensor, np.where(mask, -array, array))


@pytest.mark.parametrize("shape", [(5, 30_001), (700, 301), (40_000, 5)])
def test_threads_share_the_rows_of_a_mask(shape):
    array = np.random.default_rng(0).random(shape)
    mask, tensor = array[:, 0] < 0.6, rushlight.tensor(array)
    assert np.array_equal(tensor[rushlight.from_numpy(mask)], array[mask])
    tensor[rushlight.from_numpy(mask)] *= -1
    assert np.array_equal(tensor, np.where(mask[:, None], -array, array))


def test_long_runs_of_single_elements():
    def program(torch):
        rng, grid = np.random.default_rng(0), counting(torch, 5, 301)
        rows, columns = (torch.from_numpy(rng.integers(0, n, (5, 301))) for n in (5, 301))
        reads = grid.gather(0, rows), grid.gather(1, columns.int()), grid[rows - 5, -columns]
        return reads, grid.scatter_add(0, rows, grid), grid.half().scatter(1, columns, grid.half())

    assert agree(program)
    assert not agree(lambda torch: counting(torch, 300).gather(0, torch.arange(301)))


@pytest.mark.parametrize("key", [True, [True, False], ([0], [1]), (0, np.array([1], "int32"))])
def test_an_index_ignores_the_default_device(key):
    def program(torch):
        grid = torch.arange(6).view(2, 3)
        with torch.device("meta"):
            grid[key] += 10
        return grid

    assert agree(program)


def test_meta_tensors_keep_shapes():
    def program(torch):
        grid, index = torch.ones(3, 4, device="meta"), torch.tensor([0, 2])
        grid[index] = 0
        return str([(x.shape, x.device) for x in (grid[1:], grid[index], grid[:, [1]])])

    assert agree(program)


def test_product_gradients_with_zeros():
    def program(torch):
        start = torch.tensor([2.0, 0.0, 3.0], requires_grad=True)
        factors = torch.tensor([0.0, 4.0, 5.0, 0.0, 0.0, 6.0], requires_grad=True)
        result = start.scatter_reduce(0, torch.tensor([0, 0, 1, 2, 2, 2]), factors, "prod")
        return torch.autograd.grad(result.sum(), [start, factors])

    assert agree(program)


@pytest.mark.parametrize("reduce", ["add", "multiply"])
def test_scatter_with_reduce(reduce):
    def program(torch):
        grid, index = counting(torch, 3, 4), torch.tensor([[1, 1], [2, 1]])
        return [grid.scatter(0, index, src, reduce=reduce) for src in (2, grid + 1)]

    assert agree(program)


def random_case(seed):
    """A table, and what makes more operands, over the sizes and layouts that choose a loop."""
    rng = np.random.default_rng(seed)
    dtype = ("float32", "uint8", "complex128", "int64", "bfloat16", "complex64")[seed % 6]
    shape = [(3, 5), (7, 300), (300, 2), (200, 3), (90, 13), (40, 37), (9, 11, 7)][seed % 7]

    def laid_out(torch, array, dtype):
        tensor, layout = torch.from_numpy(array).to(getattr(torch, dtype)), rng.integers(5)
        if layout == 0 and tensor.ndim > 1:
            return tensor.mT.contiguous().mT
        return torch.stack([tensor, tensor], -1)[..., 0] if layout == 1 else tensor

    def values(torch, *shape):
        return laid_out(torch, rng.integers(0, 2, shape), dtype)

    def indices(torch, low, high, *shape):
        return laid_out(torch, rng.integers(low, high, shape), "int64")

    return rng, shape, values, indices


@pytest.mark.parametrize("seed", range(9))
def test_random_gathers_and_scatters(seed):
    def program(torch):
        rng, shape, values, indices = random_case(seed)
        table, dim = values(torch, *shape), int(rng.integers(len(shape)))
        size, source = shape[dim], values(torch, *shape)
        each, line = indices(torch, 0, size, *shape), indices(torch, 0, size, size)
        key = (*[slice(None)] * dim, torch.from_numpy(rng.permutation(size) - size // 2))
        copied, filled, flat = table.clone(), table.clone(), indices(torch, -9, 9, 2, 5)
        copied[key], filled[key] = source, 3
        corner = each[tuple(slice(length - 1) for length in shape)]
        reads = table.gather(dim, each), table.index_select(dim, line), table[key], table.take(flat)
        sums = table.scatter_add(dim, corner, source), table.index_add(dim, line, source)
        return reads, sums, copied, filled, table.clone().put_(flat, values(torch, 10), True)

    assert agree(program)


@pytest.mark.parametrize("seed", range(7))
def test_random_masks(seed):
    def program(torch):
        rng, shape, values, _ = random_case(seed)
        table, source = values(torch, *shape), values(torch, *shape)
        chance = rng.choice([0.02, 0.5, 0.97])
        mask, last = (torch.from_numpy(rng.random(each) < chance) for each in (shape, shape[-1]))
        filled = table.clone()
        filled[..., last] = 3
        reads = table[mask], table[..., last].contiguous(), mask.nonzero(), table.nonzero()
        return reads, filled, table.masked_scatter(mask, source)

    assert agree(program)


@pytest.mark.parametrize("key", ["[:, mask]", "[mask[:3], 1]", "[..., mask]", "[rows, rows]"])
def test_gradients_of_a_written_number(key):
    def program(torch):
        grid, value = counting(torch, 3, 4).requires_grad_(), torch.ones((), requires_grad=True)
        names = {"mask": torch.tensor([True, False, True, False]), "rows": torch.tensor([2, 0])}
        written = grid * 1
        exec(f"written{key} = value", names | {"written": written, "value": value})
        return written, torch.autograd.grad(written.square().sum(), [grid, value])

    assert agree(program)


@pytest.mark.parametrize("width", [2, 4])
@pytest.mark.parametrize("include_self", [False, True])
def test_means_through_an_expanded_index(width, include_self):
    def program(torch):
        grid, source = (counting(torch, rows, 4).requires_grad_() for rows in (3, 5))
        index = torch.tensor([[2], [0], [2], [2], [0]]).expand(5, width)
        means = grid.scatter_reduce(0, index, source[:, :width], "mean", include_self=include_self)
        return means, torch.autograd.grad(means.square().sum(), [grid, source])

    assert agree(program)


@pytest.mark.parametrize("last", [-1, 12_000, -12_001])
def test_flat_positions_in_a_large_transposed_table(last):
    def program(torch):
        leaf = counting(torch, 20, 30, 20).requires_grad_()
        table, index = leaf.permute(2, 0, 1), torch.tensor([[7, -11_999], [6543, last]])
        taken, put = table.take(index), table.put(index, torch.ones(4, dtype=leaf.dtype), True)
        return taken, put, torch.autograd.grad(taken.sum() + put.square().sum(), leaf)

    assert agree(program) == (last == -1)


@pytest.mark.parametrize("length", [3, 20_001])
def test_a_failed_read_leaves_out_unchanged(length):
    index, out = rushlight.zeros(length, dtype=rushlight.int64), rushlight.zeros(length)
    index[-1] = 7
    with pytest.raises(IndexError, match="index 7"):
        rushlight.index_select(rushlight.ones(3), 0, index, out=out)
    assert not out.any()
    assert rushlight.index_select(rushlight.ones(8), 0, index, out=out) is out
    assert out.all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("reduce", ["sum", "prod", "amax"])
def test_halves_are_rounded_at_each_step(dtype, reduce):
    def program(torch):
        special = [math.nan, -math.nan, math.inf, -math.inf, 0.0, 3e38, 6e4, 1e-7, 257.0]
        values = torch.tensor([*special, *np.random.default_rng(0).normal(0, 9, 21)])
        table, source = torch.cartesian_prod(values, values).to(getattr(torch, dtype)).unbind(1)
        return table.scatter_reduce(0, torch.arange(900), source, reduce).double()

    assert agree(program)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "uint8"])
@pytest.mark.parametrize("count", [5, 900])
def test_flat_positions_in_a_gapped_table(dtype, count):
    def program(torch):
        whole = (counting(torch, 6, 5, 8) % 11).to(getattr(torch, dtype))
        table = whole.permute(2, 0, 1)[1::2, :, 1:]
        index = torch.from_numpy(np.random.default_rng(0).integers(-96, 96, count))
        taken = torch.take(table, index, out=whole.new_zeros(count))
        table.put_(index, taken, True)
        return taken, whole

    assert agree(program)


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64", "int16"])
@pytest.mark.parametrize(("dim", "width"), [(0, 1), (0, 7), (0, 70), (1, 200)])
def test_index_add_scales_its_source(dtype, dim, width):
    def program(torch):
        unit, alpha = (1 + 1j, 2 - 1j) if dtype == "complex64" else (1, -3)
        source = (counting(torch, 9, width) % 7 * unit).to(getattr(torch, dtype)).transpose(0, dim)
        table, index = source.narrow(dim, 0, 4).contiguous().clone(), torch.arange(9) % 4
        copy = table.index_add(dim, index, source.contiguous(), alpha=alpha)
        return copy, table.index_add_(dim, index, source, alpha=alpha)

    assert agree(program)


@pytest.mark.parametrize("length", [3, 20_001])
def test_a_failed_scaled_index_add_changes_nothing(length):
    table, index = rushlight.zeros(3), rushlight.zeros(length, dtype=rushlight.int64)
    index[-1] = 3
    with pytest.raises(IndexError, match="index 3"):
        table.index_add_(0, index, rushlight.ones(length), alpha=2)
    assert not table.any()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("key", [0, (0, 1), [1], [True, False]])
def test_an_assigned_number_may_overflow_a_half(dtype, key):
    def program(torch):
        tables = torch.zeros(4, 2, 2, dtype=getattr(torch, dtype))
        for table, number in zip(tables, [-1e9, 10**9, 65510.0, 1e39], strict=True):
            table[key] = number
        return tables

    assert agree(program)
