"""Cross-entropies between kinds of distribution. Each needs only a few of p's expected values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions.bernoulli import Bernoulli
from rushlight.distributions.beta import Beta
from rushlight.distributions.binomial import Binomial
from rushlight.distributions.continuous_bernoulli import ContinuousBernoulli
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.exponential import Exponential
from rushlight.distributions.gamma import Gamma
from rushlight.distributions.gumbel import Gumbel
from rushlight.distributions.laplace import Laplace
from rushlight.distributions.normal import LOG_ROOT_TAU, Normal
from rushlight.distributions.pareto import Pareto
from rushlight.distributions.poisson import Poisson
from rushlight.distributions.uniform import Uniform
from rushlight.distributions.utils import euler_constant
from rushlight.distributions.wishart import Wishart

CrossEntropy = Callable[[Any, Any], Tensor]
CROSS_ENTROPIES: dict[tuple[type, type], CrossEntropy] = {}
_UNBOUNDED = [Exponential, Gamma, Gumbel, Laplace, Normal, Pareto]
_BOUNDED = [Beta, ContinuousBernoulli, Uniform]


def _register_each(sources: Sequence[type], target: type) -> Callable[[CrossEntropy], CrossEntropy]:
    def register(cross_entropy: CrossEntropy) -> CrossEntropy:
        for source in sources:
            CROSS_ENTROPIES[source, target] = cross_entropy
        return cross_entropy

    return register


def _lowest(p: Any) -> Any:
    return getattr(p.support, "lower_bound", -math.inf)


def _unless(is_outside: Any, cross_entropy: Tensor) -> Tensor:
    """It is infinite where `p` can give what `q` can't."""
    return cross_entropy.masked_fill(rushlight.as_tensor(is_outside), math.inf)


@_register_each([*_BOUNDED, Exponential, Gamma, Gumbel, Laplace, Pareto], Normal)
def _under_normal(p: Distribution, q: Normal) -> Tensor:
    square = p.variance + (p.mean - q.loc).pow(2)
    return square / (2 * q.variance) + q.scale.log() + LOG_ROOT_TAU


@_register_each(_BOUNDED + _UNBOUNDED, Uniform)
def _under_uniform(p: Distribution, q: Uniform) -> Tensor:
    highest = getattr(p.support, "upper_bound", math.inf)
    return _unless((q.low > _lowest(p)) | (q.high < highest), q.entropy())


@_register_each(_BOUNDED + _UNBOUNDED, Exponential)
def _under_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless(_lowest(p) < 0, q.rate * p.mean - q.rate.log())


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _mean_log(p: Any) -> Tensor:
    if isinstance(p, Gamma):
        return p.concentration.digamma() - p.rate.log()
    if isinstance(p, Beta):
        return p._dirichlet._mean_logs()[..., 0]
    if isinstance(p, Uniform):
        return _mean_log_between(p.low, p.high)
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    return -p.rate.log() - euler_constant


@_register_each([Beta, Exponential, Gamma, Pareto, Uniform], Gamma)
def _under_gamma(p: Distribution, q: Gamma) -> Tensor:
    constant = q.concentration.lgamma() - q.concentration * q.rate.log()
    finite = constant + (1 - q.concentration) * _mean_log(p) + q.rate * p.mean
    return _unless(_lowest(p) < 0, finite)


@_register_each([Laplace, Normal], Laplace)
def _under_laplace(p: Laplace | Normal, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc) / p.scale
    if isinstance(p, Laplace):
        distance = gap.abs() + (-gap.abs()).exp()
    else:
        distance = (
            math.sqrt(2 / math.pi) * (-gap * gap / 2).exp() + gap * (gap / math.sqrt(2)).erf()
        )
    return distance * p.scale / q.scale + (2 * q.scale).log()


@_register_each([Gumbel, Normal], Gumbel)
def _under_gumbel(p: Gumbel | Normal, q: Gumbel) -> Tensor:
    ratio = p.scale / q.scale
    spread = (1 + ratio).lgamma() if isinstance(p, Gumbel) else ratio * ratio / 2
    return q.scale.log() + (p.mean - q.loc) / q.scale + (spread + (q.loc - p.loc) / q.scale).exp()


@_register_each([Exponential, Gamma, Uniform], Gumbel)
def _bounded_below_under_gumbel(p: Any, q: Gumbel) -> Tensor:
    if isinstance(p, Uniform):
        start, width = (p.low - q.loc) / q.scale, (p.high - p.low) / q.scale
        decay = -(-start).exp() * (-width).expm1() / width
    else:
        shape = p.concentration if isinstance(p, Gamma) else 1
        decay = (q.loc / q.scale - shape * (1 / (p.rate * q.scale)).log1p()).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + decay


@_register_each([Pareto, Uniform], Pareto)
def _under_pareto(p: Distribution, q: Pareto) -> Tensor:
    finite = (q.alpha + 1) * _mean_log(p) - q.alpha.log() - q.alpha * q.scale.log()
    return _unless(_lowest(p) < q.scale, finite)


def _leaves_unit_interval(p: Any) -> Any:
    return (p.support.lower_bound < 0) | (p.support.upper_bound > 1)


@_register_each([Uniform], Beta)
def _under_beta(p: Uniform, q: Beta) -> Tensor:
    mean_log_rest = _mean_log_between(1 - p.high, 1 - p.low)
    tilt = (q.concentration1 - 1) * _mean_log(p) + (q.concentration0 - 1) * mean_log_rest
    return _unless(_leaves_unit_interval(p), q._dirichlet._log_beta() - tilt)


@_register_each(_BOUNDED, ContinuousBernoulli)
def _under_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    return _unless(_leaves_unit_interval(p), q._cross_entropy(p.mean))


@_register_each([Bernoulli], Poisson)
def _under_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs * q.rate.log()


@_register_each([Wishart], Wishart)
def _under_wishart(p: Wishart, q: Wishart) -> Tensor:
    return -q._log_density(p.mean, p._mean_log_det())


# Whatever their parameters, the first of each pair can give what the second can't.
INFINITE = [
    *product(_UNBOUNDED, [Beta, ContinuousBernoulli]),
    *product([Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Normal], [Pareto]),
    *product([Gumbel, Laplace, Normal], [Gamma]),
    *product([Poisson], [Bernoulli, Binomial]),
]
