"""The Kumaraswamy distribution."""

from __future__ import annotations

import math

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.beta import Beta
from rushlight.distributions.transformed_distribution import TransformedDistribution
from rushlight.distributions.transforms import AffineTransform, PowerTransform, Transform
from rushlight.distributions.uniform import Uniform
from rushlight.distributions.utils import (
    broadcast_all,
    euler_constant,
)


class Kumaraswamy(TransformedDistribution):
    """A share with the cdf `1 - (1 - x ** concentration1) ** concentration0`, much like Beta."""

    arg_constraints = Beta.arg_constraints
    support = constraints.unit_interval
    has_rsample = True
    _batched = ("base_dist", "concentration1", "concentration0")

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = a, b = broadcast_all(
            concentration1, concentration0
        )
        base = Uniform(rushlight.zeros_like(b), 1, validate_args)
        steps: list[Transform] = [
            PowerTransform(1 / b),
            AffineTransform(1.0, -1.0),
            PowerTransform(1 / a),
        ]
        super().__init__(base, steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        a, b = 1 + order / self.concentration1, self.concentration0
        return b * (a.lgamma() + b.lgamma() - (a + b).lgamma()).exp()

    mean = property(lambda self: self._moment(1))
    variance = property(lambda self: self._moment(2) - self._moment(1).pow(2))

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return ((a - 1) / (a * b - 1)).pow(1 / a).masked_fill((a < 1) | (b < 1), math.nan)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        harmonic = (b + 1).digamma() + euler_constant
        return 1 - 1 / b + (1 - 1 / a) * harmonic - (a * b).log()
