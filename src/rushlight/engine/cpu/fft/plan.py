"""Plans Fourier transforms, a dimension at a time.

A kernel's lanes take a signal each. Signals that are too few or too long for that are read as
matrices, whose columns and then rows are transformed. NumPy takes float64.
"""

from __future__ import annotations

import math
import struct
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rushlight.core import dtypes
from rushlight.core.element_types import F32
from rushlight.core.plans import Launch, charge, no_template, untraced_planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu.fft import by_numpy, kernels
from rushlight.engine.cpu.fft.kernels import COLUMNS, REAL_COLUMNS, ROWS, Side, Sizes
from rushlight.engine.cpu.fft.schedules import (
    Schedule,
    chirps,
    radices,
    roots,
    schedule,
    untangling_factors,
)
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map import plan as maps
from rushlight.engine.language import jit
from rushlight.engine.planning.loops import Dim, innermost, merged
from rushlight.engine.runtime.program import Call

_CACHED = 8192  # the longest signals of which a vector's worth stays in the L2 cache
_LONGEST = 1 << 16  # beyond that, the buffer would be too large
_SHORTEST_SIDE = 8  # of a signal that is read as a matrix
_RUN = 1024  # numbers that are untangled or modulated at a time


class _Walk(NamedTuple):
    """A transform's loops, with strides in floats: the result's, then the source's."""

    outer: list[Dim]
    signals: Dim  # the loop that the lanes take
    steps: Shape  # from one number of a signal to the next


def _parts(spec: Spec) -> int:
    return 1 + spec.dtype.is_complex


def _others(result: Spec, source: Spec, dim: int) -> list[Dim]:
    """The loops over signals."""
    strides = ([step * _parts(each) for step in each.strides] for each in (result, source))
    dims = [*map(Dim, source.shape, zip(*strides, strict=True))]
    return merged(dims[:dim] + dims[dim + 1 :])


def _layout(walk: _Walk, side: int, parts: int) -> tuple[int, int] | None:
    """How the result's or the source's signals lie, and the stride of their rows."""
    step, across = walk.steps[side], walk.signals.strides[side]
    if step == parts:
        return ROWS, across
    if across == parts or walk.signals.size == 1:
        return COLUMNS if parts == 2 else REAL_COLUMNS, step
    return None


def _bound(
    call: Call, plan: Schedule, walk: _Walk, parts: Shape, scale: float, weights: Any = None
) -> Launch | None:
    """None if the source's strides don't suit the kernel."""
    writes, reads = (_layout(walk, side, parts[side]) for side in (0, 1))
    if not writes or not reads:
        return None
    (bits,) = struct.unpack("q", struct.pack("d", scale / plan.gain))
    address = 0 if weights is None else weights.ctypes.data
    sizes = [*Sizes(walk.signals.size, plan.space, len(plan.stages), plan.steps, bits, address)]
    sizes += Side(plan.floats_found, plan.found, writes[1])
    sizes += Side(plan.floats_given, plan.given, reads[1])
    loops = [*(dim.padded(after=1) for dim in walk.outer), walk.signals.blocks(plan.lanes, 1)]
    each = 6 * plan.work + plan.floats_given + plan.floats_found
    return bind(
        call,
        (kernels.transform, reads[0], writes[0], weights is not None),
        sizes,
        loops=loops,
        nanoseconds=each * math.prod(dim.size for dim in loops),
        kept=(plan, weights),
    )


def _by_lanes(call: Call, kind: str, dim: int, length: int, scale: float) -> list[Launch]:
    (result,), (source,) = call.results, call.operands
    parts, outer = (_parts(result), _parts(source)), _others(result, source, dim)
    steps = result.strides[dim] * parts[0], source.strides[dim] * parts[1]
    if steps == parts:  # rows may lie anywhere
        outer.sort(key=lambda each: each.size)
    walk = _Walk(outer, innermost(outer, 2), steps)
    if launch := _bound(call, schedule(kind, length, parts[1] == 1), walk, parts, scale):
        return [launch]
    copy, call = _with_dense_source(call)
    return [copy, *_by_lanes(call, kind, dim, length, scale)]


def _with_dense_source(call: Call) -> tuple[Launch, Call]:
    (source,) = call.operands
    dense = source.fresh(source.dtype, source.shape)
    return maps.copy(Call(call.name, [dense], [source])), call._replace(operands=[dense])


