"""Plans pointwise formulas and copies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.backends import Call, empty
from rushlight.backends.arrays import from_array, quietly, to_array
from rushlight.backends.cpu.launch import bind
from rushlight.backends.loops import Dim, by_stride, dims_of, grid, innermost, merged
from rushlight.compiler.types import F32, F64, I64, UNSIGNED, Type
from rushlight.core import dtypes
from rushlight.core.dtypes import dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.kernels import pairs
from rushlight.kernels.cpu import map as kernels
from rushlight.kernels.cpu.map import CONSTANT, CONTIGUOUS, STRIDED, Access, as_tuple
from rushlight.kernels.reductions import unchanged
from rushlight.lazy import np

_TILE_ELEMENTS = 4096
_STREAMED_BYTES = 30 << 20
_TRANSPOSING_COLUMNS = 64
_NANOSECONDS_PER_BYTE = 0.012


def stored_as(operand: Any) -> Type | type:
    if isinstance(operand, Spec):
        return operand.dtype.element
    return float if operand is float else int


def step_of(stride: int, size: int) -> str:
    return CONSTANT if stride == 0 else CONTIGUOUS if stride == 1 or size == 1 else STRIDED


def _tiled(
    call: Call, formula: Any, dims: list[Dim], types: Sequence[tuple[Any, Type]], cost: float = 1
) -> Launch:
    elements = math.prod(dim.size for dim in dims)
    loops = merged(by_stride(dims))
    columns = innermost(loops, len(types))
    width = _TILE_ELEMENTS
    for at, stride in enumerate(columns.strides):
        # An operand that lies the other way is read in square tiles, which stay in the cache.
        crossing = [dim for dim in loops if 0 < abs(dim.strides[at]) < abs(stride)]
        if crossing:
            loops.remove(nearest := min(crossing, key=lambda dim: abs(dim.strides[at])))
            loops.append(nearest)
            width = _TRANSPOSING_COLUMNS
            break
    rows = innermost(loops, len(types))
    width = max(min(width, columns.size), 1)
    height = _TILE_ELEMENTS // width
    tiles = [dim.padded(after=2) for dim in loops]
    tiles += [rows.blocks(height, 0, 1), columns.blocks(width, 1, 0)]
    accesses = tuple(
        Access(*pair, CONTIGUOUS if columns.size == 1 else step_of(stride, columns.size))
        for pair, stride in zip(types, columns.strides, strict=True)
    )
    moved = sum(access.computed.bytes * (4 if access.step == STRIDED else 1) for access in accesses)
    count = len(call.results)
    accesses = tuple(
        access._replace(step=kernels.REVERSED) if stride == -1 and at >= count else access
        for at, (access, stride) in enumerate(zip(accesses, columns.strides, strict=True))
    )
    if not call.in_place and call.results[0].nbytes >= _STREAMED_BYTES:
        aligned = all(dim.strides[0] % 64 == 0 for dim in (*loops, rows))
        if aligned and columns.strides[0] == 1:
            accesses = (accesses[0]._replace(step=kernels.STREAMED), *accesses[1:])
    return bind(
        call,
        (kernels.apply, formula, accesses[:count], accesses[count:], cost >= 3 and width >= 256),
        [columns.size, rows.size, width, height, *columns.strides, *rows.strides, *grid(tiles)],
        items=math.prod(dim.size for dim in tiles),
        nanoseconds=elements * (moved * _NANOSECONDS_PER_BYTE * cost + 1 / width),
        elementwise=True,
    )


def is_complex(operand: Any) -> bool:
    return operand.dtype.is_complex if isinstance(operand, Spec) else operand is complex


def elementwise(
    call: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float = 1
) -> Launch:
    """`formula` of the operands, each converted to its dtype in `computed`.

    The results have one shape, to which the operands broadcast. `cost` is the formula's time
    relative to an addition's.
    """
    everything = (*call.results, *call.operands)
    if any(map(is_complex, everything)) or any(each.is_complex for each in computed):
        return _as_words(call, formula, computed, cost) or _through_arrays(call, formula, computed)
    converted = [*(result.dtype for result in call.results), *computed]
    types = [(stored_as(each), to.element) for each, to in zip(everything, converted, strict=True)]
    return _tiled(call, formula, dims_of(call.results[0].shape, everything), types, cost)


def _as_words(
    call: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float
) -> Launch | None:
    """The kernel of a paired formula, if all that is complex is a complex64 tensor."""
    everything = (*call.results, *call.operands)
    found = {getattr(each, "dtype", None) for each in everything if is_complex(each)}
    single = {*computed} <= {dtypes.complex64, dtypes.float32}
    if formula not in pairs.PAIRED or found != {dtypes.complex64} or not single:
        return None
    word = UNSIGNED[8]
    types = [(word, word) if is_complex(each) else (stored_as(each), F32) for each in everything]
    wrapped = pairs.on_words(formula, computed[0].is_complex, is_complex(call.results[0]))
    return _tiled(call, wrapped, dims_of(call.results[0].shape, everything), types, cost)


def copy(call: Call) -> Launch:
    """The one operand, a tensor or a number, broadcast and converted into the one result."""
    (result,), (source,) = call.results, call.operands
    if not isinstance(source, Spec) or source.dtype is not result.dtype:
        return elementwise(call, unchanged, [result.dtype])
    dims = dims_of(result.shape, (result, source))
    if result.dtype.itemsize == 16:  # as two words
        dims = [*(Dim(size, (2 * a, 2 * b)) for size, (a, b) in dims), Dim(2, (1, 1))]
    word = UNSIGNED[min(result.dtype.itemsize, 8)]
    return _tiled(call, unchanged, dims, [(word, word)] * 2)


def item(call: Call) -> Launch:
    """The one element of a real tensor, as a Python number."""
    number = F64 if call.results[0] is float else I64
    return bind(call, (kernels.read_one, call.operands[0].dtype.element, number))


@planner
def _copier(target: Spec, source: Spec) -> Launch:
    return copy(Call("copy", [target], [source], in_place=True))


def _convert(values: Any, to: dtype) -> Any:
    values = np.asarray(values)
    if values.dtype.kind == "c" and to.kind not in "bc":
        values = values.real
    return values.astype(dtypes.to_numpy(dtypes.widened(to)), copy=False)


def array_of(operand: Any, to: dtype) -> Any:
    """A tensor's or a number's values as an array in which NumPy can compute."""
    if isinstance(operand, Tensor):
        if operand._spec.dtype is dtypes.bfloat16:
            wide = empty(operand._spec.fresh(dtypes.float32))
            operand = _copier(wide._spec, operand._spec)(wide, operand)
        operand = to_array(operand)
    return _convert(operand, to)


def deliver(call: Call, arguments: Sequence[Any], values: Sequence[Any]) -> Any:
    """What a launch returns, given the arrays that it computed."""
    targets = arguments[: len(call.results)] if call.in_place else [*map(empty, call.results)]
    for target, array in zip(targets, values, strict=True):
        source = from_array(_convert(array, target._spec.dtype))
        _copier(target._spec, source._spec)(target, source)
    return targets[0] if call.in_place or len(targets) == 1 else tuple(targets)


def _through_arrays(call: Call, formula: Callable[..., Any], computed: Sequence[dtype]) -> Launch:
    def run(*arguments: Any) -> Any:
        operands = arguments[len(arguments) - len(computed) :]
        return deliver(call, arguments, as_tuple(formula(*map(array_of, operands, computed))))

    return lambda *arguments: quietly(run, *arguments)
