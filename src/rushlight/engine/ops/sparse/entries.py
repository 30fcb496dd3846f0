"""The differentiable steps between a sparse tensor and its entries, of which other ops are made."""

from __future__ import annotations

from functools import cache
from typing import Any

from rushlight.core.shapes import Shape
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, Node, Rule, relabelled, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.sparse.patterns import matches, runs, same
from rushlight.engine.ops.sparse.tensor import (
    SparseTensor,
    assemble,
    handles,
    unsupported,
    with_entries,
)

CONSTRUCTED = "SparseCooTensorWithDimsAndTensorsBackward0"


def is_tracked(tensor: Tensor) -> bool:
    return tensor._node is not None and mode.enabled and tensor.requires_grad


@cache
def labelled(backward: Rule, label: str) -> Rule:
    return relabelled(backward, label)[0]


def passed_on(grad: Tensor, needs: Needs, *unused: Any) -> tuple[Tensor]:
    return (grad,)


def _built_backward(grad: Tensor, needs: Needs, coords: Tensor) -> tuple[Tensor]:
    return (values_at(grad, coords, grad._spec.shape),)


STORED_ONLY: set[Rule] = {_built_backward}  # rules that read a gradient just at stored entries


def build(
    coords: Tensor,
    values: Tensor,
    shape: Shape,
    coalesced: bool,
    label: str = CONSTRUCTED,
    shares: bool = False,
) -> SparseTensor:
    """A sparse tensor whose gradient flows to `values`. Unless it `shares`, it copies `coords`."""
    coords = coords if shares else coords.clone()
    if values._node is None:
        return assemble(coords, values, shape, coalesced)
    result = assemble(coords, alias(values), shape, coalesced)
    record(result, labelled(_built_backward, label), (values,), coords)
    return result


def reads_stored_only(node: Node) -> bool:
    """Whether a sparse tensor's gradient matters only where the tensor has entries."""
    while node.rule is not None and node.hooks is None:
        backward = getattr(node.rule, "func", None)
        if backward in STORED_ONLY:
            return True
        if backward is not passed_on and backward is not permuted_backward:
            break
        node = node.edges[0]  # type: ignore[assignment]
    return False


def permuted_backward(grad: Tensor, needs: Needs, order: Shape) -> tuple[Tensor]:
    return (grad.permute(sorted(range(len(order)), key=order.__getitem__)),)


@rule("ValuesBackward0")
def _values_backward(grad: Tensor, needs: Needs, coords: Tensor, shape: Shape) -> tuple[Tensor]:
    return (build(coords, grad, shape, True),)


@handles("coalesce")
def coalesce(input: SparseTensor) -> SparseTensor:
    if input._coalesced:
        return input
    order, ranks, leaders = runs("coalesce", input._coords, input._sparse_shape)
    entries = input._entries.index_select(0, order)
    if leaders._spec is not order._spec:
        sums = entries.new_zeros(leaders._spec.shape + entries._spec.shape[1:])
        entries = sums.index_add_(0, ranks, entries)
    result = assemble(input._coords.index_select(1, leaders), entries, input._spec.shape, True)
    if input._node is not None:
        record(result, labelled(passed_on, "CoalesceBackward0"), (input,))
    return result


def parts(input: SparseTensor, distinct: bool = False) -> tuple[Tensor, Tensor, bool]:
    """The indices, the values with their history, and whether they are coalesced.

    They are if `distinct` is set or a gradient is wanted, which repeated indices would count twice.
    """
    tracked = is_tracked(input)
    if distinct or tracked:
        input = coalesce(input)
    values = input._entries
    if tracked:
        values = record(alias(values), _values_backward, (input,), input._coords, input._spec.shape)
    return input._coords, values, input._coalesced


def values_at(source: Tensor, coords: Tensor, shape: Shape) -> Tensor:
    """The elements or slices at those indices. A strided source is broadcast to `shape`."""
    sparse_dim, count = coords._spec.shape
    if isinstance(source, SparseTensor):
        check_alike("indexing", source, shape, sparse_dim)
        own, values, _ = parts(source, distinct=True)
        if same(own, coords):
            return values
        found, places = matches("indexing", coords, own, shape[:sparse_dim])
        zeros = values.new_zeros(count, *shape[sparse_dim:])
        return zeros.index_copy_(0, found, values.index_select(0, places))
    # Broadcast dimensions are dropped, not expanded: their gradient would be of the full size.
    source = source[(None,) * (len(shape) - source._spec.ndim)]
    sizes = source._spec.shape[:sparse_dim]
    source = source[tuple(0 if size == 1 else slice(None) for size in sizes)]
    rows = tuple(coords[dim] for dim, size in enumerate(sizes) if size != 1)
    return (source[rows] if rows else source).expand(count, *shape[sparse_dim:])


def check_alike(name: str, other: SparseTensor, shape: Shape, sparse_dim: int) -> None:
    if other._spec.shape != shape or len(other._sparse_shape) != sparse_dim:
        raise RuntimeError(
            f"{name}: sparse tensors must agree in shape and in sparse_dim(), but these have "
            f"{list(shape)} with {sparse_dim} and {list(other.shape)} with {other.sparse_dim()}"
        )


def _masked_backward(grad: Tensor, needs: Needs, mask: SparseTensor, dense: bool) -> tuple[Tensor]:
    kept = sparse_mask(grad, mask)
    return (kept.to_dense() if dense else kept,)


@handles("sparse_mask", mixed=True)
def sparse_mask(input: Tensor, mask: SparseTensor) -> SparseTensor:
    if not isinstance(mask, Tensor):
        raise TypeError(f"sparse_mask: the mask must be a tensor, not {type(mask).__name__}")
    if not isinstance(mask, SparseTensor):
        raise unsupported("sparse_mask", f"a mask of layout {mask.layout} here")
    shape, dense = mask._spec.shape, not isinstance(input, SparseTensor)
    if input._spec.shape != shape:
        raise RuntimeError(f"sparse_mask: the tensor is {input._spec}, but the mask {mask._spec}")
    result = with_entries(mask, values_at(input.detach(), mask._coords, shape).clone())
    record(
        result, labelled(_masked_backward, "SparseMaskBackward0"), (input,), mask.detach(), dense
    )
    return result
