"""Copies whose elements are flipped, rolled or repeated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Dims, Shape, as_shape, wrap_dims
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.strides import like, suggested_order
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.backend.arrays import repeated_positions, to_array
from rushlight.engine.dispatch.registry import method, op
from rushlight.engine.graph.nodes import Needs, Rule, relabelled, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.shape.views import existing_dim, planned, reshape


def _relaid(copy: Launch, source: Spec, shift: int, result: Spec) -> Launch:
    """Runs `copy` on a window of a tensor, and reads the new memory as `result`."""

    def launch(tensor: Tensor) -> Tensor:
        copied: Tensor = copy(make(source, tensor._storage, tensor._offset + shift))
        copied._spec = result
        return copied

    return launch


@planner
def _flipper(name: str, spec: Spec, *dims: int, swapped: Shape = ()) -> Launch:
    """The copy's two `swapped` dimensions change places afterwards."""
    strides, shift = list(spec.strides), 0
    for dim in wrap_dims(name, dims, spec.ndim):
        if spec.numel and spec.ndim:
            shift += (spec.shape[dim] - 1) * strides[dim]
            strides[dim] = -strides[dim]
    source, result = spec.viewed(spec.shape, strides), like(spec)
    copy = backend.plan("flip.copy", Call(name, [result], [source]))
    order = [sum(swapped) - dim if dim in swapped else dim for dim in range(spec.ndim)]
    return _relaid(copy, source, shift, result.permuted(order))


@rule("FlipBackward0")
def _flip_backward(grad: Tensor, needs: Needs, dims: Shape) -> tuple[Tensor]:
    return (flip(grad, dims),)


@op(direct=True)
def flip(input: Tensor, *given: Any, dims: Any = None) -> Tensor:
    """A copy in reverse order along the given dimensions."""
    given = given if dims is None else (*given, dims)
    if not given:
        raise TypeError("flip: expected the dimensions to flip")
    result: Tensor = planned(_flipper, "flip", input._spec, given)(input)
    if input._node is not None:
        record(result, _flip_backward, (input,), as_shape("flip", given))
    return result


@op
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    if input._spec.ndim < 2:
        raise RuntimeError(f"fliplr: expected at least 2 dimensions, but got {input._spec}")
    return flip(input, 1)


@op
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    if not input._spec.ndim:
        raise RuntimeError(f"flipud: expected at least 1 dimension, but got {input._spec}")
    return flip(input, 0)


@rule("Rot90Backward0")
def _rot90_backward(grad: Tensor, needs: Needs, k: int, dims: Shape) -> tuple[Tensor]:
    return (grad.rot90(-k, dims),)


@planner
def _turner(spec: Spec, k: int, *dims: int) -> Launch:
    if len(dims) != 2 or spec.ndim < 2:
        raise RuntimeError(f"rot90: can't turn {spec} in the dimensions {list(dims)}")
    a, b = wrap_dims("rot90", dims, spec.ndim)
    if not k:
        return backend.plan("map.copy", Call("rot90", [spec.fresh()], [spec]))
    return _flipper("rot90", spec, *((b,), (a, b), (a,))[k - 1], swapped=(a, b) if k % 2 else ())


@op
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first dimension towards the second."""
    k, dims = index(k) % 4, tuple(map(index, dims))
    result: Tensor = _turner(input._spec, k, *dims)(input)
    return result if input._node is None else record(result, _rot90_backward, (input,), k, dims)


def _rejoined(spec: Spec, dim: int, cut: int) -> Launch:
    """A contiguous tensor's part from `cut` on, followed by the part before it."""
    rows, step = math.prod(spec.shape[:dim]), spec.strides[dim]
    width, shift = spec.numel // rows, cut * step
    head, tail = (spec.viewed((rows, size), (width, 1)) for size in (shift, width - shift))
    join = backend.plan("join.pieces", Call("roll", [spec], [tail, head]), rows, [width] * 2)

    def launch(tensor: Tensor) -> Tensor:
        storage, offset = tensor._storage, tensor._offset
        return join(make(tail, storage, offset + shift), make(head, storage, offset))

    return launch


