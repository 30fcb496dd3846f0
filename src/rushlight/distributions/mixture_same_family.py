"""A random choice among distributions of one kind."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.categorical import Categorical
from rushlight.distributions.distribution import SCALAR, Distribution


class MixtureSameFamily(Distribution):
    """`mixture_distribution` chooses along the last batch dimension of `component_distribution`."""

    arg_constraints = {}
    _batched = ("_mixture_distribution", "_component_distribution")

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        mixture, components = mixture_distribution, component_distribution
        if not (isinstance(mixture, Categorical) and isinstance(components, Distribution)):
            raise ValueError("MixtureSameFamily takes a Categorical and a Distribution")
        weights, batch = mixture.logits.shape, components.batch_shape
        pairs = zip(reversed(weights[:-1]), reversed(batch[:-1]), strict=False)
        if weights[-1] != batch[-1] or any(1 != ours != theirs != 1 for ours, theirs in pairs):
            raise ValueError(
                f"MixtureSameFamily: weights of shape {list(weights)} don't fit "
                f"components of batch shape {list(batch)}"
            )
        self._mixture_distribution, self._component_distribution = mixture, components
        super().__init__(batch[:-1], components.event_shape, validate_args)

    mixture_distribution = property(lambda self: self._mixture_distribution)
    component_distribution = property(lambda self: self._component_distribution)
    _axis = property(lambda self: -1 - len(self._event_shape), doc="Where components lie.")

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self._component_distribution.support)

    def _average(self, values: Tensor) -> Tensor:
        probs = self._mixture_distribution.probs
        return (probs[(..., *[None] * len(self._event_shape))] * values).sum(self._axis)

    mean = property(lambda self: self._average(self._component_distribution.mean))

    @property
    def variance(self) -> Tensor:
        components = self._component_distribution
        offsets = components.mean - self.mean.unsqueeze(self._axis)
        return self._average(components.variance + offsets.pow(2))

    def cdf(self, x: Tensor) -> Tensor:
        return self._average(self._component_distribution.cdf(x.unsqueeze(self._axis)))

    def log_prob(self, x: Tensor) -> Tensor:
        each = self._component_distribution.log_prob(self._checked(x).unsqueeze(self._axis))
        return (each + self._mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        mixture = self._mixture_distribution
        if mixture.batch_shape != self._batch_shape:  # each member of the batch chooses for itself
            mixture = mixture.expand(self._batch_shape)
        choices = mixture.sample(sample_shape)[(..., *[None] * -self._axis)]
        drawn = self._component_distribution.sample(sample_shape)
        return drawn.take_along_dim(choices, self._axis).squeeze(self._axis)

    def __repr__(self) -> str:
        parts = f"\n  {self._mixture_distribution},\n  {self._component_distribution}"
        return f"{type(self).__name__}({parts})"
