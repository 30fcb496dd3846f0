"""Plans pooling, padding and resizing: turns each dimension's taps into the kernel's tables."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight.core.element_types import I32, Type
from rushlight.core.plans import Launch, charge, no_template, planner, untraced_planner
from rushlight.engine.cpu.launch import bind, keeping, nothing
from rushlight.engine.cpu.resampling import kernels
from rushlight.engine.cpu.resampling import tables as tap_tables
from rushlight.engine.cpu.resampling.kernels import Parts, Sizes, Units
from rushlight.engine.formulas.resampling import ARGMAX, CODED, computed_as
from rushlight.engine.language import jit
from rushlight.engine.planning.resampling import WEIGHTS, Dimension, Taps, taps_and_codes, unchanged
from rushlight.engine.runtime.program import Call
from rushlight.lazy import np

_GROUP = 4
_GROUPED_ELEMENTS = 2048
_FLATTENED_ELEMENTS = 256
_FLATTENED_PICKS = 2048  # the same limit where no output has several taps
_TALL = 4  # rows in a window, from which their maximum is found before the columns'
_ALIGNMENT = 64
_NOTHING = ctypes.c_char * 0  # laid over an array, it is the quickest way to its address


def _flattened(outer: Taps, inner: Taps, coded: bool) -> Taps:
    """Two neighbouring dimensions as one."""
    return Taps(
        outer.size * inner.size,
        outer.length * inner.length,
        np.add.outer(outer.outputs * inner.length, inner.outputs).ravel(),
        np.add.outer(outer.inputs * inner.size, inner.inputs).ravel(),
        (np.add if coded else np.multiply).outer(outer.marks, inner.marks).ravel(),
        np.multiply.outer(outer.divisors, inner.divisors).ravel(),
    )


def _flattening_pays(dims: Sequence[Dimension], channels: int, lanes: int) -> bool:
    """Whether the first dimension should join the others in a row.

    Short rows leave lanes idle, but in one long row each pair of taps costs a permutation.
    """
    outer, size, length = dims[0], channels, channels
    for dim in dims[1:]:
        size, length = size * dim.size, length * dim.length
    if size >= 4 * lanes or length >= 4 * lanes:
        return False
    width = max(size, length)
    elements = width * max(outer.size, outer.length)
    if elements > _FLATTENED_PICKS:
        return False
    if width <= lanes // 2 and elements <= _FLATTENED_ELEMENTS:
        return True
    first, *rest = (len(taps.inputs) for taps in taps_and_codes(dims)[0])
    return first <= outer.length and channels * math.prod(rest) <= length


@planner
def _builder(operands: int, *kernel: Any) -> Launch:
    return bind(Call("a table of taps", [int], [int] * operands), kernel)


def _arrays(*nbytes: int) -> tuple[Any, list[int]]:
    """A new block of memory, and the aligned addresses of parts of these sizes."""
    block = np.empty(sum(nbytes) + len(nbytes) * _ALIGNMENT, np.uint8)
    end, addresses = _address(block), []
    for size in nbytes:
        addresses.append(end + -end % _ALIGNMENT)
        end = addresses[-1] + size
    return block, addresses


def _address(array: Any) -> int:
    return ctypes.addressof(_NOTHING.from_buffer(array))


class _Summary(NamedTuple):
    """One dimension, in plain numbers."""

    words: Parts
    size: int
    length: int
    taps: int
    codes: int
    reach: int = 0  # how many vectors wide a window is, if it has windows


class _Table(NamedTuple):
    summary: _Summary
    blocks: list[Any]  # the memory that its words point into


def _by_output(taps: Taps, codes: int, marked: Type) -> _Table:
    count, padded = len(taps.inputs), taps.length + tap_tables.SPARE
    block, (starts, places, marks) = _arrays(8 * padded, 8 * count + 8, marked.bytes * (count + 1))
    divisors = np.empty(padded * marked.bytes, np.uint8)
    parts = starts, places, marks, _address(divisors)
    given = [*map(np.ascontiguousarray, taps[2:], (np.int64, np.int64, float, float))]
    _builder(10, tap_tables.by_output, marked)(*parts, *map(_address, given), count, taps.length)
    words = Parts(taps.length, starts, places, 0, *parts[2:])
    return _Table(_Summary(words, taps.size, taps.length, count, codes), [block, divisors])


def _charged(table: _Table) -> _Table:
    charge(sum(block.nbytes for block in table.blocks))
    return table


@untraced_planner
def _outer_table(dim: Dimension, marked: Type) -> _Table:
    (taps,), codes = taps_and_codes([dim])
    return _charged(_by_output(taps, codes, marked))


@untraced_planner
def _inner_table(dims: tuple[Dimension, ...], channels: int, marked: Type, lanes: int) -> _Table:
    """The table of windows, for these dimensions and the channels as one row."""
    (*outer, taps), codes = taps_and_codes(dims)
    coded = dims[0].marks != WEIGHTS
    if channels > 1:
        taps = _flattened(taps, unchanged(channels, not coded), coded)
    for each in reversed(outer):
        taps = _flattened(each, taps, coded)
    ordered = _by_output(taps, codes, marked)
    _, starts, places, _, marks, divisors = ordered.summary.words
    chunks = -(-taps.length // lanes)
    entries, picks = 2 * chunks + taps.size // lanes, min(2 * len(taps.inputs) + 4 * lanes, 2048)
    while True:
        block, parts = _arrays(8 * chunks + 8, 32 * entries, 4 * picks, marked.bytes * picks)
        group = _builder(10, tap_tables.windows, marked, lanes)
        reach = group(*parts, starts, places, marks, chunks, entries, picks)
        if reach == tap_tables.FEW_ENTRIES:
            entries *= 4
        elif reach == tap_tables.FEW_PICKS:
            picks *= 4
        else:
            words = Parts._make([chunks, *parts, divisors])
            summary = ordered.summary._replace(words=words, reach=reach)
            return _charged(_Table(summary, [block, ordered.blocks[1]]))


def resample(
    call: Call, how: str, planes: int, dims: tuple[Dimension, ...], channels: int
) -> Launch:
    """Every tensor is dense, and lies in memory as [planes, *dims, channels].

    ARGMAX has codes as a second result; FETCH and ROUTE have them as a second operand.
    """
    no_template()
    if not call.results[0].numel:
        return nothing(call)
    marked, lanes = _arithmetic(how, call.results[0].dtype.element)
    rank, tables = len(dims), []
    if channels < lanes:
        rank -= 1
        while rank and _flattening_pays(dims[rank - 1 :], channels, lanes):
            rank -= 1
        tables.append(_inner_table(dims[rank:], channels, marked, lanes))
    tables += [_outer_table(dim, marked) for dim in reversed(dims[:rank])]
    launch = _bound(call, how, planes, channels, *[table.summary for table in tables])
    return keeping(launch, tables)


@planner
def _arithmetic(how: str, stored: Type) -> tuple[Type, int]:
    """The type of the marks, and the lanes of a vector."""
    computed = computed_as(how, stored)
    return I32 if how in CODED else computed, jit.host().lanes(computed)


@planner
def _bound(call: Call, how: str, planes: int, channels: int, *tables: _Summary) -> Launch:
    """The tables are innermost first. Their addresses are mere numbers here, as templates need."""
    result, source, coded = call.results[0], call.operands[0], how in CODED
    stored = result.dtype.element
    _, lanes = _arithmetic(how, stored)
    if channels >= lanes:
        outer, words = tables, []
        stride, width, taps, codes, reach = channels, channels, channels, 1, 0
        group = next(each for each in (_GROUP, 2, 1) if channels >= each * lanes)
    else:
        outer, words = tables[1:], [*tables[0].words]
        _, stride, width, taps, codes, reach = tables[0]
        is_long = source.numel >= _GROUPED_ELEMENTS or result.numel >= _GROUPED_ELEMENTS
        group = _GROUP if is_long and planes >= _GROUP - 1 else 1
    rows = row_taps = 1
    for table in outer:
        words[:0] = Units(stride, codes)
        stride, codes = stride * table.size, codes * table.codes
        rows, row_taps = rows * table.length, row_taps * table.taps
    words[:0] = [word for table in reversed(outer) for word in table.words]
    coded_as = (
        (call.results if how == ARGMAX else call.operands)[1].dtype.element if coded else None
    )
    by_taps = bool(reach) and coded and not (how == ARGMAX and row_taps >= _TALL * rows)
    work = planes * taps * row_taps + result.numel
    return bind(
        call,
        (kernels.resample, how, stored, coded_as, len(outer), reach, group, by_taps),
        [*Sizes(planes, stride, rows, width), *words],
        items=rows * (-(-planes // group) if reach else planes),
        nanoseconds=work * 0.5 * (reach or 1) / lanes + planes * rows * 2,
    )
