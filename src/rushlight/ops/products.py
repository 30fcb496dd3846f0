"""Products built on matmul and on multiplication."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from rushlight import backends
from rushlight.autograd.nodes import Needs, relabelled, rule
from rushlight.autograd.recording import record
from rushlight.backends import Call
from rushlight.core import shapes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape, wrap_dim, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, make
from rushlight.ops.elementwise import Elementwise
from rushlight.ops.joining import stack
from rushlight.ops.matmul import check_ranks, dot, matmul, plan_product, product_backward
from rushlight.ops.reducing import hashable
from rushlight.ops.registry import function, op
from rushlight.ops.sums import total
from rushlight.ops.views import permute, reshaped


def _add_product_backward(grad: Tensor, needs: Needs, *saved: Any) -> tuple[Any, ...]:
    return grad, *product_backward(grad, needs[1:], *saved)


_LISTS = (list, tuple, range)
_REALS = (float, int)
_NAMES = ("addmm", "addmv", "baddbmm")
_LABELS = (f"{name.title()}Backward0" for name in _NAMES)
_RULES = dict(zip(_NAMES, relabelled(_add_product_backward, *_LABELS), strict=True))


@planner
def _check_addend(name: str, addend: Spec, product: Spec) -> None:
    if shapes.broadcast(name, addend.shape, product.shape) != product.shape:
        raise RuntimeError(f"{name}: {addend} does not broadcast to {product}")


_SCALED_SUMS = {
    name: Elementwise(
        lambda product, addend, alpha, beta: product * alpha + addend * beta,
        name=name,
        weak=("alpha", "beta"),
        gradient=(lambda grad, alpha: grad * alpha, lambda grad, beta: grad * beta, None, None),
    )
    for name in (*_NAMES, "addr")
}


def _blend(name: str, input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    _check_addend(name, input._spec, product._spec)
    dtype = product._spec.dtype
    if type(alpha) in _REALS and type(beta) in _REALS and beta and dtype.is_floating_point:
        return _SCALED_SUMS[name].run((product, input, alpha, beta))
    if not dtype.differentiable:
        beta, alpha = (type(product.new_ones(()).item())(each.real) for each in (beta, alpha))
    if beta == 0:  # the addend is ignored, even where it is NaN
        input = input.masked_fill(input.new_ones((), dtype=bool), 0)
    return (product if alpha == 1 else product * alpha) + (input if beta == 1 else input * beta)


def _add_product(
    name: str, input: Tensor, a: Tensor, b: Tensor, beta: Number, alpha: Number
) -> Tensor:
    launch = plan_product(name, a._spec, b._spec, input._spec)
    if beta != 1 or alpha != 1:
        return _blend(name, input, matmul(a, b), beta, alpha)
    result: Tensor = launch(a, b, input)
    if input._node is not None or a._node is not None or b._node is not None:
        saved = a if b.requires_grad else None, b if a.requires_grad else None
        record(result, _RULES[name], (input, a, b), *saved, a._spec.ndim, b._spec.ndim)
    return result


def _factors_in_line(add: Any, given: tuple[Any, ...], beta: Number, alpha: Number) -> Tensor:
    """Reads the older orders: `addmm(beta, c, alpha, a, b)` and `c.addmm(beta, alpha, a, b)`."""
    first, second, *rest, a, b = given
    input, factor = (first, second) if isinstance(first, Tensor) else (second, first)
    factors = [factor, *rest]
    if len(factors) > 2 or (beta, alpha) != (1, 1) or any(getattr(f, "ndim", 0) for f in factors):
        raise TypeError(f"{add.__name__}: too many positional arguments; pass beta= and alpha=")
    return add(input, a, b, **dict(zip(("beta", "alpha"), factors, strict=False)))


@op(out=True, in_place=True)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, for two matrices."""
    if older:
        return _factors_in_line(addmm, (input, mat1, mat2, *older), beta, alpha)
    if mat1._spec.ndim != 2 or mat2._spec.ndim != 2:
        check_ranks("addmm", mat1, mat2, 2, 2)
    return _add_product("addmm", input, mat1, mat2, beta, alpha)


@op(out=True, in_place=True)
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`, for a matrix and a vector."""
    if older:
        return _factors_in_line(addmv, (input, mat, vec, *older), beta, alpha)
    check_ranks("addmv", mat, vec, 2, 1)
    return _add_product("addmv", input, mat, vec, beta, alpha)


@op(out=True, in_place=True)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2)`, for two stacks of matrices."""
    if older:
        return _factors_in_line(baddbmm, (input, batch1, batch2, *older), beta, alpha)
    check_ranks("baddbmm", batch1, batch2, 3, 3)
    return _add_product("baddbmm", input, batch1, batch2, beta, alpha)


@op(out=True, in_place=True)
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input`, plus `alpha` times the sum of the products of two stacks of matrices."""
    if older:
        return _factors_in_line(addbmm, (input, batch1, batch2, *older), beta, alpha)
    check_ranks("addbmm", batch1, batch2, 3, 3)
    return addmm(
        input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta=beta, alpha=alpha
    )


