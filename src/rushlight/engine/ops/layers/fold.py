"""`unfold` and `fold`: an image's sliding windows as the columns of a matrix, and back."""

from __future__ import annotations

import math
from itertools import product
from typing import Any, NamedTuple

from rushlight.core.devices import contiguous_format
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding, frozen, per_dimension, read_sliding
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record


class _Patches(NamedTuple):
    """Specs of contiguous tensors, and of two views of the padded image."""

    image: Spec
    padded: Spec
    columns: Spec
    inside: Spec  # the image without its padding
    corner: int  # where that starts
    windows: Spec  # [..., channel, tap row, tap column, window row, window column]
    sliding: Sliding

    def within(self, padded: Tensor) -> Tensor:
        return make(self.inside, padded._storage, padded._offset + self.corner)


def _check_input(name: str, spec: Spec, ndim: int) -> None:
    backend.device_of(name, [spec])
    if spec.ndim not in (ndim, ndim + 1) or 0 in spec.shape[-ndim:]:
        raise RuntimeError(
            f"{name}: expected a {ndim}-D input that is not empty, or a batch of them, not {spec}"
        )
    require_kind(name, spec.dtype, "bfc")


@planner
def _plan_patches(name: str, image: Spec, kernel_size: Any, *arguments: Any) -> _Patches:
    _check_input(name, image, 3)
    kernel = per_dimension(name, "kernel_size", kernel_size, 2, 1)
    sliding = read_sliding(name, 2, *arguments)
    *batch, channels, height, width = image.shape
    counts = sliding.positions((height, width), kernel)
    if min(counts) < 1:
        raise RuntimeError(
            f"{name}: a kernel of {kernel} with dilation {sliding.dilation} is larger than an "
            f"image of {list(image.shape)} with padding {sliding.padding}"
        )
    top, left = sliding.padding
    padded = image.fresh(shape=(*batch, channels, height + 2 * top, width + 2 * left))
    pitch = padded.strides[-2]

    def steps(pair: Shape) -> Shape:
        return pair[0] * pitch, pair[1]

    strides = (*padded.strides[:-2], *steps(sliding.dilation), *steps(sliding.stride))
    return _Patches(
        image.fresh(),
        padded,
        image.fresh(shape=(*batch, channels * math.prod(kernel), math.prod(counts))),
        padded.viewed(image.shape, padded.strides),
        top * pitch + left,
        padded.viewed((*batch, channels, *kernel, *counts), strides),
        sliding,
    )


@planner
def _plan_fold(columns: Spec, output_size: Any, kernel_size: Any, *arguments: Any) -> _Patches:
    _check_input("fold", columns, 2)
    size = per_dimension("fold", "output_size", output_size, 2, 1)
    taps = math.prod(per_dimension("fold", "kernel_size", kernel_size, 2, 1))
    image = columns.fresh(shape=(*columns.shape[:-2], -(-columns.shape[-2] // taps), *size))
    patches = _plan_patches("fold", image, kernel_size, *arguments)
    if patches.columns.shape != columns.shape:
        raise RuntimeError(
            f"fold: an image of {list(image.shape)} has windows of shape "
            f"{list(patches.columns.shape)}, but the input is {list(columns.shape)}"
        )
    return patches


def _unfolded(image: Tensor, patches: _Patches) -> Tensor:
    if patches.corner:
        padded = backend.empty(patches.padded).zero_()
        patches.within(padded).copy_(alias(image))
    else:
        padded = image if image._spec.contiguous else alias(image).contiguous()
    windows = make(patches.windows, padded._storage, padded._offset)
    columns = make(patches.columns, windows.clone(memory_format=contiguous_format)._storage)
    return record(columns, _unfold_backward, (image,), patches) if image._node else columns


def _tap_by_tap(columns: Tensor, patches: _Patches) -> Tensor:
    padded = backend.empty(patches.padded).zero_()
    windows = make(patches.windows, padded._storage)
    source = alias(columns).reshape(patches.windows.shape)
    for row, column in product(*map(range, patches.windows.shape[-4:-2])):
        windows[..., row, column, :, :].add_(source[..., row, column, :, :])
    return backend.empty(patches.image).copy_(patches.within(padded)) if patches.corner else padded


@planner
def _plan_folding(columns: Spec, patches: _Patches) -> Launch:
    if columns.dtype.kind == "b" or not backend.offers(columns.device, "fold.fold"):
        return lambda columns: _tap_by_tap(columns, patches)
    call = Call("fold", [patches.image], [columns])
    return backend.plan("fold.fold", call, patches.windows.shape[-4:-2], patches.sliding)


def _folded(columns: Tensor, patches: _Patches) -> Tensor:
    packed = columns if columns._spec.contiguous else alias(columns).contiguous()
    image: Tensor = _plan_folding(packed._spec, patches)(packed)
    return record(image, _fold_backward, (columns,), patches) if columns._node else image


@rule("Im2ColBackward0")
def _unfold_backward(grad: Tensor, needs: Needs, patches: _Patches) -> tuple[Tensor]:
    return (_folded(grad, patches),)


@rule("Col2ImBackward0")
def _fold_backward(grad: Tensor, needs: Needs, patches: _Patches) -> tuple[Tensor]:
    return (_unfolded(grad, patches),)


def unfold(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """Each sliding window of an image as a column."""
    arguments = frozen(kernel_size, stride, padding, dilation)
    return _unfolded(input, _plan_patches("unfold", input._spec, *arguments))


def fold(
    input: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Tensor:
    """The image in which each column is added to its sliding window."""
    arguments = frozen(output_size, kernel_size, stride, padding, dilation)
    return _folded(input, _plan_fold(input._spec, *arguments))
