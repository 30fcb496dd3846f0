"""Reading through an index tensor: along a dimension, by whole slices, or by flat position."""

from __future__ import annotations

from operator import index as as_int
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import wrap_dim
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import op
from rushlight.engine.graph.nodes import Rule
from rushlight.engine.graph.recording import is_recorded, record
from rushlight.engine.ops.indexing.selection import (
    Selection,
    check_index,
    read,
    read_into,
    read_rule,
    reader,
)
from rushlight.engine.ops.shape.views import reshape

_gather_backward = read_rule("GatherBackward0")
_index_select_backward = read_rule("IndexSelectBackward0")
_take_backward = read_rule("TakeBackward0")


def by_element(name: str, table: Spec, dim: int, index: Spec) -> Selection:
    """Each element of the index replaces its own position's coordinate in `dim`."""
    dim = wrap_dim(name, dim, table.ndim)
    axes: tuple[int | None, ...] = (None,) * index.ndim
    if index.numel:
        check_index(name, index)
        if (index.ndim or 1) != (table.ndim or 1):
            raise RuntimeError(f"{name}: the index, {index}, needs as many dimensions as {table}")
        axes = tuple(None if axis == dim else axis for axis in range(index.ndim))
        if any(axis is not None and index.shape[axis] > table.shape[axis] for axis in axes):
            raise RuntimeError(
                f"{name}: the index, {index}, is larger than {table} outside dimension {dim}"
            )
    return Selection(name, table.shape, index.shape, axes, (dim,), error=RuntimeError)


def by_slice(name: str, table: Spec, dim: int, index: Spec, wraps: bool = False) -> Selection:
    """Each element of a vector picks a whole slice across `dim`."""
    dim = wrap_dim(name, dim, table.ndim)
    if index.ndim > 1:
        raise IndexError(f"{name}: the index must have at most one dimension, but is {index}")
    check_index(name, index)
    if not table.ndim:
        return Selection(name, (), index.shape, (None,) * index.ndim, (0,), wraps=wraps)
    shape = (*table.shape[:dim], index.numel, *table.shape[dim + 1 :])
    axes = tuple(None if axis == dim else axis for axis in range(table.ndim))
    return Selection(name, table.shape, shape, axes, (dim,), table.ndim - dim - 1, wraps)


def by_position(name: str, table: Spec, index: Spec) -> Selection:
    """Each element of the index is a position in the flattened table."""
    check_index(name, index, [dtypes.int64])
    axes = (None,) * index.ndim
    return Selection(name, table.shape, index.shape, axes, (0,), wraps=True, flat=True)


def _read(
    plan: tuple[Selection, Launch], rule: Rule, input: Tensor, index: Tensor, out: Any
) -> Tensor:
    if out is not None:
        return read_into(out, input, plan[0], index)
    result: Tensor = plan[1](input, index)
    return result if input._node is None else record(result, rule, (input,), plan[0], index)


@planner
def _gather_plan(table: Spec, dim: int, index: Spec) -> tuple[Selection, Launch]:
    selection = by_element("gather", table, dim, index)
    return selection, reader(selection, table, index)


@op
def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """For each element of `index`, the input's at its position, with it as coordinate `dim`."""
    if sparse_grad:
        raise NotImplementedError("gather: sparse_grad=True is not supported")
    return _read(
        _gather_plan(input._spec, as_int(dim), index._spec), _gather_backward, input, index, out
    )


@planner
def _index_select_plan(table: Spec, dim: int, index: Spec) -> tuple[Selection, Launch]:
    selection = by_slice("index_select", table, dim, index)
    if selection.dims == (1,):
        selection = selection._replace(error=RuntimeError)  # as PyTorch has it
    if not table.ndim and index.numel != 1:
        raise RuntimeError(f"index_select: a 0-dim tensor takes a single index, not {index}")
    return selection, reader(selection, table, index)


@op
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices across `dim` that `index` lists."""
    if not input._spec.ndim and index._spec.shape == (1,):
        index = reshape(index, ())
    return _read(
        _index_select_plan(input._spec, as_int(dim), index._spec),
        _index_select_backward,
        input,
        index,
        out,
    )


@planner
def _take_plan(table: Spec, index: Spec) -> tuple[Selection, Launch]:
    selection = by_position("take", table, index)
    return selection, reader(selection, table, index)


@op
def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at the given positions in the flattened input."""
    return _read(_take_plan(input._spec, index._spec), _take_backward, input, index, out)


@planner
def _along(table: Spec, dim: int, index: Spec) -> Selection:
    name = "take_along_dim"
    check_index(name, index, [dtypes.int64])
    if index.ndim != table.ndim:
        raise RuntimeError(f"{name}: the index, {index}, needs as many dimensions as {table}")
    dim = wrap_dim(name, dim, table.ndim)
    others = tuple(1 if axis == dim else size for axis, size in enumerate(table.shape))
    axes = tuple(None if size == 1 else axis for axis, size in enumerate(others))
    shape = shapes.broadcast(name, others, index.shape)
    return Selection(name, table.shape, shape, axes, (dim,), wraps=True, error=RuntimeError)


@op(out=True)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather` with broadcasting; without `dim`, both tensors are flattened."""
    if dim is None:
        flat = reshape(indices, indices._spec.numel)
        return gather(reshape(input, input._spec.numel), 0, flat)
    if is_recorded(input):
        indices = indices.clone()  # PyTorch keeps a copy, so programs may overwrite theirs
    return read(input, _along(input._spec, as_int(dim), indices._spec), indices)
