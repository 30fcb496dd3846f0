"""The toss of a coin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.categorical import one_of
from rushlight.distributions.distribution import SCALAR, Distribution
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.utils import (
    broadcast_all,
    fused_formula,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from rushlight.engine.dispatch.elementwise import TO_FLOAT
from rushlight.engine.dispatch.pointwise import elementwise
from rushlight.engine.formulas.maths import exp, log1p, sigmoid, where


@elementwise(
    promote=TO_FLOAT,
    gradient=(
        lambda grad, logit, value: grad * (value - sigmoid(logit)),
        lambda grad, logit: grad * logit,
    ),
    label="NegBackward0",
    cost=8,
)
def coin_log_prob(logit: Any, value: Any) -> Any:
    miss = where(logit > 0, value - 1, value)
    return where(miss == 0, 0, miss * logit) - log1p(exp(-abs(logit)))


class Trials(Distribution):
    """What distributions share that take a chance of success as `probs` or as log odds."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _batched: tuple[str, ...] = ("probs", "logits", "_param")

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of(type(self).__name__, probs, logits)
        self._param = given if isinstance(given, Tensor) else broadcast_all(given)[0]
        setattr(self, "logits" if probs is None else "probs", self._param)
        super().__init__(self._param._spec.size, SCALAR, validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    param_shape = property(lambda self: self._param.shape)


class Bernoulli(Trials, ExponentialFamily):
    """1 with probability `probs`, or with log odds `logits`; 0 otherwise."""

    support = constraints.boolean
    has_enumerate_support = True

    mean = property(lambda self: self.probs)
    variance = property(lambda self: self.probs * (1 - self.probs))

    @property
    def mode(self) -> Tensor:
        probs: Tensor = self.probs
        return (probs >= 0.5).to(probs.dtype).masked_fill(probs == 0.5, math.nan)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        probs = self.probs.detach()
        if len(sample_shape):
            probs = probs.expand(self._extended_shape(sample_shape))
        return probs.bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        return fused_formula(coin_log_prob.apply, self.logits, self._checked(value))

    def entropy(self) -> Tensor:
        return -fused_formula(coin_log_prob.apply, self.logits, self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = rushlight.arange(2, dtype=self._param.dtype, device=self._param.device)
        return self._enumerated(values, expand)
