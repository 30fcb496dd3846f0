"""A choice among categories, as a vector with a single 1."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.categorical import Categorical
from rushlight.distributions.distribution import SCALAR, Distribution, forwarded
from rushlight.nn.functional import one_hot


class OverCategories(Distribution):
    """What distributions share whose values have an element for each category."""

    arg_constraints = Categorical.arg_constraints
    _batched = ("_categorical",)

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = inner = Categorical(probs, logits, validate_args)
        super().__init__(inner.batch_shape, inner.param_shape[-1:], validate_args)

    def _validate_parameters(self) -> None:
        """The categorical distribution inside has done so."""

    probs = forwarded("_categorical", "probs")
    logits = forwarded("_categorical", "logits")
    param_shape = forwarded("_categorical", "param_shape")
    _param = forwarded("_categorical", "_param")


class OneHotCategorical(OverCategories):
    """`Categorical`, with each choice given as a 1 among zeros."""

    support = constraints.one_hot
    has_enumerate_support = True

    mean = property(lambda self: self.probs)
    mode = property(lambda self: self._marked(self._categorical.mode))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def _marked(self, choices: Tensor) -> Tensor:
        return one_hot(choices, self._event_shape[0]).to(self._param.dtype)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self._marked(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).max(-1)[1])

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        choices = rushlight.arange(self._event_shape[0], device=self._param.device)
        return self._enumerated(self._marked(choices), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its samples pass their gradient on to `probs` unchanged."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
