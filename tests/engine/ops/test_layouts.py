"""The loops that only many elements in a particular layout reach, checked exactly against NumPy."""

import numpy as np
import pytest
from support import agree

import rushlight


def whole_numbers(shape, dtype, seed=0):
    """Small enough that every dtype holds them and their sums are exact."""
    values = np.random.default_rng(seed).integers(0 if dtype == "uint8" else -2, 3, shape)
    return rushlight.from_numpy(values).to(getattr(rushlight, dtype))


def array(tensor):
    return (tensor.float() if tensor.dtype == rushlight.bfloat16 else tensor).numpy()


def same(tensor, expected):
    rounded = rushlight.from_numpy(np.array(expected)).to(tensor.dtype)
    np.testing.assert_array_equal(array(tensor), array(rounded), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "bool", "complex128"])
def test_short_rows(dtype):
    for width in (2, 3, 7, 16):
        a, wide = whole_numbers((1031, width), dtype), whole_numbers((1031, width + 2), dtype, 1)
        for other in (a[5], a[:, :1], wide[:, 1:-1], wide.t().contiguous().t()[:, 2:]):
            same(a * other, array(a) * array(other))
        same(a.flip(0, 1), array(a)[::-1, ::-1])
        same(wide.flip(1), array(wide)[:, ::-1])
        expected = array(wide).copy()
        expected[:, 1:-1] = array(a)
        wide[:, 1:-1] = a
        same(wide, expected)


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "uint8", "complex64"])
def test_transposed_and_stepped_operands(dtype):
    for shape in ((131, 259), (5, 700), (700, 9), (3, 16, 129)):
        a = whole_numbers(shape, dtype)
        turned = a.mT.contiguous()
        same(turned, array(a).swapaxes(-1, -2))
        same(a * turned.mT, array(a) * array(a))
    a = whole_numbers((67, 203), dtype)
    for step in (2, 3, 4, 5):
        same(a[:, 1::step].contiguous(), array(a)[:, 1::step])
        same(a[:, ::step].sum(), array(a)[:, ::step].sum())


def test_unaligned_rows_of_a_result_too_large_for_the_cache():
    a = whole_numbers((2001, 2001), "float64")
    same(a - a[7], array(a) - array(a)[7])


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_reductions_of_short_rows(dtype):
    for width in (2, 3, 9, 49, 256):
        a = whole_numbers((1203, width), dtype)
        for dim in (0, 1):
            same(a.sum(dim), array(a).sum(dim))
            same(a.amax(dim), array(a).max(dim))
            same(a.argmin(dim), array(a).argmin(dim))
            same(a.all(dim), array(a).all(dim))
        same(a.cumsum(1), array(a).cumsum(1))
    pairs = whole_numbers((3, 40_001, 2), "float64")
    same(pairs[:, 1:].sum((0, 1)), array(pairs)[:, 1:].sum((0, 1)))
    np.testing.assert_allclose(array(pairs.var(1)), array(pairs).var(1, ddof=1))


