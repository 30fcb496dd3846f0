"""The multinomial distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.distribution import SCALAR
from rushlight.distributions.one_hot_categorical import OverCategories
from rushlight.distributions.utils import broadcast_all, probs_to_logits


class Multinomial(OverCategories):
    """How often each category comes up in `total_count` choices."""

    _unbatched = ("total_count",)

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                "Multinomial: total_count must be one int for the whole batch"
            )
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    mean = property(lambda self: self.probs * self.total_count)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        choices = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = choices.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, choices, rushlight.ones_like(choices)).type_as(self._param)

    def log_prob(self, value: Tensor) -> Tensor:
        logits, counts = broadcast_all(self.logits, self._checked(value))
        logits = logits.masked_fill((counts == 0) & (logits == -math.inf), 0)
        orders = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return orders + (logits * counts).sum(-1)

    def entropy(self) -> Tensor:
        total, probs = self.total_count, self.probs.unsqueeze(-1)
        counts = rushlight.arange(total + 1, dtype=probs.dtype, device=probs.device)
        log_factorials = (counts + 1).lgamma()
        ways = math.lgamma(total + 1) - log_factorials - log_factorials.flip(0)
        chances = (
            ways + counts * probs_to_logits(probs) + (total - counts) * probs_to_logits(1 - probs)
        )
        repeats = (chances.exp() * log_factorials).sum((-2, -1))
        return total * self._categorical.entropy() - math.lgamma(total + 1) + repeats
