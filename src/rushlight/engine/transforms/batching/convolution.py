"""Batching rules for convolutions.

The levels that the weight has become groups, and the others join the images.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from rushlight.core.sliding import Sliding, frozen
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.graph import nodes
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.layers import convolution
from rushlight.engine.ops.layers.convolution import INPUT, OTHERS, OUTPUT, WEIGHT, product
from rushlight.engine.ops.shape.views import reshaped
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    expanded,
    levels_of,
    merged,
    sample_spec,
    sizes_of,
    union,
    value_of,
    wrap,
)
from rushlight.engine.transforms.batching.declaring import Call, composed, nested_rule
from rushlight.engine.transforms.batching.kinds import level_order, permuted, unpermuted
from rushlight.engine.transforms.batching.layer import watching
from rushlight.engine.transforms.batching.loop import LOOP
from rushlight.engine.transforms.batching.per_sample import for_each_sample


def _in_groups(
    levels: Levels, input: Tensor, weight: Tensor, convolve: Callable[[Tensor, Tensor, int], Tensor]
) -> Tensor:
    """convolve: takes plain images and filters, and how many times as many groups they have."""
    own, others = level_order(levels, weight)
    order = [*others, len(levels), *own]
    images = permuted(expanded(input, levels), order)
    outer, groups = images._spec.shape[: len(others) + 1], sizes_of(levels_of(weight))
    (channels, *area), filters = input._spec.shape[1:], weight._spec.shape
    count = prod(groups)
    images = reshaped(images, (prod(outer), count * channels, *area))
    if own:
        weight = reshaped(value_of(weight), (count * filters[0], *filters[1:]))
    result = convolve(images, weight, count)
    channels, *area = result._spec.shape[1:]
    return unpermuted(reshaped(result, (*outer, *groups, channels // count, *area)), order)


def _is_repeated(operand: Any) -> bool:
    """Whether it is one tensor that was expanded, so that each sample gets its own gradient."""
    if type(operand) is not Batched:
        return operand is None
    return not any(operand.value._spec.strides[: len(operand.levels)])


def _first(stack: Tensor) -> Tensor:
    """The first of a stack, without history."""
    return make(sample_spec(stack._spec, 1), stack._storage, stack._offset)


def _with_shared_weight(
    levels: Levels, sliding: Sliding, input: Tensor, weight: Tensor, bias: Any, arguments: Any
) -> Batched:
    """One ordinary convolution, whose history gives the weight a gradient for each sample."""
    images, filters = merged(input, levels), merged(weight, levels)
    biases = None if bias is None else merged(bias, levels)
    plain = alias(images).flatten(0, 1), _first(filters), None if biases is None else _first(biases)
    found = convolution.convolve(input._spec.ndim - 2, *plain, *arguments)
    result = alias(found.unflatten(0, images._spec.shape[:2]))
    role = INPUT if len(arguments) == 5 else OUTPUT
    record(result, _stacked_backward, (images, filters, biases), role, sliding, images, filters)
    return wrap(result if len(levels) == 1 else result.unflatten(0, sizes_of(levels)), levels)


def _stacked_product(role: int, like: Spec, sliding: Sliding, a: Tensor, b: Tensor) -> Tensor:
    """`convolution.product` for each pair in two stacks. `like` is a stack too."""
    if levels := union(levels_of(a), levels_of(b)):
        leading = sizes_of(levels) + like.shape[:1]
        a, b = (
            expanded(for_each_sample(x, levels), levels).flatten(0, len(levels)) for x in (a, b)
        )
        whole = like.fresh(shape=(prod(leading), *like.shape[1:]))
        return wrap(_stacked_product(role, whole, sliding, a, b).unflatten(0, leading), levels)
    (count, first, second, *area), x, y = like.shape, alias(a), alias(b)
    grouped = sliding._replace(groups=count * sliding.groups)
    joined = like.fresh(shape=(count * first, second, *area))
    if role == WEIGHT:
        found = product(role, joined, grouped, _side_by_side(x), _side_by_side(y)).view(like.shape)
    elif not y._spec.strides[0]:
        found = product(role, joined, sliding, x.flatten(0, 1), _first(y)).view(like.shape)
    else:
        wide = like.fresh(shape=(first, count * second, *area))
        found = product(role, wide, grouped, _side_by_side(x), y.flatten(0, 1))
        found = found.unflatten(1, (count, second)).transpose(0, 1)
    return record(alias(found), _stacked_backward, (a, b, None), role, sliding, a, b)


def _side_by_side(stack: Tensor) -> Tensor:
    """A stack of batches of images as one batch, with the channels of them all."""
    count, images, channels, *area = stack._spec.shape
    stack = stack if images == 1 else stack.transpose(0, 1)
    return reshaped(stack, (images, count * channels, *area))


@nodes.rule("ConvolutionBackward0")
def _stacked_backward(
    grad: Tensor, needs: nodes.Needs, role: int, sliding: Sliding, a: Tensor, b: Tensor
) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None, None, None]
    for at, (own, other) in enumerate(((a, b), (b, a))):
        if needs[at]:
            wanted = OTHERS[role][at]
            pair = (grad, other) if OTHERS[wanted][0] == role else (other, grad)
            gradients[at] = _stacked_product(wanted, own._spec, sliding, *pair)
    if needs[2]:
        gradients[2] = grad.sum((1, *range(3, grad._spec.ndim)))
    return gradients


def _convolve(dims: int, input: Tensor, weight: Tensor, bias: Any, *arguments: Any) -> Any:
    """`convolution.convolve` for operands of which some are Batched."""
    if input._spec.ndim == dims + 1:
        result = _convolve(dims, watching(input.unsqueeze, 0), weight, bias, *arguments)
        return result if result is LOOP else watching(result.squeeze, 0)
    levels = union(levels_of(input), levels_of(weight))
    if 0 in sizes_of(levels) or 0 in input._spec.shape[1:]:
        return LOOP
    specs = input._spec, weight._spec, None if bias is None else bias._spec
    result_spec, sliding = convolution.checked(dims, *specs, *frozen(*arguments))
    if bias is not None and levels_of(bias) != levels_of(weight):
        unbiased = _convolve(dims, input, weight, None, *arguments)
        return watching(lambda: unbiased + bias.view(-1, *[1] * dims))
    if not levels:
        return convolution.convolve(dims, input, weight, bias, *arguments)
    stride, padding, dilation, groups, *rest = arguments

    def convolve(images: Tensor, filters: Tensor, count: int) -> Tensor:
        added = bias.value.reshape(-1) if type(bias) is Batched else bias
        options = stride, padding, dilation, groups * count, *rest
        return convolution.convolve(dims, images, filters, added, *options)

    if _is_repeated(weight) and _is_repeated(bias) and not input._spec.dtype.is_complex:
        return _with_shared_weight(levels, sliding, input, weight, bias, arguments)
    if type(input) is not Batched and groups == 1 and not rest:  # one set of images, more filters
        sizes = sizes_of(levels)
        result = convolve(input, value_of(weight).flatten(0, len(levels)), 1)
        result = result.unflatten(1, (*sizes, result_spec.shape[1]))
        return wrap(result.movedim(0, len(levels)), levels)
    return wrap(_in_groups(levels, input, weight, convolve), levels)


def _declare(dims: int) -> None:
    @nested_rule(f"conv{dims}d")
    def conv(
        call: Call,
        input: Tensor,
        weight: Tensor,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Any:
        return _convolve(dims, input, weight, bias, stride, padding, dilation, groups)

    @nested_rule(f"conv_transpose{dims}d")
    def conv_transpose(
        call: Call,
        input: Tensor,
        weight: Tensor,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Any:
        arguments = stride, padding, dilation, groups, output_padding
        return _convolve(dims, input, weight, bias, *arguments)


for _dims in (1, 2, 3):
    _declare(_dims)


composed("conv_tbc")


@nested_rule("convolution")
def _convolution(
    call: Call,
    input: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    if not 3 <= weight._spec.ndim <= 5:
        return LOOP
    arguments = stride, padding, dilation, groups, *[output_padding] * bool(transposed)
    return _convolve(weight._spec.ndim - 2, input, weight, bias, *arguments)
