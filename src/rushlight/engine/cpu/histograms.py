"""`searchsorted`, `unique` and histograms, of contiguous operands."""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import I64, U64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.sort import unique_rows
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import any_lane
from rushlight.engine.formulas.ordering import bin_of
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, vectors, when
from rushlight.engine.language.memory import Variable, first_lanes, stack
from rushlight.engine.language.values import Value, index, iota, select, shuffle, smaller
from rushlight.engine.runtime.program import Call

SEARCH_BLOCK = 1024
_LANES = 16
_BATCH = 256
SearchSizes = namedtuple("SearchSizes", "length depth width blocks")
TallySizes = namedtuple("TallySizes", "length part bins")


def search_kernel(task: Task, result: Type, stored: Type, right: bool) -> None:
    """Binary searches abreast, so that their loads overlap. An item is a block of one row."""
    places, sequences, values = task.pointer(result), task.pointer(stored), task.pointer(stored)
    sizes = task.read(SearchSizes)
    lows, highs = stack(I64, SEARCH_BLOCK), stack(I64, SEARCH_BLOCK)
    for item in task.items():
        row, column = item // sizes.blocks, item % sizes.blocks * SEARCH_BLOCK
        sequence, origin = sequences + row * sizes.length, row * sizes.width + column
        size = smaller(sizes.width - column, SEARCH_BLOCK)
        for at in loop(size):
            lows[at], highs[at] = 0, sizes.length
        for _ in loop(sizes.depth):
            for at, count in vectors(size, _LANES):
                low, high = (lows + at).load(_LANES, count), (highs + at).load(_LANES, count)
                middle, unsettled = (low + high) >> 1, low < high
                value = (values + (origin + at)).load(_LANES, count).widen()
                probe = sequence.gather(middle, unsettled).widen()
                beyond = ~(probe > value if right else probe >= value)
                (lows + at).store(select(unsettled & beyond, middle + 1, low))
                (highs + at).store(select(unsettled & ~beyond, middle, high))
        for at in loop(size):
            places[origin + at] = lows[at]


def merge_runs_kernel(
    task: Task, stored: Type, inverse: bool, counts: bool, permuted: bool
) -> None:
    """The number of runs of equal elements, and the first of each; perhaps the run that each element
    is in, and their lengths. If `permuted`, a last operand says where each element came from.
    """
    found, values = task.pointer(I64), task.pointer(stored)
    places, starts = (task.pointer(I64) if wanted else None for wanted in (inverse, counts))
    items, order = task.pointer(stored), task.pointer(I64) if permuted else None
    length, lanes, runs = task.size(), target().lanes(I64), Variable(1)
    values[0] = items[0]
    if starts:
        starts[0] = 0
    if places:
        places[order[0] if order else 0] = 0
    for at, count in vectors(length, lanes, 1):
        own = (items + at).load(lanes, count)
        begins = own.widen() != (items + (at - 1)).load(lanes, count).widen()
        if places:
            numbers = runs.value - 1 + _running_sums(begins.to(I64))
            if order:
                real = first_lanes(index(lanes) if count is None else count, lanes)
                places.scatter((order + at).load(lanes, count), numbers, real)
            else:
                (places + at).store(numbers, count)
        with when(any_lane(begins)):
            if starts:
                (starts + runs.value).store_chosen(at + iota(I64, lanes), begins)
            runs.value += (values + runs.value).store_chosen(own, begins)
    found.store(runs.value)
    if starts:
        starts[runs.value] = length
        for at, count in vectors(runs.value, lanes):
            here = starts + at
            here.store((here + 1).load(lanes, count) - here.load(lanes, count), count)


def _running_sums(values: Value) -> Value:
    lanes, distance = values.lanes, 1
    while distance < lanes:
        values += shuffle(values, [lanes] * distance + [*range(lanes - distance)], values.like(0))
        distance *= 2
    return values


def tally_kernel(task: Task, total: Type, stored: Type, weight: Type | None) -> None:
    """An item counts a part of the elements into a histogram of its own.

    An integer is its own bin; floats have equal bins between two numbers. The rest are skipped.
    """
    histograms, values = task.pointer(total), task.pointer(stored)
    weights = task.pointer(weight) if weight else None
    sizes = task.read(TallySizes)
    are_floats = stored.kind in "fh"
    ends = [task.number(float) for _ in range(2 * are_floats)]
    found = stack(I64, _BATCH)
    for item in task.items():
        histogram = histograms + item * sizes.bins
        end = smaller((item + 1) * sizes.part, sizes.length)
        for at in loop(sizes.bins):
            histogram[at] = 0
        for start in loop(item * sizes.part, end, _BATCH):
            size = smaller(end - start, _BATCH)
            if are_floats:
                for at, count in vectors(size, _LANES):
                    elements = (values + (start + at)).load(_LANES, count)
                    (found + at).store(bin_of(elements, sizes.bins, *ends))
            for at in loop(size):
                place = found[at] if are_floats else values[start + at].to(I64)
                with when(place.to(U64) < sizes.bins.to(U64)):
                    histogram[place] += weights[start + at].to(total) if weights else 1


def search(call: Call, right: bool) -> Launch:
    """Where the second operand's elements go in the first: one sequence, or one for each row."""
    (result,), (sequences, values) = call.results, call.operands
    length = sequences.shape[-1]
    width = values.numel if sequences.ndim == 1 else values.shape[-1]
    blocks = -(-width // SEARCH_BLOCK)
    return bind(
        call,
        (search_kernel, result.dtype.element, values.dtype.element, right),
        SearchSizes(length, length.bit_length(), width, blocks),
        items=values.numel // max(width, 1) * blocks,
        nanoseconds=values.numel * length.bit_length(),
    )


def merge_runs(call: Call, inverse: bool, counts: bool) -> Launch:
    """See the kernel. The results that have an entry for each run need room for eight more."""
    items = call.operands[0]
    kernel = merge_runs_kernel, items.dtype.element, inverse, counts, len(call.operands) == 2
    return bind(call, kernel, [items.numel], nanoseconds=items.numel / 4)


def distinct_rows(call: Call, arranges: bool) -> Launch:
    """See `unique_rows.distinct`."""
    (rows,) = call.operands
    height = rows.shape[0]
    kernel = unique_rows.distinct, rows.dtype.element, arranges
    cost = height * height.bit_length() * 5
    return bind(call, kernel, [height, rows.numel // height], nanoseconds=cost)


def tally(call: Call) -> Launch:
    """A histogram of each equal part of the elements, as the rows of the result, if it has rows.

    The operands are integers and perhaps their weights, or floats and the two ends of the range.
    """
    (result,), (values, *others) = call.results, call.operands
    bins = result.shape[-1]
    parts = result.shape[0] if result.ndim == 2 else 1
    weight = next((each.dtype.element for each in others if isinstance(each, Spec)), None)
    return bind(
        call,
        (tally_kernel, result.dtype.element, values.dtype.element, weight),
        TallySizes(values.numel, -(-values.numel // parts), bins),
        items=parts,
        nanoseconds=values.numel + result.numel,
    )
