"""Views whose elements may overlap: arbitrary strides, and sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any

from rushlight.core.plans import planner
from rushlight.core.shapes import Shape, wrap_dim
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.dispatch.registry import method, op
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import read_backward, record, view
from rushlight.engine.runtime import tracing


@planner
def _restrided(spec: Spec, shape: Shape, strides: Shape) -> Spec:
    # A tensor that runs backwards must still be able to pass its own strides.
    backwards = min(strides, default=0) < 0 <= min(spec.strides, default=0)
    if len(shape) != len(strides) or backwards or max(map(abs, strides), default=0) >> 60:
        raise RuntimeError(
            f"as_strided: expected a non-negative stride for each size of {list(shape)}, "
            f"but got {list(strides)}"
        )
    return spec.viewed(shape, strides)


def window_in(input: Tensor, size: Any, stride: Any, storage_offset: Any) -> tuple[Spec, int]:
    """The spec and offset of a view that stays inside the tensor's storage."""
    for each in (shape := tuple(size)) + (strides := tuple(stride)):
        if type(each) is not int:
            shape, strides = (*map(index, shape),), (*map(index, strides),)
            break
    spec, itemsize = _restrided(input._spec, shape, strides), input._spec.dtype.itemsize
    tracing.offset_of(input)  # an offset that is given counts from the storage's start
    offset = input._offset if storage_offset is None else index(storage_offset)
    room = input._storage.nbytes // itemsize
    if not 0 <= offset + spec.first < 1 << 60 or (spec.numel and offset + spec.last >= room):
        raise RuntimeError(
            f"as_strided: {spec} with strides {spec.strides} at offset {offset} is out of bounds "
            f"for a storage of {room} elements"
        )
    return spec, offset


@op
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view of the tensor's storage with any shape, strides and offset that stay inside it."""
    spec, offset = window_in(input, size, stride, storage_offset)
    shift = (offset - input._offset) * spec.dtype.itemsize if spec.numel else 0
    return view(input, spec, offset, read_backward, input._spec, spec, shift)


@planner
def _unfolded(spec: Spec, dim: int, size: int, step: int) -> Spec:
    dim = wrap_dim("unfold", dim, spec.ndim)
    length = spec.shape[dim] if spec.ndim else 1
    if not 0 <= size <= length or not 0 < step < 1 << 63:
        raise RuntimeError(
            f"unfold: dimension {dim} of {spec} has no windows of size {size} and step {step}"
        )
    if not spec.ndim:
        return spec.viewed([size], [1])
    shape, strides = [*spec.shape, size], [*spec.strides, spec.strides[dim]]
    shape[dim], strides[dim] = (length - size) // step + 1, strides[dim] * step
    return spec.viewed(shape, strides)


@rule("UnfoldBackward0")
def _unfold_backward(
    grad: Tensor, needs: Needs, shape: Shape, dim: int, size: int, step: int
) -> tuple[Tensor]:
    if not shape:
        return (grad.sum(),)
    whole = backend.empty(grad._spec.fresh(shape=shape)).zero_()
    windows, values = unfold(whole, dim, size, step), alias(grad)
    # Add in parts that don't overlap themselves: whole windows, or one step's length of each.
    axis, length = dim % len(shape), 1
    if size <= step * grad._spec.shape[axis]:
        axis, length = -1, step
    for target, part in zip(windows.split(length, axis), values.split(length, axis), strict=True):
        target.add_(part)
    return (record(whole, _unfold_again, (grad,), dim, size, step),)


@rule("UnfoldBackwardBackward0")
def _unfold_again(grad: Tensor, needs: Needs, *window: int) -> tuple[Tensor]:
    return (unfold(grad, *window),)


@method
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows that slide along a dimension; their elements form a new last one."""
    window = index(dimension), index(size), index(step)
    spec = _unfolded(input._spec, *window)
    return view(input, spec, input._offset, _unfold_backward, input._spec.shape, *window)
