"""Convolution as a matrix product for each tap, over just the pixels where it meets the image.

It serves where most taps fall on padding: images smaller than the kernel, and wide dilations.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from rushlight.core.element_types import F32
from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.cpu.conv.blocks import pieces, rounded
from rushlight.engine.cpu.launch import allocator, seen_as
from rushlight.engine.cpu.matmul import plan as matmul
from rushlight.engine.language import jit
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_MOST_USEFUL = 0.85  # of all the products that padding would bring
_TAP_CYCLES = 30_000


class _Reach(NamedTuple):
    """Along one axis, the pixels of the input and of the output that a tap ties together."""

    tap: int
    inputs: slice
    outputs: slice
    length: int


def _reaches(inputs: int, outputs: int, kernel: int, *window: int) -> Iterator[_Reach]:
    stride, padding, dilation = window
    for tap in range(kernel):
        shift = tap * dilation - padding
        first, stop = max(pieces(-shift, stride), 0), min(pieces(inputs - shift, stride), outputs)
        if first < stop:
            ends = first * stride + shift, (stop - 1) * stride + shift + 1
            yield _Reach(tap, slice(*ends, stride), slice(first, stop), stop - first)


class Tapwise:
    """The three specs are in their roles in a convolution that is not transposed."""

    def __init__(self, input: Spec, weight: Spec, output: Spec, sliding: Sliding) -> None:
        self._images, self._sheet = input.shape[0], weight.fresh(shape=weight.shape[:2])
        dims = zip(input.shape[2:], output.shape[2:], weight.shape[2:], *sliding[:3], strict=True)
        self._axes = [[*_reaches(*dim)] for dim in dims]
        self.wait = math.inf  # in cycles
        (made, taken), taps = weight.shape[:2], math.prod(map(len, self._axes))
        rows = self._images * math.prod(sum(each.length for each in axis) for axis in self._axes)
        pixels = max(output.numel // made, input.numel // taken // math.prod(sliding.stride))
        padded = pixels * math.prod(weight.shape[2:])
        self.is_useful = sliding.groups == 1 and 0 < rows < _MOST_USEFUL * padded
        if self.is_useful:
            lanes = jit.host().lanes(weight.dtype.element, F32)
            vectors = rounded(made, lanes) * rounded(taken, lanes) // lanes
            moved = input.numel + output.numel + (weight.numel + taps * made * taken) // 2
            self.wait = 0.27 * (rows + 10 * taps) * vectors + 0.15 * rows * (made + taken)
            self.wait += 0.4 * moved + (taps + 1) * _TAP_CYCLES

    def _taps(self) -> Iterator[tuple[tuple[int, ...], Any, Any, Spec, Spec]]:
        """Each one's numbers, the indices of its two windows, and their specs as rows of channels."""
        for reaches in product(*self._axes):
            tap, inputs, outputs, lengths = zip(*reaches, strict=True)
            rows = self._images * math.prod(lengths)
            made, taken = (self._sheet.fresh(shape=(rows, size)) for size in self._sheet.shape)
            yield tap, (slice(None), *inputs), (slice(None), *outputs), taken, made

    def images(self, call: Call, transposed: bool) -> Launch:
        """The output, or if `transposed` the input's gradient."""
        (result,), sheet, steps = call.results, self._sheet, []
        box = tuple(slice(axis[0].tap, axis[-1].tap + 1) for axis in self._axes)
        for tap, read, written, window, sums in self._taps():
            if transposed:
                read, written, window, sums = written, read, sums, window
            factor = sheet if transposed else sheet.flipped()
            multiply = matmul.product(Call(call.name, [sums], [window, sheet]), window, factor)
            place = tuple(at - edge.start for at, edge in zip(tap, box, strict=True))
            steps.append((place, read, written, window, multiply))
        images, channels, *sizes = result.shape
        new_total = allocator(result.fresh(shape=(images, *sizes, channels)))

        def launch(source: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
            source = _channels_last(source)
            sheets = alias(weight).movedim((0, 1), (-2, -1))[box].contiguous()
            total = new_total().zero_() if bias is None else new_total().copy_(alias(bias))
            for place, read, written, window, multiply in steps:
                sums = multiply(_as(window, source[read]), _as(sheet, sheets[place]))
                total[written].add_(sums.view_as(total[written]))
            return allocator(result)().copy_(total.movedim(-1, 1))

        return composed(call, launch)

    def weight_gradient(self, call: Call) -> Launch:
        (weight, bias), steps = call.results, []
        new_sheets = allocator(weight.fresh(shape=(*weight.shape[2:], *weight.shape[:2])))
        for tap, inputs, outputs, taken, made in self._taps():
            product_call = Call(call.name, [self._sheet], [made, taken])
            multiply = matmul.product(product_call, made.flipped(), taken)
            steps.append((tap, inputs, outputs, taken, made, multiply))

        def launch(source: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
            source, gradient = _channels_last(source), _channels_last(gradient)
            found = new_sheets().zero_()
            for tap, inputs, outputs, taken, made, multiply in steps:
                found[tap] = multiply(_as(made, gradient[outputs]), _as(taken, source[inputs]))
            of_bias = gradient.flatten(0, -2).sum(0) if bias.numel else allocator(bias)()
            return allocator(weight)().copy_(found.movedim((-2, -1), (0, 1))), of_bias

        return composed(call, launch)


def _channels_last(images: Tensor) -> Tensor:
    return alias(images).movedim(1, -1).contiguous()


def _as(spec: Spec, tensor: Tensor) -> Tensor:
    """A copy if need be, in a contiguous spec of as many elements."""
    return seen_as(spec, tensor.contiguous())
