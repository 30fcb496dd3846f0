"""Describes how one dimension is pooled, padded or resized."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight.lazy import np


class Taps(NamedTuple):
    """A sparse matrix from `size` inputs to `length` outputs, as arrays with an element a tap."""

    size: int
    length: int
    outputs: Any
    inputs: Any
    marks: Any  # weights, or codes
    divisors: Any  # one for each output

    def transposed(self) -> Taps:
        marks = self.marks / self.divisors[self.outputs]
        return Taps(self.length, self.size, self.inputs, self.outputs, marks, np.ones(self.size))


def taps_of(size: int, inputs: Any, weights: Any = 1, divisors: Any = 1, valid: Any = True) -> Taps:
    """From an int64 matrix of inputs with a row for each output. Those out of range are left out."""
    kept = inputs.view(np.uint64) < size
    if valid is not True:
        kept &= valid
    outputs, length = kept.nonzero()[0], len(inputs)
    marks = weights[kept] if isinstance(weights, np.ndarray) else _filled(len(outputs), weights)
    return Taps(size, length, outputs, inputs[kept], marks, _filled(length, divisors))


def _filled(length: int, values: Any) -> Any:
    array = np.empty(length)  # `np.full` costs three times as much
    array[:] = values
    return array


def unchanged(size: int, mark: int = 1) -> Taps:
    """Each output is the input in its own place."""
    return taps_of(size, np.arange(size)[:, None], mark)
