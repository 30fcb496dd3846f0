"""The error of each transcendental function, in units in the last place."""

import math
import sys

import mpmath
import numpy as np
import pytest
import torch

import rushlight

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
EDGES = [0.0, 0.5, 1.0, 2.0, 3.0, 1e-45, 1e-40, 5e-324, 1e-310, 1e30, 1e300, math.inf, math.nan]


def precisely(function):
    """A reference from mpmath, for what NumPy lacks. It is slow, so it gets few points."""

    def one(x):
        with mpmath.workprec(90):
            return np.longdouble(mpmath.nstr(function(mpmath.mpf(float(x))), 25))

    return np.vectorize(one, [np.longdouble])


ELEMENTARY = {
    name: getattr(np, name)
    for name in """exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan
    sinh cosh tanh asinh acosh atanh""".split()
} | {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "rsqrt": lambda x: 1 / np.sqrt(x)}
# The reference, the interval, and the allowed error.
SPECIAL = {
    "erf": (mpmath.erf, -6.5, 6.5, 3),
    "erfc": (mpmath.erfc, -4, 28, 3),
    "erfinv": (mpmath.erfinv, -1, 1, 3),
    "lgamma": (mpmath.loggamma, 0, 30, 8),
    "digamma": (mpmath.digamma, 2, 30, 16),
}


def samples(dtype, count=20_000, seed=0):
    """Every magnitude, and the ranges in which the formulas change."""
    rng = np.random.default_rng(seed)
    anything = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype) * 1
    spans = [rng.uniform(-high, high, count) for high in (1, 3, 20, 110, 760, 1e5, 4e9)]
    near_one = 1 + rng.uniform(-1, 1, count) ** 9
    quarter_turns = np.arange(count) * (np.pi / 2)
    return np.concatenate([anything, *spans, near_one, quarter_turns], dtype=dtype)


def worst(name, reference, *arrays):
    ours = getattr(rushlight, name)(*map(rushlight.from_numpy, arrays)).numpy()
    exact = reference(*(array.astype(np.longdouble) for array in arrays))
    rounded = exact.astype(ours.dtype)
    same = (ours == rounded) | (np.isnan(ours) & np.isnan(exact))
    errors = np.where(same, 0, abs(ours - exact) / np.spacing(abs(rounded)))
    return float(errors.max())


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@DTYPES
@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary(name, dtype):
    assert worst(name, ELEMENTARY[name], samples(dtype)) <= 3


@DTYPES
@pytest.mark.parametrize("name", ["pow", "atan2", "hypot", "fmod"])
def test_binary(name, dtype):
    x, y = samples(dtype, 5000), samples(dtype, 5000, seed=1)
    mixed = np.random.default_rng(2).permutation(y)
    for other in (y, mixed, mixed.round()):
        assert worst(name, getattr(np, name), x, other) <= (0 if name == "fmod" else 3)


@DTYPES
@pytest.mark.parametrize("name", SPECIAL)
def test_special(name, dtype):
    function, low, high, allowed = SPECIAL[name]
    spread = np.random.default_rng(0).uniform(size=150)
    x = low + (high - low) * np.concatenate([spread, 0.3 * spread, 1 - (0.3 + 0.7 * spread) ** 12])
    assert worst(name, precisely(function), x.astype(dtype)) <= allowed


@DTYPES
@pytest.mark.parametrize("name", [*ELEMENTARY, *SPECIAL])
def test_edges(name, dtype):
    x = np.array([*EDGES, *(-each for each in EDGES)]).astype(dtype)
    ours = getattr(rushlight, name)(rushlight.from_numpy(x)).numpy()
    theirs = getattr(torch, name)(torch.from_numpy(x).double()).numpy().astype(dtype)
    np.testing.assert_allclose(ours, theirs, 1e-6, 2 * np.finfo(dtype).smallest_subnormal)
    assert (np.signbit(ours) == np.signbit(theirs))[(x == 0) & (theirs == 0)].all()