@planner
def _roller(spec: Spec, shifts: Shape, dims: Shape) -> Launch:
    if not shifts or len(shifts) != len(dims):
        raise RuntimeError(f"roll: the shifts {list(shifts)} don't match the dims {list(dims)}")
    turns = [0] * spec.ndim
    for shift, dim in zip(shifts, dims, strict=True):
        if spec.numel:
            turns[existing_dim("roll", dim, spec)] += shift
    result = spec.viewed(spec.shape, dense_strides(spec.shape, suggested_order(spec)))
    parts = []  # for each dimension, the size, source and destination of its one or two runs
    for size, turn in zip(spec.shape, turns, strict=True):
        turn %= size or 1
        parts.append([(size - turn, 0, turn), *[(turn, size - turn, 0)] * bool(turn)])
    turned = [dim for dim, runs in enumerate(parts) if len(runs) > 1]
    joins = spec.contiguous and result is spec and backend.offers(spec.device, "join.pieces")
    if joins and len(turned) == 1:
        return _rejoined(spec, turned[0], parts[turned[0]][0][0])
    moves = []
    for block in product(*parts):
        shape = [size for size, _, _ in block]
        source, target = spec.viewed(shape, spec.strides), spec.viewed(shape, result.strides)
        start = sum(part[1] * stride for part, stride in zip(block, spec.strides, strict=True))
        place = sum(part[2] * stride for part, stride in zip(block, result.strides, strict=True))
        copy = backend.plan("map.copy", Call("roll", [target], [source], in_place=True))
        moves.append((source, target, place, start, copy))
    allocate = backend.allocator(result)

    def launch(tensor: Tensor) -> Tensor:
        rolled: Tensor = allocate()
        window, offset = alias(tensor), tensor._offset
        for window._spec, rolled._spec, rolled._offset, start, copy in moves:
            window._offset = offset + start
            copy(rolled, window)
        rolled._spec, rolled._offset = result, 0
        return rolled

    return launch


@planner
def _flat_roller(spec: Spec, shifts: Shape) -> Launch:
    flat, result = spec.fresh(shape=[spec.numel]), spec.fresh()
    roll_flat = _relaid(_roller(flat, shifts, (0,)), flat, 0, result)
    if spec.contiguous:
        return roll_flat
    pack = backend.plan("map.copy", Call("roll", [result], [spec]))
    return lambda tensor: roll_flat(pack(tensor))


@rule("RollBackward0")
def _roll_backward(grad: Tensor, needs: Needs, shifts: Shape, dims: Shape) -> tuple[Tensor]:
    return (grad.roll([-shift for shift in shifts], dims),)


@op
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """A copy shifted in a circle along the given dimensions, or as if it were flat."""
    shifts = (shifts,) if type(shifts) is int else as_shape("roll", [shifts])
    dims = (dims,) if type(dims) is int else () if dims is None else as_shape("roll", [dims])
    spec = input._spec
    result: Tensor = (_roller(spec, shifts, dims) if dims else _flat_roller(spec, shifts))(input)
    return result if input._node is None else record(result, _roll_backward, (input,), shifts, dims)


def _repetition(
    name: str, spec: Spec, shape: Sequence[int], loops: Sequence[tuple[int, int | None]]
) -> tuple[Launch, Shape, Shape]:
    """`loops` are the result's sizes in detail, each with its source's stride or None if it repeats.

    Returns the launch, and the shape and the dimensions that the gradient is summed in.
    """
    loops = [loop for loop in loops if loop[0] != 1]
    source = spec.viewed([size for size, _ in loops], [stride or 0 for _, stride in loops])
    repeated = tuple(dim for dim, (_, stride) in enumerate(loops) if stride is None)
    copy = backend.plan("map.copy", Call(name, [source.fresh()], [source]))
    return _relaid(copy, source, 0, spec.fresh(shape=shape)), source.shape, repeated


def _repeat_backward(
    grad: Tensor, needs: Needs, shape: Shape, detail: Shape, repeated: Shape
) -> tuple[Tensor]:
    return (reshape(reshape(grad, detail).sum(repeated) if repeated else grad, shape),)


_REPEAT, _INTERLEAVE = relabelled(_repeat_backward, "RepeatBackward0", "ViewBackward0")


def _repeated(input: Tensor, plan: tuple[Launch, Shape, Shape], rule: Rule) -> Tensor:
    result: Tensor = plan[0](input)
    if input._node is not None:
        record(result, rule, (input,), input._spec.shape, *plan[1:])
    return result


