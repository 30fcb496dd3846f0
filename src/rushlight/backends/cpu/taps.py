"""Plans pooling, padding and resizing: turns each dimension's taps into the kernel's tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from rushlight.backends import Call
from rushlight.backends.arrays import from_array
from rushlight.backends.cpu.launch import bind, nothing
from rushlight.backends.taps import Taps, unchanged
from rushlight.compiler import jit
from rushlight.compiler.types import I32
from rushlight.core.plans import Launch
from rushlight.kernels.cpu import taps as kernels
from rushlight.kernels.taps import ARGMAX, CODED, computed_as
from rushlight.lazy import np

_GROUP = 4
_GROUPED_ELEMENTS = 2048
_FLATTENED_ELEMENTS = 256
_FLATTENED_PICKS = 2048  # the same limit where no output has several taps
_ALIGNMENT = 64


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


def _starts(owners: Any, count: int) -> Any:
    return owners.searchsorted(np.arange(count + 1))


def _outer_table(taps: Taps, stride: int) -> list[Any]:
    order = np.lexsort((-taps.inputs, taps.outputs))
    starts = _starts(taps.outputs[order], taps.length)
    return [starts, taps.inputs[order] * stride, (), taps.marks[order], taps.divisors]


def _inner_table(taps: Taps, lanes: int) -> tuple[list[Any], int]:
    """The table of windows, and how many vectors wide they are.

    A window's entry is its start, its length, and the range of its picks and marks.
    """
    chunks, span = -(-taps.length // lanes), 2 * lanes
    divisors = np.append(taps.divisors, np.ones(lanes))
    if not len(taps.inputs):
        return [np.zeros(chunks + 1), (), (), (), divisors], 1
    chunk, lane = np.divmod(taps.outputs, lanes)
    lowest = np.full(chunks, taps.size)
    np.minimum.at(lowest, chunk, taps.inputs)
    number, pick = np.divmod(taps.inputs - lowest[chunk], span)
    key = chunk * (number.max() + 1) - number
    order = ((key * lanes + lane) * span - pick + (span - 1)).argsort(kind="stable")
    key, lane, pick = key[order], lane[order], pick[order]
    opens = np.append(True, key[1:] != key[:-1])
    window, firsts = opens.cumsum() - 1, opens.nonzero()[0]
    runs = window * lanes + lane
    depth = np.arange(len(runs)) - runs.searchsorted(runs)
    depths = np.maximum.reduceat(depth, firsts) + 1
    patterns = np.zeros((len(firsts), depths.max(), lanes, 2))
    patterns[..., 0] = -1
    patterns[window, depth, lane] = np.stack([pick, taps.marks[order]], 1)
    # Regular strides repeat a few patterns, which then stay in the cache.
    whole = patterns.reshape(len(firsts), -1).view(f"V{patterns[0].nbytes}").ravel()
    _, distinct, which = np.unique(whole, return_index=True, return_inverse=True)
    at = which * patterns.shape[1] * lanes
    starts = taps.inputs[order[firsts]] - pick[firsts]
    lengths = np.maximum.reduceat(pick, firsts) + 1
    entries = np.stack([starts, lengths, at, at + depths * lanes], 1)
    picks, marks = patterns[distinct].reshape(-1, 2).T
    table = [_starts(chunk[order[firsts]], chunks), entries, picks, marks, divisors]
    return table, 1 + int(lengths.max() > lanes)


def _packed(tables: Sequence[list[Any]], marked: str) -> tuple[Any, list[int]]:
    """All the arrays in one aligned block, and each table's count and offsets."""
    parts, sizes, end = [], [], 0
    for table in tables:
        sizes.append(len(table[0]) - 1)
        for array, type in zip(table, ("i8", "i8", "i4", marked, marked), strict=True):
            raw = np.asarray(array, type).tobytes()
            parts.append(raw + bytes(-len(raw) % _ALIGNMENT))
            sizes.append(end)
            end += len(parts[-1])
    block = np.empty(end + _ALIGNMENT, np.uint8)
    block = block[-block.ctypes.data % _ALIGNMENT :][:end]
    block[:] = np.frombuffer(b"".join(parts), np.uint8)
    return from_array(block), sizes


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
        table, reach = _inner_table(inner, lanes)
        tables.append(table)
        width, stride = inner.length, inner.size
        is_long = max(source.numel, result.numel) >= _GROUPED_ELEMENTS
        group = _GROUP if is_long and planes >= _GROUP - 1 else 1
    for taps in reversed(outer):
        tables.insert(0, _outer_table(taps, stride))
        stride *= taps.size
    marked = I32 if coded else computed
    block, offsets = _packed(tables, f"{marked.kind}{marked.bytes}")
    codes = (call.results if how == ARGMAX else call.operands)[1].dtype.element if coded else None
    rows = math.prod(taps.length for taps in outer)
    work = planes * channels * math.prod(len(taps.inputs) for taps in dims)
    launch = bind(
        Call(call.name, call.results, [block._spec, *call.operands]),
        (kernels.resample, how, stored, codes, len(outer), reach, group),
        [planes, stride, rows, width, *offsets],
        items=rows * (-(-planes // group) if reach else planes),
        nanoseconds=(work + result.numel) * 0.5 / lanes + planes * rows * 2,
    )
    return partial(launch, block)
