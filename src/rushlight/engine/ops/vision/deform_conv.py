"""Convolution whose taps are moved by learned offsets: bilinear sampling, then a matmul."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import enable_grad
from rushlight.engine.ops.creation.ranges import arange
from rushlight.engine.ops.layers.embedding_bag import embedding_bag
from rushlight.engine.ops.layers.padding import constant_pad_nd
from rushlight.engine.ops.shape.joining import stack


def _output_size(input: Tensor, weight: Tensor, geometry: tuple[int, ...]) -> list[int]:
    strides, pads, dilations = geometry[:2], geometry[2:4], geometry[4:]
    if min(*strides, *dilations, *weight.shape[2:]) <= 0 or min(pads) < 0:
        raise RuntimeError(
            f"deform_conv2d: bad kernel size {weight.shape[2:]}, stride {strides}, padding {pads} "
            f"or dilation {dilations}"
        )
    dims = zip(input.shape[2:], weight.shape[2:], strides, pads, dilations, strict=True)
    return [
        (size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in dims
    ]


def _check(name: str, tensor: Tensor, shape: tuple[int, ...], like: Tensor) -> None:
    if tensor.shape != shape or tensor.dtype is not like.dtype:
        raise RuntimeError(
            f"deform_conv2d: {name} must be {like.dtype} of shape {shape}, but is {tensor._spec}"
        )


def _neighbours(places: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """The pixels before and after each place, with their weights. Pixel `size` is a zero."""
    below = places.detach().floor()
    fraction = places - below
    pairs = (below, 1 - fraction), (below + 1, fraction)
    return [(at.where((at >= 0) & (at < size), size).long(), weight) for at, weight in pairs]


def _sampled(input: Tensor, ys: Tensor, xs: Tensor, mask: Tensor | None) -> Tensor:
    """Positions are (image, row, column, tap, offset group); the result adds that group's channels."""
    batch, channels, height, width = input.shape
    groups = ys.shape[-1]
    padded = constant_pad_nd(input, (0, 1, 0, 1))
    table = padded.permute(0, 2, 3, 1).contiguous().view(-1, channels // groups)
    images = arange(batch, device=input.device).view(-1, 1, 1, 1, 1) * (height + 1)
    group = arange(groups, device=input.device)
    rows, weights, columns = [], [], _neighbours(xs, width)
    for y, y_weight in _neighbours(ys, height):
        for x, x_weight in columns:
            rows.append(((images + y) * (width + 1) + x) * groups + group)
            weights.append(y_weight * x_weight if mask is None else y_weight * x_weight * mask)
    bags, shares = stack(rows, -1).view(-1, 4), stack(weights, -1).view(-1, 4)
    return embedding_bag(bags, table, mode="sum", per_sample_weights=shares)


def deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any
) -> Tensor:
    """Options: two strides, paddings and dilations, the groups, the offset groups and `use_mask`."""
    geometry, (groups, offset_groups, use_mask) = options[:6], options[6:]
    if input.ndim != 4 or weight.ndim != 4 or not input.is_floating_point():
        raise RuntimeError(f"deform_conv2d: can't convolve {input._spec} with {weight._spec}")
    (batch, channels, _, _), (filters, _, *kernel) = input.shape, weight.shape
    size, taps = _output_size(input, weight, geometry), kernel[0] * kernel[1]
    if min(groups, offset_groups, *size) <= 0 or channels % offset_groups or filters % groups:
        raise RuntimeError(
            f"deform_conv2d: {input._spec} and {weight._spec}, in {groups} groups and "
            f"{offset_groups} offset groups, can't give an output of size {size}"
        )
    _check("input", input, (batch, weight.shape[1] * groups, *input.shape[2:]), weight)
    _check("offset", offset, (batch, 2 * offset_groups * taps, *size), input)
    _check("bias", bias, (filters,), input)
    if use_mask:
        _check("mask", mask, (batch, offset_groups * taps, *size), input)
    if input.dtype.itemsize < 4:  # too coarse to number the pixels
        wide = [each.float() for each in (input, weight, offset, mask, bias)]
        return deform_conv2d(*wide, *options).to(input.dtype)

    def by_position(tensor: Tensor) -> Tensor:
        return tensor.reshape(batch, offset_groups, taps, *size).permute(0, 3, 4, 2, 1).contiguous()

    def unmoved(dim: int, outputs: Tensor, tap: Tensor) -> Tensor:
        step, pad, gap = geometry[dim::2]
        return (outputs * step - pad + tap * gap).to(input.dtype)

    rows, columns, tap = (arange(each, device=input.device) for each in (*size, taps))
    ys = by_position(offset[:, ::2]) + unmoved(0, rows.view(-1, 1, 1, 1), tap[:, None] // kernel[1])
    xs = by_position(offset[:, 1::2]) + unmoved(1, columns.view(-1, 1, 1), tap[:, None] % kernel[1])
    samples = _sampled(input, ys, xs, by_position(mask) if use_mask else None)
    points, depth = size[0] * size[1], channels // groups
    patches = samples.view(batch, points, taps, groups, depth).permute(0, 3, 1, 2, 4).flatten(3)
    matrices = weight.permute(0, 2, 3, 1).reshape(groups, filters // groups, taps * depth)
    return (matrices @ patches.mT).reshape(batch, filters, *size).contiguous() + bias.view(-1, 1, 1)


def deform_conv2d_backward(grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    """The gradients of the five tensors, from running the convolution again."""
    leaves = [each.detach().requires_grad_() for each in arguments[:5]]
    with enable_grad():
        result = deform_conv2d(*leaves, *arguments[5:])
    found = backward.grad([result], leaves, [grad], allow_unused=True)
    pairs = zip(leaves, found, strict=True)
    return tuple(x.new_zeros(x.shape) if each is None else each.contiguous() for x, each in pairs)
