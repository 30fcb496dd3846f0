"""The negative binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.binomial import CountedTrials
from rushlight.distributions.distribution import SCALAR
from rushlight.distributions.gamma import Gamma
from rushlight.distributions.utils import (
    lazy_property,
)
from rushlight.nn.functional import logsigmoid


class NegativeBinomial(CountedTrials):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    @lazy_property
    def _gamma(self) -> Gamma:
        """A count is a Poisson number whose rate has this distribution."""
        return Gamma(self.total_count, (-self.logits).exp(), validate_args=False)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return rushlight.poisson(self._gamma.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        failures, trials = self.total_count, self.total_count + self._checked(value)
        ways = trials.lgamma() - (value + 1.0).lgamma() - failures.lgamma()
        chance = failures * logsigmoid(-self.logits) + value * logsigmoid(self.logits)
        return chance + ways.masked_fill(trials == 0, 0)
