"""Special functions, under the names that `torch.special` gives them."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.elementwise import Elementwise
from rushlight.engine.dispatch.pointwise import Choice, choice, pointwise
from rushlight.engine.dispatch.registry import public_in
from rushlight.engine.formulas import maths, special
from rushlight.engine.formulas.maths import where
from rushlight.engine.graph.recording import snapshots
from rushlight.engine.language.values import Value
from rushlight.engine.ops.pointwise.exponentials import REAL_FUNCTION, times_logarithm

_published = public_in("special")
digamma = _published(rushlight.digamma)
psi = _published(rushlight.digamma, "psi")
erf = _published(rushlight.erf)
erfc = _published(rushlight.erfc)
erfinv = _published(rushlight.erfinv)
exp2 = _published(rushlight.exp2)
expit = _published(rushlight.sigmoid, "expit")
expm1 = _published(rushlight.expm1)
gammaln = _published(rushlight.lgamma, "gammaln")
log1p = _published(rushlight.log1p)
log_softmax = _published(rushlight.log_softmax)
logit = _published(rushlight.logit)
logsumexp = _published(rushlight.logsumexp)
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
