"""Plans pooling, padding and resizing: turns each dimension's taps into the kernel's tables."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight.core.element_types import I32, Type
from rushlight.core.plans import Launch, charge, planner
from rushlight.engine.cpu.launch import bind, nothing
from rushlight.engine.cpu.resampling import kernels
from rushlight.engine.cpu.resampling import tables as tap_tables
from rushlight.engine.cpu.resampling.kernels import Parts, Sizes
from rushlight.engine.formulas.resampling import ARGMAX, CODED, computed_as
from rushlight.engine.language import jit
from rushlight.engine.planning.resampling import Taps, unchanged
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


def _flattening_pays(outer: Taps, inner: Taps, lanes: int) -> bool:
    """Short rows leave lanes idle, but in one long row each pair of taps costs a permutation."""
    width, height = (max(taps.size, taps.length) for taps in (inner, outer))
    if all(len(taps.inputs) <= taps.length for taps in (inner, outer)):
        return width < 4 * lanes and width * height <= _FLATTENED_PICKS
    return width <= lanes // 2 and width * height <= _FLATTENED_ELEMENTS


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


class _Table(NamedTuple):
    """One dimension as the kernel reads it, and the memory that it lies in."""

    words: Parts
    blocks: list[Any]


def _outer_table(taps: Taps, stride: int, marked: Type) -> _Table:
    count, padded = len(taps.inputs), taps.length + tap_tables.SPARE
    block, (starts, places, marks) = _arrays(8 * padded, 8 * count + 8, marked.bytes * (count + 1))
    divisors = np.empty(padded * marked.bytes, np.uint8)
    parts = starts, places, marks, _address(divisors)
    given = [*map(np.ascontiguousarray, taps[2:], (np.int64, np.int64, float, float))]
    sort = _builder(11, tap_tables.by_output, marked)
    sort(*parts, *map(_address, given), count, taps.length, stride)
    return _Table(Parts(taps.length, starts, places, 0, *parts[2:]), [block, divisors])


def _inner_table(taps: Taps, marked: Type, lanes: int) -> tuple[_Table, int]:
    """The table of windows, and how many vectors wide they are."""
    ordered = _outer_table(taps, 1, marked)
    _, starts, places, _, marks, divisors = ordered.words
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
            return _Table(words, [block, ordered.blocks[1]]), reach


def resample(call: Call, how: str, planes: int, dims: Sequence[Taps], channels: int) -> Launch:
    """Every tensor is dense, and lies in memory as [planes, *dims, channels].

    ARGMAX has codes as a second result; FETCH and ROUTE have them as a second operand.
    """
    result, source, coded = call.results[0], call.operands[0], how in CODED
    if not result.numel:
        return nothing(call)
    stored = result.dtype.element
    computed = computed_as(how, stored)
    lanes = jit.host().lanes(computed)
    marked = I32 if coded else computed
    outer, tables, reach = list(dims), [], 0
    width = stride = channels
    if channels >= lanes:
        group = next(each for each in (_GROUP, 2, 1) if channels >= each * lanes)
    else:
        inner = outer.pop()
        if channels > 1:
            inner = _flattened(inner, unchanged(channels, not coded), coded)
        while outer and _flattening_pays(outer[-1], inner, lanes):
            inner = _flattened(outer.pop(), inner, coded)
        table, reach = _inner_table(inner, marked, lanes)
        tables.append(table)
        width, stride = inner.length, inner.size
        is_long = max(source.numel, result.numel) >= _GROUPED_ELEMENTS
        group = _GROUP if is_long and planes >= _GROUP - 1 else 1
    for taps in reversed(outer):
        tables.insert(0, _outer_table(taps, stride, marked))
        stride *= taps.size
    charge(sum(block.nbytes for table in tables for block in table.blocks))
    codes = (call.results if how == ARGMAX else call.operands)[1].dtype.element if coded else None
    rows = math.prod(taps.length for taps in outer)
    work = planes * channels * math.prod(len(taps.inputs) for taps in dims)
    is_tall = math.prod(len(taps.inputs) for taps in outer) >= _TALL * rows
    by_taps = bool(reach) and coded and not (how == ARGMAX and is_tall)
    return bind(
        call,
        (kernels.resample, how, stored, codes, len(outer), reach, group, by_taps),
        [*Sizes(planes, stride, rows, width), *(word for table in tables for word in table.words)],
        items=rows * (-(-planes // group) if reach else planes),
        nanoseconds=(work + result.numel) * 0.5 * max(reach, 1) / lanes + planes * rows * 2,
        kept=tables,
    )
