"""Pools, pads and resizes planes by tables of taps; `plan.py` lays those out.

A plane is a stack of rows. The tables of its outer dimensions say which source rows an output row
draws on. Along a row, either columns keep their places, or each vector of outputs loads a few
windows of the source and permutes them once for each tap.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import Any

from rushlight.core.element_types import ADDRESS, I32, I64, SIGNED, U8, Type
from rushlight.engine.cpu.epilogue import Finished, reporting
from rushlight.engine.cpu.map.kernels import BYTES_AHEAD
from rushlight.engine.cpu.matmul.tiles import LINE_BYTES
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.resampling import (
    ARGMAX,
    CODED,
    FETCH,
    MEAN,
    ROUTE,
    Total,
    computed_as,
)
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, constant, index, pack, select, smaller

Sizes = namedtuple("Sizes", "planes source_plane rows width")
# A table's outputs, or vectors of them, and the addresses of its parts.
Parts = namedtuple("Parts", "outputs starts entries picks marks divisors")
# An outer table's places are in units of `stride`, and its codes in units of `codes`.
Units = namedtuple("Units", "stride codes")


def _permuted(window: Sequence[Value], picks: Value) -> Value:
    """The lanes of one or two vectors that `picks` numbers, modulo their count."""
    type, lanes = window[0].type, picks.lanes
    words = [vector.bits_as(SIGNED[type.bytes]) for vector in window]
    first = words[0]
    if target().has_masks:
        name = f"vpermi2var.{'d' if type.bytes == 4 else 'q'}.{type.bits * lanes}"
        operands = f"{first}, {picks.to(first.type)}, {words[-1]}"
        return first.derive(f"call {first.ir} @llvm.x86.avx512.{name}({operands})").bits_as(type)
    if lanes == 8:
        parts = [first.derive(f"call {first.ir} @llvm.x86.avx2.permd({w}, {picks})") for w in words]
    else:
        places = picks & (lanes - 1)
        parts = [pack([word[places[lane]] for lane in range(lanes)]) for word in words]
    return select(picks < lanes, parts[0], parts[-1]).bits_as(type)


class _Table:
    """For each output, a range of entries; each entry has a place in the source and a mark."""

    def __init__(self, task: Task, marked: Type) -> None:
        self.count, *addresses = task.read(Parts)
        parts = zip((I64, I64, I32, marked, marked), addresses, strict=True)
        self.starts, self.entries, self.picks, self.marks, self.divisors = (
            Pointer(type, address.to(ADDRESS)) for type, address in parts
        )

    def range_of(self, output: Value) -> tuple[Value, Value]:
        return self.starts[output], self.starts[output + 1]


class _Resampler:
    def __init__(
        self, task: Task, how: str, stored: Type, coded: Any, rank: int, reach: int, group: int
    ) -> None:
        self.how, self.stored, self.reach = how, stored, reach
        self.computed = computed_as(how, stored)
        self.marked = I32 if how in CODED else self.computed
        # To share the cost of the loops, a step takes several planes, or else a longer vector.
        self.lanes = target().lanes(self.computed) * (1 if reach else group)
        self.group = group if reach else 1
        self.result = task.pointer(stored)
        if how == ARGMAX:
            self.codes = task.pointer(coded)
        self.source = task.pointer(stored)
        if how in (FETCH, ROUTE):
            self.codes = task.pointer(coded)
        self.sizes = task.read(Sizes)
        self.outer = [_Table(task, self.marked) for _ in range(rank)]
        self.units = [task.read(Units) for _ in range(rank)]
        if reach:
            self.inner = _Table(task, self.marked)

    def start_row(self, block: Value, row: Value, position: Sequence[Value]) -> None:
        # A short last group repeats its last plane.
        planes = [
            smaller(block * self.group + at, self.sizes.planes - 1) for at in range(self.group)
        ]
        self.reads = [plane * self.sizes.source_plane for plane in planes]
        self.writes = [(plane * self.sizes.rows + row) * self.sizes.width for plane in planes]
        self.ranges = [table.range_of(at) for table, at in zip(self.outer, position, strict=True)]
        self.divisor = constant(self.marked, 1)
        for table, at in zip(self.outer, position, strict=True) if self.how == MEAN else ():
            self.divisor *= table.divisors[at]

    def report(self, finished: Finished, block: Value, top: Value, bottom: Value) -> None:
        """Those rows of a group of planes."""
        (planes, _, rows, width), first = self.sizes, block * self.group
        corner, count = (
            self.result + (first * rows + top) * width,
            smaller(planes - first, self.group),
        )
        finished.report(corner, count, rows * width, (bottom - top) * width)

    def source_rows(self, depth: int = 0) -> Iterator[tuple[Value, Value]]:
        """The offset and the mark of each row that the current one draws on."""
        if depth == len(self.outer):
            yield index(0), constant(self.marked, self.how not in CODED)
            return
        table, units = self.outer[depth], self.units[depth]
        for entry in loop(*self.ranges[depth]):
            offset, own = table.entries[entry] * units.stride, table.marks[entry]
            if self.how in CODED:
                own *= units.codes.to(I32)
            for further, mark in self.source_rows(depth + 1):
                yield offset + further, own + mark if self.how in CODED else own * mark

    def new_total(self) -> Total:
        return Total(self.how, self.stored, self.computed, self.lanes)

    def outputs(self, at: Value, count: Value | None) -> list[Total]:
        totals = [self.new_total() for _ in self.writes]
        for total, row in zip(totals, self.writes, strict=True) if self.how == FETCH else ():
            total.code.value = (self.codes + (row + at)).load(self.lanes, count).to(I32)
        return totals

    def load(self, at: Value, count: Value | None) -> tuple[Value, Any]:
        values = (self.source + at).load(self.lanes, count).to(self.computed)
        if self.how != ROUTE:
            return values, None
        return values, (self.codes + at).load(self.lanes, count).to(I32)

    def store(self, totals: Sequence[Total], at: Value, count: Any, divisor: Value) -> None:
        for total, row in zip(totals, self.writes, strict=True):
            (self.result + (row + at)).store(total.result(divisor), count)
            if self.how == ARGMAX:
                (self.codes + (row + at)).store(total.code.value, count)

    def straight_row(self) -> None:
        for at, count in vectors(self.sizes.width, self.lanes):
            (total,) = self.outputs(at, count)
            for offset, mark in self.source_rows():
                place = self.reads[0] + offset + at
                values, codes = self.load(place, count)
                # The processor's own prefetcher does not follow so many short runs.
                coming = (self.source + place).cast(U8) + BYTES_AHEAD
                for line in range(0, self.lanes * self.stored.bytes, LINE_BYTES):
                    (coming + line).prefetch()
                total.take(values, mark, None, codes)
            self.store([total], at, count, self.divisor)

    def windows(self, chunk: Value) -> Iterator[tuple[list[tuple[Value, Value]], Value]]:
        """For each window of a vector of outputs: its vectors' places and counts, and its entry."""
        for entry in loop(*self.inner.range_of(chunk)):
            start, count = self.inner.entries[4 * entry], self.inner.entries[4 * entry + 1]
            steps = range(0, self.reach * self.lanes, self.lanes)
            yield [(start + step, count - step) for step in steps], entry

    def taps(self, entry: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Each tap of a window: the lanes to pick, their marks, and which outputs have one."""
        table = self.inner
        for at in loop(table.entries[4 * entry + 2], table.entries[4 * entry + 3], self.lanes):
            picks = (table.picks + at).load(self.lanes)
            yield picks, (table.marks + at).load(self.lanes), picks >= 0

    def rows_then_columns(self, chunk: Value, totals: Sequence[Total]) -> None:
        for parts, entry in self.windows(chunk):
            merged = [[self.new_total() for _ in parts] for _ in totals]
            for offset, mark in self.source_rows():
                for plane, window in zip(self.reads, merged, strict=True):
                    for (at, count), part in zip(parts, window, strict=True):
                        part.take(self.load(plane + offset + at, count)[0], mark)
            for picks, marks, valid in self.taps(entry):
                for total, window in zip(totals, merged, strict=True):
                    tap = _permuted([part.held.value for part in window], picks)
                    if self.how == ARGMAX:
                        code = _permuted([part.code.value for part in window], picks)
                        total.take_best(tap, code + marks, valid & (code >= 0))
                    else:
                        total.take(tap, marks, valid)

    def tap_by_tap(self, chunk: Value, totals: Sequence[Total]) -> None:
        for offset, mark in self.source_rows():
            for parts, entry in self.windows(chunk):
                loaded = [
                    [*zip(*(self.load(plane + offset + at, n) for at, n in parts), strict=True)]
                    for plane in self.reads
                ]
                for picks, marks, valid in self.taps(entry):
                    for total, (values, codes) in zip(totals, loaded, strict=True):
                        code = _permuted(codes, picks) if self.how == ROUTE else None
                        total.take(_permuted(values, picks), marks + mark, valid, code)

    def permuted_row(self, by_taps: bool) -> None:
        for chunk in loop(self.inner.count):
            at = chunk * self.lanes
            count = smaller(self.sizes.width - at, self.lanes)
            totals = self.outputs(at, count)
            (self.tap_by_tap if by_taps else self.rows_then_columns)(chunk, totals)
            divisor = self.divisor
            if self.how == MEAN:
                divisor *= (self.inner.divisors + at).load(self.lanes)
            for whole in cases(count == self.lanes):
                self.store(totals, at, None if whole else count, divisor)


@reporting
def resample(
    task: Task, how: str, stored: Type, coded: Any, rank: int, reach: int, group: int, by_taps: bool
) -> None:
    """An item is one row of a group of planes.

    rank: the number of outer dimensions.
    reach: the vectors in a window, or 0 if columns keep their places.
    by_taps: whether each source row is permuted, or their combination.
    """
    finished, work = Finished(task), _Resampler(task, how, stored, coded, rank, reach, group)
    block, row = Variable(task.begin // work.sizes.rows), Variable(task.begin % work.sizes.rows)
    unreported = Variable(row.value)
    position: list[Variable] = []
    rest = row.value
    for table in reversed(work.outer):
        position.insert(0, Variable(rest % table.count))
        rest //= table.count
    for item in task.items():
        work.start_row(block.value, row.value, [digit.value for digit in position])
        if reach:
            work.permuted_row(by_taps)
        else:
            work.straight_row()
        carry = index(1)
        for digit, table in zip(position[::-1], work.outer[::-1], strict=True):
            following = digit.value + carry
            digit.value = select(following == table.count, 0, following)
            carry = (following == table.count).to(I64)
        with when(finished.is_wanted & ((carry == 1) | (item + 1 == task.end))):
            work.report(finished, block.value, unreported.value, row.value + 1)
            unreported.value = index(0)
        block.value += carry
        row.value = select(carry == 1, 0, row.value + 1)
