"""Products built on matmul and on multiplication."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index, mul
from typing import Any

from rushlight.core.dtypes import widened
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.shapes import Shape, broadcast, wrap_dim, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.strides import pointwise_strides, reshaped_strides
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import Elementwise
from rushlight.engine.dispatch.fused import after_copying
from rushlight.engine.dispatch.reducing import hashable, plan_reduction
from rushlight.engine.dispatch.registry import FUNCTIONS, function, op
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import is_recorded, pinned, record
from rushlight.engine.ops.linalg.lapack import diagonal_spec
from rushlight.engine.ops.linalg.matmul import check_ranks, dot, matmul, plan_product
from rushlight.engine.ops.reductions.sums import total
from rushlight.engine.ops.shape.joining import stack
from rushlight.engine.ops.shape.views import permute, reshaped

_LISTS = (list, tuple, range)


def plan_reshaped(spec: Spec, order: Sequence[int], shape: Shape) -> tuple[Spec, Launch]:
    """`permute(order).reshape(shape)` without history: its spec, and a function that makes it."""
    permuted = spec.permuted(order)
    if (strides := reshaped_strides(permuted, shape)) is not None:
        seen = spec.viewed(shape, strides)
        return seen, lambda tensor: make(seen, tensor._storage, tensor._offset)
    packed = spec.fresh(shape=shape)
    copy = backend.plan("map.copy", Call("copy", [permuted.fresh()], [permuted]))
    return packed, lambda tensor: make(
        packed, copy(make(permuted, tensor._storage, tensor._offset))._storage
    )


@planner
def as_column(vector: Spec) -> Spec:
    return vector.viewed((*vector.shape, 1), (*vector.strides, 1))


@op(aliases="ger")
def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix of every product of an element of one vector with one of another."""
    if input._spec.ndim != 1 or vec2._spec.ndim != 1:
        check_ranks("outer", input, vec2, 1, 1)
    if input._node is None:
        column = make(as_column(input._spec), input._storage, input._offset)
    else:
        column = input.unsqueeze(1)
    return column * vec2 if out is None else FUNCTIONS["mul"](column, vec2, out=out)


@op(out=True)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors, the first conjugated."""
    return dot(input.conj(), other)


def contracted(dims: Any, ndim: int) -> Sequence[Any]:
    dims = dims.tolist() if isinstance(dims, Tensor) else dims
    if isinstance(dims, _LISTS) and len(dims) == 1:
        dims = dims[0]
    if isinstance(dims, _LISTS):
        return dims
    if not 0 <= dims <= ndim:
        raise RuntimeError(f"tensordot: can't contract {dims} of {ndim} dimensions")
    return tuple(range(-dims, 0)), tuple(range(dims))


@planner
def _plan_contraction(a: Spec, b: Spec, of_a: Shape, of_b: Shape) -> Callable[..., Tensor]:
    of_a, of_b = wrap_dims("tensordot", of_a, a.ndim), wrap_dims("tensordot", of_b, b.ndim)
    pairs = [*zip(of_a, of_b, strict=False)]
    unequal = [(i, j) for i, j in pairs if a.shape[i] != b.shape[j]]
    if len(of_a) != len(of_b) or any(1 not in (a.shape[i], b.shape[j]) for i, j in unequal):
        raise RuntimeError(f"tensordot: can't contract {of_a} of {a} with {of_b} of {b}")
    rows = [dim for dim in range(a.ndim) if dim not in of_a]
    columns = [dim for dim in range(b.ndim) if dim not in of_b]
    height, width = [a.shape[dim] for dim in rows], [b.shape[dim] for dim in columns]
    depth = math.prod([a.shape[i] for i, j in pairs if (i, j) not in unequal])
    left = (*rows, *of_a), (math.prod(height), depth)
    right = (*of_b, *columns), (depth, math.prod(width))
    shape = (*height, *width)

    def by_ops(a: Tensor, b: Tensor) -> Tensor:
        for i, j in unequal:
            a, b = a.sum(i, True, dtype=a.dtype), b.sum(j, True, dtype=b.dtype)
        return reshaped(matmul(_as_matrix(a, *left), _as_matrix(b, *right)), shape)

    if unequal:
        return by_ops
    backend.device_of("tensordot", [a, b])
    (wide, first), (tall, second) = plan_reshaped(a, *left), plan_reshaped(b, *right)
    launch, result = plan_product("tensordot", wide, tall), a.fresh(shape=shape)

    def contract(a: Tensor, b: Tensor) -> Tensor:
        if (a._node is not None or b._node is not None) and is_recorded(a, b):
            return by_ops(a, b)
        return make(result, launch(first(a), second(b))._storage)

    return contract


def _as_matrix(tensor: Tensor, order: Shape, shape: Shape) -> Tensor:
    tensor = tensor if list(order) == sorted(order) else permute(tensor, order)
    return pinned(tensor) if tensor._spec.shape == shape else reshaped(tensor, shape)


@function(out=True)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or over two lists."""
    of_a, of_b = contracted(dims, min(a._spec.ndim, b._spec.ndim))
    return _plan_contraction(a._spec, b._spec, hashable(of_a), hashable(of_b))(a, b)


