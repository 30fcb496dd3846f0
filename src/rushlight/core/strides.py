"""Which strides a result gets. Programs see them through `view` and `stride`."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core import devices
from rushlight.core.dtypes import dtype
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec, dense_strides

_CHANNELS_LAST = {devices.channels_last: (0, 2, 3, 1), devices.channels_last_3d: (0, 2, 3, 4, 1)}


def _check_format(given: object) -> None:
    if not isinstance(given, devices.memory_format):
        raise TypeError(f"memory_format must be one such as torch.channels_last, not {given!r}")


def order_of(memory_format: devices.memory_format, ndim: int) -> Sequence[int]:
    if memory_format is devices.contiguous_format:
        return range(ndim)
    _check_format(memory_format)
    if memory_format not in _CHANNELS_LAST:
        raise RuntimeError(f"memory_format={memory_format!r} does not name an order of dimensions")
    order = _CHANNELS_LAST[memory_format]
    if len(order) != ndim:
        raise RuntimeError(f"{memory_format} needs a tensor of rank {len(order)}, not {ndim}")
    return order


def has_format(spec: Spec, memory_format: devices.memory_format) -> bool:
    _check_format(memory_format)
    order = _CHANNELS_LAST.get(memory_format)
    return spec.contiguous if order is None else len(order) == spec.ndim and spec.follows(order)


def looks_channels_last(spec: Spec, rank: int) -> bool:
    """Whether a batch's strides, gaps or not, put its channels innermost, beyond doubt."""
    if spec.ndim != rank + 2 or not spec.numel or not spec.strides[1]:
        return False
    least = spec.strides[1]
    for dim in (1, *range(rank + 1, 1, -1), 0):
        if spec.strides[dim] < least or (dim == 0 and least == spec.strides[1]):
            return False
        least = spec.strides[dim] * spec.shape[dim]
    return True


def suggested_order(spec: Spec) -> Sequence[int]:
    """The order in memory that a result inherits: channels last, or else a range."""
    is_last = spec.ndim in (4, 5) and looks_channels_last(spec, spec.ndim - 2)
    return (0, *range(2, spec.ndim), 1) if is_last else range(spec.ndim)


def agreed_order(shape: Shape, operands: Sequence[Shape]) -> list[int]:
    """Dimensions outermost first. The first operand that tells two dimensions apart decides."""

    def is_outside(a: int, b: int) -> bool | None:
        for strides in operands:
            if strides[a] and strides[b]:
                if abs(strides[a]) != abs(strides[b]):
                    return abs(strides[a]) > abs(strides[b])
                if shape[a] > shape[b]:
                    return True
        return None

    inward = list(reversed(range(len(shape))))
    for start in range(1, len(shape)):
        moving = start
        for place in reversed(range(start)):
            verdict = is_outside(inward[place], inward[moving])
            if verdict:
                inward[place], inward[moving] = inward[moving], inward[place]
                moving = place
            elif verdict is not None:
                break
    return inward[::-1]


def pointwise_strides(shape: Shape, operands: Sequence[Spec | type]) -> Shape:
    """A pointwise result keeps its operands' order of dimensions in memory."""
    specs = [operand for operand in operands if isinstance(operand, Spec)]
    if len(specs) == len(operands) and all(spec.shape == shape for spec in specs):
        if all(spec.contiguous for spec in specs):
            return dense_strides(shape)
        if all(has_format(spec, devices.channels_last) for spec in specs):
            return dense_strides(shape, _CHANNELS_LAST[devices.channels_last])
        if all(spec.is_dense and spec.strides == specs[0].strides for spec in specs):
            return specs[0].strides
    return dense_strides(shape, agreed_order(shape, [spec.strides_for(shape) for spec in specs]))


def like(
    spec: Spec,
    dtype: dtype | None = None,
    device: devices.device | None = None,
    memory_format: devices.memory_format | None = None,
) -> Spec:
    """The spec of a copy, as `clone`, `to` and the `_like` factories make it."""
    if memory_format not in (None, devices.preserve_format):
        strides = dense_strides(spec.shape, order_of(memory_format, spec.ndim))
    elif spec.is_dense:
        strides = spec.strides
    else:
        strides = dense_strides(spec.shape, agreed_order(spec.shape, [spec.strides]))
    return Spec(dtype or spec.dtype, spec.shape, strides, device or spec.device)


def reshaped_strides(spec: Spec, shape: Shape) -> Shape | None:
    """The strides that show the same elements in `shape`, or None if that takes a copy."""
    if not spec.numel or not spec.ndim:
        return spec.strides if shape == spec.shape else dense_strides(shape)
    strides = [0] * len(shape)
    unplaced = len(shape)
    step, run = spec.strides[-1], 1  # a run is adjacent dimensions that one stride walks
    for dim in reversed(range(spec.ndim)):
        run *= spec.shape[dim]
        if dim and (spec.shape[dim - 1] == 1 or spec.strides[dim - 1] == run * step):
            continue
        covered = 1
        while unplaced and (covered < run or shape[unplaced - 1] == 1):
            unplaced -= 1
            strides[unplaced] = covered * step
            covered *= shape[unplaced]
        if covered != run:
            return None
        step, run = spec.strides[dim - 1], 1
    return tuple(strides)
