"""Plans sorting and selection. NumPy's vectorised sort orders the words that the kernels pack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from rushlight.core.dtypes import uint64
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu.arrays import to_array
from rushlight.engine.cpu.launch import bind, nothing
from rushlight.engine.cpu.sort import kernels, topk
from rushlight.engine.cpu.sort.kernels import Sizes
from rushlight.engine.formulas import ordering
from rushlight.engine.language.jit import host
from rushlight.engine.planning.loops import Dim, by_stride, grid, merged
from rushlight.engine.runtime.program import Call

_IN_REGISTERS = 16  # ranks
_MOST_BUCKETS = 1 << 16
_COMPARED, _ABREAST, _COUNTED = 128, 512, 4096  # elements of a row


class _Crowded(Exception):
    """The keys are too diverse to count, or too many differ only in the bits that packing drops."""


def _crowded(*arguments: Any) -> NoReturn:
    raise _Crowded


class _Rows:
    """The rows along one dimension, of each of which `count` ranks from `first` on are wanted."""

    def __init__(self, call: Call, dim: int, descending: bool, first: int, count: int) -> None:
        (source,), result = call.operands, call.results[0]
        shape, strides = source.shape or (1,), source.strides or (1,)
        result_strides = list(result.strides)
        if result.ndim < len(shape):
            result_strides.insert(dim, 0)
        others = [Dim(size, (strides[at], result_strides[at])) for at, size in enumerate(shape)]
        self.call, self.stored, self.along = call, source.dtype.element, others.pop(dim)
        self.others, self.height = merged(by_stride(others)), math.prod(size for size, _ in others)
        self.length, self.descending = self.along.size, descending
        self.first, self.count = first, count
        hashable = call._replace(results=tuple(call.results), operands=(source,))
        self.key = hashable, dim, descending, first, count  # for a planner that runs later

    def bind(
        self,
        kernel: Any,
        *options: Any,
        cost: float,
        call: Call | None = None,
        loops: Sequence[Dim] | None = None,
        more: Sequence[int] = (),
        indexed: bool = True,
    ) -> Launch:
        """`cost` is in nanoseconds a row. Words have room for an index unless not `indexed`."""
        loops, bits = self.others if loops is None else loops, self.length.bit_length() * indexed
        sizes = Sizes(
            self.length, -self.descending, self.first, self.count, bits, *self.along.strides
        )
        return bind(
            call or self.call,
            (kernel, self.stored, self.along.strides[0] != 1, *options),
            [*sizes, *grid(loops), *more],
            items=math.prod(each.size for each in loops),
            nanoseconds=self.height * cost,
            refused=_crowded,
        )


def _packing(rows: _Rows) -> Call:
    """Gives the words, and two numbers for each row."""
    words, each_row = Spec(uint64, (rows.height, rows.length)), Spec(uint64, (rows.height,))
    return rows.call._replace(results=[words, each_row, each_row])


@planner
def _inexact_sorter(*key: Any) -> Launch:
    """For words from which packing has dropped some of the keys' bits."""
    rows = _Rows(*key)
    packing = _packing(rows)
    repairing = rows.call._replace(results=packing.results[:1], in_place=True)
    repair = rows.bind(kernels.repair, call=repairing, cost=rows.length)

    def run(words: Tensor, dropped: Tensor, input: Tensor) -> None:
        array = to_array(words)
        array.sort()
        try:
            repair(words, input)
        except _Crowded:
            array[...] = to_array(_key_packer(*key)(input)[0]).argsort(kind="stable")
            to_array(dropped).fill(1)  # no row's words hold its keys now

    return run


@planner
def _key_packer(*key: Any) -> Launch:
    rows = _Rows(*key)
    return rows.bind(kernels.pack, True, call=_packing(rows), cost=rows.length, indexed=False)


def _by_words(rows: _Rows) -> Launch:
    call, packing, last = rows.call, _packing(rows), rows.first + rows.count
    fits = ordering.key_type(rows.stored).bits + rows.length.bit_length() <= 64
    pack = rows.bind(kernels.pack, fits, call=packing, cost=rows.length * 0.3)
    numbered = zip(rows.others, dense_strides(tuple(size for size, _ in rows.others)), strict=True)
    blocks = [Dim(size, (*strides, number, 0)) for (size, strides), number in numbered]
    blocks.append(Dim(rows.count, (0, 0, 0)).blocks(kernels.BLOCK, 1))
    unpacking = call._replace(operands=[*packing.results, *call.operands])
    unpack = rows.bind(kernels.unpack, call=unpacking, cost=rows.count, loops=blocks)
    wanted = last if 2 * last < rows.length else None
    return partial(_sort_words, pack, unpack, wanted, None if fits else rows.key)


