"""The Kullback-Leibler divergence, chosen by the classes of both distributions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions._cross_entropies import CROSS_ENTROPIES, INFINITE
from rushlight.distributions.bernoulli import Bernoulli
from rushlight.distributions.beta import Beta
from rushlight.distributions.binomial import Binomial
from rushlight.distributions.categorical import Categorical
from rushlight.distributions.cauchy import Cauchy
from rushlight.distributions.dirichlet import Dirichlet
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.geometric import Geometric
from rushlight.distributions.independent import Independent
from rushlight.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from rushlight.distributions.multivariate_normal import (
    MultivariateNormal,
)
from rushlight.distributions.normal import Normal
from rushlight.distributions.one_hot_categorical import OneHotCategorical
from rushlight.distributions.poisson import Poisson
from rushlight.distributions.transformed_distribution import TransformedDistribution
from rushlight.distributions.utils import _sum_rightmost, fused_formula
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
        if not isinstance(given, type):
            raise TypeError(f"register_kl takes classes, not {given!r}")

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


def _between_snapshots(*parameters: Tensor) -> Tensor:
    return _between_normals.apply(*snapshots(*parameters))


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    return fused_formula(_between_snapshots, p.loc, p.scale, q.loc, q.scale)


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


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unknown(type(p), type(q))
    each = p.probs * (p.logits - q.logits) + (-p.probs).log1p() - (-q.probs).log1p()
    return (p.total_count * each).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(MultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _multivariate_normals(p: Any, q: Any) -> Tensor:
    _same_events(p, q, ValueError)
    if isinstance(p, MultivariateNormal):
        trace = q._squared_distances(p._unbroadcasted_scale_tril)
    else:
        of_diagonal = (p._unbroadcasted_cov_diag * q._precision_diagonal()).sum(-1)
        trace = q._squared_distances(p._unbroadcasted_cov_factor) + of_diagonal
    spread = trace + q._squared_distance(q.loc - p.loc) - p.event_shape[0]
    return q._half_log_det() - p._half_log_det() + spread / 2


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


def _less_entropy(cross_entropy: Divergence) -> Divergence:
    return lambda p, q: cross_entropy(p, q) - p.entropy()


def _infinite(p: Distribution, q: Distribution) -> Tensor:
    shape = rushlight.broadcast_shapes(p.batch_shape, q.batch_shape)
    return p.mean.new_full(shape, math.inf)


_KL_REGISTRY.update({pair: _less_entropy(rule) for pair, rule in CROSS_ENTROPIES.items()})
_KL_REGISTRY.update(dict.fromkeys(INFINITE, _infinite))
