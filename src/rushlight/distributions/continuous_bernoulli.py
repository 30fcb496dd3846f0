"""The continuous Bernoulli distribution (Loaiza-Ganem and Cunningham, 2019)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.bernoulli import Trials, coin_log_prob
from rushlight.distributions.distribution import SCALAR
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.utils import (
    broadcast_all,
    clamp_probs,
    fused_formula,
    lazy_property,
    logits_to_probs,
)


class ContinuousBernoulli(Trials, ExponentialFamily):
    """A number in [0, 1] whose density is proportional to `exp(logits * x)`.

    The formulas are 0 / 0 where `probs` is a half, so series stand in for them between `lims`.
    """

    support = constraints.unit_interval
    has_rsample = True
    _unbatched = ("_lims",)

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._lims = lims
        if probs is not None:
            (probs,) = broadcast_all(probs)
            if validate_args is not None and not constraints.unit_interval._holds(probs):
                raise ValueError(f"ContinuousBernoulli: probs must be in [0, 1], but is:\n{probs}")
            probs = clamp_probs(probs)
        super().__init__(probs, logits, validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return clamp_probs(logits_to_probs(self.logits, is_binary=True))

    def _by_slope(
        self, formula: Callable[[Tensor], Tensor], flat: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """`formula` of the log density's slope, or `flat` of it where that is nearly zero."""
        is_flat = (self.probs > self._lims[0]) & (self.probs <= self._lims[1])
        slope = self.probs.double().logit()  # the formulas' terms nearly cancel
        found = rushlight.where(is_flat, flat(slope), formula(slope.masked_fill(is_flat, 1)))
        return found.to(self.probs.dtype)

    def _log_constant(self) -> Tensor:
        """What must be added to Bernoulli's `log_prob` for the density to integrate to 1."""
        return self._by_slope(
            lambda s: (s / (s / 2).tanh()).log(),
            lambda s: math.log(2) + s**2 / 12 - 7 * s**4 / 1440,
        )

    @property
    def mean(self) -> Tensor:
        return self._by_slope(
            lambda s: -1 / (-s).expm1() - 1 / s, lambda s: 0.5 + s / 12 - s**3 / 720
        )

    @property
    def variance(self) -> Tensor:
        return self._by_slope(
            lambda s: s**-2 - (2 * (s / 2).sinh()) ** -2,
            lambda s: 1 / 12 - s**2 / 240 + s**4 / 6048,
        )

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self.icdf(self._uniform_noise(self.probs, sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        unscaled = fused_formula(coin_log_prob.apply, self.logits, self._checked(value))
        return unscaled + self._log_constant()

    def cdf(self, value: Tensor) -> Tensor:
        x = self._checked(value).clamp(0, 1)
        return self._by_slope(lambda s: (s * x).expm1() / s.expm1(), lambda s: x)

    def icdf(self, value: Tensor) -> Tensor:
        return self._by_slope(lambda s: (value * s.expm1()).log1p() / s, lambda s: value)

    def _cross_entropy(self, mean: Tensor) -> Tensor:
        """The log density is linear, so its expected value needs only the mean."""
        return -(mean * self.probs.logit() + (-self.probs).log1p() + self._log_constant())

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.mean)
