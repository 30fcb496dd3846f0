"""Describes how one dimension is pooled, padded or resized."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight.core.plans import charge, no_template, untraced_planner
from rushlight.lazy import np

Recipe = tuple[Any, ...] | None  # what gives Taps, then its arguments; None for no change
# What a tap's mark is. A code is its input's position, or else its number in the window.
WEIGHTS, POSITIONS, NUMBERS = "weights", "positions", "numbers"
_REMEMBERED_LENGTH = 2048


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


class Dimension(NamedTuple):
    """Stands for Taps in a planner's key. Images of ever new sizes still repeat their widths and
    their heights, so what depends on only one dimension is worth remembering."""

    size: int  # this and `length` are those of the taps, once they have been transposed
    length: int
    recipe: Recipe
    marks: str
    turns: int  # how often the taps are transposed; twice makes weights of their divisors


def _built(dim: Dimension) -> tuple[Taps, int]:
    no_template()
    build, *arguments = dim.recipe or (unchanged, dim.size)
    taps, codes = build(*arguments), 1
    if dim.marks != WEIGHTS:
        marks, codes = taps.inputs, taps.size
        if dim.marks == NUMBERS:
            marks = np.arange(len(taps.inputs)) - taps.outputs.searchsorted(taps.outputs)
            codes = int(marks.max(initial=0)) + 1
        taps = taps._replace(marks=marks, divisors=np.ones(taps.length))
    for _ in range(dim.turns):
        taps = taps.transposed()
    return taps, codes


@untraced_planner
def _remembered(dim: Dimension) -> tuple[Taps, int]:
    taps, codes = _built(dim)
    charge(sum(array.nbytes for array in taps[2:]))
    return taps, codes


def taps_and_codes(dims: Sequence[Dimension]) -> tuple[list[Taps], int]:
    """Taps whose marks, unless weights, add up over the dimensions to a code; and how many codes."""
    found, scale = [], 1
    for dim in reversed(dims):
        is_short = dim.size + dim.length <= _REMEMBERED_LENGTH
        taps, codes = _remembered(dim) if is_short else _built(dim)
        found.append(taps if scale == 1 else taps._replace(marks=taps.marks * scale))
        scale *= codes
    return found[::-1], scale