def layouts(matrix):
    return matrix, matrix.mT.contiguous().mT, rushlight.stack([matrix, matrix], -1)[..., 0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(
    "sizes",
    [
        (401, 801, 100),
        (2, 1100, 1001),
        (9, 20_001, 10),
        (301, 45, 1),
        (301, 1, 300),
        (2, 50, 5, 3, 3),
    ],
    ids=["narrow edge", "read once", "deep", "one column", "outer", "many small"],
)
def test_products(sizes, dtype):
    *batch, rows, depth, columns = sizes
    a = whole_numbers((*batch, rows, depth), dtype)
    b, bias = whole_numbers((*batch, depth, columns), dtype, 1), whole_numbers(columns, dtype, 2)
    expected = array(a).astype(float) @ array(b).astype(float)
    for left, right in zip(layouts(a), layouts(b), strict=True):
        same(left @ right, expected)
    if batch:
        same(rushlight.baddbmm(bias, a[0], b[0]), expected[0] + array(bias))
    else:
        same(rushlight.addmm(bias, a, b), expected + array(bias))
        same(rushlight.addmm(a[:, :1], a, b), expected + array(a)[:, :1])


@pytest.mark.parametrize("dtype", ["float32", "int64", "int8", "bool"])
def test_sorting_short_rows_and_bytes(dtype):
    for length in (3, 17, 128, 1000):
        a = whole_numbers((9, length), dtype)
        for descending in (False, True):
            keys = array(a).astype(float) * (-1 if descending else 1)
            order = keys.argsort(1, kind="stable")
            values, indices = a.sort(1, descending)
            same(indices, order)
            same(values, np.take_along_axis(array(a), order, 1))


def test_indexing_and_counting():
    table, rows = whole_numbers((70, 300), "float32").t(), whole_numbers(5000, "int64").abs()
    same(table[rows[:200] * 99], array(table)[array(rows)[:200] * 99])
    values, expected = whole_numbers((5000, 3), "float32"), np.zeros((3, 3))
    np.add.at(expected, array(rows), array(values))
    same(rushlight.zeros(3, 3).index_add(0, rows, values), expected)
    for counts in (rows, rows.int(), rushlight.cat([rows * 0, rows, rows * 0])):
        positions = rushlight.repeat_interleave(counts)
        assert positions.dtype == counts.dtype
        same(positions, np.arange(len(counts)).repeat(array(counts)))
    distinct, sizes = rows.repeat(8).unique_consecutive(return_counts=True)
    same(distinct.repeat_interleave(sizes), np.tile(array(rows), 8))
    assert (distinct[1:] != distinct[:-1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
@pytest.mark.parametrize("width", [2, 3, 5, 7, 9, 13])
def test_short_rows_with_gaps_on_both_sides(width, dtype):
    def program(library):
        whole = (library.arange(1100 * 48) % 97).to(getattr(library, dtype)).view(1100, 48)
        target, turned = library.ones_like(whole), whole[:, :width].t().contiguous().t()
        for step in (1, 2, 3):
            target[:, step : step + width].copy_(whole[:, ::step][:, :width])
            target[:, 20 : 20 + width].add_(whole[:, ::step][:, 1 : 1 + width])
        return target, whole[:, :width].contiguous().add_(turned), whole[:, :width:2].roll(1, 1)

    assert agree(program)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex128"])
@pytest.mark.parametrize("nbytes", [112, 128, 144, 256, 496, 512])
def test_rows_of_a_few_vectors_are_gathered(nbytes, dtype):
    def program(library):
        width = nbytes // getattr(library, dtype).itemsize
        table = (library.arange(50 * (width + 1)) % 251).to(getattr(library, dtype)).view(50, -1)
        index = library.arange(600) * 7 % 50
        return table[index - 50, 1:], table.index_select(0, index[:3]), table[index.view(3, -1)]

    assert agree(program, strides=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "complex64"])
@pytest.mark.parametrize(
    "product",
    [
        "a.view(-1)[::3] @ b.view(-1)[1::3]",
        "a[:, :40] @ b[0, ::3]",
        "a[:, 1] @ b[:, ::2]",
        "library.mv(a[:, ::2], b[1, :60], out=a.new_empty(90))",
        "library.nn.functional.linear(a[0, ::2], b[:, :60], b[:, 3])",
        "a[:, None, :90] @ b[:, :90].t()[..., None]",
    ],
)
def test_products_with_a_vector_that_has_gaps(product, dtype):
    def program(library):
        library.manual_seed(0)
        a, b = library.randint(-1, 2, (2, 90, 120)).to(getattr(library, dtype))
        return eval(product, {"library": library, "a": a, "b": b})

    assert agree(program)


@pytest.mark.parametrize("diagonal", [-2500, -3, 0, 1, 4])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_triangles_of_tall_matrices(diagonal, dtype):
    def program(library):
        x = (library.arange(2 * 2600 * 3) + 1).to(getattr(library, dtype)).view(2, -1, 3)
        return x.tril(diagonal), x.triu(diagonal), x.clone().tril_(diagonal), x.triu_(diagonal)

    assert agree(program)
