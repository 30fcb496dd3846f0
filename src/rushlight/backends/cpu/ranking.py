"""Plans sorting and selection. NumPy's vectorised sort orders the words that the kernels pack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from rushlight.backends import Call
from rushlight.backends.arrays import to_array
from rushlight.backends.cpu.launch import bind, nothing
from rushlight.backends.loops import Dim, by_stride, grid, merged
from rushlight.compiler.jit import host
from rushlight.core.dtypes import uint64
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.kernels import ordering
from rushlight.kernels.cpu import ranking as kernels
from rushlight.kernels.cpu import selecting as selecting_kernels

_IN_REGISTERS = 16  # ranks
_MOST_BUCKETS = 1 << 16
_COMPARED, _COUNTED = 128, 4096  # elements of a row


class _Crowded(Exception):
    """The keys are too diverse to count, or too many differ only in the bits that packing drops."""


def _crowded(*arguments: Any) -> NoReturn:
    raise _Crowded


def ranked(
    call: Call,
    dim: int,
    descending: bool,
    first: int,
    count: int,
    nan_wins: bool,
    skips_nan: bool = False,
) -> Launch:
    """The values and indices of `count` ranks from `first` on, in a stable sort along `dim`.

    The results have equal strides, and may lack `dim`. With `nan_wins`, a row's first NaN is its
    one result. With `skips_nan`, that is the lower median of its other elements.
    """
    (source,), result = call.operands, call.results[0]
    shape, strides = source.shape or (1,), source.strides or (1,)
    result_strides = list(result.strides)
    if result.ndim < len(shape):
        result_strides.insert(dim, 0)
    others = [Dim(size, (strides[at], result_strides[at])) for at, size in enumerate(shape)]
    along = others.pop(dim)
    length, last = along.size, first + count
    rows = math.prod(each.size for each in others) if count else 0
    stored, index_bits = source.dtype.element, length.bit_length()
    nan_wins = nan_wins and source.dtype.is_floating_point

    others = merged(by_stride(others))

    def step(
        call: Call,
        kernel: Any,
        *options: Any,
        cost: float,
        bits: int = index_bits,
        loops: Sequence[int] = grid(others),
        items: int = rows,
    ) -> Launch:
        return bind(
            call,
            (kernel, stored, along.strides[0] != 1, *options),
            [length, -descending, first, count, bits, *along.strides, *loops],
            items=items,
            nanoseconds=rows * cost,
            refused=_crowded,
        )

    lanes, narrow = host().lanes(ordering.key_type(stored)), index_bits < 32
    *outer, down = others or [Dim(1, (0, 0))]
    adjacent, selecting = down.strides[0] == 1, 60 + length * 0.25
    if not rows:
        return nothing(call)
    if skips_nan:
        return step(call, selecting_kernels.select_each, False, True, cost=selecting)
    if last <= _IN_REGISTERS and narrow and 2 * down.size >= lanes and (adjacent or length <= 512):
        width = max(1 << (last - 1).bit_length(), 2)
        blocks = [*(each.padded(after=1) for each in outer), down.blocks(lanes, 1)]
        return step(
            call,
            kernels.best_abreast,
            nan_wins,
            width,
            lanes,
            adjacent,
            cost=length * (0.2 + width / 30) + count,
            loops=[*grid(blocks), down.size, *down.strides],
            items=math.prod(each.size for each in blocks),
        )
    if length <= min(_COMPARED, 48 + count):
        return step(call, kernels.compare_all, nan_wins, cost=10 + length * (2 + length / 40))
    by_counting = None
    if count == length and stored.kind in "biu" and (stored.bytes == 1 or length >= _COUNTED):
        buckets = max(min(length // 4, _MOST_BUCKETS), 256)
        by_counting = step(call, kernels.count_values, cost=length, loops=[*grid(others), buckets])
        if stored.bytes == 1:
            return by_counting
    if last <= min(_IN_REGISTERS, length / 80) and narrow:
        return step(call, kernels.best, nan_wins, cost=length * 0.1 + last * 20)
    if count <= 2:
        return step(call, selecting_kernels.select_each, nan_wins, False, cost=selecting * count)
    if not first and last <= min(kernels.SHORT_ROW, math.isqrt(32 * length)) and narrow:
        return step(call, selecting_kernels.select_first, cost=selecting + count * (2 + count / 40))

    words_spec = Spec(uint64, (rows, length))
    packing = Call(call.name, [words_spec, Spec(uint64, (rows,))], [source])
    fits = ordering.key_type(stored).bits + index_bits <= 64
    pack = step(packing, kernels.pack, fits, cost=length * 0.3)
    unpacking = call._replace(operands=[words_spec, source])
    unpack = step(unpacking, kernels.unpack, nan_wins, cost=count + length * 0.1 * nan_wins)

    def sort_inexact(words: Tensor, input: Tensor) -> None:
        array = to_array(words)
        array.sort()
        try:
            repairing = Call(call.name, [words_spec], [source], in_place=True)
            step(repairing, kernels.repair, cost=length)(words, input)
        except _Crowded:
            whole_keys = step(packing, kernels.pack, True, cost=length, bits=0)(input)[0]
            array[...] = to_array(whole_keys).argsort(kind="stable")

    def run(input: Tensor) -> Any:
        if by_counting:
            with suppress(_Crowded):
                return by_counting(input)
        words, dropped = pack(input)
        if not fits and to_array(dropped).any():
            sort_inexact(words, input)
        elif 2 * last < length:
            array = to_array(words)
            array.partition(last - 1)
            array[:, :last].sort()
        else:
            to_array(words).sort()
        return unpack(words, input)

    return run


def middle(call: Call, dim: int) -> Launch:
    """The lower median of each row's floats that are not NaN."""
    return ranked(call, dim, False, 0, 1, False, True)


def pick(call: Call, mode: bool) -> Launch:
    """The mode or the median without NaN, given values and indices that lie in sorted rows."""
    rows, ordered = call.results[0].numel, call.operands[0]
    kernel = (ordering.pick, ordered.dtype.element, mode)
    length = ordered.numel // max(rows, 1)
    return bind(call, kernel, [length], items=rows, nanoseconds=ordered.numel)
