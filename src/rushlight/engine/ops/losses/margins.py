"""Losses that vanish once the right answer leads by a margin."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, key_of
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import (
    Fused,
    labelled,
    method_planner,
    plan_copying,
    plan_fused,
)
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.formulas.maths import where
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.graph.recording import is_recorded
from rushlight.engine.ops.layers.similarities import pairwise_distance
from rushlight.engine.ops.losses.pointwise import Loss, require_tensors
from rushlight.engine.ops.losses.reduction import chosen, get_enum, reduced

_COSINE_EPS = 1e-12


def _hinge(shortfall: Any) -> Any:
    return where(shortfall < 0, 0, shortfall)


def _same_rank(name: str, *operands: Tensor) -> None:
    require_tensors(name, *operands)
    if len({each._spec.ndim for each in operands}) > 1:
        listed = ", ".join(str(each._spec) for each in operands)
        raise RuntimeError(f"{name}: expected one number of dimensions, but got {listed}")


def _if_short(grad: Any, x: Any, other: Any, target: Any, margin: Any) -> Any:
    return where(target * (other - x) + margin >= 0, grad, 0)


_RANKING = Loss(
    "margin_ranking_loss",
    lambda x, other, target, margin: _hinge(target * (other - x) + margin),
    [
        lambda grad, x, other, target, margin: _if_short(-grad * target, x, other, target, margin),
        lambda grad, x, other, target, margin: _if_short(grad * target, x, other, target, margin),
        lambda grad, x, other, target, margin: _if_short(
            grad * (other - x), x, other, target, margin
        ),
        None,
    ],
    "ClampMinBackward0",
    copies=True,
)


@functional
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far `input1` is from leading `input2` by `margin`, or the reverse where `target` is -1."""
    _same_rank("margin_ranking_loss", input1, input2, target)
    reduction = chosen(size_average, reduce, reduction)
    return _RANKING.apply(reduction, input1, input2, target, float(margin))


_EMBEDDING = Loss(
    "hinge_embedding_loss",
    lambda x, target, margin: where(target == 1, 0, _hinge(margin - x)) + where(target == -1, 0, x),
    [
        lambda grad, x, target, margin: (
            where(target == -1, 0, grad) - where((target != 1) & (margin - x >= 0), grad, 0)
        ),
        None,
        None,
    ],
    "AddBackward0",
    weak=["target", "margin"],
    copies=True,
)


@functional
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Each distance whose target is 1; where that is -1, how far it falls short of `margin`."""
    labels = target if target._node is None else target.detach()
    return _EMBEDDING.apply(chosen(size_average, reduce, reduction), input, labels, float(margin))


_COSINE = Loss(
    "cosine_embedding_loss",
    lambda x, target, margin: where(target == 1, 1 - x, where(target == -1, _hinge(x - margin), 0)),
    [
        lambda grad, x, target, margin: where(
            target == 1, -grad, where((target == -1) & (x >= margin), grad, 0)
        ),
        None,
        None,
    ],
    "AddBackward0",
    weak=["target", "margin"],
    copies=True,
)


@functional
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """One less the cosine of each pair whose target is 1; where that is -1, its excess over `margin`."""
    name = "cosine_embedding_loss"
    require_tensors(name, input1, input2, target)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        listed = f"{input1._spec}, {input2._spec} and {target._spec}"
        raise RuntimeError(
            f"{name}: expected vectors and one target for each pair, but got {listed}"
        )
    first, second = ((each * each).sum(-1) + _COSINE_EPS for each in (input1, input2))
    cosines = (input1 * input2).sum(-1) / (first * second).sqrt()
    reduction = chosen(size_average, reduce, reduction)
    return _COSINE.apply(reduction, cosines, target.detach(), float(margin))


def _refuse(name: str, lowest: int, input: Tensor, target: Tensor, *rest: Any) -> None:
    _check_classes(name, target, lowest, input._spec.shape[-1] if input._spec.ndim else 1)
    raise RuntimeError(f"{name}: the target changed while it was being read")


def _matrix(name: str, input: Spec, target: Spec) -> tuple[int, int]:
    """The numbers of samples and of classes."""
    if input.ndim > 2 or 0 in input.shape[-1:]:
        raise RuntimeError(f"{name}: expected [N, C] or [C] with some classes, not {input}")
    if not input.dtype.is_floating_point or target.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: expected floats and int64, not {input} and {target}")
    return (input.shape[0], input.shape[1]) if input.ndim == 2 else (1, input.numel)


def _check_classes(name: str, target: Tensor, lowest: int, count: int) -> None:
    if not target.is_meta and (is_stray := (target < lowest) | (target >= count)).any():
        strays = target[is_stray]
        raise RuntimeError(f"{name}: target {strays[0]} is out of range for {count} classes")


@planner
class _MultiMargin(Fused):
    """For operands of one set of specs. No weight is passed as 1.0."""

    name, label = "multi_margin_loss", "MultiMarginLossBackward0"

    def __init__(self, input: Spec, target: Spec, weight: Any, p: int, reduction: str) -> None:
        if p not in (1, 2) or (weight is not float and weight.ndim != 1):
            raise ValueError(f"{self.name}: p must be 1 or 2, and the weight a vector")
        self.p, self.reduction = p, reduction
        self.options = partial(_refuse, self.name, 0), p == 2, get_enum(reduction) > 0
        self.shape = samples, classes = _matrix(self.name, input, target)
        unfit = weight is not float and (weight.numel, weight.dtype) != (classes, input.dtype)
        if target.ndim > 1 or target.numel != samples or unfit:
            wanted = f"{samples} targets, and {classes} weights of its dtype"
            raise RuntimeError(f"{self.name}: the input, {input}, takes {wanted}")
        self.share = 1 / (classes * (samples if reduction == "mean" and samples else 1))
        loss = input.fresh(shape=target.shape if reduction == "none" else ())
        call = Call(self.name, [loss], [input, target, weight, float, float])
        self.launch = plan_fused("distances.margins", call, *self.options) if samples else None

    def _shortfalls(self, *operands: Any) -> tuple[Any, ...]:
        input, target, weight, margin, _ = operands
        scores, column = input.reshape(self.shape), target.reshape(-1, 1)
        shortfalls = (scores - (scores.gather(1, column) - margin)).scatter(1, column, 0).relu()
        return shortfalls, column, weight[column] if isinstance(weight, Tensor) else weight

    def composed(self, input: Tensor, target: Tensor, *others: Any) -> Tensor:
        _check_classes(self.name, target, 0, self.shape[1])
        shortfalls, _, weights = self._shortfalls(input, target, *others)
        losses = (shortfalls**self.p * weights).mean(1).reshape(target.shape)
        return losses.clone() if self.reduction == "none" else reduced(losses, self.reduction)

    @method_planner
    def _plan_backward(self, grad: Spec, input: Any, target: Any, weight: Any) -> Launch:
        call = Call(self.name, [input.fresh()], [input, target, weight, float, float, grad])
        return plan_copying("distances.margins", call, *self.options)

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Tensor]:
        return (self._plan_backward(grad._spec, *map(key_of, saved[:3]))(*saved, grad),)

    def differentiable_gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Tensor]:
        shortfalls, column, weights = self._shortfalls(*saved)
        slopes = 2 * shortfalls if self.p == 2 else shortfalls.sign()
        pulls = slopes * weights * (grad.reshape(-1, 1) * self.share)
        return (pulls.scatter(1, column, -pulls.sum(1, True)).reshape(saved[0].shape),)


@functional
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far the target's score is from leading each other class by `margin`, to the power `p`."""
    key, power = float if weight is None else weight._spec, p.item() if isinstance(p, Tensor) else p
    reduction = chosen(size_average, reduce, reduction)
    loss = _MultiMargin(input._spec, target._spec, key, power, reduction)
    if weight is not None and is_recorded(weight):
        raise RuntimeError("multi_margin_loss has no gradient for its weight; detach it")
    return loss.apply(input, target, 1.0 if weight is None else weight, margin, loss.share)


