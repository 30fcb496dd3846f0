"""Flips rows of small groups, such as an image's pixels, with one shuffle for many groups."""

from __future__ import annotations

from rushlight.core.element_types import UNSIGNED, Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map import plan as maps
from rushlight.engine.cpu.map.plan import NANOSECONDS_PER_RESULT_BYTE
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop
from rushlight.engine.language.values import shuffle, smaller
from rushlight.engine.planning.loops import by_stride, dims_of, innermost, merged
from rushlight.engine.runtime.program import Call

_LARGEST_GROUP = 4
_FEWEST_GROUPS = 32
_GROUPS_PER_ITEM = 2048


def mirror(task: Task, word: Type, group: int, within: bool) -> None:
    """Reverses the elements `within` each group, or else the order of the groups.

    An item is part of a row. The source's offsets are those of the first element to be written.
    """
    result, source = task.pointer(word), task.pointer(word)
    groups, length = task.sizes(2)
    parts = task.grid(3)
    wide = max(min(target().vector_bytes // word.bytes, 16), 1)
    for item in task.items():
        to, start, first = parts.offsets(item)
        size = smaller(length, groups - first)
        whole = size & -wide
        for count, begin, end in ((wide, 0, whole), (1, whole, size)):
            order = [
                at * group + group - 1 - lane if within else (count - 1 - at) * group + lane
                for at in range(count)
                for lane in range(group)
            ]
            for at in loop(begin, end, count):
                lowest = at * group + 1 - group if within else (1 - count - at) * group
                values = (source + (start + lowest)).load(count * group)
                (result + (to + at * group)).store(shuffle(values, order))


def copy(call: Call) -> Launch:
    """As `map.copy` into a new tensor, which is slow where the rows are only a few elements long."""
    (result,), (source,) = call.results, call.operands
    loops = merged(by_stride(dims_of(result.shape, (result, source))))
    group, row = innermost(loops, 2), innermost(loops, 2)
    step = group.strides[1]
    opposed = abs(step) == 1 and row.strides == (group.size, -step * group.size)
    small = group.size <= _LARGEST_GROUP and result.dtype.itemsize in UNSIGNED
    if not (opposed and small and result.numel and row.size >= _FEWEST_GROUPS):
        return maps.copy(call)
    parts = [*(dim.padded(after=1) for dim in loops), row.blocks(_GROUPS_PER_ITEM, 1)]
    return bind(
        call,
        (mirror, UNSIGNED[result.dtype.itemsize], group.size, step < 0),
        [row.size, _GROUPS_PER_ITEM],
        loops=parts,
        nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE,
    )
