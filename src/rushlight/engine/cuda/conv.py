"""Convolutions as one matrix product a group, with the windows laid out as columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from operator import add
from typing import Any, NamedTuple

from rushlight.core.element_types import BOOL, Type
from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor
from rushlight.engine.cuda import map as maps
from rushlight.engine.cuda import matmul
from rushlight.engine.cuda.launch import bind, nothing
from rushlight.engine.cuda.matmul import as_view
from rushlight.engine.cuda.reduce import reduce
from rushlight.engine.cuda.thread import Size, Thread, digits, divided
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined


class _Images(NamedTuple):
    """The columns of [batch, channels, *sizes] lie as [channels, *taps, batch, *windows]."""

    batch: Size
    channels: Size
    batch_stride: Size
    channel_stride: Size


class _Axis(NamedTuple):
    """One dimension along which the windows slide."""

    size: Size
    stride: Size
    taps: Size
    windows: Size
    step: Size
    padding: Size
    gap: Size


def _offset(
    images: _Images, axes: Sequence[_Axis], image: Value, channel: Value, places: Sequence[Value]
) -> Value:
    steps = (place * axis.stride for place, axis in zip(places, axes, strict=True))
    return sum(steps, image * images.batch_stride + channel * images.channel_stride)


def unfold_kernel(thread: Thread, stored: Type, rank: int) -> None:
    """An item is an element of the columns."""
    columns, source = thread.pointer(stored), thread.pointer(stored)
    images, axes = thread.named(_Images), [thread.named(_Axis) for _ in range(rank)]
    shape = [*(axis.taps for axis in axes), images.batch, *(axis.windows for axis in axes)]
    for item in thread.items():
        channel, *others = digits(item, shape)
        taps, image, windows = others[:rank], others[rank], others[rank + 1 :]
        places, inside = [], constant(BOOL, True)
        for axis, tap, window in zip(axes, taps, windows, strict=True):
            place = window * axis.step - axis.padding + tap * axis.gap
            inside &= (place >= 0) & (place < axis.size)
            places.append(place)
        value = Variable(constant(stored, 0))
        with when(inside):
            value.value = source[_offset(images, axes, image, channel, places)]
        columns[item] = value.value


def fold_kernel(thread: Thread, stored: Type, rank: int) -> None:
    """An item is an element of the image: the sum of its copies in the columns."""
    result, columns = thread.pointer(stored), thread.pointer(stored)
    images, axes = thread.named(_Images), [thread.named(_Axis) for _ in range(rank)]
    width = math.prod((axis.windows for axis in axes), start=images.batch)

    def copies(places: Sequence[Value], row: Value, column: Value, dim: int) -> Iterator[Value]:
        if dim == rank:
            yield row * width + column
            return
        axis = axes[dim]
        for tap in loop(axis.taps):
            start = places[dim] + axis.padding - tap * axis.gap
            with when(start >= 0):
                window, rest = divided(start, axis.step)
                with when((rest == 0) & (window < axis.windows)):
                    inner = row * axis.taps + tap, column * axis.windows + window
                    yield from copies(places, *inner, dim + 1)

    for item in thread.items():
        image, channel, *places = digits(item, [images.channels, *(axis.size for axis in axes)])
        total = Variable(constant(stored, 0))
        for at in copies(places, channel, image, 0):
            total.value += columns[at]
        result[_offset(images, axes, image, channel, places)] = total.value


class _Matrices:
    """For each group, `outputs = weights @ columns`. A column is one window of one image."""

    def __init__(
        self, name: str, image: Spec, weight: Spec, output: Spec, sliding: Sliding
    ) -> None:
        self.name, self.image, self.rank = name, image, image.ndim - 2
        groups, windows = sliding.groups, output.numel // output.shape[1]
        self.weights = weight.fresh(
            shape=(groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))
        )
        self.columns = image.fresh(shape=(groups, self.weights.shape[2], windows))
        self.outputs = output.fresh(shape=(*self.weights.shape[:2], windows))
        # The memory of `outputs`, in the output's shape.
        order = 1, 0, *range(2, output.ndim)
        self.by_channel = output.viewed(output.shape, dense_strides(output.shape, order))
        lengths = image.shape[2:], image.strides[2:], weight.shape[2:], output.shape[2:]
        self.sizes = [*_Images(*image.shape[:2], *image.strides[:2])]
        for axis in map(_Axis, *lengths, sliding.stride, sliding.padding, sliding.dilation):
            self.sizes += axis

    def slide(self, kernel: Any, result: Spec, operand: Spec) -> Launch:
        recipe = kernel, result.dtype.element, self.rank
        return bind(Call(self.name, [result], [operand]), recipe, self.sizes, items=result.numel)

    def unfolder(self) -> Launch:
        return self.slide(unfold_kernel, self.columns, self.image)

    def multiplier(self, result: Spec, left: Spec, right: Spec) -> Launch:
        launch = matmul.product(Call(self.name, [result], [left, right]), left, right)
        return lambda a, b: launch(as_view(left, a), as_view(right, b))


def arranger(name: str, wanted: Spec, given: Spec) -> Launch:
    """From a tensor to one that lies as wanted."""
    steps = zip(given.shape, given.strides, wanted.strides, strict=True)
    if all(size == 1 or own == other for size, own, other in steps):
        return partial(as_view, wanted)
    return maps.copy(Call(name, [wanted], [given]))


def finisher(name: str, result: Spec, found: Spec, *bias: Spec) -> Launch:
    """From memory that lies as `found`, and perhaps a bias, to the result."""
    if not bias:
        arrange = arranger(name, result, found)
        return lambda tensor: arrange(as_view(found, tensor))
    rank = result.ndim - 2
    upright = result.viewed((*bias[0].shape, *[1] * rank), bias[0].strides * (rank + 1))
    launch = maps.elementwise(Call(name, [result], [found, upright]), add, [result.dtype] * 2)
    return lambda tensor, bias: launch(as_view(found, tensor), as_view(upright, bias))


def bias_gradient(name: str, bias: Spec, output: Spec) -> Launch:
    """From a tensor like the output. The bias is empty if it isn't wanted."""
    if not bias.numel:
        allocate = nothing(Call(name, [bias]))
        return lambda output: allocate()
    others = 0, *range(2, output.ndim)
    return reduce(Call(name, [bias], [output]), SUM, output.shape, others, [output.dtype])


