"""Invertible functions, with which one distribution is made from another."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._joined import CatTransform, StackTransform
from rushlight.distributions._transform import (
    ComposeTransform,
    IndependentTransform,
    Sizes,
    Transform,
    reinterpreted,
)
from rushlight.distributions._transform import _InverseTransform as _InverseTransform
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.utils import (
    _sum_rightmost,
    broadcast_all,
    fused_formula,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)
from rushlight.engine.dispatch.elementwise import TO_FLOAT
from rushlight.engine.dispatch.pointwise import elementwise
from rushlight.engine.formulas.maths import exp, log1p, tanh
from rushlight.nn.functional import logsigmoid, pad, softplus

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "CatTransform",
    "ComposeTransform",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]

identity_transform = ComposeTransform([])


class _Fixed(Transform):
    """A function without parameters, so that all of a class are equal."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self))


class _Rising(_Fixed):
    domain = constraints.real
    bijective = True
    sign = 1


def _inside_unit(share: Tensor) -> Tensor:
    limits = rushlight.finfo(share.dtype)
    return share.clamp(limits.tiny, 1 - limits.eps)


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """`1 / (1 + exp(-x))`, kept strictly between 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return (-(-y).expm1()).log() + y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


@elementwise(
    promote=TO_FLOAT, gradient=lambda grad, x: -2 * grad * tanh(x), label="MulBackward0", cost=8
)
def _log_tanh_slope(x: Any) -> Any:
    return 2 * (math.log(2) - abs(x) - log1p(exp(-2 * abs(x))))


class TanhTransform(_Rising):
    """`tanh(x)`. It rounds to ±1 early, so give it `cache_size=1` to invert samples."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return fused_formula(_log_tanh_slope.apply, x)


