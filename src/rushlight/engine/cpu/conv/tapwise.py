"""Convolution as a matrix product for each tap, over just the pixels where it meets the image.

It serves where most taps fall on padding: images smaller than the kernel, and wide dilations.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.element_types import F32
from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.backend import empty
from rushlight.engine.cpu.conv.blocks import pieces, rounded
from rushlight.engine.cpu.matmul import plan as matmul
from rushlight.engine.language import jit
from rushlight.engine.runtime.program import Call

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
        self._images, self._groups = input.shape[0], sliding.groups
        sheet = sliding.groups, weight.shape[0] // sliding.groups, weight.shape[1]
        self._sheet = weight.fresh(dtypes.widened(weight.dtype), sheet)  # one tap's weights
        dims = zip(input.shape[2:], output.shape[2:], weight.shape[2:], *sliding[:3], strict=True)
        self._axes = [[*_reaches(*dim)] for dim in dims]
        self.wait = math.inf  # in cycles
        (made, taken), taps = weight.shape[:2], math.prod(map(len, self._axes))
        rows = self._images * math.prod(sum(each.length for each in axis) for axis in self._axes)
        pixels = max(output.numel // made, input.numel // taken // math.prod(sliding.stride))
        padded = pixels * math.prod(weight.shape[2:])
        if sliding.groups == 1 and 0 < rows < _MOST_USEFUL * padded:
            lanes = jit.host().lanes(weight.dtype.element, F32)
            vectors = rounded(made, lanes) * rounded(taken, lanes) // lanes
            moved = input.numel + output.numel + (weight.numel + taps * made * taken) // 2
            self.wait = 0.27 * (rows + 10 * taps) * vectors + 0.15 * rows * (made + taken)
            self.wait += 0.4 * moved + (taps + 1) * _TAP_CYCLES

    def _grouped(self, images: Tensor) -> Tensor:
        """A view with the groups first, and a group's channels last."""
        return alias(images).unflatten(1, (self._groups, -1)).movedim((1, 2), (0, -1))

    def _taps(self) -> Iterator[tuple[tuple[int, ...], Any, Any, Spec, Spec]]:
        """Each one's numbers, the indices of its two windows, and their specs when `_grouped`."""
        for reaches in product(*self._axes):
            tap, inputs, outputs, lengths = zip(*reaches, strict=True)
            made, taken = (
                self._sheet.fresh(shape=(self._groups, self._images, *lengths, channels))
                for channels in self._sheet.shape[1:]
            )
            yield tap, (..., *inputs, slice(None)), (..., *outputs, slice(None)), taken, made

    def images(self, call: Call, transposed: bool) -> Launch:
        """The output, or if `transposed` the input's gradient."""
        (result,), dims, sheet, steps = call.results, len(self._axes), self._sheet, []
        box = tuple(slice(axis[0].tap, axis[-1].tap + 1) for axis in self._axes if axis)
        for tap, read, written, *specs in self._taps():
            if transposed:
                read, written = written, read
            window, sums = reversed(specs) if transposed else specs
            views = _rows(window), sheet if transposed else sheet.permuted((0, 2, 1))
            multiply = matmul.product(Call(call.name, [sums], [window, sheet]), *views)
            place = tuple(at - edge.start for at, edge in zip(tap, box, strict=True))
            steps.append((place, read, written, window, multiply))
        images, channels, *sizes = result.shape
        grouped = sheet.fresh(shape=(self._groups, images, *sizes, channels // self._groups))

        def launch(source: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
            source = self._grouped(source).contiguous().to(sheet.dtype)
            sheets = alias(weight).movedim((0, 1), (-2, -1))[box].contiguous().to(sheet.dtype)
            total, out = empty(grouped), empty(result)
            if bias is None:
                total.zero_()
            else:
                total.copy_(alias(bias).view(self._groups, *[1] * (dims + 1), -1))
            for place, read, written, window, multiply in steps:
                total[written].add_(multiply(_as(window, source[read]), _as(sheet, sheets[place])))
            self._grouped(out).copy_(total)
            return out

        return launch

    def weight_gradient(self, call: Call) -> Launch:
        (weight, bias), steps = call.results, []
        sheets = weight.fresh(shape=(*weight.shape[2:], *weight.shape[:2]))
        for tap, inputs, outputs, taken, made in self._taps():
            views = _rows(made).permuted((0, 2, 1)), _rows(taken)
            own = weight.fresh(shape=weight.shape[:2])
            multiply = matmul.product(Call(call.name, [own], [made, taken]), *views)
            steps.append((tap, inputs, outputs, taken, made, multiply))

        def launch(source: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
            source, gradient = (self._grouped(each).contiguous() for each in (source, gradient))
            found = empty(sheets).zero_()
            for tap, inputs, outputs, taken, made, multiply in steps:
                found[tap] = multiply(_as(made, gradient[outputs]), _as(taken, source[inputs]))
            of_bias = gradient.flatten(1, -2).sum(1).flatten() if bias.numel else empty(bias)
            return empty(weight).copy_(found.movedim((-2, -1), (0, 1))), of_bias

        return launch


def _rows(window: Spec) -> Spec:
    return window.viewed((window.shape[0], math.prod(window.shape[1:-1]), window.shape[-1]))


def _as(spec: Spec, tensor: Tensor) -> Tensor:
    """A copy if need be, in a contiguous spec of the same shape."""
    dense = tensor.contiguous()
    return make(spec, dense._storage, dense._offset)
