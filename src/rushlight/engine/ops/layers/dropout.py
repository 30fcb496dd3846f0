"""Dropout. The graph keeps only the mask, at a byte an element."""

from __future__ import annotations

from array import array
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.strides import like
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.elementwise import FLOATS, Elementwise
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import function
from rushlight.engine.formulas.maths import where, zeros_like
from rushlight.engine.interception.layers import step_of_engine
from rushlight.engine.ops.random.random_fills import COIN, draw

_SELU_FLOOR = 1.7580993408473766  # SELU tends to minus this


def _gated(grad: Any, mask: Any, scale: Any) -> Any:
    return grad * where(mask, scale, zeros_like(scale))


def _alpha_gated(x: Any, mask: Any, scale: Any, kept: Any, dropped: Any) -> Any:
    return _gated(x, mask, scale) + where(mask, kept, dropped)


_plain = Elementwise(
    lambda x, mask, scale: _gated(x, mask, scale),
    name="dropout",
    accepts=FLOATS,
    masks=["mask"],
    gradient=[_gated, None, None],
    label="MulBackward0",
)
_alpha = Elementwise(
    _alpha_gated,
    name="alpha_dropout",
    accepts=FLOATS,
    masks=["mask"],
    gradient=[_gated, None, None, None, None],
    label="AddBackward0",
)


@planner
def mask_for(name: str, spec: Spec, by_channel: bool) -> Spec:
    require_kind(name, spec.dtype, "f")
    if not by_channel:
        return like(spec, dtypes.bool_)
    if spec.ndim < 2:
        raise RuntimeError(f"{name}: expected a batch and a channel dimension, but got {spec}")
    return spec.fresh(dtypes.bool_, spec.shape[:2] + (1,) * (spec.ndim - 2))


def _scale(dtype: dtypes.dtype, keep: float) -> float:
    """1 / keep, rounded as PyTorch rounds it."""
    return 1 / (keep if dtype is dtypes.float64 else array("f", [keep])[0])


def drop(
    name: str,
    input: Tensor,
    p: float,
    train: bool,
    *,
    by_channel: bool = False,
    alpha: bool = False,
    in_place: bool = False,
) -> Tensor:
    """Every kind of dropout. `by_channel` drops whole slices `[n, c]`; `alpha` is for SELU."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"{name}: the probability must be between 0 and 1, but is {p}")
    if not (train and p and input._spec.numel):
        return input
    if p == 1:
        return input.mul_(0) if in_place else input * 0
    return _mask_at_random(name, input, float(p), by_channel, alpha, in_place)


@step_of_engine
def _mask_at_random(
    name: str, input: Tensor, p: float, by_channel: bool, alpha: bool, in_place: bool
) -> Tensor:
    mask = draw(name, COIN, mask_for(name, input._spec, by_channel), None, 1 - p)
    return masked(input, mask, p, alpha, in_place)


def masked(input: Tensor, mask: Tensor, p: float, alpha: bool, in_place: bool) -> Tensor:
    """Dropout, given the elements to keep."""
    if alpha:
        scale = ((_SELU_FLOOR**2 * p + 1) * (1 - p)) ** -0.5
        step = _SELU_FLOOR * scale
        op, numbers = _alpha, [scale, step * p, step * (p - 1)]
    else:
        op, numbers = _plain, [_scale(input._spec.dtype, 1 - p)]
    return op.in_place(input, mask, *numbers) if in_place else op(input, mask, *numbers)


def _publish(name: str, doc: str, **kind: bool) -> None:
    def form(input: Tensor, p: float, train: bool) -> Tensor:
        return drop(name, input, p, train, **kind)

    form.__doc__ = doc
    function(name=name)(form)
    if "in_place" not in kind:
        _publish(f"{name}_", f"`{name}` in place.", in_place=True, **kind)


_publish("dropout", "Zero each element with probability `p`, and scale the rest to keep the mean.")
_publish(
    "feature_dropout",
    "`dropout` of whole channels, which are the slices `[n, c]`.",
    by_channel=True,
)
_publish("alpha_dropout", "Dropout that keeps the mean and variance of SELU's outputs.", alpha=True)
_publish("feature_alpha_dropout", "`alpha_dropout` of whole channels.", by_channel=True, alpha=True)
