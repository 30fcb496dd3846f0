"""Joins bfloat16 values into words, for the instruction that multiplies two pairs at once.

The two must be terms of the same sum: channels for an image's sums, and pixels for a weight's.
"""

from __future__ import annotations

from collections import namedtuple
from typing import NamedTuple

from rushlight.core import dtypes
from rushlight.core.element_types import F32, U16, U32
from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.cpu.conv.blocks import pieces
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop
from rushlight.engine.language.memory import Pointer, first_lanes
from rushlight.engine.language.values import Value, larger, shuffle, smaller
from rushlight.engine.runtime.program import Call

# The source is runs of `size` values, and the result runs of `length` words. Their halves are taken
# from `low` and `high` onward, and are zero outside the run. An item is `stretch` words.
Runs = namedtuple("Runs", "size length low high total stretch")
_STRETCH = 512
_LONGEST_TINY = 9
_MOST_WASTE = 1.2


def _join_tiny(pairs: Pointer, source: Pointer, length: int, lanes: int) -> None:
    """As many runs as a vector has lanes. It reads up to two vectors beyond them."""
    for start in range(0, lanes * length, lanes):
        lows = [word // length * 2 * length + word % length for word in range(start, start + lanes)]
        first = min(lows)
        picks = [low - first + half for low in lows for half in (0, length)]
        (pairs + start).store(shuffle((source + first).load(4 * lanes), picks).bits_as(U32))


def join(task: Task, tiny: int) -> None:
    """If `tiny` is not 0, it is the length, and each run of the source is twice that, as in a weight."""
    pairs, source, lanes = task.pointer(U32), task.pointer(U16), target().lanes(F32)
    runs = task.read(Runs)
    first, stop = task.begin * runs.stretch, smaller(task.end * runs.stretch, runs.total)
    if tiny:
        blocks = larger(smaller(stop, runs.total - 2 * lanes) - first, 0) // (lanes * tiny)
        for start in loop(first, first + blocks * (lanes * tiny), lanes * tiny):
            _join_tiny(pairs + start, source + 2 * start, tiny, lanes)
        first += blocks * (lanes * tiny)

    def half(run: Pointer, at: Value, count: Value) -> Value:
        skipped, real = smaller(larger(-at, 0), lanes), larger(smaller(runs.size - at, count), 0)
        return (run + at).load_where(first_lanes(real, lanes) & ~first_lanes(skipped, lanes))

    for number in loop(first // runs.length, (stop + runs.length - 1) // runs.length):
        before, run = number * runs.length, source + number * runs.size
        end = smaller(stop - before, runs.length)
        last_whole = smaller(end, runs.size - runs.high) - lanes
        for at in loop(larger(first - before, 0), end, lanes):
            starts, count = (at + runs.low, at + runs.high), smaller(end - at, lanes)
            for is_whole in cases((starts[0] >= 0) & (at <= last_whole)):
                low, high = (
                    (run + x).load(lanes) if is_whole else half(run, x, count) for x in starts
                )
                words = low.to(U32) | high.to(U32) << 16
                (pairs + (before + at)).store(words, None if is_whole else count)


def _words(spec: Spec, dim: int, size: int) -> Spec:
    shape = (*spec.shape[:dim], size, *spec.shape[dim + 1 :])
    order = None if spec.contiguous else (0, *range(2, spec.ndim), 1)
    return Spec(dtypes.float32, shape, dense_strides(shape, order))


def _joiner(name: str, words: Spec, spec: Spec, run: tuple[int, ...], tiny: int = 0) -> Launch:
    stretch = _STRETCH * (tiny or 8)  # whole blocks of tiny runs
    return bind(
        Call(name, [words], [spec]),
        (join, tiny),
        [*run, words.numel, stretch],
        items=pieces(words.numel, stretch),
        nanoseconds=words.numel * (0.05 + (not tiny) / run[1]),
    )


def paired(spec: Spec, dim: int) -> Spec:
    """A dense bfloat16 tensor as one of words, each holding two neighbours along `dim`."""
    return _words(spec, dim, spec.shape[dim] // 2)


def in_pairs(name: str, spec: Spec, dim: int) -> tuple[Spec, Launch | None]:
    """`paired`, and the launch that makes it, unless the tensor can be read so as it is."""
    words, length = paired(spec, dim), spec.strides[dim]
    if length == 1:
        return words, None
    tiny = length if length <= _LONGEST_TINY else 0
    return words, _joiner(name, words, spec, (2 * length, length, 0, length), tiny)


class Halves(NamedTuple):
    """A convolution's images, cut in two along `dim` and laid one over the other.

    Each half of the output has `length` positions there. The input's halves hold their padding.
    """

    dim: int
    length: int
    stride: int
    padding: int
    span: int

    @staticmethod
    def of(input: Spec, weight: Spec, output: Spec, sliding: Sliding) -> Halves | None:
        """An odd length gains a position of zeros. Its window must be empty, as 0 * inf is NaN."""
        windows = zip(sliding.stride, sliding.padding, sliding.spans(weight.shape[2:]), strict=True)
        for dim, (stride, padding, span) in [(0, (1, 0, 1)), *enumerate(windows, 2)]:
            size = output.shape[dim]
            is_empty = size * stride - padding >= input.shape[dim]
            if not size % 2 or (is_empty and size + 1 <= _MOST_WASTE * size):
                return Halves(dim, pieces(size, 2), stride, padding, span)
        return None

    def specs(self, input: Spec, output: Spec) -> tuple[Spec, Spec]:
        reach = (self.length - 1) * self.stride + self.span
        return _words(input, self.dim, reach), _words(output, self.dim, self.length)

    def sliding(self, whole: Sliding) -> Sliding:
        padding = tuple(0 if dim == self.dim else n for dim, n in enumerate(whole.padding, 2))
        return whole._replace(padding=padding)

    def joiners(self, name: str, input: Spec, output: Spec) -> list[Launch]:
        """The launches that make tensors of `specs`."""
        starts = (-self.padding, self.length * self.stride - self.padding), (0, self.length)
        found = []
        for spec, words, own in zip(
            (input, output), self.specs(input, output), starts, strict=True
        ):
            inner = _words(spec, self.dim, 2).strides[self.dim]
            run = (each * inner for each in (spec.shape[self.dim], words.shape[self.dim], *own))
            found.append(_joiner(name, words, spec, tuple(run)))
        return found
