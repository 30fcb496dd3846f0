"""Operators, promotion and the corners of pointwise ops."""

import math
import operator

import numpy as np
import pytest
import torch as pytorch
from support import agree

import rushlight

BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift".split()
ODD = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 2.5, -3.0, 0.1]


@pytest.mark.parametrize("name", BINARY)
def test_operators(name):
    plain, in_place = getattr(operator, name), getattr(operator, f"i{name.rstrip('_')}")

    def program(torch):
        a, b = torch.tensor([7, 2, 5]), torch.tensor([2, 3, 1])
        return plain(a, b), plain(a, 2), plain(3, b), plain(a, np.int64(2))

    assert agree(program)
    agree(lambda torch: in_place(torch.tensor([7, 2, 5]), 2))
    agree(lambda torch: plain(torch.tensor([7, 2, 5]), "2"))


@pytest.mark.parametrize(
    "source",
    """x + 1; 1 - x; 2 / x; x ** 2; 2 ** x; x ** x; x % 2; x % x; x.fmod(x); abs(x); x.square()
    x.clamp(0, 1); x.clamp(x, x); x.clamp(min=0); x.clamp_min(0); x.clamp_max(x); x.lerp(x, x)
    x.lerp(x, 0.5); x.sub(x, alpha=2); x.masked_fill(x > 0, 1); x.where(x > 0, 1); x.log1p()
    x.div(x, rounding_mode="floor"); x.nan_to_num(); x.atan2(x); x.relu(); x.logaddexp2(x)
    x.exp2(); x.expm1(); x.log10(); x.xlogy(x); x.xlogy(2); x.copysign(x); x.copysign(1)
    x ** 0
    """.replace("\n", ";").split(";")[:-1],
)
def test_grad_fn_names(source):
    def program(torch):
        return type(eval(source, {"x": torch.ones(2, requires_grad=True)}).grad_fn).__name__

    assert agree(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda torch: 1 - torch.tensor([True]),
        lambda torch: torch.ones(1) - torch.tensor([True]),
        lambda torch: torch.tensor([1]) // 0,
        lambda torch: torch.tensor([1]) % torch.tensor([1, 0]),
        lambda torch: ~torch.ones(1),
        lambda torch: torch.ones(1) < 1j,
        lambda torch: torch.ones(1) < None,
        lambda torch: torch.tensor([1]).exp_(),
        lambda torch: torch.exp(1.0),
        lambda torch: torch.tensor([1]).masked_fill(torch.tensor([True]), math.inf),
    ],
)
def test_refusals(program):
    assert not agree(program)


def test_comparing_with_other_objects():
    assert agree(lambda torch: (operator.eq(torch.ones(2), None), torch.ones(2) != "a"))


def test_a_zero_divisor_leaves_the_tensor_unchanged():
    x = rushlight.tensor([6, 7])
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        x //= rushlight.tensor([2, 0])
    assert x.tolist() == [6, 7]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integer_division_at_the_limits(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, limits.max - 1, limits.max // 3, 1, 2, 7], dtype)
    values = np.concatenate([edges, -edges])
    x, y = values[:, None], values[values != 0]
    with np.errstate(all="ignore"):
        for divide in (operator.floordiv, operator.mod):
            ours = divide(rushlight.from_numpy(x), rushlight.from_numpy(y))
            np.testing.assert_array_equal(ours.numpy(), divide(x, y))


@pytest.mark.parametrize("shift", [operator.lshift, operator.rshift])
def test_shifts_out_of_range(shift):
    assert agree(lambda torch: shift(torch.tensor([[5], [-5]]), torch.tensor([-1, 0, 63, 64, 99])))


@pytest.mark.parametrize(
    "name",
    """pow atan2 hypot fmod remainder floor_divide maximum minimum fmax fmin copysign xlogy
    logaddexp nextafter clamp_min heaviside ldexp""".split(),
)
def test_special_values(name):
    def program(torch):
        x = torch.tensor(ODD)
        return getattr(torch, name)(x[:, None], x)

    assert agree(program)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu(),
        lambda x: x.clamp(0, 1),
        lambda x: x.where(x > 0, 0),
        lambda x: x.masked_fill(x < 0, 0),
        lambda x: x.maximum(x.detach() * 0),
    ],
)
def test_an_infinite_gradient_is_masked_out(function):
    def program(torch):
        x = torch.tensor([-1.0, 0.5], requires_grad=True)
        function(x).backward(torch.tensor([math.inf, 1.0]))
        return x.grad

    assert agree(program)


