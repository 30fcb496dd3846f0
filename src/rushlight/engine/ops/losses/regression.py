"""Losses that depend on the difference between a prediction and its target."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.elementwise import Elementwise
from rushlight.engine.dispatch.reducing import plan_reduction, require_kind
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.formulas.maths import sign, where
from rushlight.engine.formulas.reductions import MEAN, SUM
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, Rule, relabelled
from rushlight.engine.graph.recording import pinned, record, snapshots
from rushlight.engine.language.values import Value
from rushlight.engine.ops.losses.pointwise import require_tensors
from rushlight.engine.ops.losses.reduction import chosen, get_enum, reduced

__all__ = ["huber_loss", "l1_loss", "mse_loss", "smooth_l1_loss"]

_Curve = Callable[[Value, Value], Value]  # of the difference, and of the width of a rounded tip


class _Distance:
    """A loss that takes one launch forward and one backward, whatever the reduction.

    labels: what `grad_fn` shows for none, mean and sum.
    """

    def __init__(self, name: str, value: _Curve, slope: _Curve, labels: list[str]) -> None:
        def formula(x: Value, target: Value, width: Value) -> Value:
            return value(x - target, width)

        def gradient(grad: Any, x: Any, target: Any, width: Any, share: Any) -> Any:
            return slope(x - target, width) * (grad * share)

        fused = Elementwise(gradient, name=f"{name} backward").plan

        def backward(
            grad: Tensor, needs: Needs, x: Tensor, target: Tensor, width: float, share: float
        ) -> tuple[Tensor, Tensor | None]:
            specs = grad._spec, x._spec, target._spec
            run = gradient if mode.enabled else fused(*specs, float, float)
            result = run(grad, x, target, width, share)
            return result, -result if needs[1] else None

        self.name, self.each = name, Elementwise(formula, name=name)
        self.folds = {"mean": MEAN._replace(term=formula), "sum": SUM._replace(term=formula)}
        self.rules = relabelled(backward, *labels)
        self.plan = planner(self._plan)

    def _plan(self, input: Spec, target: Spec, reduction: str) -> tuple[Launch, Rule, float]:
        """The launch, the backward rule, and each element's share in the result."""
        rule, dtype = self.rules[get_enum(reduction)], common_dtype([input, target])
        require_kind(self.name, dtype, "f")
        shape = shapes.broadcast(self.name, input.shape, target.shape)
        operands = (input, target, float)
        if reduction == "none":
            return self.each.plan(*operands), rule, 1.0
        dims, fold = tuple(range(len(shape))), self.folds[reduction]
        computed = dtypes.widened(dtype)
        launch = plan_reduction(self.name, fold, operands, dims, False, computed, [dtype], 0.5)
        return launch, rule, 1 / (math.prod(shape) or 1) if reduction == "mean" else 1.0

    def apply(self, input: Tensor, target: Tensor, reduction: str, width: float = 0.0) -> Tensor:
        launch, rule, share = self.plan(input._spec, target._spec, reduction)
        result: Tensor = launch(input, target, width)
        if input._node is not None or target._node is not None:
            if input._spec.shape != target._spec.shape:  # PyTorch saves them broadcast
                input, target = pinned(input), pinned(target)
            record(result, rule, (input, target), input, target, width, share)
        return result


def _huber(difference: Value, width: Value) -> Value:
    size = abs(difference)
    return where(size < width, 0.5 * size * size, width * (size - 0.5 * width))


def _smooth_l1(difference: Value, width: Value) -> Value:
    size = abs(difference)
    return where(size < width, 0.5 * size * size / width, size - 0.5 * width)


def _clipped(difference: Value, width: Value) -> Value:
    return where(difference <= -width, -width, where(difference >= width, width, difference))


_MSE = _Distance("mse_loss", lambda d, _: d * d, lambda d, _: 2 * d, ["MseLossBackward0"] * 3)
_L1 = _Distance(
    "l1_loss",
    lambda d, _: abs(d),
    lambda d, _: sign(d),
    ["AbsBackward0", "MeanBackward0", "SumBackward0"],
)
_HUBER = _Distance("huber_loss", _huber, _clipped, ["HuberLossBackward0"] * 3)
_SMOOTH_L1 = _Distance(
    "smooth_l1_loss",
    _smooth_l1,
    lambda d, width: _clipped(d, width) / width,
    ["SmoothL1LossBackward0"] * 3,
)


def _check_pair(name: str, input: Tensor, target: Tensor) -> None:
    if not (isinstance(input, Tensor) and isinstance(target, Tensor)):
        require_tensors(name, input, target)
    if input._spec.shape != target._spec.shape:
        # Programs filter this warning by its first words, so those are PyTorch's.
        warnings.warn(
            f"Using a target size ({target.shape}) unlike the input size ({input.shape}) in "
            f"{name}: they will broadcast, which is rarely what was meant",
            stacklevel=3,
        )


def _weighted(name: str, input: Tensor, losses: Tensor, weight: Tensor) -> Tensor:
    if weight.shape != input.shape:
        shapes = f"{list(weight.shape)} and {list(input.shape)}"
        raise ValueError(f"{name}: weight and input must have one shape, but have {shapes}")
    return losses * weight


def _per_unit_weight(losses: Tensor, weight: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return losses.sum() / weight.expand(losses.shape).sum()
    return reduced(losses, reduction)


@functional
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences. With `weight`, a mean divides by the sum of the weights."""
    _check_pair("mse_loss", input, target)
    reduction = chosen(size_average, reduce, reduction)
    if weight is None:
        return _MSE.apply(input, target, reduction)
    input, target = snapshots(input, target)
    losses = _weighted("mse_loss", input, _MSE.apply(input, target, "none"), weight)
    return _per_unit_weight(losses, weight, reduction)


def _l1(input: Tensor, target: Tensor, reduction: str) -> Tensor:
    if input._spec.dtype.is_floating_point and target._spec.dtype.is_floating_point:
        input, target = snapshots(input, target)
        return _L1.apply(input, target, reduction)
    return reduced((input - target).abs(), reduction)


@functional
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences. With `weight`, a mean divides by the sum of the weights."""
    _check_pair("l1_loss", input, target)
    reduction = chosen(size_average, reduce, reduction)
    if weight is None:
        return _l1(input, target, reduction)
    losses = _weighted("l1_loss", input, _l1(input, target, "none"), weight)
    return _per_unit_weight(losses, weight, reduction)


@functional
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute differences, rounded off to a parabola within `beta` of zero."""
    _check_pair("smooth_l1_loss", input, target)
    reduction = chosen(size_average, reduce, reduction)
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta can't be negative, but is {beta}")
    if beta == 0:
        return _l1(input, target, reduction)
    return _SMOOTH_L1.apply(input, target, reduction, float(beta))


@functional
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared differences up to `delta`, continued as straight lines."""
    _check_pair("huber_loss", input, target)
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, but is {delta}")
    if target._spec.dtype is not input._spec.dtype:
        target = target.to(input._spec.dtype)
    if weight is None:
        return _HUBER.apply(input, target, reduction, float(delta))
    losses = _HUBER.apply(input, target, "none", float(delta))
    return reduced(_weighted("huber_loss", input, losses, weight), reduction)
