"""Plans the kernels that walk along one dimension of contiguous tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.map import MANY, copy, operand_step
from rushlight.backends.cpu.reduce import reduce
from rushlight.backends.loops import Dim, by_stride, grid, merged
from rushlight.compiler.jit import host
from rushlight.compiler.types import F64, I32, I64
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor, make
from rushlight.kernels.cpu import lines as kernels
from rushlight.kernels.cpu.map import CONSTANT, STRIDED, Access
from rushlight.kernels.reductions import MAX_AT, Reduction

_WIDE = 4  # vectors abreast, so that a step across lines uses several cache lines of each page
_SHORT_SUM = 64  # terms, too few to drift in single precision
_TALL = 4096  # rows
_HEAVY = 10  # a scan of such a cost waits on each step, so even two rows abreast pay
_LONGEST_CACHED_ROW = 1 << 20


def _along(lanes: int, length: int) -> int:
    """Two vectors a step hide each other's latency, where the line is long enough."""
    return 2 * lanes if length >= 8 * lanes else lanes


def _bind(
    call: Call, spec: Spec, dim: int, lanes: int, along: int, cost: float, *kernel: Any
) -> Launch:
    """`lanes` fill a register, `along` are used along a line, and `cost` is ns per element."""
    shape = spec.shape or (1,)
    length, inner = shape[dim], math.prod(shape[dim + 1 :])
    if inner == 1:
        lanes = along
    elif inner >= 2 * _WIDE * lanes:
        lanes *= _WIDE
    elif lanes < inner <= 2 * lanes:  # two threads would fight over each cache line
        lanes *= 2
    blocks = -(-inner // lanes)
    items = math.prod(shape[:dim]) * blocks if spec.numel else 0
    return bind(
        call,
        (kernel[0], inner != 1, lanes, *kernel[1:]),
        [length, inner, blocks],
        items=items,
        nanoseconds=spec.numel * cost + items * 10,
    )


def _turned(call: Call, dim: int, plan: Callable[[Call], Launch]) -> Launch:
    """Where few lines lie side by side, most lanes would be idle: make them rows and back."""
    (result,), shape = call.results, call.results[0].shape
    lines = result.viewed((math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])))
    across = lines.flipped()
    rows = across.fresh()
    turn = copy(Call(call.name, [rows], [across]))
    launch = plan(Call(call.name, [rows], [rows] * len(call.operands)))
    back = rows.flipped()
    turn_back = copy(Call(call.name, [lines], [back]))

    def run(*operands: Tensor) -> Tensor:
        found = launch(*[turn(make(across, each._storage, each._offset)) for each in operands])
        return make(result, turn_back(make(back, found._storage))._storage)

    return run


def softmax(call: Call, dim: int, logarithm: bool) -> Launch:
    """Of one operand; or of a gradient and the forward result, the gradient of the input."""
    stored = call.results[0].dtype.element
    kernel = kernels.softmax if len(call.operands) == 1 else kernels.softmax_backward
    lanes = host().lanes(stored)
    shape = call.results[0].shape or (1,)
    inner = math.prod(shape[dim + 1 :])
    narrow = inner <= lanes // 4 + 1 and shape[dim] >= 2 * lanes and math.prod(shape) >= MANY
    # Threads would share out a few vectors of each row, and each would fetch all its cache lines.
    tall = shape[dim] >= _TALL and math.prod(shape[:dim]) == 1
    if inner > 1 and (narrow or (tall and inner < 4 * lanes and inner % lanes)):
        return _turned(call, dim, lambda rows: softmax(rows, 2, logarithm))
    along = _along(lanes, shape[dim])
    per_lane = shape[dim] // (along if inner == 1 else 1)
    summed = stored.widened if per_lane <= _SHORT_SUM else F64
    return _bind(call, call.results[0], dim, lanes, along, 0.3, kernel, stored, logarithm, summed)


def scan(call: Call, dim: int, reduction: Reduction, cost: float = 1) -> Launch:
    """The reduction's state after each element, which is first converted to the result's dtype."""
    results = tuple(each.dtype.element for each in call.results)
    spec, stored, lanes = call.results[0], call.operands[0].dtype.element, host().lanes(F64)
    shape = spec.shape or (1,)
    length, inner = shape[dim], math.prod(shape[dim + 1 :])
    # float64 has no spare digits: only one by one do its running sums never step backwards.
    in_order, many, rows = results == (F64,), spec.numel >= MANY, spec.numel // max(length, 1)
    light = results == (I64,) and length > lanes
    fills = many and not light and rows >= (lanes // 2 if in_order else 2 * lanes)
    if inner == 1 and spec.numel and (fills or (in_order and cost >= _HEAVY and rows > 1)):
        spacing = length if 2 <= length <= 4 and host().has_masks else 0
        kernel = kernels.scan_rows, lanes, spacing, reduction, results, stored
        nanoseconds = spec.numel * 0.2 * cost
        return bind(call, kernel, [length, rows], items=-(-rows // lanes), nanoseconds=nanoseconds)
    scanning = kernels.scan, reduction, results, stored
    if inner == 2 < lanes <= length and not in_order:  # such as the parts of complex numbers
        pairs = spec.fresh(shape=[*shape[:dim], 2 * length])
        return _bind(call, pairs, dim, lanes, lanes, 0.3 * cost, *scanning, 2)
    along = 1 if in_order or length < lanes else lanes
    return _bind(call, spec, dim, lanes, along, 0.3 * cost, *scanning, 1)


def complex_products(call: Call, dim: int) -> Launch:
    (spec,) = call.results
    part = spec.dtype.to_real().element
    return _bind(call, spec, dim, host().lanes(F64) // 2, 1, 1, kernels.complex_products, part)


def locate(call: Call, reduction: Reduction, shape: Shape, dims: Shape, *options: Any) -> Launch:
    """As `reduce`, for the reductions that find the first extreme; quicker along dense rows."""
    (spec,) = call.operands
    line = merged(Dim(shape[dim], (spec.strides[dim],)) for dim in dims) or [Dim(1, (1,))]
    length, (stride,) = line[0]
    step = operand_step(stride, length)
    few = length <= 6 and spec.numel >= MANY
    if len(line) > 1 or step in (STRIDED, CONSTANT) or few or length > _LONGEST_CACHED_ROW:
        return reduce(call, reduction, shape, dims, *options)
    kept = [dim for dim in range(len(shape)) if dim not in dims]
    places = dense_strides(tuple(shape[dim] for dim in kept))
    loops = [Dim(shape[dim], (spec.strides[dim], at)) for dim, at in zip(kept, places, strict=True)]
    loops = merged(by_stride(loops))
    if loops and 0 < abs(loops[-1].strides[0]) < abs(stride) and length * abs(stride) > MANY:
        return reduce(call, reduction, shape, dims, *options)  # each row would be read apart
    stored, rows = spec.dtype.element, call.results[0].numel
    lanes = 4 if length <= 4 else _along(host().lanes(stored, I32), length * (stride == 1))
    kernel = (kernels.locate, lanes, Access(stored, stored, step), len(loops) > 1)
    return bind(
        call,
        (*kernel, reduction.combine is MAX_AT.combine, len(call.results) == 2),
        [length, 1, 1, stride, loops[0].strides[0] if loops else 0, *grid(loops)],
        items=rows,
        nanoseconds=rows * (length * abs(stride) * 0.1 + 5),
    )
