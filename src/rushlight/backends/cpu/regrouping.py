"""Cheaper stand-ins for some convolutions, and their operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from rushlight.backends import Call, empty
from rushlight.backends.cpu import map as maps
from rushlight.backends.cpu import matmul
from rushlight.backends.cpu.blocks import Image, pieces, rounded
from rushlight.backends.cpu.launch import bind
from rushlight.compiler import jit
from rushlight.compiler.types import F32
from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor, alias, make
from rushlight.kernels.cpu import regrouping as kernels

_LAST = (0, 2, 3, 1)
_MOST_CHANNELS = 256  # of a folded source
_STRETCH = 4096  # elements


class Folded(NamedTuple):
    """A strided convolution as one of stride 1, whose channels are the places within a stride.

    That gives Winograd's method enough channels even in a network's first layer.
    """

    source: Spec
    weight: Spec
    sliding: Sliding
    stride: Shape  # of the original, as are the next two
    padding: Shape
    planar: bool

    @staticmethod
    def of(source: Spec, weight: Spec, result: Spec, sliding: Sliding) -> Folded | None:
        stride, channels = sliding.stride, source.shape[1] * math.prod(sliding.stride)
        is_plain = source.ndim == 4 and sliding.groups == max(sliding.dilation) == 1
        if not is_plain or source.dtype is not dtypes.float32:
            return None
        kernel = [*map(pieces, weight.shape[2:], stride)]
        if max(stride) == 1 or max(kernel) == 1 or channels > _MOST_CHANNELS:
            return None
        sizes = [size + taps - 1 for size, taps in zip(result.shape[2:], kernel, strict=True)]
        shapes = (source.shape[0], channels, *sizes), (weight.shape[0], channels, *kernel)
        specs = [source.viewed(shape, dense_strides(shape, _LAST)) for shape in shapes]
        unstrided = sliding._replace(stride=(1, 1), padding=(0, 0))
        return Folded(
            specs[0], specs[1], unstrided, stride, sliding.padding, Image.of(source).planar
        )

    @property
    def cycles(self) -> float:
        """That folding adds to the wait."""
        run = self.stride[1] if self.planar else self.source.shape[1] // self.stride[0]
        return 6000 + (0.1 + 1 / run) * (self.source.numel + self.weight.numel)

    def _folder(self, name: str, folded: Spec, spec: Spec, padding: Sequence[int]) -> Launch:
        images, channels, height, width = spec.shape
        planes, pixel = (channels, 1) if self.planar else (1, channels)
        unit, type = self.stride[1] * pixel, spec.dtype.element
        lanes = min(max(1 << (unit - 1).bit_length(), 2), jit.host().lanes(type))
        sizes = [planes, height, width * pixel, self.stride[0], unit, padding[0]]
        return bind(
            Call(name, [folded], [spec]),
            (kernels.fold, type, lanes),
            [*sizes, padding[1] * pixel, *folded.shape[2:]],
            items=images * folded.shape[2],
            nanoseconds=0.12 * folded.numel,
        )

    def of_source(self, name: str, source: Spec) -> Launch:
        return self._folder(name, self.source, source, self.padding)

    def of_weight(self, name: str, weight: Spec) -> Launch:
        order = range(4) if self.planar else _LAST
        if weight.follows(order):
            return self._folder(name, self.weight, weight, (0, 0))
        like_source = weight.viewed(weight.shape, dense_strides(weight.shape, order))
        fold = self.of_weight(name, like_source)
        return lambda tensor: fold(empty(like_source).copy_(alias(tensor)))

    def to_weight(self, weight: Spec) -> Launch:
        """The inverse of `of_weight`."""
        (columns, _, height, width), channels = self.weight.shape, weight.shape[1]
        down, along = self.stride
        inner = (channels, down, along) if self.planar else (down, along, channels)
        order = (0, 3, 1, 4, 2, 5) if self.planar else (0, 5, 1, 3, 2, 4)
        spread = weight.fresh(shape=(columns, height, width, *inner)).permuted(order)
        padded = weight.fresh(shape=(columns, channels, height * down, width * along))
        cropped = weight.viewed(weight.shape, padded.strides)

        def unfold(folded: Tensor) -> Tensor:
            whole = make(spread, folded._storage).contiguous()
            return empty(weight).copy_(make(cropped, whole._storage, whole._offset))

        return unfold


def as_product(call: Call, sliding: Sliding, transposed: bool) -> Launch | None:
    """Filters of one pixel make a matrix product, which needs no staging."""
    (result,), (source, weight, *bias) = call.results, call.operands
    images, made, *sizes = result.shape
    taken, pixels, planar = source.shape[1], math.prod(sizes), Image.of(source).planar
    if math.prod(weight.shape[2:]) > 1 or sliding.groups > 1 or any(sliding.padding):
        return None
    if Image.of(result).planar != planar:
        return None
    lanes = jit.host().lanes(source.dtype.element, F32)
    if planar and 0.85 * rounded(pixels, lanes) > pixels:
        return None
    if tuple(sizes) != source.shape[2:]:
        if transposed:
            return None
        steps = map(mul, source.strides[2:], sliding.stride)
        sampled = source.viewed((images, taken, *sizes), (*source.strides[:2], *steps))
        dense = sampled.viewed(sampled.shape, dense_strides(sampled.shape, source.memory_order()))
        sample = maps.copy(Call(call.name, [dense], [sampled]))
        inner = as_product(call._replace(operands=[dense, weight, *bias]), sliding, False)
        return inner and (
            lambda x, *others: inner(sample(make(sampled, x._storage, x._offset)), *others)
        )
    down, along = (1, made) if transposed else (taken, 1)
    if not planar:
        rows = images * pixels
        views = source.viewed((rows, taken)), weight.viewed((taken, made), (along, down))
        return matmul.product(call, *views, *(each.viewed((rows, made), (0, 1)) for each in bias))
    launch = matmul.product(
        call._replace(operands=[weight, source, *bias]),
        weight.viewed((images, made, taken), (0, down, along)),
        source.viewed((images, taken, pixels)),
        *(each.viewed((images, made, pixels), (0, 1, 0)) for each in bias),
    )
    return lambda source, weight, *bias: launch(weight, source, *bias)


def in_pairs(name: str, spec: Spec, dim: int) -> tuple[Spec, Launch | None]:
    """A dense bfloat16 tensor as one of words, each holding two neighbours along `dim`.

    There is no launch if it can be read so as it is.
    """
    shape = tuple(size // 2 if at == dim else size for at, size in enumerate(spec.shape))
    order = None if spec.contiguous else (0, *range(2, spec.ndim), 1)
    paired = Spec(dtypes.float32, shape, dense_strides(shape, order))
    length = spec.strides[dim]
    if length == 1:
        return paired, None
    total, stretch = paired.numel // length, pieces(_STRETCH, length)
    return paired, bind(
        Call(name, [paired], [spec]),
        (kernels.pair_up,),
        [length, total, stretch],
        items=pieces(total, stretch),
        nanoseconds=0.04 * paired.numel + total,
    )