@planner
class _Multilabel(Fused):
    """The forward routine also finds the slopes, if they will be wanted."""

    name, label = "multilabel_margin_loss", "MultilabelMarginLossBackward0"

    def __init__(self, input: Spec, target: Spec, with_slopes: bool) -> None:
        self.shape = _matrix(self.name, input, target)
        if target.numel != input.numel or (input.ndim == 2 and target.shape != input.shape):
            raise RuntimeError(f"{self.name}: the input is {input}, but the target is {target}")
        results = [input.fresh(shape=input.shape[:-1]), input.fresh()][: 1 + with_slopes]
        call = Call(self.name, results, [input, target])
        if input.numel:
            self.launch = plan_fused(
                "distances.label_margins", call, partial(_refuse, self.name, -1)
            )

    def composed(self, input: Tensor, target: Tensor) -> Tensor:
        scores, target, classes = (
            input.reshape(self.shape),
            target.reshape(self.shape),
            self.shape[1],
        )
        _check_classes(self.name, target, -1, classes)
        listed = (target >= 0).cumprod(1)
        labels = target * listed
        wrong = labels.new_zeros(labels.shape).scatter_add_(1, labels, listed) == 0
        shortfalls = (1 - scores.gather(1, labels)[:, :, None] + scores[:, None, :]).relu()
        losses = shortfalls.where(listed.bool()[:, :, None] & wrong[:, None, :], 0).sum((1, 2))
        return losses.reshape(input.shape[:-1]) / classes

    def saved(self, result: Tensor, *values: Any) -> tuple[Tensor]:
        return (values[-1],)

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Tensor]:
        return (saved[0] * (grad.unsqueeze(1) if grad._spec.ndim else grad),)

    differentiable_gradients = gradients


@functional
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """As `multi_margin_loss`, for a list of right classes that ends at the first -1."""
    loss = _Multilabel(input._spec, target._spec, is_recorded(input))
    result = reduced(loss.apply(input, target), chosen(size_average, reduce, reduction))
    return labelled(result, loss.label)


@functional
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """How far `positive` is from being nearer to `anchor` than `negative` is, by `margin`."""
    get_enum(reduction)
    if margin <= 0:
        raise ValueError(f"triplet_margin_loss: margin must be positive, but is {margin}")
    _same_rank("triplet_margin_loss", anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return _RANKING.apply(reduction, far, near, 1.0, float(margin))


@functional
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` by the `p`-norm."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen(size_average, reduce, reduction),
    )
