"""Plans the norms' kernels."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map.plan import elementwise
from rushlight.engine.cpu.normalization.by_channels import (
    ColumnSizes,
    GroupSizes,
    channels_backward_kernel,
    channels_kernel,
    column_sums,
    features,
)
from rushlight.engine.cpu.normalization.by_rows import RowSizes, rows_backward_kernel, rows_kernel
from rushlight.engine.cpu.softmax import lanes_along, summed_as
from rushlight.engine.formulas.normalization import (
    fixed_gradient,
    input_gradient,
    scaled_and_shifted,
)
from rushlight.engine.language.jit import host
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_COLUMN_BLOCK = 128  # rows


def _lanes(stored: Type, length: int) -> int:
    return lanes_along(host().lanes(stored), length)


def rows(call: Call, centred: bool) -> Launch:
    """From input, weight, bias and eps to the result, and each row's mean and variance."""
    out, means, _ = call.results
    stored, length = out.dtype.element, out.numel // means.numel
    held = tuple(map(stored_as, call.operands[1:3]))
    kernel = rows_kernel, _lanes(stored, length), stored, held, centred
    nanoseconds = out.numel * 0.12 + means.numel * 12
    return bind(
        call, kernel, [length], items=means.numel, nanoseconds=nanoseconds, may_overwrite=(0,)
    )


def rows_backward(call: Call, centred: bool) -> Launch:
    """From grad, input, weight, means, variances and eps to three gradients.

    The weight's and the bias's come in as many shares as their results have room for.
    """
    (out, shares, _), count = call.results, call.operands[3].numel
    stored, length = out.dtype.element, out.numel // count
    lanes, blocks = _lanes(stored, length), shares.numel // length
    summed = summed_as(stored, length, lanes)
    kernel = rows_backward_kernel, lanes, stored, stored_as(call.operands[2]), centred, summed
    sizes = RowSizes(length, height=-(-count // blocks), rows=count)
    nanoseconds = out.numel * 0.2 + count * 12
    return bind(call, kernel, sizes, items=blocks, nanoseconds=nanoseconds, may_overwrite=(0, 1))


class _Channels:
    """How a [N, C, ...] tensor falls into the groups of which there are `means`."""

    def __init__(self, call: Call, means: Spec) -> None:
        self.call, self.out = call, call.results[0]
        self.batches, groups = means.shape
        samples, self.count = self.out.shape[:2]
        self.area, self.width = math.prod(self.out.shape[2:]), self.count // groups
        self.stored, self.items = self.out.dtype.element, means.numel
        depth, short = samples // self.batches, host().lanes(self.stored)
        self.planar, self.span = self.out.contiguous and self.area > 1, 1
        copies = [1] * (self.out.ndim - 2)
        if self.planar and self.area <= short <= depth:
            self.planar, self.span, copies = False, self.area, [*self.out.shape[2:]]
        elif not self.out.contiguous and self.count < short:
            copies[-1] = self.out.shape[-1]
        shape, order = (self.batches, self.count, *copies), [0, *range(2, self.out.ndim), 1]
        strides = dense_strides(shape, None if self.span > 1 else order)
        self.factor = Spec(dtypes.widened(self.out.dtype), shape, strides)
        self.rows, self.columns = depth * self.area // self.span, self.count * self.span
        self.blocks = -(-self.rows // _COLUMN_BLOCK)
        spread = self.blocks, self.span, math.prod(copies)
        self.sizes = GroupSizes(groups, self.width, depth, self.area, *spread)
        self.partial = Spec(dtypes.float64, [self.batches, self.blocks, 2, self.columns])

    def whole(self, kernel: Any, cost: float, *options: Any) -> Launch:
        kernel = kernel, True, _lanes(self.stored, self.area), self.stored, *options
        nanoseconds = self.out.numel * (cost + 3 / self.area) + self.items * 15
        return bind(
            self.call,
            kernel,
            self.sizes,
            items=self.items,
            nanoseconds=nanoseconds,
            may_overwrite=(0,),
        )

    def sums(self, *operands: Spec) -> Launch:
        lanes = host().lanes(self.stored)
        lanes *= 2 if self.columns > lanes else 1
        strips, width = -(-self.columns // lanes), self.width * self.span
        return bind(
            Call(self.call.name, [self.partial], operands),
            (column_sums, lanes, self.stored, len(operands) > 1),
            ColumnSizes(self.columns, self.rows, _COLUMN_BLOCK, self.blocks, strips, width),
            items=self.batches * self.blocks * strips,
            nanoseconds=self.batches * self.rows * strips * lanes * 0.08,
        )

    def stages(
        self, kernel: Any, formula: Any, sources: int, summed: bool, lanes: int, *options: Any
    ) -> tuple[Launch, Launch]:
        """The launch that gives the factors and the other results, and the one that uses them.

        With several `lanes`, the first measures the input itself.
        """
        name, out, wide = self.call.name, self.out, self.factor.dtype
        factors = [self.factor] * (2 + sources)
        operands = [*self.call.operands, *[self.partial] * summed]
        settle = bind(
            Call(name, [*factors, *self.call.results[1:]], operands),
            (kernel, False, lanes, self.stored, *options),
            self.sizes,
            items=self.items,
            nanoseconds=self.batches * self.columns * (4 + self.blocks * summed)
            + out.numel * 0.08 * (lanes > 1),
        )
        pointwise = Call(name, [out], [*operands[:sources], *factors])
        return settle, elementwise(pointwise, formula, [wide] * len(pointwise.operands))


def channels(call: Call) -> Launch:
    """As `rows`, for groups of channels. A mean and a variance may be given before eps."""
    plan, held = _Channels(call, call.results[1]), tuple(map(stored_as, call.operands[1:-1]))
    measures = len(held) == 2
    if plan.planar and measures:
        return plan.whole(channels_kernel, 0.12, held)
    if measures and plan.out.contiguous and plan.out.numel == plan.batches * plan.count:
        return plan.whole(features, 0.12, held)
    by_samples = measures and 1 < plan.items == plan.batches == plan.out.shape[0]
    lanes = _lanes(plan.stored, plan.count * plan.area) if by_samples else 1
    sums = plan.sums(call.operands[0]) if measures and not by_samples else None
    formula = scaled_and_shifted
    settle, apply = plan.stages(channels_kernel, formula, 1, bool(sums), lanes, held)

    def launch(x: Any, *others: Any) -> Any:
        settled = settle(x, *others, sums(x)) if sums else settle(x, *others)
        centre, scale, shift, means, variances = settled
        return apply(x, centre, scale, shift), means, variances

    return composed(call, launch)


def channels_backward(call: Call, fixed: bool) -> Launch:
    """As `rows_backward`, with a share for each batch. `fixed` statistics were given."""
    grad, x, weight, means = call.operands[:4]
    plan, options = _Channels(call, means), (stored_as(weight), fixed)
    if plan.planar:
        return plan.whole(channels_backward_kernel, 0.2, *options)
    formula = fixed_gradient if fixed else input_gradient
    settle, apply = plan.stages(channels_backward_kernel, formula, 2, True, 1, *options)
    sums = plan.sums(grad, x, means)

    def launch(grad: Any, x: Any, weight: Any, means: Any, *others: Any) -> Any:
        *factors, of_weight, of_bias = settle(grad, x, weight, means, *others, sums(grad, x, means))
        return apply(grad, x, *factors), of_weight, of_bias

    return composed(call, launch)
