"""Matrix products with a sparse operand."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.devices import strided
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.graph.recording import record
from rushlight.engine.interception.records import OPS
from rushlight.engine.ops.linalg.matmul import check_ranks
from rushlight.engine.ops.sparse.entries import build, coalesce, labelled, parts, reads_stored_only
from rushlight.engine.ops.sparse.patterns import keys_of, packed_rows, pairings
from rushlight.engine.ops.sparse.tensor import SparseTensor, handles, override, unsupported


@planner
def _line_of(coords: Spec) -> Spec:
    return coords.viewed(coords.shape[1:])


def _lines(coords: Tensor, flipped: bool = False) -> tuple[Tensor, Tensor]:
    """The rows and the columns of a matrix's entries, each contiguous."""
    coords = packed_rows(coords)
    line, storage, offset = _line_of(coords._spec), coords._storage, coords._offset
    rows, columns = (
        make(line, storage, offset),
        make(line, storage, offset + coords._spec.strides[0]),
    )
    return (columns, rows) if flipped else (rows, columns)


@planner
def _plan(line: Spec, values: Spec, dense: Spec, height: int, ordered: bool) -> Launch:
    result, dtype = dense.fresh(shape=(height, dense.shape[1])), dense.dtype

    def widening(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
        values, dense = values.float(), dense.detach().float()
        launch = _plan(line, values._spec, dense._spec, height, ordered)
        return launch(rows, columns, values, dense).to(dtype)

    def composed(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
        terms = dense.detach().index_select(0, columns) * values.unsqueeze(1)
        return terms.new_zeros(result.shape).index_add_(0, rows, terms)

    if dtype.is_complex or not (result.numel and line.numel):
        return composed
    if dtype is not dtypes.widened(dtype):
        return widening
    return backend.plan(
        "sparse.product", Call("mm", [result], [line, line, values, dense]), ordered
    )


@planner
def _plan_sampled(line: Spec, left: Spec, right: Spec) -> Launch:
    call = Call("mm", [left.fresh(shape=line.shape)], [line, line, left, right])
    return backend.plan("sparse.sampled_product", call)


def sampled(coords: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The elements of `left @ right.T` at those indices."""
    rows, columns = _lines(coords)
    if mode.enabled or left.dtype not in (dtypes.float32, dtypes.float64) or not left.numel():
        return (left.index_select(0, rows) * right.index_select(0, columns)).sum(1)
    left, right = left.contiguous(), right.contiguous()
    return _plan_sampled(rows._spec, left._spec, right._spec)(rows, columns, left, right)


def product_backward(
    grad: Tensor, needs: Needs, sparse: SparseTensor, dense: Any, flipped: bool, masked: bool
) -> tuple[Tensor | None, Tensor | None]:
    grad_sparse = grad_dense = None
    conjugates = grad._spec.dtype.is_complex
    if needs[0]:
        dense = dense.conj() if conjugates else dense
        left, right = (dense, grad) if flipped else (grad, dense)
        if masked or reads_stored_only(needs[0]):
            coords = coalesce(sparse.detach())._coords  # type: ignore[arg-type]
            grad_sparse = build(coords, sampled(coords, left, right), sparse._spec.shape, True)
        else:
            grad_sparse = left @ right.t()
    if needs[1]:
        given = grad.conj() if conjugates else grad
        grad_dense = times_dense(sparse, given, not flipped, masked)
        grad_dense = grad_dense.conj_physical() if conjugates else grad_dense
    return grad_sparse, grad_dense


def times_dense(
    sparse: SparseTensor, dense: Tensor, flipped: bool, masked: bool, label: str = "MmBackward0"
) -> Tensor:
    """`sparse @ dense`, or with `flipped` the transpose's product.

    masked: whether the sparse operand's gradient is kept to its stored entries.
    """
    rows, columns = _lines(sparse._coords, flipped)
    values, packed = sparse._entries.contiguous(), dense.contiguous()
    height, ordered = sparse._spec.shape[flipped], sparse._coalesced and not flipped
    launch = _plan(rows._spec, values._spec, packed._spec, height, ordered)
    result: Tensor = launch(rows, columns, values, packed)
    if sparse._node is not None or dense._node is not None:
        saved = sparse, dense if sparse._node is not None else None, flipped, masked
        record(result, labelled(product_backward, label), (sparse, dense), *saved)
    return result


def _times_sparse(a: SparseTensor, b: SparseTensor, label: str) -> Tensor:
    (a_coords, a_values, _), (b_coords, b_values, _) = parts(a, True), parts(b, True)
    keys_of("mm", a_coords, a._spec.shape)  # a stray column would just find no partner
    firsts, seconds = pairings(a_coords[1], b_coords[0])
    coords = a_coords.index_select(1, firsts)
    coords[1] = b_coords[1].index_select(0, seconds)
    terms = a_values.index_select(0, firsts) * b_values.index_select(0, seconds)
    shape = a._spec.shape[0], b._spec.shape[1]
    coords, values, _ = parts(build(coords, terms, shape, False), distinct=True)
    return build(coords, values, shape, True, label)


@planner
def check_factors(name: str, a: Spec, b: Spec) -> None:
    if a.dtype is not b.dtype or a.dtype is dtypes.bool_:
        raise RuntimeError(f"{name}: the operands need one dtype of numbers, but are {a} and {b}")
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise RuntimeError(
            f"{name}: shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied"
        )


def coo_product(name: str, a: Tensor, b: Tensor, masked: bool = False, label: str = "") -> Tensor:
    """`a @ b`, where whatever is sparse is a matrix."""
    check_factors(name, a._spec, b._spec)
    label = label or "MmBackward0"
    for each in (a, b):
        if isinstance(each, SparseTensor) and (each._spec.ndim, len(each._sparse_shape)) != (2, 2):
            raise unsupported(name, f"the sparse {each._spec}; it needs just 2 sparse dimensions")
    if isinstance(a, SparseTensor):
        if isinstance(b, SparseTensor):
            return _times_sparse(a, b, "SparseSparseMatmulBackward0" if masked else label)
        if b._spec.ndim == 2:
            return times_dense(a, b, False, masked, label)
        return _along(a, b, -min(b.ndim, 2), False, masked)
    if not isinstance(b, SparseTensor):
        raise unsupported(name, "a sparse addend or out= for strided factors")
    return _along(b, a, -1, True, masked)


def _along(sparse: SparseTensor, dense: Tensor, dim: int, flipped: bool, masked: bool) -> Tensor:
    """The matrix applied to every line of `dense` along a dimension."""
    front = dense.movedim(dim, 0)
    others = front.shape[1:]
    result = times_dense(sparse, front.reshape(len(front), others.numel()), flipped, masked)
    return result.view(len(result), *others).movedim(0, dim).contiguous()


@handles("matmul", mixed=True)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    if isinstance(input, SparseTensor) and input.ndim == 3:
        return bmm(input, other)
    return coo_product("matmul", input, other)


override("__matmul__", lambda a, b: matmul(a, b) if isinstance(b, Tensor) else NotImplemented)
override("__rmatmul__", lambda b, a: matmul(a, b) if isinstance(a, Tensor) else NotImplemented)


@handles("mm", mixed=True)
def _mm(input: Tensor, mat2: Tensor) -> Tensor:
    check_ranks("mm", input, mat2, 2, 2)
    return coo_product("mm", input, mat2)


@handles("mv")
def _mv(input: Tensor, vec: Tensor) -> Tensor:
    check_ranks("mv", input, vec, 2, 1)
    return coo_product("mv", input, vec)


@handles("linear", mixed=True)
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = coo_product("linear", input, weight.t())
    return product if bias is None else product + bias


@handles("bmm")
def bmm(input: SparseTensor, mat2: Tensor) -> Tensor:
    check_ranks("bmm", input, mat2, 3, 3)
    if mat2.is_sparse or input.dense_dim():
        raise unsupported("bmm", "a sparse second operand, or dense dimensions in the first")
    check_factors("bmm", input._spec, mat2._spec)
    (batch, height, depth), width = input._spec.shape, mat2.shape[2]
    coords, values, coalesced = parts(input)
    keys_of("bmm", coords, input._spec.shape)  # a stray index could land in another block
    coords = coords[1:] + coords[0] * coords.new_tensor([[height], [depth]])
    blocks = build(coords, values, (batch * height, batch * depth), coalesced)
    result = times_dense(blocks, mat2.reshape(batch * depth, width), False, True)
    return result.view(batch, height, width)


def added(name: str, input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    shape = product._spec.shape
    if (
        input.dtype is not product.dtype
        or shapes.broadcast(name, input._spec.shape, shape) != shape
    ):
        raise RuntimeError(f"{name}: can't add {input._spec} to the product, {product._spec}")
    if isinstance(beta * alpha, float) and not input.dtype.differentiable:
        beta, alpha = int(beta.real), int(alpha.real)
    if beta == 0:
        return product * alpha
    if input.layout is strided:
        input = input.expand(shape)
    return (input if beta == 1 else input * beta).add(product, alpha=alpha)


@handles("addmm", mixed=True)
def _addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    check_ranks("addmm", mat1, mat2, 2, 2)
    return added("addmm", input, coo_product("addmm", mat1, mat2), beta, alpha)


# The in-place form of a strided tensor copies this result in.
OPS["addmm_"].sparse = OPS["addmm"].sparse
