"""Losses that are the negative logarithm of a probability, element by element."""

from __future__ import annotations

import math
import warnings
from functools import cache
from typing import Any

from rushlight.core import shapes
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.dispatch.fused import labelled
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.formulas.maths import exp, log, log1p, sigmoid, where, zeros_like
from rushlight.engine.graph.recording import is_recorded, pinned, snapshots
from rushlight.engine.ops.layers.activation_formulas import soft_excess
from rushlight.engine.ops.losses.pointwise import Loss, require_tensors
from rushlight.engine.ops.losses.reduction import chosen, reduced
from rushlight.engine.runtime import tracing

_LOG_FLOOR, _SPREAD_FLOOR = -100, 1e-12


def _at_least(x: Any, floor: Any) -> Any:
    return where(x < floor, floor, x)


def _has_nan(losses: Tensor) -> bool:
    """Formulas give NaN for operands out of range, so a valid call takes no pass to check them."""
    return not losses.is_meta and tracing.holds(
        math.isnan, alias(losses).sum() if losses.ndim else losses
    )


def _check_binary(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> list[Any]:
    """Returns the weights, with 1.0 for an absent one."""
    require_tensors(name, input, target)
    shape = input._spec.shape
    if shape != target._spec.shape:
        raise ValueError(f"{name}: the input is {input._spec}, but the target is {target._spec}")
    if not target._spec.dtype.is_floating_point:
        raise RuntimeError(f"{name}: the target must be of a floating dtype, not {target._spec}")
    for weight in weights:
        if weight is not None:
            require_tensors(name, weight)
            if shapes.broadcast(name, shape, weight._spec.shape) != shape:
                raise RuntimeError(
                    f"{name}: a weight of {weight._spec} exceeds the input, {input._spec}"
                )
            if is_recorded(weight):
                raise RuntimeError(f"{name} has no gradient for its weights; detach them")
    return [1.0 if weight is None else weight for weight in weights]


def _binary(x: Any, target: Any, weight: Any) -> Any:
    loss = (target - 1) * _at_least(log1p(-x), _LOG_FLOOR) - target * _at_least(log(x), _LOG_FLOOR)
    return where((target >= 0) & (target <= 1), loss * weight, math.nan)


_BINARY = Loss(
    "binary_cross_entropy",
    _binary,
    [
        lambda grad, x, target, weight: (
            grad * (x - target) / _at_least((1 - x) * x, _SPREAD_FLOOR) * weight
        ),
        lambda grad, x, weight: grad * (log1p(-x) - log(x)) * weight,
        None,
    ],
    *["BinaryCrossEntropyBackward0"] * 2,
    weak=["weight"],
    cost=6,
)


@functional
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of probabilities. Each logarithm stops at -100."""
    name = "binary_cross_entropy"
    weights = _check_binary(name, input, target, weight)
    if input._spec.dtype is not target._spec.dtype:
        raise RuntimeError(f"{name}: the input is {input._spec}, but the target is {target._spec}")
    result = _BINARY.apply(
        chosen(size_average, reduce, reduction), input, target, *map(pinned, weights)
    )
    if _has_nan(result):
        for role, values in (("input", alias(input)), ("target", alias(target))):
            if len(strays := values[~((values >= 0) & (values <= 1))]):
                raise RuntimeError(
                    f"{name}: the {role} must be between 0 and 1, but has {strays[0]}"
                )
    return result


def _softplus(x: Any) -> Any:
    return where(x > 0, x, 0) + soft_excess(x)


def _with_logits(x: Any, target: Any, weight: Any, positive: Any) -> Any:
    """Its terms have one sign, so a confident prediction keeps its tiny loss."""
    excess = soft_excess(x)
    up, down = where(x > 0, x, 0) + excess, where(x > 0, 0, -x) + excess
    return ((1 - target) * up + positive * target * down) * weight


def _logit_gradient(grad: Any, x: Any, target: Any, weight: Any, positive: Any) -> Any:
    wanted = positive * target
    return ((wanted + (1 - target)) * sigmoid(x) - wanted) * grad * weight


_WITH_LOGITS = Loss(
    "binary_cross_entropy_with_logits",
    _with_logits,
    [
        _logit_gradient,
        lambda grad, x, weight, positive: ((positive - 1) * _softplus(-x) - x) * grad * weight,
        lambda grad, x, target, positive: grad * _with_logits(x, target, 1, positive),
        None,
    ],
    *["BinaryCrossEntropyWithLogitsBackward0"] * 2,
    weak=["weight", "positive"],
    cost=6,
)


@functional
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of the sigmoid, accurate for any logit, in the target's dtype."""
    weights = _check_binary("binary_cross_entropy_with_logits", input, target, weight, pos_weight)
    if input._spec.dtype is not target._spec.dtype:
        input = input.to(target._spec.dtype)
    return _WITH_LOGITS.apply(chosen(size_average, reduce, reduction), input, target, *weights)


@functional
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the last dimension."""
    input, target = snapshots(input, target)
    losses = _WITH_LOGITS.apply("none", input, target, 1.0 if weight is None else weight, 1.0)
    per_sample = losses.sum(input.ndim - 1) / input.size(-1)
    return reduced(per_sample, chosen(size_average, reduce, reduction))


_SOFT_MARGIN = Loss(
    "soft_margin_loss",
    lambda x, target: _softplus(-x * target),
    [
        lambda grad, x, target: -grad * target * sigmoid(-x * target),
        lambda grad, x, target: -grad * x * sigmoid(-x * target),
    ],
    *["SoftMarginLossBackward0"] * 2,
    weak=["target"],
    cost=6,
)


@functional
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss, for targets of 1 and -1."""
    return _SOFT_MARGIN.apply(chosen(size_average, reduce, reduction), input, target)


_DIVERGENCE = Loss(
    "kl_div",
    lambda x, target: where(target == 0, 0, target * log(target)) - target * x,
    [
        lambda grad, target: -grad * target,
        lambda grad, x, target: grad * (log(target) + target / target - x),
    ],
    "SubBackward0",
    cost=3,
    copies=True,
)
_LOG_DIVERGENCE = Loss(
    "kl_div",
    lambda x, target: exp(target) * (target - x),
    [
        lambda grad, target: -grad * exp(target),
        lambda grad, x, target: grad * exp(target) * (target - x + 1),
    ],
    "MulBackward0",
    cost=3,
    copies=True,
)


def _divergence(input: Tensor, target: Tensor, reduction: str, log_target: bool) -> Tensor:
    require_tensors("kl_div", input, target)
    if not (input._spec.dtype.is_floating_point and target._spec.dtype.is_floating_point):
        raise RuntimeError(
            f"kl_div: expected floating tensors, not {input._spec} and {target._spec}"
        )
    loss = _LOG_DIVERGENCE if log_target else _DIVERGENCE
    if reduction != "batchmean":
        return loss.apply(reduction, input, target)
    total = loss.apply("sum", input, target)
    return total / input._spec.shape[0] if input._spec.ndim else total


@functional
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence of log-probabilities from `target`; use "batchmean"."""
    if reduction == "mean" and size_average is None and reduce is None:
        advice = "reduction: 'mean' divides by the number of classes too; 'batchmean' does not"
        warnings.warn(advice, stacklevel=2)
    return _divergence(input, target, chosen(size_average, reduce, reduction), log_target)


@cache
def _poisson(log_input: bool, full: bool) -> Loss:
    def formula(x: Any, target: Any, eps: Any) -> Any:
        loss = exp(x) - target * x if log_input else x - target * log(x + eps)
        if not full:
            return loss
        stirling = (target + 0.5) * log(target) - target + 0.5 * math.log(2 * math.pi)
        return loss + where(target <= 1, 0, stirling)

    def of_input(grad: Any, x: Any, target: Any, eps: Any) -> Any:
        return grad * (exp(x) - target if log_input else 1 - target / (x + eps))

    def of_target(grad: Any, x: Any, target: Any, eps: Any) -> Any:
        large = where(target <= 1, 1, target)
        stirling = where(target <= 1, 0, log(large) + 0.5 / large) if full else zeros_like(target)
        return grad * (stirling - (x if log_input else log(x + eps)))

    label = "AddBackward0" if full else "SubBackward0"
    return Loss(
        "poisson_nll_loss", formula, [of_input, of_target, None], label, copies=True, cost=3
    )


@functional
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For counts drawn at a rate of `input`, or its exponential. `full` adds Stirling's term."""
    loss = _poisson(bool(log_input), bool(full))
    return loss.apply(chosen(size_average, reduce, reduction), input, target, float(eps))


def _gaussian(x: Any, target: Any, var: Any, eps: Any, constant: Any) -> Any:
    miss, spread = x - target, _at_least(var, eps)
    return where(var < 0, math.nan, 0.5 * (log(spread) + miss * miss / spread) + constant)


def _variance_gradient(grad: Any, x: Any, target: Any, var: Any, eps: Any) -> Any:
    miss, spread = x - target, _at_least(var, eps)
    return 0.5 * grad * (1 - miss * miss / spread) / spread


_GAUSSIAN = Loss(
    "gaussian_nll_loss",
    _gaussian,
    [
        lambda grad, x, target, var, eps: grad * (x - target) / _at_least(var, eps),
        lambda grad, x, target, var, eps: grad * (target - x) / _at_least(var, eps),
        _variance_gradient,
        None,
        None,
    ],
    "MulBackward0",
    cost=3,
    copies=True,
)


@functional
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """For targets drawn from normal distributions. `var` is raised to `eps`, unseen by autograd."""
    name = "gaussian_nll_loss"
    require_tensors(name, input, target, *[var] * (not isinstance(var, float)))
    if isinstance(var, Tensor) and var.shape != input.shape:
        odd = [own for own, size in zip(var.shape, input.shape, strict=False) if own != size]
        if var.shape == input.shape[:-1]:
            var = var.unsqueeze(-1)
        elif var.ndim != input.ndim or odd != [1]:
            raise ValueError(
                f"{name}: a var of {var._spec} doesn't go with an input of {input._spec}"
            )
    constant = 0.5 * math.log(2 * math.pi) if full else 0.0
    result = _GAUSSIAN.apply(reduction, input, target, var, float(eps), constant)
    if _has_nan(result) and ((var < 0).any() if isinstance(var, Tensor) else var < 0):
        raise ValueError(f"{name}: var can't be negative")
    return labelled(result, "AddBackward0") if full and reduction == "none" else result