def test_isclose_without_tolerance_tells_large_integers_apart():
    assert agree(lambda torch: torch.tensor([2**24]).isclose(torch.tensor([2**24 + 1]), 0, 0))


@pytest.mark.parametrize("name", ["lgamma", "digamma", "special.erfcx", "special.log_ndtr"])
def test_special_functions_far_below_zero(name):
    def program(torch):
        return operator.attrgetter(name)(torch)(torch.linspace(-25.3, 40, 99, dtype=torch.float64))

    assert agree(program)


def test_polygamma_and_ndtri_in_their_tails():
    def program(torch):
        x = torch.tensor([-7.3, -0.4, 1e-3, 1e6], dtype=torch.float64)
        p = torch.tensor([0, 1e-300, 1e-9, 0.04, 0.5, 1 - 1e-12, 1, 2], dtype=torch.float64)
        return x.polygamma(2), x.polygamma(5), torch.special.ndtri(p)

    assert agree(program)


def test_complex_corners():
    def program(torch):
        z = torch.tensor([1 + 2j, 3e30 - 1e30j, 1e-30j, -2 + 0j, 0j])
        real = torch.tensor([1, 2, 3, 4, 5], dtype=torch.uint8)
        quotients = z[:1] / z[4:], 2 / z[:4]
        return quotients, z[:4] / z[:4], z.abs(), z.angle(), z * real, z[3:].exp(), z[0] * z[0]

    assert agree(program)


@pytest.mark.parametrize(
    "name",
    """sqrt rsqrt log log10 exp exp2 expm1 sinh cosh tanh sin cos tan asin atan asinh acosh atanh
    sgn""".split(),
)
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_functions_at_cuts_and_limits(name, dtype):
    sizes = np.array([0, 1e-25, 1e-5, 0.5, 1, 2, 25, 90, 711, 1e20, np.finfo(dtype).max, math.inf])
    parts = np.array([*sizes, *-sizes, math.nan])
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    limits = np.finfo(dtype)
    ours, theirs = (
        each.view_as_real(getattr(each.from_numpy(z), name)()).numpy()
        for each in (rushlight, pytorch)
    )
    np.testing.assert_allclose(ours, theirs, 1000 * limits.eps, limits.tiny)
    zeros = (theirs == 0) & np.isfinite(z)[..., None]
    np.testing.assert_array_equal(np.signbit(ours[zeros]), np.signbit(theirs[zeros]))


@pytest.mark.parametrize(
    "source",
    """z ** 0; z ** 0j; z ** 2.5; z ** (1 + 2j); 2j ** z; z * (2 + 3j); z.add(1j, alpha=2 - 1j)
    z.lerp(z * z, 0.3j); z.masked_fill(z.real > 0, 1j); torch.where(z == 0, 1j, z.imag); z.bool()
    z.clone().fill_(2 + 1j); z.real.contiguous().add(1j); z.long(); z.half(); z.logical_not()
    z.logaddexp(z.conj() * 9j); z[:2].logaddexp(z[:2].conj()); z.isclose(z + 1e-9); z.isreal()
    """.replace("\n", ";").split(";")[:-1],
)
def test_complex_numbers_beside_other_operands(source):
    def program(torch):
        return eval(source, {"z": torch.tensor([1 + 9j, -2.5 + 0j, 0j, -0.5j]), "torch": torch})

    assert agree(program)