@op(out=True, aliases="ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of every product of an element of one vector with one of another."""
    check_ranks("outer", input, vec2, 1, 1)
    return input.unsqueeze(1) * vec2


@op(out=True, in_place=True)
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    if older:
        return _factors_in_line(addr, (input, vec1, vec2, *older), beta, alpha)
    return _blend("addr", input, outer(vec1, vec2), beta, alpha)


@op(out=True)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors, the first conjugated."""
    return dot(input.conj(), other)


def _contracted(dims: Any, ndim: int) -> Sequence[Any]:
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
    left = _as_matrix((*rows, *of_a), math.prod(height), depth)
    right = _as_matrix((*of_b, *columns), depth, math.prod(width))
    shape = (*height, *width)

    def contract(a: Tensor, b: Tensor) -> Tensor:
        for i, j in unequal:
            a, b = a.sum(i, True, dtype=a.dtype), b.sum(j, True, dtype=b.dtype)
        return reshaped(matmul(left(a), right(b)), shape)

    return contract


def _as_matrix(order: Shape, *shape: int) -> Callable[[Tensor], Tensor]:
    in_order = list(order) == sorted(order)

    def arrange(tensor: Tensor) -> Tensor:
        tensor = tensor if in_order else permute(tensor, order)
        return tensor if tensor._spec.shape == shape else reshaped(tensor, shape)

    return arrange


@function(out=True)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or over two lists."""
    of_a, of_b = _contracted(dims, min(a._spec.ndim, b._spec.ndim))
    return _plan_contraction(a._spec, b._spec, hashable(of_a), hashable(of_b))(a, b)


@op(out=True)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last dimensions; with a 0-dim operand, the plain product."""
    if not input._spec.ndim or not other._spec.ndim:
        return input * other
    if input.size(-1) != other.size(-1):
        raise RuntimeError(f"inner: the last dimensions of {input._spec} and {other._spec} differ")
    return _plan_contraction(input._spec, other._spec, (-1,), (-1,))(input, other)


@planner
def _kron_shapes(coarse: Shape, fine: Shape) -> tuple[Shape, Shape, Shape]:
    ndim = max(len(coarse), len(fine))
    coarse, fine = ((1,) * (ndim - len(each)) + each for each in (coarse, fine))
    return (
        tuple(part for size in coarse for part in (size, 1)),
        tuple(part for size in fine for part in (1, size)),
        tuple(m * n for m, n in zip(coarse, fine, strict=True)),
    )


@op(out=True)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    blocks, within, whole = _kron_shapes(input._spec.shape, other._spec.shape)
    return reshaped(reshaped(input, blocks) * reshaped(other, within), whole)


@planner
def _plan_cross(a: Spec, b: Spec, dim: int | None) -> tuple[int, Launch | None]:
    """The dimension, and a launch if the operands are plain enough for one."""
    if dim is None and 3 not in a.shape:
        raise RuntimeError(f"cross: {a} has no dimension of size 3")
    dim = a.shape.index(3) if dim is None else wrap_dim("cross", dim, a.ndim)
    if b.ndim != a.ndim or not a.ndim or {a.shape[dim], b.shape[dim]} != {3}:
        raise RuntimeError(f"cross: {a} and {b} need size 3 in dimension {dim}")
    if a.dtype is not b.dtype:
        raise RuntimeError(f"cross: {a} and {b} must have the same dtype")
    plain = a is b and a.contiguous and a.dtype.kind in "fi" and a.dtype.itemsize >= 4
    if not (plain and backends.offers(a.device, "pairs.cross")):
        return dim, None
    return dim, backends.plan("pairs.cross", Call("cross", [a.fresh()], [a, b]), dim)


@rule("LinalgCrossBackward0")
def _cross_backward(grad: Tensor, needs: Needs, a: Any, b: Any, dim: int) -> tuple[Any, Any]:
    return needs[0] and cross(b, grad, dim), needs[1] and cross(grad, a, dim)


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
def _diagonal_of(matrix: Spec) -> Spec:
    if matrix.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got {matrix}")
    return matrix.viewed([min(matrix.shape)], [sum(matrix.strides)])


@op
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    diagonal = _diagonal_of(input._spec)
    if input._node is not None:
        return total(input.diagonal())
    return total(make(diagonal, input._storage, input._offset))


@function
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of `N` powers for each element of a vector, by default ending with the zeroth."""
    if x._spec.ndim != 1 or (N or 0) < 0:
        raise RuntimeError(f"vander: expected a vector and N >= 0, not {x._spec} and {N}")
    factors = x.unsqueeze(1).repeat(1, len(x) if N is None else N)
    factors[:, :1] = 1
    return factors.cumprod(1) if increasing else factors.cumprod(1).flip(1)
