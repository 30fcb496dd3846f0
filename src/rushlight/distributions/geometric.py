"""The geometric distribution."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.bernoulli import Trials, coin_log_prob
from rushlight.distributions.distribution import SCALAR
from rushlight.distributions.utils import broadcast_all


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if "probs" in vars(self) and not constraints.positive._holds(self.probs):
            raise ValueError(f"Geometric: probs must be positive, but is:\n{self.probs}")

    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: rushlight.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        probs = self.probs.detach()
        drawn = self._blank(probs, sample_shape).uniform_(rushlight.finfo(probs.dtype).tiny, 1)
        return (drawn.log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        count, probs = broadcast_all(self._checked(value), self.probs)
        return count * (-probs.masked_fill((probs == 1) & (count == 0), 0)).log1p() + probs.log()

    def entropy(self) -> Tensor:
        return -coin_log_prob(self.logits, self.probs) / self.probs
