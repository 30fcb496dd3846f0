"""Losses over classes, which lie along dimension 1, or 0 for a single sample."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, NoReturn

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, key_of
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import (
    Fused,
    labelled,
    method_planner,
    plan_copying,
    plan_fused,
)
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.graph.recording import copied, flat, is_recorded
from rushlight.engine.ops.losses.pointwise import Loss
from rushlight.engine.ops.losses.reduction import chosen, get_enum, reduced
from rushlight.engine.planning.refusal import Refusal


def _check_indexed(name: str, input: Spec, target: Spec) -> None:
    misfit = f"{name}: scores of {input} don't go with targets of {target}"
    if not input.ndim:
        raise (ValueError if name == "nll_loss" else RuntimeError)(misfit)
    if input.ndim == 1:
        if target.ndim and target.shape != (1,):
            raise (ValueError if target.ndim == 1 else RuntimeError)(misfit)
    elif input.shape[:1] != target.shape[:1]:
        raise ValueError(f"{misfit}, because their batch sizes differ")
    elif input.shape[2:] != target.shape[1:]:
        raise RuntimeError(f"{misfit}; class indices have every dimension but the second")
    require_kind(name, input.dtype, "f")
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"{name}: class indices must be int64 (Long) or uint8, not {target}")


def _check_weight(name: str, input: Spec, weight: Any) -> None:
    classes = input.shape[input.ndim > 1]
    if isinstance(weight, Spec) and weight.shape != (classes,):
        raise RuntimeError(f"{name}: {input} has {classes} classes, but the weight is {weight}")


def _strays(classes: int, target: Tensor, ignored: int) -> Tensor:
    target = target.long()
    return (target != ignored) & ((target < 0) | (target >= classes))


class _Strays(NamedTuple):
    """The `Refused` of a loss's launch."""

    name: str
    classes: int

    def __call__(self, *arguments: Any) -> NoReturn:
        target, ignored = arguments[1], arguments[3]
        found = target[_strays(self.classes, target, ignored)][:1].long().tolist()
        raise IndexError(self.later().messages[0].format(*found or [""], self.classes))

    def later(self) -> Refusal:
        return Refusal(IndexError, (self.name + ": target {} is out of bounds for {} classes",))


class _Indexed(Fused):
    """A loss against class indices, for operands of one set of specs. No weight is passed as 1.0."""

    def __init__(
        self, name: str, input: Spec, target: Spec, weight: Any, reduction: str, smooths: bool
    ) -> None:
        get_enum(reduction)
        _check_indexed(name, input, target)
        _check_weight(name, input, weight)
        if isinstance(weight, Spec) and weight.dtype is not input.dtype:
            raise RuntimeError(f"{name}: the scores are {input}, but the weight is {weight}")
        backend.device_of(name, [input, target, weight])
        self.name, self.reduction, self.smooths = name, reduction, smooths
        self.logits, self.dim = name == "cross_entropy", int(input.ndim > 1)
        self.classes = input.shape[self.dim]
        self.shape = target.shape if self.dim else ()
        self.label = "NllLoss2DBackward0" if input.ndim > 2 else "NllLossBackward0"
        self.label = "AddBackward0" if smooths else self.label
        classes_last = input.ndim > 2 and input.follows([0, *range(2, input.ndim), 1])
        self.layouts = [input if classes_last else input.fresh(), target.fresh(dtypes.int64)]
        inner = 1 if classes_last else math.prod(input.shape[2:])
        self.options = _Strays(name, self.classes), inner, reduction, self.logits, smooths
        wide = dtypes.widened(input.dtype)
        results = [input.fresh(shape=self.shape)]
        if reduction != "none":
            results = [input.fresh(shape=()), input.fresh(wide, ())]
        results += [input.fresh(wide, self.shape)] * (2 * self.logits)
        if input.numel:
            call = Call(name, results, [input, target, weight, int, float])
            self.launch = plan_fused(
                "cross_entropy.losses", call, *self.options, layouts=self.layouts
            )

    def saved(self, result: Tensor, *values: Any) -> tuple[Any, ...]:
        input, target, kept = values[0], values[1], values[5:]
        if self.reduction != "mean":  # nothing divides the gradient
            kept = (1.0, *kept[self.reduction == "sum" :])
        if input._spec.ndim > 2:  # PyTorch reshapes it
            target = copied(target)
        return (copied(input) if self.logits else input, target) + values[2:5] + kept

    def _shares(
        self, input: Tensor, target: Tensor, weight: Any, ignored: int, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """How much each class of each sample counts, and the weight of each sample."""
        upright = (self.classes, *[1] * (input.ndim - 2))
        target = target.long().reshape(self.shape).unsqueeze(self.dim)
        counted = target != ignored
        numbers = target.new_ones(self.classes).cumsum(0).reshape(upright) - 1
        weight = weight.reshape(upright) if isinstance(weight, Tensor) else weight
        hits = ((numbers == target) & counted).to(input.dtype) * weight
        spread = counted.to(input.dtype) * weight * (smoothing / (self.classes or 1))
        return hits * (1 - smoothing) + spread, hits.sum(self.dim)

    def composed(self, input: Tensor, target: Tensor, *others: Any) -> Tensor:
        if not input.is_meta and _strays(self.classes, target, others[1]).any():
            _Strays(self.name, self.classes)(input, target, *others)
        shares, weights = self._shares(input, target, *others)
        logs = input.log_softmax(self.dim) if self.logits else input
        losses = (logs.masked_fill(shares == 0, 0) * -shares).sum(self.dim)
        if self.reduction == "mean":
            return losses.sum() / weights.sum()
        return reduced(losses, self.reduction)

    @method_planner
    def _plan_backward(self, *keys: Any) -> Launch:
        call = Call(f"{self.name} backward", self.layouts[:1], [*keys[:3], int, float, *keys[3:]])
        return plan_copying("cross_entropy.gradient", call, *self.options, layouts=self.layouts)

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Tensor]:
        operands, rest = saved[:5], (grad,) + saved[5:]
        return (self._plan_backward(*map(key_of, saved[:3] + rest))(*operands, *rest),)

    def differentiable_gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Tensor]:
        input, (shares, _), divisor = saved[0], self._shares(*saved[:5]), saved[5]
        grad = (grad / divisor).expand(self.shape).unsqueeze(self.dim)
        pull = (grad * shares).masked_fill(shares == 0, 0)
        if not self.logits:
            return (-pull,)
        return (input.softmax(self.dim) * pull.sum(self.dim, True) - pull,)