@op(out=True)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last dimensions; with a 0-dim operand, the plain product."""
    if not input._spec.ndim or not other._spec.ndim:
        return input * other
    if input._spec.shape[-1] != other._spec.shape[-1]:
        raise RuntimeError(f"inner: the last dimensions of {input._spec} and {other._spec} differ")
    return _plan_contraction(input._spec, other._spec, (-1,), (-1,))(input, other)


_PRODUCT = Elementwise(lambda a, b: a * b, name="kron")
_PACKED_PRODUCT = _PRODUCT.variant(contiguous=True)


@planner
def _plan_kron(a: Spec, b: Spec) -> tuple[Spec, Spec, Spec, Launch]:
    """The operands with their dimensions interleaved, the result, and the launch."""
    device, ndim = backend.device_of("kron", [a, b]), max(a.ndim, b.ndim)
    coarse, fine = ((1,) * (ndim - each.ndim) + each.shape for each in (a, b))
    blocks, _ = plan_reshaped(a, range(a.ndim), sum(((size, 1) for size in coarse), ()))
    within, _ = plan_reshaped(b, range(b.ndim), sum(((1, size) for size in fine), ()))
    dtype = common_dtype([blocks, within])
    spread, shape = broadcast("kron", blocks.shape, within.shape), tuple(map(mul, coarse, fine))
    product = Spec(dtype, spread, pointwise_strides(spread, [blocks, within]), device)
    strides = reshaped_strides(product, shape)
    launch = (_PACKED_PRODUCT if strides is None else _PRODUCT).plan(blocks, within)
    return blocks, within, Spec(dtype, shape, strides, device), launch


def _build_kron(out: Tensor, input: Tensor, other: Tensor) -> Tensor | None:
    blocks, within, whole, _ = _plan_kron(input._spec, other._spec)
    if out._spec.shape != whole.shape:
        return None
    a, b = make(blocks, input._storage, input._offset), make(within, other._storage, other._offset)
    return _PRODUCT.run((a, b), out.view(broadcast("kron", blocks.shape, within.shape)))


@op(out=_build_kron)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    blocks, within, whole, launch = _plan_kron(input._spec, other._spec)
    if (input._node is not None or other._node is not None) and is_recorded(input, other):
        return reshaped(reshaped(input, blocks.shape) * reshaped(other, within.shape), whole.shape)
    a, b = make(blocks, input._storage, input._offset), make(within, other._storage, other._offset)
    return make(whole, launch(a, b)._storage)


@planner
def _plan_cross(a: Spec, b: Spec, dim: int | None) -> tuple[int, Launch | None]:
    """The dimension, and a launch if the dtype and the device have one."""
    if dim is None and 3 not in a.shape:
        raise RuntimeError(f"cross: {a} has no dimension of size 3")
    dim = a.shape.index(3) if dim is None else wrap_dim("cross", dim, a.ndim)
    if b.ndim != a.ndim or not a.ndim or {a.shape[dim], b.shape[dim]} != {3}:
        raise RuntimeError(f"cross: {a} and {b} need size 3 in dimension {dim}")
    if a.dtype is not b.dtype:
        raise RuntimeError(f"cross: {a} and {b} must have the same dtype")
    dtype, device = widened(a.dtype), backend.device_of("cross", [a, b])
    suits = dtype.kind in "fic" and dtype.itemsize >= 4
    packed = a.fresh(dtype, broadcast("cross", a.shape, b.shape))
    if not (suits and backend.offers(device, "distances.cross")):
        return dim, None
    launch = backend.plan("distances.cross", Call("cross", [packed], [packed, packed]), dim)

    launch = after_copying(launch, (a, b), (packed, packed))
    narrow = a.dtype
    return dim, launch if dtype is narrow else lambda a, b: launch(a, b).to(narrow)


@rule("LinalgCrossBackward0")
def _cross_backward(grad: Tensor, needs: Needs, a: Any, b: Any, dim: int) -> tuple[Any, Any]:
    return needs[0] and b.conj().cross(grad, dim), needs[1] and grad.cross(a.conj(), dim)


@op(out=True)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along `dim`, by default the first dimension of size 3."""
    dim, launch = _plan_cross(input._spec, other._spec, dim if dim is None else index(dim))
    if launch is None:
        a, b = input.unbind(dim), other.unbind(dim)
        return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], dim)
    result: Tensor = launch(input, other)
    if input._node is not None or other._node is not None:
        saved = input if other.requires_grad else None, other if input.requires_grad else None
        record(result, _cross_backward, (input, other), *saved, dim)
    return result


@planner
def _plan_trace(matrix: Spec) -> tuple[Spec, Launch]:
    if matrix.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got {matrix}")
    backend.device_of("trace", [matrix])
    diagonal = diagonal_spec(matrix)
    if not matrix.dtype.is_floating_point:
        return diagonal, total
    dtype = matrix.dtype
    return diagonal, plan_reduction("trace", SUM, [diagonal], (0,), False, dtype, [dtype])


@rule("TraceBackward0")
def _trace_backward(grad: Tensor, needs: Needs, shape: Shape) -> tuple[Tensor]:
    spread = grad.new_zeros(shape)
    spread.diagonal().fill_(grad)
    return (spread,)


@op
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    diagonal, launch = _plan_trace(input._spec)
    result: Tensor = launch(make(diagonal, input._storage, input._offset))
    if input._node is not None:
        record(result, _trace_backward, (input,), input._spec.shape)
    return result


@function
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of `N` powers for each element of a vector, by default ending with the zeroth."""
    if x._spec.ndim != 1 or (N or 0) < 0:
        raise RuntimeError(f"vander: expected a vector and N >= 0, not {x._spec} and {N}")
    factors = x.unsqueeze(1).repeat(1, len(x) if N is None else N)
    factors[:, :1] = 1
    return factors.cumprod(1) if increasing else factors.cumprod(1).flip(1)
