"""Plans the losses against class indices.

Their operands are scores, targets, class weights (or a number), the ignored index and the label
smoothing. The scores lie in memory as [outer, classes, inner].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.reduce import reduce
from rushlight.backends.formulas import stored_as
from rushlight.compiler.jit import host
from rushlight.compiler.types import F64
from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.kernels.cpu import classes as kernels
from rushlight.kernels.losses import RATIO, TOTALS

_ITEM_ELEMENTS = 8192
_SHORT_SUM = 64  # terms, too few to drift in single precision


class _Plan:
    def __init__(self, call: Call, inner: int, reduction: str, logits: bool, smooths: bool) -> None:
        scores, targets, weight = call.operands[:3]
        stored, count = scores.dtype.element, targets.numel
        classes, lanes = scores.numel // count, host().lanes(stored)
        inner = count if classes == 1 else inner  # either way round, the samples lie side by side
        if logits and (classes if inner == 1 else inner) >= 8 * lanes:
            lanes *= 2  # two vectors a step hide each other's latency
        height, blocks = max(min(_ITEM_ELEMENTS // classes, lanes), 1), -(-inner // lanes)
        self.items = -(-count // height) if inner == 1 else count // inner * blocks
        self.sizes = [classes, inner, blocks, height, count]
        self.summed = (
            stored.widened if classes <= _SHORT_SUM * (lanes if inner == 1 else 1) else F64
        )
        options = stored_as(weight), logits, smooths, reduction != "none"
        self.form = kernels.Form(inner > 1, lanes, stored, *options)
        self.work = scores.numel * (0.2 if logits else 0.04) + count * 4

    def bind(self, call: Call, refused: Any, kernel: Any, option: Any) -> Launch:
        kernel = kernel, self.form, option
        return bind(
            call, kernel, self.sizes, items=self.items, nanoseconds=self.work, refused=refused
        )


def losses(
    call: Call, refused: Callable[..., NoReturn], inner: int, reduction: str, *flags: bool
) -> Launch:
    """Gives the loss; if reduced, the total weight; and for logits, two more tensors to save."""
    plan = _Plan(call, inner, reduction, *flags)
    if reduction == "none":
        return plan.bind(call, refused, kernels.losses, plan.summed)
    parts = [call.results[0].fresh(dtypes.float64, [plan.items])] * 2
    partial = call._replace(results=[*parts, *call.results[2:]])
    measure = plan.bind(partial, refused, kernels.losses, plan.summed)
    fold, last = (
        RATIO if reduction == "mean" else TOTALS,
        Call(call.name, call.results[:2], parts),
    )
    total = reduce(last, fold, (plan.items,), (0,), [dtypes.float64] * 2, 1)

    def launch(*operands: Any) -> Any:
        found = measure(*operands)
        return total(found[0], found[1]) + found[2:]

    return launch


def gradient(call: Call, refused: Callable[..., NoReturn], *options: Any) -> Launch:
    """Also takes the loss's gradient, its divisor, and the saved tensors."""
    return _Plan(call, *options).bind(call, refused, kernels.gradient, stored_as(call.operands[6]))