@DTYPES
def test_exact_results_come_out_exactly(dtype):
    def tensor(values):
        return rushlight.from_numpy(np.array(values, dtype))

    pairs = [(b, e) for b in range(-200, 201) for e in range(24) if abs(b) ** e < 2**24]
    bases, exponents = map(tensor, zip(*pairs, strict=True))
    assert (bases**exponents).tolist() == [b**e for b, e in pairs]
    assert tensor([10**k for k in range(11)]).log10().tolist() == [*range(11)]
    assert tensor(range(-140, 128)).exp2().log2().tolist() == [*range(-140, 128)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ndtri_keeps_its_digits_into_the_tail(dtype):
    chances = np.geomspace(1e-30, 0.4, 20001).astype(dtype)
    exact = torch.special.ndtri(torch.from_numpy(chances).double()).numpy()
    found = rushlight.special.ndtri(rushlight.from_numpy(chances)).numpy()
    assert (abs(found - exact) / np.spacing(abs(exact).astype(dtype))).max() <= 8


@DTYPES
@pytest.mark.parametrize("name", ["i0", "i1", "i0e", "i1e"])
def test_bessel(name, dtype):
    def reference(x):
        return mpmath.besseli(int(name[1]), x) * (mpmath.exp(-abs(x)) if name[2:] else 1)

    x = np.concatenate([np.linspace(-25, 25, 120), [1e-20, 80]], dtype=dtype)
    ours = getattr(rushlight.special, name)(rushlight.from_numpy(x)).numpy()
    np.testing.assert_allclose(ours, precisely(reference)(x), 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("a", [1e-12, 0.3, 0.7, 3, 9.9, 10, 250, 99_999, 1e5])
def test_incomplete_gamma_is_accurate_in_both_tails(a):
    points = [1e-3, 0.9, 1.6, 40] if a < 50 else [a + z * a**0.5 for z in (-9, -1, 0, 0.5, 20)]
    with mpmath.workdps(60):
        upper = [mpmath.gammainc(a, x, regularized=True) for x in points]
        wanted = {"igamma": [float(1 - q) for q in upper], "igammac": [*map(float, upper)]}
    operands = [rushlight.tensor(each, dtype=rushlight.float64) for each in (a, points)]
    for name, values in wanted.items():
        np.testing.assert_allclose(getattr(rushlight, name)(*operands).numpy(), values, 2e-12)


@DTYPES
@pytest.mark.parametrize(
    "name",
    """gammainc gammaincc zeta chebyshev_polynomial_u shifted_chebyshev_polynomial_v
    hermite_polynomial_h laguerre_polynomial_l legendre_polynomial_p""".split(),
)
def test_edges_of_special_functions_of_two_arguments(name, dtype):
    edges = np.array([0, 0.5, 1, 2, 3, 21, -0.5, -1, -2.5] + [math.inf] * (name != "zeta"), dtype)
    grid = [np.ascontiguousarray(each) for each in np.meshgrid(edges, edges)]
    ours, theirs = (
        getattr(library.special, name)(*map(library.from_numpy, grid)).numpy()
        for library in (rushlight, torch)
    )
    np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)


def test_a_function_from_scipy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    with pytest.raises(ImportError, match=r"bessel_j0 needs SciPy.*rushlight\[scipy\]"):
        rushlight.special.bessel_j0(rushlight.ones(1))


def test_gelu_and_its_slope_have_a_small_absolute_error():
    x = rushlight.linspace(-8, 8, 200_001).requires_grad_()
    found = rushlight.nn.functional.gelu(x)
    (slope,) = rushlight.autograd.grad(found.sum(), x)
    x = x.detach().double()
    share = (-x / 2**0.5).erfc() / 2
    assert (found - x * share).abs().max() < 4e-7
    assert (slope - (share + x * (-x * x / 2).exp() / (2 * np.pi) ** 0.5)).abs().max() < 2e-7
    assert (found * x >= 0).all()
