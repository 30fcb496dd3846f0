"""Plans losses against class indices. The scores lie as [samples, classes, inner]."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.backends import Call
from rushlight.backends.cuda.lines import by_lines
from rushlight.backends.cuda.reduce import reduce
from rushlight.backends.formulas import stored_as
from rushlight.core.dtypes import float64
from rushlight.core.plans import Launch
from rushlight.kernels.cuda import classes as kernels
from rushlight.kernels.losses import RATIO, TOTALS

Refused = Callable[..., NoReturn]


def _bind(
    call: Call, kernel: tuple[Any, ...], refused: Refused, inner: int, reduction: str, *flags: bool
) -> Launch:
    (scores, targets, weight), (logits, smooths) = call.operands[:3], flags
    form = kernels.Form(
        scores.dtype.element, stored_as(weight), logits, smooths, reduction != "none"
    )
    shape = targets.numel // inner, scores.numel // targets.numel, inner
    return by_lines(call, (kernel[0], form, *kernel[1:]), *shape, refused=refused)


def losses(call: Call, refused: Refused, inner: int, reduction: str, *flags: bool) -> Launch:
    """Gives the loss; if reduced, the total weight; and for logits, two more tensors to save."""
    if reduction == "none":
        return _bind(call, (kernels.losses,), refused, inner, reduction, *flags)
    shape = (call.operands[1].numel,)
    parts = [call.results[0].fresh(float64, shape)] * 2
    unreduced = call._replace(results=[*parts, *call.results[2:]])
    measure = _bind(unreduced, (kernels.losses,), refused, inner, reduction, *flags)
    fold = RATIO if reduction == "mean" else TOTALS
    total = reduce(Call(call.name, call.results[:2], parts), fold, shape, (0,), [float64] * 2)

    def launch(*operands: Any) -> Any:
        found = measure(*operands)
        return total(*found[:2]) + found[2:]

    return launch


def gradient(call: Call, refused: Refused, *options: Any) -> Launch:
    """Also takes the loss's gradient, its divisor, and the saved tensors."""
    return _bind(call, (kernels.gradient, stored_as(call.operands[6])), refused, *options)
