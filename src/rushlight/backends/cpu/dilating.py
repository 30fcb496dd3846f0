"""A dilated convolution as a plain one, on the images that every so many pixels make.

Winograd's method then applies.
"""

from __future__ import annotations

import math
from itertools import chain
from operator import gt
from typing import NamedTuple

from rushlight.backends import empty
from rushlight.backends.cpu.blocks import pieces
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor, alias, make


def undilated(sliding: Sliding, *images: Spec) -> Sliding | None:
    # A smaller image of padding alone would multiply pixels that no window reads, and may be NaN.
    if any(any(map(gt, sliding.dilation, each.shape[2:])) for each in images):
        return None
    both = [*zip(sliding.padding, sliding.dilation, strict=True)]
    if max(sliding.stride) > 1 or max(sliding.dilation) == 1 or any(a % b for a, b in both):
        return None
    return sliding._replace(padding=tuple(a // b for a, b in both), dilation=sliding.stride)


class Dealt(NamedTuple):
    """The specs that some images go through. All but the first have their channels last."""

    original: Spec
    padded: Spec  # to whole multiples of the dilation
    spread: Spec  # a view of that, in the order of the next
    smaller: Spec

    @staticmethod
    def of(spec: Spec, dilation: Shape) -> Dealt:
        (images, channels, *sizes), dims = spec.shape, len(dilation)
        counts = [*map(pieces, sizes, dilation)]
        last = (0, *range(2, 2 + dims), 1)
        whole = (images, channels, *map(math.prod, zip(counts, dilation, strict=True)))
        small = (images * math.prod(dilation), channels, *counts)
        padded, smaller = (spec.viewed(each, dense_strides(each, last)) for each in (whole, small))
        split = spec.fresh(shape=(images, *chain(*zip(counts, dilation, strict=True)), channels))
        order = (0, *range(2, 2 * dims + 1, 2), *range(1, 2 * dims, 2), 2 * dims + 1)
        return Dealt(spec, padded, split.permuted(order), smaller)

    @property
    def cycles(self) -> float:
        return 10_000 + 0.4 * self.padded.numel

    def _cropped(self, padded: Tensor) -> Tensor:
        return make(self.padded.viewed(self.original.shape, self.padded.strides), padded._storage)

    def deal(self, images: Tensor) -> Tensor:
        padded = empty(self.padded)
        if self.padded.numel > self.original.numel:
            padded.zero_()
        self._cropped(padded).copy_(alias(images))
        return make(self.smaller, make(self.spread, padded._storage).contiguous()._storage)

    def gather(self, smaller: Tensor) -> Tensor:
        padded = empty(self.padded)
        make(self.spread, padded._storage).copy_(make(self.spread.fresh(), smaller._storage))
        return empty(self.original).copy_(self._cropped(padded))