def forward(call: Call, sliding: Sliding) -> Launch:
    """The output, from the input, the weight and perhaps a bias."""
    (output,), (image, weight, *bias) = call.results, call.operands
    plan = _Matrices(call.name, image, weight, output, sliding)
    unfold, arrange = plan.unfolder(), arranger(call.name, weight.fresh(), weight)
    multiply = plan.multiplier(plan.outputs, plan.weights, plan.columns)
    finish = finisher(call.name, output, plan.by_channel, *bias)

    def launch(image: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        return finish(multiply(arrange(weight), unfold(image)), *bias)

    return joined(call.operands, launch)


def input_gradient(call: Call, sliding: Sliding) -> Launch:
    """A tensor like the input, from one like the output, the weight and perhaps a bias."""
    (image,), (output, weight, *bias) = call.results, call.operands
    plan = _Matrices(call.name, image, weight, output, sliding)
    by_channel = arranger(call.name, plan.by_channel, output)
    arrange = arranger(call.name, weight.fresh(), weight)
    multiply = plan.multiplier(plan.columns, plan.weights.flipped(), plan.outputs)
    fold, finish = (
        plan.slide(fold_kernel, image, plan.columns),
        finisher(call.name, image, image, *bias),
    )

    def launch(output: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        return finish(fold(multiply(arrange(weight), by_channel(output))), *bias)

    return joined(call.operands, launch)


def weight_gradient(call: Call, sliding: Sliding) -> Launch:
    """Tensors like the weight and the bias, from the input and one like the output."""
    (weight, bias), (image, output) = call.results, call.operands
    plan = _Matrices(call.name, image, weight, output, sliding)
    unfold, by_channel = plan.unfolder(), arranger(call.name, plan.by_channel, output)
    multiply = plan.multiplier(plan.weights, plan.outputs, plan.columns.flipped())
    finish = finisher(call.name, weight, weight.fresh())
    of_bias = bias_gradient(call.name, bias, output)

    def launch(image: Tensor, output: Tensor) -> Any:
        of_weight = finish(multiply(by_channel(output), unfold(image)))
        return of_weight, of_bias(output)

    return joined(call.operands, launch)