@untraced_planner
def _height(length: int) -> int:
    """Of the squarest matrix that holds a signal. Zero if there is none that the kernel takes."""
    heights = range(math.isqrt(length), max(_SHORTEST_SIDE, length // _LONGEST) - 1, -1)
    height = next((height for height in heights if length % height == 0), 0)
    # Long rows that each need a convolution cost more than one convolution of the whole.
    return height if height and (length <= height * _CACHED or radices(length // height)) else 0


@untraced_planner
def _weights(height: int, width: int, is_inverse: bool) -> Any:
    """The factors between a matrix's two passes, for a vector's worth of frequencies at a time."""
    lanes, columns = jit.host().lanes(F32), np.arange(width) * (-1 if is_inverse else 1)
    coarse = roots(np.outer(np.arange(0, height, lanes), columns), height * width)
    fine = roots(np.outer(columns, np.arange(lanes)), height * width)
    charge(8 * coarse.size * lanes)
    return np.multiply(coarse[..., None], fine, np.empty((*coarse.shape, lanes), np.complex64))


def _as_matrices(call: Call, kind: str, length: int, reads_real: bool, scale: float) -> list[Any]:
    """A complex transform of dense rows, whatever dtypes the call gives them."""
    (result,), (source,) = call.results, call.operands
    rows, height = source.numel // source.shape[-1], _height(length)
    width, parts = length // height, 2 - reads_real
    between = source.fresh(dtypes.complex64, (rows, length))

    outer = [Dim(rows, (2 * length, parts * length))]
    down = _Walk(outer, Dim(width, (2 * height, parts)), (2, parts * width))
    plan = schedule(kind, height, reads_real)
    first = _bound(Call(call.name, [between], [source]), plan, down, (2, parts), 1)

    along = _Walk([Dim(rows, (2 * length,) * 2)], Dim(height, (2, 2)), (2 * height,) * 2)
    plan, weights = schedule(kind, width, False), _weights(height, width, kind == "ifft")
    return [
        first,
        _bound(Call(call.name, [result], [between]), plan, along, (2, 2), scale, weights),
    ]


@untraced_planner
def _untangling_table(length: int, is_inverse: bool) -> Any:
    count = length // 4 + 1 + jit.host().lanes(F32)
    charge(8 * count)
    return untangling_factors(count, length, is_inverse).astype(np.complex64)


def _untangling(name: str, result: Spec, source: Spec, length: int, is_inverse: bool) -> Launch:
    factors = _untangling_table(length, is_inverse)
    rows = Dim(source.numel // source.shape[-1], (2 * result.shape[-1], 2 * source.shape[-1], 0))
    return bind(
        Call(name, [result], [source]),
        (kernels.untangle, is_inverse),
        kernels.Untangling(length // 2, _RUN, factors.ctypes.data),
        loops=[rows, Dim(max(length // 4 // _RUN, 1), (0, 0, _RUN))],
        nanoseconds=0.5 * source.numel,
        kept=factors,
    )


def _modulation(call: Call, how: int, factors: Any, rows: int, last_real: int = 0) -> Launch:
    """The call's rows are dense. Reals are taken in pairs, unless `how` names them."""
    floats = [each.shape[-1] * _parts(each) for each in (*call.results, *call.operands)]
    made = floats[0] // (1 if how == kernels.TO_REALS else 2)
    return bind(
        call,
        (kernels.modulate, how),
        kernels.Modulation(len(factors), made, _RUN, factors.ctypes.data, last_real),
        loops=[Dim(rows, (*floats, 0)), Dim(-(-made // _RUN), (0, 0, _RUN))],
        nanoseconds=0.3 * rows * made,
        kept=factors,
    )


@untraced_planner
def _chirp_tables(kind: str, length: int, scale: float) -> list[Any]:
    """What a signal is multiplied by, then its spectrum, and then the convolution's result."""
    given, found = (length // 2 + 1 if kind == each else length for each in ("irfft", "rfft"))
    chirp, response = chirps(length, given, found)
    if kind[0] == "i":
        chirp, response = chirp.conj(), np.roll(response[::-1], 1).conj()
    tables = [x.astype(np.complex64) for x in (chirp[:given], response, chirp[:found] * scale)]
    if kind == "irfft":  # each frequency stands for its mirror image too
        tables[0][1:] *= 2
    charge(sum(table.nbytes for table in tables))
    return tables


def _by_convolution(
    call: Call, kind: str, length: int, reads_real: bool, scale: float
) -> list[Any]:
    """Bluestein's method, on dense rows. For `rfft` and `irfft`, the length is odd."""
    (result,), (source,), name = call.results, call.operands, call.name
    rows, (before, response, after) = (
        math.prod(source.shape[:-1]),
        _chirp_tables(kind, length, scale),
    )
    padded = source.fresh(dtypes.complex64, (rows, len(response)))
    within, reads, writes = Call(name, [padded], [padded]), kernels.PLAIN, kernels.PLAIN
    if reads_real:
        reads, writes = kernels.FROM_REALS, kernels.TO_SPECTRUM
    elif kind == "irfft":
        reads, writes = kernels.FROM_SPECTRUM, kernels.TO_REALS
    last_real = 0 if length % 2 else length // 2
    return [
        _modulation(Call(name, [padded], [source]), reads, before, rows),
        *_as_matrices(within, "fft", len(response), False, 1),
        _modulation(within, kernels.PLAIN, response, rows),
        *_as_matrices(within, "ifft", len(response), False, 1),
        _modulation(Call(name, [result], [padded]), writes, after, rows, last_real),
    ]


def _of_dense_rows(call: Call, kind: str, length: int, scale: float) -> list[Launch]:
    (result,), (source,), name = call.results, call.operands, call.name
    count = _complex_length(kind, length)
    passes = _as_matrices if _height(count) else _by_convolution
    if kind in ("fft", "ifft"):
        return passes(call, kind, count, not source.dtype.is_complex, scale)
    if count == length and (kind == "irfft" or not _height(count)):
        return _by_convolution(call, kind, length, kind == "rfft", scale)
    whole = source.fresh(dtypes.complex64, (*source.shape[:-1], count))
    if kind == "irfft":
        steps = passes(Call(name, [result], [whole]), "ifft", count, False, scale)
        return [_untangling(name, whole, source, length, True), *steps]
    if count < length:
        steps = passes(Call(name, [whole], [source]), "fft", count, False, scale / 2)
        return [*steps, _untangling(name, result, whole, length, False)]
    steps = _as_matrices(Call(name, [whole], [source]), "fft", count, True, scale)
    return [*steps, _copy_of(name, whole.viewed(result.shape, whole.strides))]


def _complex_length(kind: str, length: int) -> int:
    """A real signal of an even length is read as complex numbers."""
    return length // 2 if "r" in kind and length % 2 == 0 else length


def _copy_of(name: str, view: Spec) -> Launch:
    """Makes a dense tensor from that view of its operand."""
    copy = maps.copier(name, view.fresh(view.dtype, view.shape), view)
    return lambda tensor: copy(tensor, 0)


def _swapped(spec: Spec, dim: int) -> Spec:
    order = [*range(spec.ndim)]
    order[dim], order[-1] = order[-1], dim
    return spec.viewed(*(tuple(each[at] for at in order) for each in (spec.shape, spec.strides)))


def _one_by_one(call: Call, kind: str, dim: int, length: int, scale: float) -> list[Launch]:
    """Signals that are not dense rows are copied to such rows."""
    (result,), (source,) = (
        map(partial(_swapped, dim=dim), x) for x in (call.results, call.operands)
    )
    made, given = (each.fresh(each.dtype, each.shape) for each in (result, source))
    is_last = dim == source.ndim - 1
    before = [] if is_last and source.contiguous else [_copy_of(call.name, source)]
    after = [] if is_last else [_copy_of(call.name, _swapped(made, dim))]
    rows = Call(call.name, [made], [given] if before else call.operands)
    return before + _of_dense_rows(rows, kind, length, scale) + after


def _suits_lanes(source: Spec, kind: str, dim: int, length: int) -> bool:
    count = _complex_length(kind, length)
    if count < _SHORTEST_SIDE**2 or length > _LONGEST:
        return length <= _LONGEST
    filled = source.numel // source.shape[dim] / jit.host().lanes(F32)
    splits = _height(count) and not (kind == "irfft" and length % 2)
    if not splits and radices(count):  # alone it would be a convolution, which idle lanes beat
        return count <= _RUN or filled > 1 / 8
    return filled > 1 / 2 and (count <= _CACHED or dim < source.ndim - 1)


def _one_pass(call: Call, kind: str, dim: int, length: int, norm: str) -> list[Launch]:
    if length == 1:
        return [by_numpy.transform(call, kind, (dim,), (length,), norm)]
    is_scaled = norm == ("backward" if kind[0] == "i" else "forward")
    scale = length**-0.5 if norm == "ortho" else 1 / length if is_scaled else 1
    method = _by_lanes if _suits_lanes(call.operands[0], kind, dim, length) else _one_by_one
    return method(call, kind, dim, length, scale)


def transform(call: Call, kind: str, dims: Shape, sizes: Shape, norm: str) -> Launch:
    """The last of `dims` is the one that `rfft` halves and `irfft` restores."""
    (result,), (spec,) = call.results, call.operands
    if spec.dtype.element is not F32 or not spec.numel:
        return by_numpy.transform(call, kind, dims, sizes, norm)
    no_template()
    steps: list[Launch] = []
    for dim, size in [*zip(dims, sizes, strict=True)][:: 1 if kind == "irfft" else -1]:
        own = kind if dim == dims[-1] else kind.replace("r", "")
        shape = (*spec.shape[:dim], result.shape[dim], *spec.shape[dim + 1 :])
        found = spec.fresh(dtypes.float32 if own == "irfft" else dtypes.complex64, shape)
        steps += _one_pass(Call(call.name, [found], [spec]), own, dim, size, norm)
        spec = found

    def run(tensor: Tensor) -> Tensor:
        for step in steps:
            tensor = step(tensor)
        return tensor

    return run if len(steps) > 1 else steps[0]
