"""Special functions, under the names that `torch.special` gives them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.backend.arrays import from_array, to_array
from rushlight.engine.dispatch.elementwise import Elementwise, to_float
from rushlight.engine.dispatch.pointwise import Choice, choice, elementwise, pointwise
from rushlight.engine.dispatch.registry import public_in
from rushlight.engine.formulas import maths, polynomials, special
from rushlight.engine.formulas.maths import where
from rushlight.engine.graph.recording import snapshots
from rushlight.engine.language.values import Value
from rushlight.engine.ops.pointwise.exponentials import REAL_FUNCTION, times_logarithm
from rushlight.engine.ops.pointwise.special import bessel_i1, in_gradient, no_gradient
from rushlight.lazy import np, scipy_module

_published = public_in("special")
digamma = _published(rushlight.digamma)
psi = _published(rushlight.digamma, "psi")
erf = _published(rushlight.erf)
erfc = _published(rushlight.erfc)
erfinv = _published(rushlight.erfinv)
exp2 = _published(rushlight.exp2)
expit = _published(rushlight.sigmoid, "expit")
expm1 = _published(rushlight.expm1)
gammainc = _published(rushlight.igamma, "gammainc")
gammaincc = _published(rushlight.igammac, "gammaincc")
gammaln = _published(rushlight.lgamma, "gammaln")
i0 = _published(rushlight.i0)
log1p = _published(rushlight.log1p)
log_softmax = _published(rushlight.log_softmax)
logit = _published(rushlight.logit)
logsumexp = _published(rushlight.logsumexp)
multigammaln = _published(rushlight.mvlgamma, "multigammaln")
polygamma = _published(rushlight.polygamma)
round = _published(rushlight.round)
sinc = _published(rushlight.sinc)
softmax = _published(rushlight.softmax)
xlogy = _published(rushlight.xlogy)

_OWN: dict[str, Any] = REAL_FUNCTION | {"in_place": False, "homes": ["special."]}
_ROOT_HALF, _ROOT_TAU = math.sqrt(0.5), math.sqrt(math.tau)


@pointwise(
    label="SpecialXlog1PyBackward0",
    gradient=(
        lambda grad, x, other: where(
            (x == 0) & (other <= -1), 0, times_logarithm(grad, maths.log1p(other), other)
        ),
        lambda grad, x, other: grad * x / (other + 1),
    ),
    **_OWN,
)
def xlog1py(x: Value, other: Value) -> Value:
    """`input * log1p(other)`, or 0 where `input` is 0."""
    return times_logarithm(x, maths.log1p(other), other)


@pointwise(
    label="SpecialEntrBackward0", gradient=lambda grad, x: grad * -(1 + maths.log(x)), **_OWN
)
def entr(x: Value) -> Value:
    """`-input * log(input)`; 0 at zero, and -inf below it."""
    return where(x < 0, -math.inf, times_logarithm(-x, maths.log(x), x))


_NDTR = Elementwise(
    lambda x: 0.5 * maths.erfc(x * -_ROOT_HALF),
    name="ndtr",
    gradient=lambda grad, x: grad * maths.exp(-0.5 * x * x) / _ROOT_TAU,
    **REAL_FUNCTION,
)


@choice(in_place=False, homes=_OWN["homes"])
def ndtr(input: Tensor) -> Choice:
    """The probability that a standard normal variable is below each element."""
    return _NDTR, *snapshots(input)


@pointwise(
    label="SpecialErfcxBackward0",
    gradient=lambda grad, x, out: grad * (2 * x * out - 2 / math.sqrt(math.pi)),
    **_OWN,
)
def erfcx(x: Value) -> Value:
    """`exp(input ** 2) * erfc(input)`, without underflow."""
    return special.erfcx(x)


@pointwise(
    label="SpecialLogNdtrBackward0",
    gradient=lambda grad, x, out: grad * maths.exp(-(out + 0.5 * x * x)) / _ROOT_TAU,
    **_OWN,
)
def log_ndtr(x: Value) -> Value:
    """The logarithm of `ndtr`, without underflow."""
    t = x * _ROOT_HALF
    below = maths.log(0.5 * special.erfcx(abs(t))) - t * t
    return where(x < -1, below, maths.log1p(-0.5 * maths.erfc(t)))


@pointwise(
    label="SpecialNdtriBackward0",
    gradient=lambda grad, out: grad * _ROOT_TAU * maths.exp(0.5 * out * out),
    **_OWN,
)
def ndtri(x: Value) -> Value:
    """The inverse of `ndtr`."""
    return special.ndtri(x)


def _zeta_gradient(grad: Value, x: Value, other: Value) -> Value:
    return grad * -x * in_gradient(_zeta, x + 1, other)


@elementwise(
    label="SpecialZetaBackward0",
    gradient=(no_gradient("zeta"), _zeta_gradient),
    **REAL_FUNCTION | {"cost": 100},
)
def _zeta(x: Value, other: Value) -> Value:
    return special.zeta(x, other)


@choice(_zeta, in_place=False, homes=_OWN["homes"])
def zeta(input: Tensor | float, other: Tensor | float) -> Choice:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` over k from 0."""
    return _zeta, input, other


def _i0e_gradient(grad: Value, x: Value, out: Value) -> Value:
    return grad * (in_gradient(_i1e, x) - maths.sign(x) * out)


@elementwise(label="SpecialI0EBackward0", gradient=_i0e_gradient, **REAL_FUNCTION)
def _i0e(x: Value) -> Value:
    return special.bessel_i(0, x, scaled=True)