def _sort_words(pack: Launch, unpack: Launch, wanted: int | None, key: Any, input: Tensor) -> Any:
    """Orders the first `wanted` words of each row, or all. There is a `key` if they may be inexact."""
    words, dropped, lows = pack(input)
    if key and to_array(dropped).any():
        _inexact_sorter(*key)(words, dropped, input)
    elif wanted:
        array = to_array(words)
        array.partition(wanted - 1)
        array[:, :wanted].sort()
    else:
        to_array(words).sort()
    return unpack(words, dropped, lows, input)


def _is_short(rows: _Rows) -> bool:
    return rows.length <= _COMPARED and rows.length <= 48 + rows.count


def _by_comparing(rows: _Rows, nan_wins: bool) -> Launch:
    return rows.bind(kernels.compare_all, nan_wins, cost=10 + rows.length * (2 + rows.length / 40))


@planner
def _uncounted(*key: Any) -> Launch:
    rows = _Rows(*key)
    return _by_comparing(rows, False) if _is_short(rows) else _by_words(rows)


def _by_counting(rows: _Rows) -> Launch:
    """Another way is planned only when a row turns out to have too wide a range."""
    most = min(max(rows.length // 4, min(rows.length, 256)), _MOST_BUCKETS)
    most = 256 if rows.stored.bytes == 1 else most
    launch, key = rows.bind(kernels.count_values, cost=2 * rows.length, more=[most]), rows.key

    def run(input: Tensor) -> Any:
        try:
            return launch(input)
        except _Crowded:
            return _uncounted(*key)(input)

    return run


def ranked(
    call: Call, dim: int, descending: bool, first: int, count: int, nan_wins: bool
) -> Launch:
    """The values and indices of `count` ranks from `first` on, in a stable sort along `dim`.

    The results have equal strides, and may lack `dim`. With `nan_wins`, which is for a rank or two,
    a row's first NaN is its first result.
    """
    rows = _Rows(call, dim, descending, first, count)
    if not (rows.height and count):
        return nothing(call)
    stored, length, last = rows.stored, rows.length, first + count
    nan_wins = nan_wins and stored.kind in "fh"
    lanes, fits_int32 = host().lanes(ordering.key_type(stored)), length < 1 << 31
    in_registers = last <= _IN_REGISTERS and fits_int32
    *outer, down = rows.others or [Dim(1, (0, 0))]
    adjacent = down.strides[0] == 1
    if in_registers and 2 * down.size >= lanes and (adjacent or length <= _ABREAST):
        width = max(1 << (last - 1).bit_length(), 2)
        return rows.bind(
            kernels.best_abreast,
            nan_wins,
            width,
            lanes,
            adjacent,
            cost=length * (0.2 + width / 30) + count,
            loops=[*(each.padded(after=1) for each in outer), down.blocks(lanes, 1)],
            more=kernels.Abreast(down.size, *down.strides),
        )
    if (
        count == length >= _COMPARED // 2
        and stored.kind in "biu"
        and rows.height * length >= _COUNTED
    ):
        return _by_counting(rows)
    if _is_short(rows):
        return _by_comparing(rows, nan_wins)
    if in_registers and length >= 80 * last:
        return rows.bind(kernels.best, nan_wins, cost=length * 0.1 + last * 20)
    if count <= 2:
        return rows.bind(topk.select_each, nan_wins, False, cost=count * (60 + length / 4))
    if not first and fits_int32 and last <= kernels.SHORT_ROW and last * last <= 32 * length:
        return rows.bind(topk.select_first, cost=60 + length / 4 + count * (2 + count / 40))
    return _by_words(rows)


def middle(call: Call, dim: int) -> Launch:
    """The lower median of each row's floats that are not NaN."""
    rows = _Rows(call, dim, False, 0, 1)
    return rows.bind(topk.select_each, False, True, cost=60 + rows.length / 4)


def pick(call: Call, mode: bool) -> Launch:
    """The mode or the median without NaN, given values and indices that lie in sorted rows."""
    rows, ordered = call.results[0].numel, call.operands[0]
    kernel = (ordering.pick, ordered.dtype.element, mode)
    length = ordered.numel // max(rows, 1)
    return bind(call, kernel, [length], items=rows, nanoseconds=ordered.numel)
