"""The Dirichlet distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.core.dtypes import float64
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.distributions import constraints
from rushlight.distributions.distribution import SCALAR
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.engine.dispatch.reducing import no_backward, plan_reduction
from rushlight.engine.formulas.maths import exp, log1p, where
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.graph.nodes import Needs, rule, saved_result
from rushlight.engine.graph.recording import record
from rushlight.engine.interception.layers import step_of_engine
from rushlight.engine.ops.random.sampling import _sample_dirichlet

_NODES, _SPACING = 64, 0.1


def _log_share(odds: Any) -> Any:
    return where(odds < 0, odds, 0) - log1p(exp(-abs(odds)))


def _tail_term(start: Any, step: Any, a: Any, b: Any, peak: Any, mean_log: Any, at: Any) -> Any:
    """A node of the exp-sinh rule, over log odds, for the integral of (log t - mean_log) density."""
    grown = exp(at)
    offset = step * exp(math.pi / 4 * (grown - 1 / grown))
    weight = offset * (math.pi / 4 * _SPACING) * (grown + 1 / grown)
    share, rest = _log_share(start + offset), _log_share(-(start + offset))
    return weight * (share - mean_log) * exp(a * share + b * rest - peak)


_TAIL = SUM._replace(term=_tail_term)


@planner
def _plan_tail(*specs: Spec) -> Launch:
    last = (specs[0].ndim - 1,)
    return plan_reduction("rsample backward", _TAIL, specs, last, False, float64, [float64], 40)


def _slopes(concentration: Tensor, sample: Tensor) -> Tensor:
    """How each share moves with its own concentration at a fixed quantile, over 1 - share.

    A share is Beta(a, b), and the derivative of its cdf by `a` is an integral over either tail;
    the one that leads away from the peak is smooth.
    """
    a, x = alias(concentration).double(), alias(sample).double()
    total = a.sum(-1, True)
    b, logs, mean_log = total - a, x.log(), a.digamma() - total.digamma()
    width = 1 / ((a - total * x).abs() + (total * x * (1 - x)).sqrt())
    step = rushlight.where(total * x < a, -width, width)
    parts = x.logit(), step, a, b, a * logs + b * (-x).log1p(), mean_log
    nodes = (rushlight.arange(_NODES, dtype=float64, device=x.device) - _NODES / 2) * _SPACING
    operands = [*(each.unsqueeze(-1) for each in parts), nodes]
    return (x * _plan_tail(*(each._spec for each in operands))(*operands)).to(sample.dtype)


@rule("_DirichletBackward")
def _backward(grad: Tensor, needs: Needs, concentration: Tensor, sample: Tensor) -> tuple[Tensor]:
    slopes = record(_slopes(concentration, sample), no_backward, (concentration,), "its gradient")
    return (slopes * (grad - (sample * grad).sum(-1, True)),)


@step_of_engine
def _reparameterized(concentration: Tensor) -> Tensor:
    sample = _sample_dirichlet(alias(concentration))
    return record(sample, _backward, (concentration,), concentration, saved_result(sample))


class Dirichlet(ExponentialFamily):
    """Shares that add up to 1, on average in proportion to `concentration`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    _batched = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: concentration needs a dimension that lists the shares")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    mean = property(lambda self: self.concentration / self.concentration.sum(-1, True))

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corners = (self.concentration < 1).all(-1, True)
        first = excess.new_zeros(self._event_shape)
        first[0] = 1
        return rushlight.where(
            corners, first, excess / excess.sum(-1, True).masked_fill(corners, 1)
        )

    @property
    def variance(self) -> Tensor:
        own, total = self.concentration, self.concentration.sum(-1, True)
        return own * (total - own) / (total.pow(2) * (total + 1))

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        concentration = self.concentration.expand(self._extended_shape(sample_shape))
        return _reparameterized(concentration)

    def _log_beta(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - self._log_beta()

    def entropy(self) -> Tensor:
        return self._log_beta() - ((self.concentration - 1) * self._mean_logs()).sum(-1)
