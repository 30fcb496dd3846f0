"""The Kullback-Leibler divergence, chosen by the classes of both distributions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions.bernoulli import Bernoulli
from rushlight.distributions.beta import Beta
from rushlight.distributions.categorical import Categorical
from rushlight.distributions.cauchy import Cauchy
from rushlight.distributions.dirichlet import Dirichlet
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.exponential import Exponential
from rushlight.distributions.gamma import Gamma
from rushlight.distributions.geometric import Geometric
from rushlight.distributions.gumbel import Gumbel
from rushlight.distributions.independent import Independent
from rushlight.distributions.laplace import Laplace
from rushlight.distributions.multivariate_normal import (
    MultivariateNormal,
    half_log_det,
    squared_distance,
)
from rushlight.distributions.normal import LOG_ROOT_TAU, Normal
from rushlight.distributions.one_hot_categorical import OneHotCategorical
from rushlight.distributions.poisson import Poisson
from rushlight.distributions.transformed_distribution import TransformedDistribution
from rushlight.distributions.uniform import Uniform
from rushlight.distributions.utils import _sum_rightmost, euler_constant, fused_formula
from rushlight.engine.dispatch.elementwise import TO_FLOAT
from rushlight.engine.dispatch.pointwise import elementwise
from rushlight.engine.formulas.maths import log
from rushlight.engine.graph.recording import snapshots
from rushlight.nn.functional import logsigmoid

Divergence = Callable[[Any, Any], Tensor]
_KL_REGISTRY: dict[tuple[type, type], Divergence] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Divergence], Divergence]:
    """A decorator that makes `function(p, q)` the divergence for these classes and their heirs."""
    for given in (type_p, type_q):
        if not (isinstance(given, type) and issubclass(given, Distribution)):
            raise TypeError(f"register_kl takes subclasses of Distribution, not {given!r}")

    def register(function: Divergence) -> Divergence:
        _KL_REGISTRY[type_p, type_q] = function
        _dispatch.cache_clear()
        return function

    return register


@cache
def _dispatch(p: type, q: type) -> Divergence:
    """The most specific rule, by the first class and then by the second."""
    found = [(a, b) for a in p.__mro__ for b in q.__mro__ if (a, b) in _KL_REGISTRY]
    if not found:
        raise _unknown(p, q)
    rival = min(found, key=lambda pair: q.__mro__.index(pair[1]))
    if _KL_REGISTRY[rival] is not _KL_REGISTRY[found[0]]:
        pair = f"{found[0][0].__name__}, {rival[1].__name__}"
        message = f"two divergences fit {p.__name__} and {q.__name__}; use register_kl({pair})"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return _KL_REGISTRY[found[0]]


def _unknown(p: type, q: type) -> NotImplementedError:
    return NotImplementedError(f"kl_divergence has no rule for these {p.__name__} and {q.__name__}")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `p.log_prob(x) - q.log_prob(x)`, for each member of the batch."""
    classes: tuple[type, type] = type(p), type(q)
    return _dispatch(*classes)(p, q)


def _by_scale(grad: Any, loc: Any, scale: Any, other_loc: Any, other_scale: Any) -> Any:
    ratio, gap = scale / other_scale, (loc - other_loc) / other_scale
    return grad * (1 - ratio * ratio - gap * gap) / other_scale


def _by_loc(grad: Any, loc: Any, other_loc: Any, other_scale: Any) -> Any:
    return grad * ((loc - other_loc) / other_scale) / other_scale


@elementwise(
    promote=TO_FLOAT,
    gradient=(
        _by_loc,
        lambda grad, scale, other_scale: grad * (scale / other_scale / other_scale - 1 / scale),
        lambda grad, loc, other_loc, other_scale: _by_loc(grad, other_loc, loc, other_scale),
        _by_scale,
    ),
    label="MulBackward0",
    cost=5,
)
def _between_normals(loc: Any, scale: Any, other_loc: Any, other_scale: Any) -> Any:
    ratio, gap = scale / other_scale, (loc - other_loc) / other_scale
    return 0.5 * (ratio * ratio + gap * gap - 1) - log(ratio)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    return fused_formula(_between_normals.apply, *snapshots(p.loc, p.scale, q.loc, q.scale))


