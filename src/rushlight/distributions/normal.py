"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions._location_scale import LocationScale
from rushlight.distributions.distribution import SCALAR
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.utils import fused_formula, is_watched
from rushlight.engine.dispatch.elementwise import PASS, TO_FLOAT
from rushlight.engine.dispatch.pointwise import elementwise
from rushlight.engine.formulas.maths import log

LOG_ROOT_TAU = math.log(math.tau) / 2


@elementwise(
    gradient=(PASS, lambda grad, noise: grad * noise, None), label="AddBackward0", contiguous=True
)
def _placed(loc: Any, scale: Any, noise: Any) -> Any:
    return loc + noise * scale


def _by_scale(grad: Any, gap: Any, scale: Any) -> Any:
    distance = gap / scale
    return grad * (distance * distance - 1) / scale


@elementwise(
    promote=TO_FLOAT,
    gradient=(lambda grad, gap, scale: -grad * (gap / scale) / scale, _by_scale),
    label="SubBackward0",
    cost=4,
)
def _log_prob(gap: Any, scale: Any) -> Any:
    """Of the gap and not the value, which programs often clamp in place before backward."""
    distance = gap / scale
    return -0.5 * distance * distance - log(scale) - LOG_ROOT_TAU


@elementwise(
    promote=TO_FLOAT, gradient=lambda grad, scale: grad / scale, label="AddBackward0", cost=4
)
def _entropy(scale: Any) -> Any:
    return log(scale) + (0.5 + LOG_ROOT_TAU)


class Normal(LocationScale, ExponentialFamily):
    """The bell curve with mean `loc` and standard deviation `scale`."""

    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale.pow(2))

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        loc, scale = self.loc, self.scale
        if not self._validate_args or loc._spec.dtype is not scale._spec.dtype or is_watched():
            shape = self._extended_shape(sample_shape)  # `normal` refuses a negative scale
            return rushlight.normal(loc.detach().expand(shape), scale.detach().expand(shape))
        noise = self._normal_noise(loc, sample_shape)
        return _placed.plan(loc._spec, scale._spec, noise._spec)(loc, scale, noise)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return fused_formula(
            _placed.apply, self.loc, self.scale, self._normal_noise(self.loc, sample_shape)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return fused_formula(_log_prob.apply, self._checked(value) - self.loc, self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return 0.5 * (self._standardized(value) / -math.sqrt(2)).erfc()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return fused_formula(_entropy.apply, self.scale)
