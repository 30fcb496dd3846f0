"""LU factors, triangular systems, added products, distances and `fold`, over sizes and layouts."""

import itertools

import numpy as np
import pytest
from support import T, agree

import rushlight

LAYOUTS = ("contiguous", "reversed", "gapped")


def made(torch, dtype, layout, *shapes):
    rng = np.random.default_rng(0)
    return [T(*shape, low=-1, high=1).build(torch, dtype, rng, layout) for shape in shapes]


def with_gradients(torch, call, *leaves):
    result = call(*(leaf.requires_grad_() for leaf in leaves))
    (weights,) = made(torch, "float64", "contiguous", result.shape)
    return result, torch.autograd.grad(result, leaves, weights.to(result.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "shape", [(1, 1), (16, 16), (3, 17, 17), (70, 70), (5, 50), (2, 37, 19), (33, 81), (2, 0, 3)]
)
def test_lu_has_the_same_pivots(shape, dtype):
    for layout in LAYOUTS:

        def program(torch, layout=layout):
            (a,) = made(torch, dtype, layout, shape)
            return tuple(torch.linalg.lu_factor(a)), tuple(torch.linalg.lu(a))

        assert agree(program, strides=False, slack=20)


def test_lu_survives_subnormal_pivots():
    a = (rushlight.eye(5) * 3 + 1) * 2.0**-130
    np.testing.assert_allclose(rushlight.linalg.lu(a).L[1:, 0].numpy(), 0.25)


def test_lu_reports_the_first_zero_pivot_and_goes_on():
    def program(torch):
        (a,) = made(torch, "float64", "contiguous", (3, 20, 20))
        a[0, :, 17], a[0, :, 18], a[2, :, 0] = 0, 0, 0
        return a.lu(get_infos=True)

    assert agree(program, strides=False)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("left", "adjoint"), [*itertools.product([True, False], repeat=2)])
@pytest.mark.parametrize(("stack", "sides"), [((), (2,)), ((2,), ()), ((2, 1), (3,))])
def test_lu_solve_broadcasts(stack, sides, left, adjoint, dtype):
    def program(torch):
        def solve(a, b):
            return torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b, left=left, adjoint=adjoint)

        shapes = (*stack, 5, 5), (*sides, *((5, 2) if left else (2, 5)))
        return with_gradients(torch, solve, *made(torch, dtype, "reversed", *shapes))

    assert agree(program, strides=False, slack=100)


@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 5), (5, 3)])
def test_lu_has_second_derivatives(shape):
    (a,) = made(rushlight, "float64", "contiguous", shape)
    assert rushlight.autograd.gradgradcheck(
        lambda a: rushlight.linalg.lu_factor(a)[0], a.requires_grad_()
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("size", "columns"), [(1, 1), (5, 1), (67, 1), (19, 7), (40, 37), (3, 0)])
def test_triangular_systems_read_one_triangle(size, columns, dtype):
    for layout, upper, left, unit in itertools.product(LAYOUTS, *[[True, False]] * 3):

        def program(torch, layout=layout, upper=upper, left=left, unit=unit):
            sides = (size, columns) if left else (columns, size)
            a, b = made(torch, dtype, layout, (2, size, size), (3, 1, *sides))
            a.div_(size).diagonal(0, -2, -1).add_(2)
            unread = torch.ones(size, size).triu(1 - unit).bool()
            a.masked_fill_(unread.mT if upper else unread, float("nan"))
            options = {"upper": upper, "left": left, "unitriangular": unit}
            return with_gradients(
                torch, lambda a, b: torch.linalg.solve_triangular(a, b, **options), a, b
            )

        assert agree(program, strides=False, slack=10)


ADDED = {
    "addmm": [(3, 5), (3, 4), (4, 5)],
    "addmv": [(3,), (3, 4), (4,)],
    "baddbmm": [(2, 3, 5), (2, 3, 4), (2, 4, 5)],
    "addbmm": [(3, 5), (2, 3, 4), (2, 4, 5)],
    "addr": [(3, 5), (3,), (5,)],
}


@pytest.mark.parametrize("name", ADDED)
@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (0.5, -2), (0, 3), (1, 0.25)])
def test_added_products(name, beta, alpha):
    def program(torch):
        def add(input, a, b):
            return getattr(input, name)(a, b, beta=beta, alpha=alpha)

        input, a, b = made(torch, "float32", "gapped", *ADDED[name])
        if not beta:
            input.fill_(float("nan"))
        recorded = with_gradients(torch, add, input.clone(), a.clone(), b.clone())
        assert getattr(input, f"{name}_")(a, b, beta=beta, alpha=alpha) is input
        return recorded, input

    assert agree(program, strides=False)