@planner
def _tiler(name: str, spec: Spec, *repeats: int) -> tuple[Launch, Shape, Shape]:
    if name == "tile":
        repeats = (1,) * (spec.ndim - len(repeats)) + repeats
    if len(repeats) < spec.ndim or min(repeats, default=0) < 0:
        raise RuntimeError(
            f"{name}: expected a non-negative count for each dimension of {spec}, "
            f"but got {list(repeats)}"
        )
    added = len(repeats) - spec.ndim
    dims = list(zip(repeats, (1,) * added + spec.shape, (0,) * added + spec.strides, strict=True))
    loops = [loop for count, size, stride in dims for loop in ((count, None), (size, stride))]
    return _repetition(name, spec, [count * size for count, size, _ in dims], loops)


@method(direct=True)
def repeat(input: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    """So many copies of the whole tensor along each dimension, new leading ones included."""
    counts = counts if repeats is None else (*counts, repeats)
    return _repeated(input, planned(_tiler, "repeat", input._spec, counts), _REPEAT)


@op(direct=True)
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """As `repeat`, but leading dimensions may go without a count."""
    counts = counts if dims is None else (*counts, dims)
    return _repeated(input, planned(_tiler, "tile", input._spec, counts), _REPEAT)


@planner
def _interleaver(spec: Spec, count: int, dim: int | None) -> tuple[Launch, Shape, Shape]:
    if count < 0:
        raise RuntimeError(f"repeat_interleave: can't repeat {count} times")
    loops: list[tuple[int, int | None]] = list(zip(spec.shape, spec.strides, strict=True))
    if dim is None:
        return _repetition("repeat_interleave", spec, [spec.numel * count], [*loops, (count, None)])
    dim = existing_dim("repeat_interleave", dim, spec)
    loops.insert(dim + 1, (count, None))
    shape = [size * count if at == dim else size for at, size in enumerate(spec.shape)]
    return _repetition("repeat_interleave", spec, shape, loops)


def _sources(repeats: Tensor) -> Tensor:
    """Each position of a vector, as often as the vector says."""
    spec = repeats._spec
    if spec.dtype not in (dtypes.int32, dtypes.int64) or spec.ndim != 1:
        raise RuntimeError(f"repeat_interleave: expected an int32 or int64 vector, not {spec}")
    counts = to_array(repeats).copy()
    if spec.numel:  # `argmin` and `argmax` start several times sooner than `min` and `sum`
        least, most = int(counts[counts.argmin()]), int(counts[counts.argmax()])
        if least < 0:
            raise RuntimeError(f"repeat_interleave: can't repeat {least} times")
        limit = (1 << 47) // spec.dtype.itemsize
        if most * spec.numel >= limit and (total := float(counts.sum(dtype=float))) >= limit:
            raise RuntimeError(f"repeat_interleave: not enough memory for {total:.0f} elements")
    try:
        return repeated_positions(counts)
    except MemoryError as error:
        raise RuntimeError(f"repeat_interleave: {error}") from None


def _checked_size(result: Tensor, dim: int | None, output_size: int | None) -> Tensor:
    if output_size is not None and output_size != result._spec.shape[dim or 0]:
        raise RuntimeError(
            f"repeat_interleave: output_size is {output_size}, but the result is {result._spec}"
        )
    return result


@op
def repeat_interleave(
    input: Any = None,
    repeats: Any = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice, or each element, several times in a row. Counts alone repeat their positions."""
    if input is None or repeats is None:
        return _checked_size(_sources(repeats if input is None else input), 0, output_size)
    if isinstance(repeats, Tensor):
        spec = repeats._spec
        if spec.numel != 1 or spec.ndim > 1 or spec.dtype not in (dtypes.int32, dtypes.int64):
            source = reshape(input, -1) if dim is None else input
            at = existing_dim("repeat_interleave", dim or 0, source._spec)
            if spec.shape != (source._spec.shape[at],):
                raise RuntimeError(
                    f"repeat_interleave: expected a count for each slice of {source._spec} along "
                    f"dimension {at}, but got {spec}"
                )
            positions = _sources(repeats)
            return _checked_size(source.index_select(at, positions), at, output_size)
    dim = None if dim is None else index(dim)
    result = _repeated(input, _interleaver(input._spec, index(repeats), dim), _INTERLEAVE)
    return result if output_size is None else _checked_size(result, dim, output_size)