@pytest.mark.parametrize("dtype", ["float32", "bool", "complex128"])
@pytest.mark.parametrize(
    "source",
    """x.mT.contiguous(); x[..., ::2, ::2] + 1; x[..., 1:, 1:] * x[0, 0, 1:, :1]; x.mT + x
    x.permute(0, 2, 3, 1).contiguous(); x[:, :3].permute(0, 2, 3, 1).contiguous()
    x.view(-1, 11)[:, 1:] + x[0, 0].view(-1)[:10]; x.transpose(1, 2).contiguous()
    (x.view(-1)[1::3].mul_(x.view(-1)[::3].clone()), x); (x.view(77, -1).add_(x.view(-1, 77).t().clone()), x)
    """.replace("\n", ";").split(";")[:-1],
)
def test_short_rows_and_small_transposes(source, dtype):
    values = np.random.default_rng(0).integers(-2, 3, (19, 11, 7, 7)).astype(dtype)
    assert agree(lambda torch: eval(source, {"x": torch.tensor(values)}))


@pytest.mark.parametrize("size", [15, 1000, 100_000])
def test_rounding_to_bfloat16(size):
    bits = np.random.default_rng(0).integers(0, 1 << 32, size, np.uint32)
    bits[::2] = bits[::2] & 0xFFFF0000 | 0x8000  # ties
    bits[::37] &= 0x807FFFFF  # subnormals
    ours, theirs = (each.from_numpy(bits.view("f")).bfloat16() for each in (rushlight, pytorch))
    np.testing.assert_array_equal(ours.float().numpy(), theirs.float().numpy())


@pytest.mark.parametrize("bounds", [(math.nan, 1), (0, math.nan), (-0.0, 2), (3, 1)])
def test_clamp_with_odd_bounds(bounds):
    assert agree(lambda torch: torch.tensor(ODD).clamp(*bounds))


@pytest.mark.parametrize("name", ["leaky_relu", "elu", "hardtanh", "softshrink"])
def test_an_activation_keeps_the_value_of_a_tensor_given_as_a_number(name):
    def program(torch):
        x, number = torch.tensor([-1.0, 0.7, 2.0], requires_grad=True), torch.tensor(0.5)
        result = getattr(torch.nn.functional, name)(x, number)
        number += 1
        return torch.autograd.grad(result.sum(), x)

    assert agree(program)


def test_a_real_leaf_is_not_conjugated_in_place():
    assert not agree(lambda torch: torch.ones(2, requires_grad=True).conj_physical_())


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex64", "uint8", "bool"])
@pytest.mark.parametrize(
    ("width", "pitch"), [(2, 3), (4, 6), (5, 6), (7, 12), (11, 12), (33, 34), (70, 71)]
)
def test_updating_the_first_columns_of_many_short_rows(dtype, width, pitch):
    def program(torch):
        whole = (torch.arange(70 * pitch).view(70, pitch) % 11).to(getattr(torch, dtype))
        other = whole.flip(0)
        whole[:, :width].mul_(other[:, -width:]).add_(other[:, :1])
        if whole.is_floating_point() or whole.is_complex():
            whole[:, -width:].mul_(0.01).sin_()
        return whole

    assert agree(program)


@pytest.mark.parametrize("alpha", [0, 0.0, -0.0])
def test_subtracting_with_a_zero_factor_keeps_pytorchs_signs(alpha):
    def program(library):
        x, other = library.tensor([0.0, -0.0] * 2), library.tensor([1.0, 1, -1, -1])
        return x.sub(other, alpha=alpha).signbit(), x.sub_(other, alpha=alpha).signbit()

    assert agree(program)


@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "round", "nan_to_num"])
def test_rounding_integers_in_place_still_counts_as_a_write(name):
    def program(library):
        x, out = library.arange(5), library.zeros(5, dtype=library.int64)
        getattr(library, name)(x, out=out)
        return getattr(x, f"{name}_")(), x._version, out

    assert agree(program)