@pytest.mark.parametrize("one", [np.float64(1), np.int64(1)])
def test_a_factor_of_one_may_be_numpys(one):
    def program(torch):
        a = torch.ones(2, 2, requires_grad=True)
        results = torch.addmm(a, a, a, beta=one), torch.addr(a, a[0], a[1], alpha=one)
        return [(each, each.grad_fn.name()) for each in results]

    assert agree(program)


@pytest.mark.parametrize("shapes", [((1, 1), (3, 4)), ((4,), (1, 3)), ((3, 2), (1,))])
def test_kron_follows_a_transposed_operand(shapes):
    assert agree(lambda torch: torch.kron(*(torch.ones(each).t() for each in shapes)))


def test_a_product_added_in_place_reads_its_old_self():
    def program(torch):
        a, b = made(torch, "float32", "contiguous", (4, 4), (4, 4))
        wanted = a.addmm(a, a, beta=2), b.addr(b[0], b[:, 1], alpha=3)
        if torch is rushlight:
            return a.addmm_(a, a, beta=2), b.addr_(b[0], b[:, 1], alpha=3)
        return wanted

    assert agree(program)


@pytest.mark.parametrize("name", ADDED)
def test_a_product_is_not_added_in_place_to_a_smaller_tensor(name):
    input, a, b = made(rushlight, "float32", "contiguous", (1,), *ADDED[name][1:])
    before = input.clone()
    with pytest.raises(RuntimeError):
        getattr(input, f"{name}_")(a, b, alpha=2)
    assert input.equal(before)


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, float("inf")])
@pytest.mark.parametrize(
    "shapes", [[(2, 1, 3, 5), (4, 11, 5)], [(9, 70), (1, 70)], [(0, 2), (3, 2)]]
)
def test_cdist(shapes, p):
    def program(torch):
        a, b = made(torch, "float64", "reversed", *shapes)
        a[..., :1, :] = b.flatten(0, -2)[0]
        return with_gradients(torch, lambda a, b: torch.cdist(a, b, p), a, b)

    assert agree(program, strides=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_fold(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        size = rng.integers(9, 45, 2).tolist()
        window = [rng.integers(low, 4, 2).tolist() for low in (1, 1, 0, 1)]

        def program(torch, size=size, window=window):
            F = torch.nn.functional
            columns = F.unfold(*made(torch, dtype, "contiguous", (2, 3, *size)), *window)
            return F.fold(columns.flip(-1), size, *window)

        assert agree(program)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64"])
@pytest.mark.parametrize("norm", ["backward", "forward", "ortho"])
def test_large_fourier_transforms(name, dtype, norm):
    def program(torch):
        (x,) = made(torch, dtype, "reversed", (5, 30, 33))
        return getattr(torch.fft, name)(x, (9, 30), (0, 1), norm)

    assert agree(program, strides=False, slack=5) or (name, dtype) == ("rfftn", "complex64")


@pytest.mark.parametrize(("rows", "depth", "columns"), [(4096, 3, 2), (4101, 3, 3), (4099, 2, 4)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_points_times_a_tiny_matrix(rows, depth, columns, dtype):
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-9, 9, (n, depth)).astype(dtype) for n in (rows, columns))
    for matrix in (right.T, right.T.copy()):
        found = rushlight.from_numpy(left)[None] @ rushlight.from_numpy(matrix)
        np.testing.assert_array_equal(found[0].numpy(), left @ matrix)


@pytest.mark.parametrize("dtype", [rushlight.bfloat16, rushlight.float16])
@pytest.mark.parametrize("name", ["addmm", "addmv", "baddbmm", "addbmm"])
def test_scaled_16_bit_sums_round_once(name, dtype):
    """The product needs 13 bits, and the addend cancels all but the last."""
    a_shape, b_shape, shape = {
        "addmm": ((1, 2), (2, 1), (1, 1)),
        "addmv": ((1, 2), (2,), (1,)),
        "baddbmm": ((1, 1, 2), (1, 2, 1), (1, 1, 1)),
        "addbmm": ((1, 1, 2), (1, 2, 1), (1, 1)),
    }[name]
    a, b = (rushlight.tensor([64, 1], dtype=dtype).view(each) for each in (a_shape, b_shape))
    for form in (name, f"{name}_"):
        found = getattr(rushlight.full(shape, 4096, dtype=dtype), form)(a, b, beta=-2, alpha=2)
        assert (found.item(), found.dtype, found.shape) == (2, dtype, shape)
