"""Builds the tables that `kernels.resample` reads, which NumPy would take a hundred calls to do.

The operands are plain addresses and counts, so that one launch serves every size.
"""

from __future__ import annotations

from rushlight.core.element_types import ADDRESS, F64, I32, I64, SIGNED, U64, Type
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop, repeat, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, fold, larger, select, smaller

# What `windows` returns in place of a reach, if it needs more room.
FEW_ENTRIES, FEW_PICKS = -1, -2
SPARE = 16  # outputs after the last, so that a table can be read a vector at a time
_SLOT_BITS = 6


def _arrays(task: Task, *types: Type) -> list[Pointer]:
    return [Pointer(type, task.number(int).to(ADDRESS)) for type in types]


def by_output(task: Task, marked: Type) -> None:
    """Sort taps by output, and each output's from the last input to the first."""
    task.pointer(I64)[0] = 0
    starts, places, marks, divisors = _arrays(task, I64, I64, marked, marked)
    outputs, inputs, given_marks, given_divisors = _arrays(task, I64, I64, F64, F64)
    count, length = task.number(int), task.number(int)
    for output in loop(length + SPARE):
        starts[output], divisors[output] = 0, 1
    for tap in loop(count):
        starts[outputs[tap]] += 1
    for output in loop(length):
        divisors[output] = given_divisors[output]
    for output in loop(1, length + SPARE):
        starts[output] += starts[output - 1]
    for tap in loop(count):  # each end moves back to its start
        starts[outputs[tap]] = at = starts[outputs[tap]] - 1
        places[at], marks[at] = inputs[tap], given_marks[tap]
    for output in loop(length):
        for tap in loop(starts[output] + 1, starts[output + 1]):
            place, mark, hole = places[tap], marks[tap], Variable(tap)
            with repeat() as leave_if:
                leave_if(hole.value == starts[output])
                leave_if(places[hole.value - 1] > place)
                places[hole.value] = places[hole.value - 1]
                marks[hole.value] = marks[hole.value - 1]
                hole.value -= 1
            places[hole.value], marks[hole.value] = place, mark


class _Patterns:
    """Vectors of picks and marks. Regular strides repeat a few runs of them, which are kept once
    and so stay in the cache."""

    def __init__(self, picks: Pointer, marks: Pointer, lanes: int) -> None:
        self.picks, self.marks, self.lanes = picks, marks, lanes
        self.end, self._known = Variable(0), stack(I64, 1 << _SLOT_BITS)
        for slot in loop(1 << _SLOT_BITS):
            self._known[slot] = 0

    def _words(self, at: Value) -> tuple[Value, Value]:
        marks = (self.marks + at).cast(SIGNED[self.marks.type.bytes])
        return marks.load(self.lanes).to(I64), (self.picks + at).load(self.lanes).to(I64)

    def shared(self, start: Value, digest: Value) -> Value:
        """Where the run from `start` to the end is to be found: an earlier one may take its place."""
        slot = (digest.to(U64) >> 64 - _SLOT_BITS).to(I64)
        earlier, length = self._known[slot], self.end.value - start
        differences = Variable(constant(I64, 0, self.lanes))
        for at in loop(0, length, self.lanes):
            for new, old in zip(self._words(start + at), self._words(earlier + at), strict=True):
                differences.value |= new ^ old
        repeats = (fold(differences.value, lambda a, b: a | b) == 0) & (earlier + length <= start)
        self.end.value = select(repeats, start, self.end.value)
        self._known[slot] = found = select(repeats, earlier, start)
        return found


def windows(task: Task, marked: Type, lanes: int) -> None:
    """Group what `by_output` gave into windows, and return how many vectors the widest takes.

    Each vector of outputs has a range of windows, from last to first. A window's entry is its
    start, its length, and the range of its picks and marks.
    """
    answer = task.pointer(I64)
    firsts, entries, picks, marks = _arrays(task, I64, I64, I32, marked)
    starts, places, given_marks = _arrays(task, I64, I64, marked)
    chunks, most_entries, most_picks = (task.number(int) for _ in range(3))
    patterns, cursors = _Patterns(picks, marks, lanes), stack(I64, lanes)
    count, widest = Variable(0), Variable(0)

    def give_up_if(condition: Value, reason: int) -> None:
        with when(condition):
            answer[0] = reason
            task.leave()

    for chunk in loop(chunks):
        firsts[chunk], ends = count.value, starts + (chunk * lanes + 1)
        cursors.store((ends + -1).load(lanes))

        def waiting(lane: Value, ends: Pointer = ends) -> Value:
            """The lane's next input, or -1."""
            return select(cursors[lane] < ends[lane], places[cursors[lane]], -1)

        lowest, highest = Variable(1 << 62), Variable(-1)
        for lane in loop(lanes):
            with when(cursors[lane] < ends[lane]):
                lowest.value = smaller(lowest.value, places[ends[lane] - 1])
                highest.value = larger(highest.value, waiting(lane))
        with repeat() as finish_chunk_if:
            finish_chunk_if(highest.value < 0)
            give_up_if(count.value == most_entries, FEW_ENTRIES)
            length = ((highest.value - lowest.value) & (2 * lanes - 1)) + 1
            left, first, digest = highest.value + 1 - length, patterns.end.value, Variable(0)
            with repeat() as finish_window_if:
                row = patterns.end.value
                give_up_if(row + lanes > most_picks, FEW_PICKS)
                highest.value = -1
                for lane in loop(lanes):
                    pick = larger(waiting(lane) - left, -1)
                    mark = select(pick < 0, 0, given_marks[cursors[lane]])
                    picks[row + lane], marks[row + lane] = pick, mark
                    bits = mark.bits_as(SIGNED[marked.bytes]).to(I64)
                    digest.value = (digest.value + pick + bits) * 0x2545F4914F6CDD1D
                    cursors[lane] += (pick >= 0).to(I64)
                    highest.value = larger(highest.value, waiting(lane))
                patterns.end.value = row + lanes
                finish_window_if(highest.value < left)
            depth = patterns.end.value - first
            found = patterns.shared(first, digest.value)
            for at, word in enumerate((left, length, found, found + depth)):
                entries[4 * count.value + at] = word
            count.value += 1
            widest.value = larger(widest.value, length)
    firsts[chunks] = count.value
    answer[0] = (widest.value > lanes).to(I64) + 1
