"""The Cauchy distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.distributions._location_scale import LocationScale
from rushlight.distributions.distribution import SCALAR


class Cauchy(LocationScale):
    """The ratio of two normal numbers, with median `loc` and half width `scale`."""

    mean = property(lambda self: self.loc.new_full(self._batch_shape, math.nan))
    variance = property(lambda self: self.loc.new_full(self._batch_shape, math.inf))

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self.loc + self._blank(self.loc, sample_shape).cauchy_() * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -(math.pi * self.scale).log() - self._standardized(value).pow(2).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardized(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return (math.pi * (value - 0.5)).tan() * self.scale + self.loc

    def entropy(self) -> Tensor:
        return math.log(4 * math.pi) + self.scale.log()
