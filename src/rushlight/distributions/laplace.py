"""The Laplace distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions._location_scale import LocationScale
from rushlight.distributions.distribution import SCALAR


class Laplace(LocationScale):
    """A density that falls exponentially on both sides of `loc`."""

    variance = property(lambda self: 2 * self.scale.pow(2))
    stddev = property(lambda self: math.sqrt(2) * self.scale)

    def _from_signed(self, share: Tensor) -> Tensor:
        return self.loc - self.scale * share.sign() * (-share.abs()).log1p()

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        low = rushlight.finfo(self.loc.dtype).eps - 1
        return self._from_signed(self._blank(self.loc, sample_shape).uniform_(low, 1))

    def log_prob(self, value: Tensor) -> Tensor:
        return -(2 * self.scale).log() - self._standardized(value).abs()

    def cdf(self, value: Tensor) -> Tensor:
        distance = self._standardized(value)
        return 0.5 - 0.5 * distance.sign() * (-distance.abs()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self._from_signed(2 * value - 1)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()
