"""Copies of a tensor with one of its views replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import index as as_int
from typing import Any

from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import wrap_dim
from rushlight.core.spec import Spec
from rushlight.core.strides import like
from rushlight.core.tensor import Number, Tensor, alias
from rushlight.engine import backend
from rushlight.engine.dispatch.registry import function, op
from rushlight.engine.graph.nodes import Needs, Rule, relabelled
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.shape.copying import clone, copier, fill_, zero_
from rushlight.engine.ops.shape.diagonals import diagonal
from rushlight.engine.ops.shape.slicing import select, stepped, zeros_for
from rushlight.engine.runtime import tracing

Take = Callable[..., Tensor]


def _replaced_backward(grad: Tensor, needs: Needs, take: Take, *where: int) -> tuple[Any, Any]:
    rest = needs[0] and clone(grad)
    if rest is not None:
        zero_(take(rest, *where))
    return rest, needs[1] and take(grad, *where)


_SELECT, _SLICE, _DIAGONAL = relabelled(
    _replaced_backward,
    "SelectScatterBackward0",
    "SliceScatterBackward0",
    "DiagonalScatterBackward0",
)


def _replaced(name: str, rule: Rule, input: Tensor, src: Tensor, take: Take, *where: int) -> Tensor:
    """`take(input, *where)` is the view."""
    whole = clone(input if input._node is None else alias(input))
    part = take(whole, *where)
    if part._spec.shape != src._spec.shape:
        raise RuntimeError(f"{name}: src is {src._spec}, but the part to replace is {part._spec}")
    copier(part._spec, src._spec)(part, src)
    if input._node is not None or src._node is not None:
        record(whole, rule, (input, src), take, *where)
    return whole


@op
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of `select(dim, index)`."""
    return _replaced("select_scatter", _SELECT, input, src, select, as_int(dim), as_int(index))


def _slice(name: str, spec: Spec, dim: int, part: slice) -> tuple[int, int, int, int]:
    """The arguments of `stepped`."""
    if not spec.ndim:
        raise IndexError(f"{name}: a 0-dim tensor has no slices")
    if part.step <= 0:
        raise RuntimeError(f"{name}: the step must be positive, not {part.step}")
    dim = wrap_dim(name, dim, spec.ndim)
    span = range(spec.shape[dim])[part]
    return dim, span.start, len(span), span.step


def slice_of(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A view of a slice along `dim`."""
    return stepped(input, *_slice("slice", input._spec, dim, slice(start, end, step)))


@op(out=True)
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of a slice along `dim`."""
    where = _slice("slice_scatter", input._spec, dim, slice(start, end, step))
    return _replaced("slice_scatter", _SLICE, input, src, stepped, *where)


@op
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in place of a diagonal."""
    where = as_int(offset), as_int(dim1), as_int(dim2)
    return _replaced("diagonal_scatter", _DIAGONAL, input, src, diagonal, *where)


@op
def as_strided_scatter(
    input: Tensor,
    src: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
) -> Tensor:
    """A copy with `src` in place of what `as_strided` shows of the tensor's storage."""
    if src._spec.shape != tuple(size):
        raise RuntimeError(f"as_strided_scatter: src is {src._spec}, but size is {list(size)}")
    spec, start = input._spec, tracing.offset_of(input)
    room = input._storage.nbytes // spec.dtype.itemsize
    memory = clone(input.as_strided((room,), (1,), 0))
    memory.as_strided(size, stride, start if storage_offset is None else storage_offset).copy_(src)
    return clone(memory.as_strided(spec.shape, spec.strides, start))


def _fill_backward(grad: Tensor, needs: Needs) -> tuple[Any, Tensor]:
    return needs[0] and zeros_for(grad, grad._spec.shape), grad


_FILL_NUMBER, _FILL_TENSOR = relabelled(_fill_backward, "FillBackward0", "FillBackward1")


@planner
def _allocator_like(spec: Spec) -> Launch:
    backend.device_of("fill", [spec])
    return backend.allocator(like(spec))


@function
def fill(input: Tensor, value: Tensor | Number) -> Tensor:
    """A copy with `value` in place of every element."""
    result = _allocator_like(input._spec)()
    if isinstance(value, Tensor):
        return record(fill_(result, alias(value)), _FILL_TENSOR, (input, value))
    fill_(result, value)
    return result if input._node is None else record(result, _FILL_NUMBER, (input,))
