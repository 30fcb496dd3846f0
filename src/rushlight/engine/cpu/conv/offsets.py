"""Tables of offsets that grow with a block. A plan only describes them; the kernel writes them out.

A table starts with a few seeds. The rest are copies of earlier stretches, each moved on by a step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight.core.element_types import I64
from rushlight.engine.cpu.conv.subroutines import subroutine
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, pack

_LANES = 8


class Repeat(NamedTuple):
    """`count` copies of the `length` words at `source`, from `target` on."""

    source: Any
    target: Any
    length: Any
    count: Any
    even_step: Any  # from one copy to the next; the words may be pairs
    odd_step: Any


def described(seeds: Sequence[int], repeats: Sequence[Repeat], length: int) -> list[int]:
    """What `write_out` reads. The table has `length` words, and starts where the seeds end."""
    return [length, len(seeds), len(repeats), *seeds, *(word for each in repeats for word in each)]


def of_grid(counts: Sequence[int], *pitches: Sequence[int], spare: int = 0) -> list[int]:
    """Each point's offset by one or two sets of pitches, in row-major order.

    The point after the last follows `spare` times.
    """
    even, odd, width = pitches[0], pitches[-1], len(pitches)
    points = _LANES // width
    seeds = [at * each[-1] for at in range(points) for each in pitches]
    vectors = (counts[-1] + points - 1) // points
    repeats = [Repeat(0, _LANES, _LANES, vectors, points * even[-1], points * odd[-1])]
    length = counts[-1] * width
    for axis in reversed(range(len(counts) - 1)):
        repeats.append(Repeat(_LANES, _LANES, length, counts[axis], even[axis], odd[axis]))
        length *= counts[axis]
    if spare:
        last = _LANES + length - width
        repeats.append(Repeat(last, last, width, 2, even[-1], odd[-1]))
        repeats.append(Repeat(last + width, last + width, width, spare, 0, 0))
    return described(seeds, repeats, length + spare * width)


def of_taps(
    phases: Sequence[Sequence[tuple[int, int]]], channels: int, pitch: int, *strides: int
) -> list[int]:
    """For each tap of each channel of each phase: its offset in the source, and in the filters.

    A tap is its number and its offset. `strides` are the filters', for a channel and for a tap.
    """
    seeds = [word for taps in phases for tap, at in taps for word in (at, tap * strides[1])]
    repeats, start = [], 0
    for taps in phases:
        target = len(seeds) + start * channels
        repeats.append(Repeat(start, target, 2 * len(taps), channels, pitch, strides[0]))
        start += 2 * len(taps)
    return described(seeds, repeats, start * channels)


@subroutine
def _fill(table: Pointer, seeds: Pointer, seed_count: Value, repeat_count: Value) -> None:
    """A copy's last vector may run over into words that are written later."""
    for at, count in vectors(seed_count, _LANES):
        (table + at).store((seeds + at).load(_LANES, count))
    fields = len(Repeat._fields)
    for number in loop(repeat_count):
        record = seeds + (seed_count + number * fields)
        repeat = Repeat(*(record[at] for at in range(fields)))
        step = pack([repeat.even_step, repeat.odd_step] * (_LANES // 2))
        first = (repeat.source == repeat.target).to(I64)  # that copy is there already
        moved = Variable(step * first)
        for copy in loop(first, repeat.count):
            into = table + (repeat.target + copy * repeat.length)
            for at in loop(0, repeat.length, _LANES):
                (into + at).store((table + (repeat.source + at)).load(_LANES) + moved.value)
            moved.value += step


def write_out(task: Task) -> Pointer:
    """The table that the task's next sizes describe."""
    length, seed_count, repeat_count = task.sizes(3)
    seeds = task.table(seed_count + repeat_count * len(Repeat._fields))
    table = task.scratch(I64, seed_count + length + _LANES)
    _fill(table, seeds, seed_count, repeat_count)
    return table + seed_count
