"""The binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.bernoulli import Trials
from rushlight.distributions.categorical import one_of
from rushlight.distributions.distribution import SCALAR
from rushlight.distributions.utils import (
    broadcast_all,
)
from rushlight.nn.functional import logsigmoid


class CountedTrials(Trials):
    """What distributions share that take a `total_count` beside a chance of success."""

    _batched = (*Trials._batched, "total_count")

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        count, chance = broadcast_all(total_count, one_of(type(self).__name__, probs, logits))
        self.total_count = count.type_as(chance)
        probs, logits = (None, chance) if probs is None else (chance, None)
        super().__init__(probs, logits, validate_args)


class Binomial(CountedTrials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Tensor | int = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(total_count, probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        counts = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return rushlight.binomial(counts, self.probs.detach())

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return ways + value * logsigmoid(self.logits) + failures * logsigmoid(-self.logits)

    def entropy(self) -> Tensor:
        each = self.log_prob(self.enumerate_support(expand=False))
        return -(each.exp() * each).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        most = int(self.total_count.max())
        if self.total_count.min() != most:
            raise self._undefined("enumerate_support or entropy where total_count varies")
        values = rushlight.arange(most + 1, dtype=self._param.dtype, device=self._param.device)
        return self._enumerated(values, expand)
