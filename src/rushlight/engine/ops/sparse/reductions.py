"""Sums, norms and softmax over a sparse tensor's entries."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.shapes import Dims, Shape, wrap_dim, wrap_dims
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.sparse.entries import build, coalesce, parts
from rushlight.engine.ops.sparse.patterns import groups
from rushlight.engine.ops.sparse.tensor import SparseTensor, handles, unsupported


def _require_sparse(name: str, input: Any) -> None:
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(input).__name__}")
    if not isinstance(input, SparseTensor):
        raise unsupported(name, f"tensors of layout {input.layout}")


def _rows(coords: Tensor, dims: list[int]) -> Tensor:
    return coords.index_select(0, coords.new_tensor(dims))


def _summed(input: SparseTensor, dims: Shape, keepdim: bool, dtype: Any, label: str) -> Tensor:
    coords, values, _ = parts(input)
    sparse_dim, shape = len(coords), input._spec.shape
    values = values.to(dtype)
    if inner := [dim - sparse_dim + 1 for dim in dims if dim >= sparse_dim]:
        values = values.sum(inner, keepdim, dtype=dtype)
    if keepdim:
        shape = tuple(1 if dim in dims else size for dim, size in enumerate(shape))
        coords = coords * coords.new_tensor([dim not in dims for dim in range(sparse_dim)])[:, None]
    else:
        shape = tuple(size for dim, size in enumerate(shape) if dim not in dims)
        coords = _rows(coords, [dim for dim in range(sparse_dim) if dim not in dims])
        if not len(coords):
            return values.sum(0, dtype=dtype)
    coords, values, _ = parts(build(coords, values, shape, False), distinct=True)
    return build(coords, values, shape, True, label)


@rule("SumBackward0")
def _total_backward(grad: Tensor, needs: Needs, shape: Shape) -> tuple[Tensor]:
    return (grad.expand(shape),)


@handles("sum")
def tensor_sum(
    input: SparseTensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    dims = wrap_dims("sum", None if dim in ((), []) else dim, input.ndim)
    dtype = dtype or (input.dtype if input.dtype.differentiable else dtypes.int64)
    if len(dims) >= input.ndim and not keepdim:
        total = input._entries.sum(dtype=dtype)
        return record(total, _total_backward, (input,), input._spec.shape)
    return _summed(input, dims, keepdim, dtype, "SumBackward1")


def total(input: Any, dim: Dims = None, dtype: Any = None) -> Tensor:
    """The sum over some dimensions; sparse while a sparse one is left. Its gradient is sparse."""
    _require_sparse("sparse.sum", input)
    if dim is None:
        return parts(input)[1].sum(dtype=dtype)
    dims = wrap_dims("sparse.sum", dim, input.ndim)
    return _summed(input, dims, False, dtype or input.dtype, "SparseSumBackward0")


@handles("any")
def _any(input: SparseTensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if dim is not None or keepdim:
        raise unsupported("any", "dim or keepdim for a sparse tensor")
    return coalesce(input)._entries.any()


@handles("norm")
def _norm(
    input: SparseTensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    p = 2 if p in ("fro", None) else p
    if dim is not None or keepdim or isinstance(p, str) or p < 0:
        raise unsupported("norm", "dim, keepdim, 'nuc' or a negative order for a sparse tensor")
    values = parts(input, distinct=True)[1]
    return (values if values.numel() else values.sum()).norm(p, dtype=dtype)


def _normalised(name: str, input: Any, dim: int, dtype: Any) -> Tensor:
    _require_sparse(f"sparse.{name}", input)
    dim, shape = wrap_dim(name, dim, input.ndim), input._spec.shape
    coords, values, _ = parts(input if dtype is None else input.to(dtype), distinct=True)
    if not values.is_floating_point():
        raise unsupported(f"sparse.{name}", str(values.dtype))
    if dim >= len(coords):
        values = getattr(values, name)(dim - len(coords) + 1)
    else:
        others = [each for each in range(len(coords)) if each != dim]
        line, count = groups(name, _rows(coords, others), tuple(shape[each] for each in others))
        wide = values.to(dtypes.widened(values.dtype))
        zeros = wide.new_zeros(count, *wide.shape[1:])
        peaks = zeros.index_reduce(0, line, wide.detach(), "amax", include_self=False)
        shifted = wide - peaks.index_select(0, line)
        powers = shifted.exp()
        sums = zeros.index_add(0, line, powers)
        if name == "softmax":
            wide = powers / sums.index_select(0, line)
        else:
            wide = shifted - sums.log().index_select(0, line)
        values = wide.to(values.dtype)
    return build(coords, values, shape, True, f"Sparse{name.title().replace('_', '')}Backward0")


def softmax(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The softmax along a dimension, in which missing entries count as minus infinity."""
    return _normalised("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, at the stored entries."""
    return _normalised("log_softmax", input, dim, dtype)