def _i1e_gradient(grad: Value, x: Value, out: Value) -> Value:
    ratio = where(x == 0, 0.5, out / where(x == 0, 1, x))
    return grad * (in_gradient(_i0e, x) - maths.sign(x) * out - ratio)


@elementwise(label="SpecialI1EBackward0", gradient=_i1e_gradient, **REAL_FUNCTION)
def _i1e(x: Value) -> Value:
    return special.bessel_i(1, x, scaled=True)


@choice(_i0e, in_place=False, homes=_OWN["homes"])
def i0e(input: Tensor) -> Choice:
    """`exp(-abs(input)) * i0(input)`, without overflow."""
    return _i0e, input


@choice(bessel_i1, in_place=False, homes=_OWN["homes"])
def i1(input: Tensor) -> Choice:
    """The modified Bessel function of the first kind and order 1."""
    return bessel_i1, input


@choice(_i1e, in_place=False, homes=_OWN["homes"])
def i1e(input: Tensor) -> Choice:
    """`exp(-abs(input)) * i1(input)`, without overflow."""
    return _i1e, input


# As in PyTorch, the functions from here on have no gradients.


@pointwise(**_OWN)
def modified_bessel_i0(x: Value) -> Value:
    """The values of `i0`."""
    return special.bessel_i(0, x)


@pointwise(**_OWN)
def modified_bessel_i1(x: Value) -> Value:
    """The values of `i1`."""
    return special.bessel_i(1, x)


@pointwise(**_OWN)
def spherical_bessel_j0(x: Value) -> Value:
    """`sin(input) / input`, with its limits at zero and infinity."""
    return where(x == 0, 1, where(maths.isinf(x), 0, maths.sin(x) / x))


def _chebyshev(kind: str, shifted: bool = False) -> Callable[..., Tensor]:
    def formula(x: Value, n: Value) -> Value:
        return polynomials.chebyshev(kind, 2 * x - 1 if shifted else x, n)

    formula.__name__ = f"{'shifted_' * shifted}chebyshev_polynomial_{kind}"
    argument = "2 * input - 1" if shifted else "input"
    formula.__doc__ = f"Chebyshev's polynomial {kind.upper()} of degree `n`, at `{argument}`."
    return pointwise(**_OWN)(formula)


chebyshev_polynomial_t = _chebyshev("t")
chebyshev_polynomial_u = _chebyshev("u")
chebyshev_polynomial_v = _chebyshev("v")
chebyshev_polynomial_w = _chebyshev("w")
shifted_chebyshev_polynomial_t = _chebyshev("t", shifted=True)
shifted_chebyshev_polynomial_u = _chebyshev("u", shifted=True)
shifted_chebyshev_polynomial_v = _chebyshev("v", shifted=True)
shifted_chebyshev_polynomial_w = _chebyshev("w", shifted=True)


@pointwise(**_OWN)
def hermite_polynomial_h(x: Value, n: Value) -> Value:
    """The physicists' Hermite polynomial of degree `n`."""
    return polynomials.hermite_h(x, n)


@pointwise(**_OWN)
def hermite_polynomial_he(x: Value, n: Value) -> Value:
    """The probabilists' Hermite polynomial of degree `n`."""
    return polynomials.hermite_he(x, n)


@pointwise(**_OWN)
def laguerre_polynomial_l(x: Value, n: Value) -> Value:
    """Laguerre's polynomial of degree `n`."""
    return polynomials.laguerre(x, n)


@pointwise(**_OWN)
def legendre_polynomial_p(x: Value, n: Value) -> Value:
    """Legendre's polynomial of degree `n`."""
    return polynomials.legendre(x, n)


def _from_scipy(name: str, scipy_name: str, meaning: str) -> Callable[..., Tensor]:
    def function(input: Tensor) -> Tensor:
        if input._spec.dtype.is_complex:
            raise RuntimeError(f"{name} is not implemented for {input.dtype}")
        if input.layout is not rushlight.strided:
            raise NotImplementedError(f"{name} does not support sparse tensors")
        compute = getattr(scipy_module("scipy.special", f"special.{name}"), scipy_name)
        result = rushlight.empty_like(input, dtype=to_float(input.dtype))
        if input.is_meta:
            return result
        values = compute(to_array(input.detach().cpu().double()))
        if scipy_name == "airy":  # it gives Bi and both derivatives too
            values = values[0]
        return result.copy_(from_array(np.asarray(values)))

    function.__doc__ = f"{meaning}. It needs SciPy."
    return _published(function, name)


airy_ai = _from_scipy("airy_ai", "airy", "Airy's function Ai")
bessel_j0 = _from_scipy("bessel_j0", "j0", "The Bessel function of the first kind and order 0")
bessel_j1 = _from_scipy("bessel_j1", "j1", "The Bessel function of the first kind and order 1")
bessel_y0 = _from_scipy("bessel_y0", "y0", "The Bessel function of the second kind and order 0")
bessel_y1 = _from_scipy("bessel_y1", "y1", "The Bessel function of the second kind and order 1")
modified_bessel_k0 = _from_scipy("modified_bessel_k0", "k0", "The modified Bessel function K₀")
modified_bessel_k1 = _from_scipy("modified_bessel_k1", "k1", "The modified Bessel function K₁")
scaled_modified_bessel_k0 = _from_scipy("scaled_modified_bessel_k0", "k0e", "`exp(x) * K₀(x)`")
scaled_modified_bessel_k1 = _from_scipy("scaled_modified_bessel_k1", "k1e", "`exp(x) * K₁(x)`")
