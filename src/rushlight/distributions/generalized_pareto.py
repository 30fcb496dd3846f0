"""The generalized Pareto distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.distribution import SCALAR, Distribution

_NEARLY_ZERO = 1e-8


class GeneralizedPareto(Distribution):
    """The excess over a high threshold. Its tail is heavy if `concentration` is positive,
    exponential if that is zero, and bounded if negative."""

    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }
    has_rsample = True
    _batched = ("loc", "scale", "concentration")
    loc: Tensor
    scale: Tensor
    concentration: Tensor

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self._init_scalar(validate_args, loc, scale, concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, end.masked_fill(self.concentration >= 0, math.inf))

    mode = property(lambda self: self.loc)

    @property
    def mean(self) -> Tensor:
        diverges = self.concentration >= 1
        shape = self.concentration.masked_fill(diverges, 0)
        return (self.loc + self.scale / (1 - shape)).masked_fill(diverges, math.nan)

    @property
    def variance(self) -> Tensor:
        diverges = self.concentration >= 0.5
        shape = self.concentration.masked_fill(diverges, 0)
        return ((self.scale / (1 - shape)).pow(2) / (1 - 2 * shape)).masked_fill(diverges, math.nan)

    def _bent(self, curve: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`curve(concentration * x) / concentration`, whose limit at zero is `x`."""
        is_zero = self.concentration.abs() <= _NEARLY_ZERO
        shape = self.concentration.masked_fill(is_zero, 1)
        return rushlight.where(is_zero, x, curve(shape * x) / shape)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self.icdf(self._uniform_noise(self.loc, sample_shape))

    def log_survival_function(self, value: Tensor) -> Tensor:
        """The logarithm of the probability of drawing more than `value`."""
        return -self._bent(rushlight.log1p, (self._checked(value) - self.loc) / self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        tail = self.log_survival_function(value).masked_fill(self.concentration == -1, 0)
        is_zero = self.concentration.abs() <= _NEARLY_ZERO
        return (1 + self.concentration.masked_fill(is_zero, 0)) * tail - self.scale.log()

    def log_cdf(self, value: Tensor) -> Tensor:
        """The logarithm of `cdf`."""
        return (-self.log_survival_function(value).exp()).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._bent(rushlight.expm1, -(-value).log1p())

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1
