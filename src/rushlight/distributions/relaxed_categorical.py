"""A differentiable stand-in for a choice among categories: the Gumbel softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.distribution import SCALAR, forwarded
from rushlight.distributions.one_hot_categorical import OverCategories
from rushlight.distributions.transformed_distribution import TransformedDistribution
from rushlight.distributions.transforms import ExpTransform
from rushlight.distributions.utils import (
    clamp_probs,
)


class ExpRelaxedCategorical(OverCategories):
    """The logarithm of a `RelaxedOneHotCategorical` vector."""

    support = constraints.real_vector
    has_rsample = True
    _unbatched = ("temperature",)

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        waits = -clamp_probs(self._uniform_noise(self.logits, sample_shape)).log()
        return ((self.logits - waits.log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        size = self._event_shape[0]
        scores = self.logits - self._checked(value) * self.temperature
        constant = math.lgamma(size) + (size - 1) * self.temperature.log()
        return scores.log_softmax(-1).sum(-1) + constant


class RelaxedOneHotCategorical(TransformedDistribution):
    """Shares that tend to a `OneHotCategorical` vector as `temperature` falls to zero."""

    arg_constraints = OverCategories.arg_constraints
    support = constraints.simplex
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)

    temperature = forwarded("base_dist", "temperature")
    logits = forwarded("base_dist", "logits")
    probs = forwarded("base_dist", "probs")