class AbsTransform(_Fixed):
    """`abs(x)`."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(Transform):
    """An elementwise function whose `_parameters` broadcast with its argument."""

    bijective = True
    _parameters: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return False
        pairs = zip(self._parameters, other._parameters, strict=True)
        return all(rushlight.as_tensor(ours == theirs).all() for ours, theirs in pairs)

    def forward_shape(self, shape: Sizes) -> Sizes:
        shapes = [each.shape for each in self._parameters if isinstance(each, Tensor)]
        return rushlight.broadcast_shapes(shape, *shapes)

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    """`x ** exponent`."""

    domain = codomain = constraints.positive

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    _parameters = property(lambda self: (self.exponent,))
    sign: Any = property(lambda self: self.exponent.sign())

    def _rebuilt(self, cache_size: int) -> Transform:
        return PowerTransform(self.exponent, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AffineTransform(_Broadcasting):
    """`loc + scale * x`, on values of `event_dim` dimensions."""

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = reinterpreted(constraints.real, event_dim)

    _parameters = property(lambda self: (self.loc, self.scale))

    @property
    def sign(self) -> Any:
        scale = self.scale
        return scale.sign() if isinstance(scale, Tensor) else int(scale > 0) - int(scale < 0)

    def _rebuilt(self, cache_size: int) -> Transform:
        return AffineTransform(self.loc, self.scale, self.event_dim, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if isinstance(self.scale, Tensor):
            each = self.scale.abs().log().expand(x.shape)
        else:
            each = rushlight.full_like(x, math.log(abs(self.scale)))
        return _sum_rightmost(each, self.event_dim)


def _require_vectors(transform: Transform, shape: Sizes) -> Sizes:
    if not shape:
        raise ValueError(f"{transform} needs at least one dimension")
    return shape


class SoftmaxTransform(_Fixed):
    """`softmax` along the last dimension. Its inverse is one of many."""

    domain, codomain = constraints.real_vector, constraints.simplex
    forward_shape = inverse_shape = _require_vectors

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(_Fixed):
    """From n numbers to n + 1 shares: each number decides what part of the rest is broken off."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True

    @staticmethod
    def _offsets(like: Tensor) -> Tensor:
        """They make zeros give equal shares."""
        return rushlight.arange(like.shape[-1], 0, -1, dtype=like.dtype, device=like.device).log()

    def _call(self, x: Tensor) -> Tensor:
        parts, one = _inside_unit((x - self._offsets(x)).sigmoid()), x.new_ones(*x.shape[:-1], 1)
        return rushlight.cat([parts, one], -1) * rushlight.cat([one, (1 - parts).cumprod(-1)], -1)

    def _inverse(self, y: Tensor) -> Tensor:
        broken = y[..., :-1]
        rest = (1 - broken.cumsum(-1)).clamp(min=rushlight.finfo(y.dtype).tiny)
        return broken.log() - rest.log() + self._offsets(broken)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (logsigmoid(self._offsets(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Sizes) -> Sizes:
        return Size((*_require_vectors(self, shape)[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sizes) -> Sizes:
        return Size((*_require_vectors(self, shape)[:-1], shape[-1] - 1))


class LowerCholeskyTransform(_Fixed):
    """The lower triangle of a matrix, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(_Fixed):
    """The matrix whose Cholesky factor is what `LowerCholeskyTransform` gives."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(rushlight.linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """From n(n - 1) / 2 numbers to the Cholesky factor of a correlation matrix.

    Each row has length 1, and each number's tanh says what part of the rest its element takes.
    """

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        limit = 1 - rushlight.finfo(x.dtype).eps
        parts = vec_to_tril_matrix(x.tanh().clamp(-limit, limit), -1)
        rest = pad((1 - parts * parts).sqrt().cumprod(-1), (1, -1), value=1)
        return (parts + rushlight.eye(parts.shape[-1], dtype=x.dtype, device=x.device)) * rest

    @staticmethod
    def _squared_rest(y: Tensor) -> Tensor:
        """What the elements before each one below the diagonal have left of their row."""
        return tril_matrix_to_vec(1 - pad((y * y).cumsum(-1), (1, -1)), -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / self._squared_rest(y).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._squared_rest(y).log() / 2 + fused_formula(_log_tanh_slope.apply, x)).sum(-1)

    def forward_shape(self, shape: Sizes) -> Sizes:
        size = math.isqrt(2 * _require_vectors(self, shape)[-1]) + 1
        if size * (size - 1) != 2 * shape[-1]:
            raise ValueError(f"{self}: {shape[-1]} numbers don't fill a triangle")
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sizes) -> Sizes:
        if len(shape) < 2 or shape[-2] != shape[-1]:
            raise ValueError(f"{self} gives square matrices, not the shape {list(shape)}")
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))


class ReshapeTransform(Transform):
    """Reshapes the last dimensions from `in_shape` to `out_shape`."""

    bijective = True

    def __init__(self, in_shape: Sizes, out_shape: Sizes, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"ReshapeTransform: {in_shape} and {out_shape} differ in size")
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _rebuilt(self, cache_size: int) -> Transform:
        return ReshapeTransform(self.in_shape, self.out_shape, cache_size)

    @staticmethod
    def _swapped(shape: Sizes, old: Sizes, new: Sizes) -> Sizes:
        cut = len(shape) - len(old)
        if cut < 0 or tuple(shape[cut:]) != old:
            raise ValueError(f"ReshapeTransform: {list(shape)} does not end in {list(old)}")
        return Size((*shape[:cut], *new))

    def forward_shape(self, shape: Sizes) -> Sizes:
        return self._swapped(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sizes) -> Sizes:
        return self._swapped(shape, self.out_shape, self.in_shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(self._swapped(x.shape, self.in_shape, ()))


class CumulativeDistributionTransform(Transform):
    """A distribution's `cdf`."""

    codomain = constraints.unit_interval
    bijective = True
    sign = 1

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _rebuilt(self, cache_size: int) -> Transform:
        return CumulativeDistributionTransform(self.distribution, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)
