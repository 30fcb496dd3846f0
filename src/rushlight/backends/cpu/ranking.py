"""Plans sorting and selection. NumPy's vectorised sort orders the words that the kernels pack."""

from __future__ import annotations

import math
from typing import Any, NoReturn

from rushlight.backends import Call
from rushlight.backends.arrays import to_array
from rushlight.backends.cpu.launch import bind
from rushlight.backends.loops import Dim, grid, merged
from rushlight.core.dtypes import uint64
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.kernels import ordering
from rushlight.kernels.cpu import ranking as kernels

_REGISTER_WIDTHS = (16, 64)


class _Crowded(Exception):
    """Too many keys differ only in the bits that packing drops."""


def _crowded(*arguments: Any) -> NoReturn:
    raise _Crowded


def ranked(
    call: Call, dim: int, descending: bool, first: int, count: int, nan_wins: bool
) -> Launch:
    """The values and indices of `count` ranks from `first` on, in a stable sort along `dim`.

    The results have equal strides, and may lack `dim`. With `nan_wins`, a row's first NaN is its
    one result.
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

    def step(call: Call, kernel: Any, *options: Any, cost: float, bits: int = index_bits) -> Launch:
        return bind(
            call,
            (kernel, stored, along.strides[0] != 1, *options),
            [length, -descending, first, count, bits, *along.strides, *grid(merged(others))],
            items=rows,
            nanoseconds=rows * cost,
            refused=_crowded,
        )

    if rows and length <= min(kernels.SHORT_ROW, 24 + 8 * last):
        return step(call, kernels.compare_all, nan_wins, cost=10 + length * (2 + length / 40))
    if rows and count == length and stored.bytes == 1:
        return step(call, kernels.count_bytes, cost=length * 2)
    width = next((width for width in _REGISTER_WIDTHS if last <= width), 0)
    if not rows or (width and index_bits < 32):
        return step(call, kernels.best, nan_wins, width, cost=length * 0.1 + last * 20)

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
        words, dropped = pack(input)
        if not fits and to_array(dropped).any():
            sort_inexact(words, input)
        elif count == 1 or 2 * last < length:
            array = to_array(words)
            array.partition(last - 1)
            if count > 1:
                array[:, :last].sort()
        else:
            to_array(words).sort()
        return unpack(words, input)

    return run


def pick(call: Call, mode: bool) -> Launch:
    """The mode or the median without NaN, given values and indices that lie in sorted rows."""
    rows, ordered = call.results[0].numel, call.operands[0]
    kernel = (ordering.pick, ordered.dtype.element, mode)
    length = ordered.numel // max(rows, 1)
    return bind(call, kernel, [length], items=rows, nanoseconds=ordered.numel)
