"""Ops that change a tensor's own shape or memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from operator import index
from typing import Any

from rushlight.core.devices import contiguous_format, memory_format
from rushlight.core.plans import planner
from rushlight.core.shapes import Dims, as_shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.storage import OWNED, Storage, clock
from rushlight.core.strides import order_of
from rushlight.core.tensor import Tensor, make, rebind
from rushlight.engine import backend
from rushlight.engine.dispatch.registry import method, op
from rushlight.engine.graph.grad_mode import inference_mode
from rushlight.engine.graph.nodes import Rule, relabelled
from rushlight.engine.graph.recording import check_write, node_of, set_node
from rushlight.engine.ops.shape import views
from rushlight.engine.ops.shape.as_strided import as_strided, window_in


def grow(tensor: Tensor, elements: int) -> None:
    """Move the storage to a larger block. Its other tensors follow."""
    storage, spec = tensor._storage.origin, tensor._spec
    if storage.access != OWNED:
        raise RuntimeError(
            "resize_: this tensor's memory belongs to another object, and can't grow"
        )
    larger = backend.empty(spec.fresh(shape=[elements]))._storage
    kept = spec.fresh(shape=[storage.nbytes // spec.dtype.itemsize])
    make(kept, larger).copy_(make(kept, storage))
    storage.move(larger.owner, larger.address, larger.nbytes, OWNED)


def repoint(tensor: Tensor, spec: Spec, storage: Storage, offset: int) -> Tensor:
    """`rebind`, such that graphs that saved the tensor notice. The memory may be read-only."""
    storage.version, storage.written_at = storage.version + 1, next(clock)
    rebind(tensor, spec, storage, offset)
    return tensor


@method
def resize_(input: Tensor, *size: Any, memory_format: memory_format = contiguous_format) -> Tensor:
    """Read the storage in a new shape, growing it if need be. New elements are uninitialised."""
    shape = as_shape("resize_", size)
    if shape == input._spec.shape and memory_format is contiguous_format:
        return input
    if input.requires_grad:
        raise RuntimeError("resize_: can't resize a tensor that requires gradients")
    spec = input._spec.viewed(shape, dense_strides(shape, order_of(memory_format, len(shape))))
    needed = input._offset + spec.numel
    if spec.numel and needed * spec.dtype.itemsize > input._storage.nbytes:
        grow(input, needed)
    return repoint(input, spec, input._storage, input._offset)


@op
def resize_as_(
    input: Tensor, the_template: Tensor, *, memory_format: memory_format = contiguous_format
) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return resize_(input, the_template._spec.shape, memory_format=memory_format)


@planner
def _derived(derive: Callable[..., Tensor], spec: Spec, *dims: int | None) -> Spec:
    """The spec of a view that only regroups dimensions."""
    return derive(make(spec, Storage(None, 0, 0)), *dims)._spec


def _become(name: str, input: Tensor, derive: Callable[..., Tensor], *args: Any) -> Tensor:
    """Make a tensor into a view of its former self."""
    node = input._node and node_of(input)
    computed = node is not None and not input.is_leaf
    if node is None:
        viewed = derive(input, *args)
    else:
        check_write(name, input)
        with inference_mode(False):  # in any mode, a history must lead to the tensor's new shape
            viewed = derive(input, *args)
    repoint(input, viewed._spec, input._storage, viewed._offset)
    if computed:
        assert viewed._node is not None
        viewed._node.rule = _in_place_rule(viewed._node.rule)
        set_node(input, viewed._node)
    elif node is not None:
        node.spec = input._spec
    return input


@cache
def _in_place_rule(rule: Any) -> Rule:
    """The in-place forms are numbered after those that return a view."""
    stem, number = rule.label[:-1], int(rule.label[-1])
    return relabelled(rule, f"{stem}{number + (3 if stem == 'SqueezeBackward' else 1)}")[0]


@method
def t_(input: Tensor) -> Tensor:
    """Transpose a matrix in place, by changing its strides."""
    if input._node is None:
        return repoint(input, _derived(views.t, input._spec), input._storage, input._offset)
    return _become("t_", input, views.t)


@method(aliases="swapdims_ swapaxes_")
def transpose_(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions in place."""
    if input._node is None:
        spec = _derived(views.transpose, input._spec, index(dim0), index(dim1))
        return repoint(input, spec, input._storage, input._offset)
    return _become("transpose_", input, views.transpose, dim0, dim1)


@method
def squeeze_(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """Remove dimensions of size 1 in place."""
    if input._node is None and not more and (dim is None or type(dim) is int):
        spec = _derived(views.squeeze, input._spec, dim)
        return repoint(input, spec, input._storage, input._offset)
    return _become("squeeze_", input, views.squeeze, dim, *more)


@method
def unsqueeze_(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1 in place."""
    if input._node is None:
        spec = _derived(views.unsqueeze, input._spec, index(dim))
        return repoint(input, spec, input._storage, input._offset)
    return _become("unsqueeze_", input, views.unsqueeze, dim)


@op
def as_strided_(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Give the tensor another shape, strides and offset within its storage."""
    if input._node is None:
        spec, offset = window_in(input, size, stride, storage_offset)
        return repoint(input, spec, input._storage, offset)
    return _become("as_strided_", input, as_strided, size, stride, storage_offset)
