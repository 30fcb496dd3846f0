"""A differentiable stand-in for the toss of a coin (Maddison, Mnih and Teh, 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.bernoulli import Trials
from rushlight.distributions.distribution import SCALAR, forwarded
from rushlight.distributions.transformed_distribution import TransformedDistribution
from rushlight.distributions.transforms import SigmoidTransform
from rushlight.distributions.utils import (
    probs_to_logits,
)
from rushlight.nn.functional import logsigmoid


class LogitRelaxedBernoulli(Trials):
    """The log odds of a `RelaxedBernoulli` number."""

    support = constraints.real
    _unbatched = ("temperature",)

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        noise = probs_to_logits(self._uniform_noise(self.probs, sample_shape), is_binary=True)
        return (noise + probs_to_logits(self.probs, is_binary=True)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return self.temperature.log() + logsigmoid(noise) + logsigmoid(-noise)


class RelaxedBernoulli(TransformedDistribution):
    """A number between 0 and 1, which tends to a `Bernoulli` one as `temperature` falls to zero."""

    arg_constraints = Trials.arg_constraints
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)

    temperature = forwarded("base_dist", "temperature")
    logits = forwarded("base_dist", "logits")
    probs = forwarded("base_dist", "probs")