def _weighted(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """An outcome's part in a divergence, given its probability under each distribution."""
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    log_ratio = (p.logits - q.logits).masked_fill(p.probs == 0, 0)  # or masked logits give NaN
    return _weighted(p.probs, q.probs, log_ratio).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _weighted(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return ones + _weighted(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    tilt = ((p.concentration - q.concentration) * p._mean_logs()).sum(-1)
    return q._log_beta() - p._log_beta() + tilt


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).pow(2) + (p.loc - q.loc).pow(2)) / (4 * p.scale * q.scale)).log()


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate * (p.rate.log() - q.rate.log()) - (p.rate - q.rate)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return -p.entropy() - (-q.probs).log1p() / p.probs - q.logits


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    _same_events(p, q, ValueError)
    ours, theirs = p._unbroadcasted_scale_tril, q._unbroadcasted_scale_tril
    trace = rushlight.linalg.solve_triangular(theirs, ours, upper=False).pow(2).sum((-2, -1))
    spread = trace + squared_distance(theirs, q.loc - p.loc) - p.event_shape[0]
    return half_log_det(theirs) - half_log_det(ours) + spread / 2


def _same_events(p: Distribution, q: Distribution, error: type[Exception]) -> None:
    if p.event_shape != q.event_shape:
        raise error(f"kl_divergence: the event shapes {p.event_shape} and {q.event_shape} differ")


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(type(p), type(q))
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms:
        raise _unknown(type(p), type(q))
    _same_events(p, q, NotImplementedError)
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _one_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q) or not hasattr(p, "_natural_params"):
        raise _unknown(type(p), type(q))
    return q._log_normalizer(*q._natural_params) - p._tangent_at(q._natural_params)


# The rest are a cross-entropy less an entropy. The first needs only a few of p's expected values.


def _register_each(sources: Sequence[type], target: type) -> Callable[[Divergence], Divergence]:
    def register(cross_entropy: Divergence) -> Divergence:
        for source in sources:
            register_kl(source, target)(lambda p, q: cross_entropy(p, q) - p.entropy())
        return cross_entropy

    return register


def _lowest(p: Any) -> Any:
    return getattr(p.support, "lower_bound", -math.inf)


def _unless(is_outside: Any, cross_entropy: Tensor) -> Tensor:
    """It is infinite where `p` can give what `q` can't."""
    return cross_entropy.masked_fill(rushlight.as_tensor(is_outside), math.inf)


@_register_each([Beta, Exponential, Gamma, Gumbel, Laplace, Uniform], Normal)
def _under_normal(p: Distribution, q: Normal) -> Tensor:
    square = p.variance + (p.mean - q.loc).pow(2)
    return square / (2 * q.variance) + q.scale.log() + LOG_ROOT_TAU


@_register_each([Beta, Exponential, Gamma, Gumbel, Laplace, Normal, Uniform], Uniform)
def _under_uniform(p: Distribution, q: Uniform) -> Tensor:
    highest = getattr(p.support, "upper_bound", math.inf)
    return _unless((q.low > _lowest(p)) | (q.high < highest), q.entropy())


@_register_each([Beta, Exponential, Gamma, Gumbel, Laplace, Normal, Uniform], Exponential)
def _under_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless(_lowest(p) < 0, q.rate * p.mean - q.rate.log())


def _mean_log(p: Any) -> Tensor:
    if isinstance(p, Gamma):
        return p.concentration.digamma() - p.rate.log()
    if isinstance(p, Beta):
        return p._dirichlet._mean_logs()[..., 0]
    if isinstance(p, Uniform):
        return (p.high.xlogy(p.high) - p.low.xlogy(p.low)) / (p.high - p.low) - 1
    return -p.rate.log() - euler_constant


@_register_each([Beta, Exponential, Gamma, Uniform], Gamma)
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