_plan = planner(_Indexed)


def _indexed(name: str, reduction: str, *operands: Any) -> Tensor:
    input, target, weight, ignored, smoothing = operands
    key = float if weight is None else weight._spec
    loss = _plan(name, input._spec, target._spec, key, reduction, smoothing > 0)
    if weight is not None and is_recorded(weight):
        raise RuntimeError(f"{name} has no gradient for its weight; detach it")
    result = loss.apply(input, target, 1.0 if weight is None else weight, ignored, smoothing)
    return result if loss.logits or not loss.launch else flat(result)


@functional
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each target class. A mean divides by the targets' weights."""
    reduction = chosen(size_average, reduce, reduction)
    return _indexed("nll_loss", reduction, input, target, weight, ignore_index, 0.0)


_SOFT = Loss(
    "cross_entropy",
    lambda x, target, weight: -x * target * weight,
    [
        lambda grad, target, weight: -grad * target * weight,
        lambda grad, x, weight: -grad * x * weight,
        lambda grad, x, target: -grad * x * target,
    ],
    "NegBackward0",
    "NegBackward0",
)


def _against_probabilities(
    input: Tensor, target: Tensor, weight: Any, ignored: int, reduction: str, smoothing: float
) -> Tensor:
    name, spec = "cross_entropy", input._spec
    if not target.is_floating_point():
        raise RuntimeError(
            f"{name}: targets shaped like {spec} are probabilities, not {target.dtype}"
        )
    if ignored >= 0:
        raise RuntimeError(f"{name}: ignore_index needs class indices, not probabilities")
    get_enum(reduction)
    dim = int(spec.ndim != 1)
    logs, classes = input.log_softmax(dim), spec.shape[dim]
    if weight is not None:
        _check_weight(name, spec, weight._spec)
        weight = weight.view(classes, *[1] * (spec.ndim - 2))
    if smoothing:
        target = target * (1 - smoothing) + smoothing / (classes or 1)
    operands = logs, target, 1.0 if weight is None else weight
    if reduction == "none":
        return labelled(_SOFT.apply("none", *operands).sum(dim), "NegBackward0")
    total = _SOFT.apply("sum", *operands)
    if reduction == "sum":
        return total
    return labelled(total / (spec.numel // (classes or 1)), "DivBackward1")


@functional
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax`. Targets are class indices, or probabilities shaped like `input`."""
    reduction = chosen(size_average, reduce, reduction)
    if label_smoothing > 1:
        raise RuntimeError(f"cross_entropy: label_smoothing is {label_smoothing}, which exceeds 1")
    smoothing = label_smoothing if label_smoothing > 0 else 0.0
    both = isinstance(input, Tensor) and isinstance(target, Tensor)
    if both and input._spec.shape == target._spec.shape and input._spec.ndim:
        return _against_probabilities(input, target, weight, ignore_index, reduction, smoothing)
    return _indexed("cross_entropy", reduction, input, target, weight, ignore_index, smoothing)
