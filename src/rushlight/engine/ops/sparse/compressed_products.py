"""Matrix products with a compressed operand, and the products that `sparse` offers for any layout."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.devices import sparse_csc, sparse_csr, strided
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.graph.grad_mode import no_grad
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import is_recorded, record
from rushlight.engine.ops.linalg.matmul import check_ranks
from rushlight.engine.ops.sparse import products
from rushlight.engine.ops.sparse.compressed import (
    as_coo,
    compress,
    coords_of,
    line_lengths,
    values_of,
)
from rushlight.engine.ops.sparse.compressed_forms import like
from rushlight.engine.ops.sparse.entries import build, labelled, values_at
from rushlight.engine.ops.sparse.patterns import adopted, keys_of
from rushlight.engine.ops.sparse.tensor import (
    CompressedTensor,
    SparseTensor,
    handles,
    override,
    unsupported,
    with_entries,
)

_handles = partial(handles, mixed=True, cls=CompressedTensor)
_REDUCTIONS = {
    "sum": "sum",
    "mean": "mean",
    "amax": "amax",
    "max": "amax",
    "amin": "amin",
    "min": "amin",
}


@planner
def _plan(starts: Spec, columns: Spec, values: Spec, dense: Spec, reduce: str) -> Launch:
    dtype = dtypes.int64 if reduce.startswith("arg") else dense.dtype
    result = dense.fresh(dtype, (starts.numel - 1, dense.shape[1]))
    call = Call("mm", [result], [starts, columns, values, dense])
    return backend.plan("sparse.compressed_product", call, reduce)


def _reduced(sparse: CompressedTensor, dense: Tensor, reduce: str) -> Tensor:
    """The kernel's result, with no history."""
    starts, columns = sparse._starts.contiguous(), sparse._places.contiguous()
    values, dense = sparse._entries.contiguous(), dense.contiguous()
    launch = _plan(starts._spec, columns._spec, values._spec, dense._spec, reduce)
    return launch(starts, columns, values, dense)


def _suits_kernel(sparse: Tensor, dense: Tensor) -> bool:
    spec, other = sparse._spec, dense._spec
    if spec.layout is not sparse_csr or other.layout is not strided:
        return False
    is_plain = spec.dtype in (dtypes.float32, dtypes.float64)
    return is_plain and spec.ndim == other.ndim == 2 and spec.numel > 0 and other.numel > 0


def _backward(grad: Tensor, needs: Needs, sparse: Tensor, dense: Any, masked: bool) -> Any:
    return products.product_backward(grad, needs, as_coo(sparse), dense, False, masked)


def _product(name: str, a: Tensor, b: Tensor, masked: bool = False) -> Tensor:
    """`a @ b` in any layouts. With `masked`, a sparse operand's gradient keeps to its entries."""
    products.check_factors(name, a._spec, b._spec)
    label = "SparseAddmmBackward0" if masked else "MmBackward0"
    if _suits_kernel(a, b):
        result = _reduced(a, b, "sum")  # type: ignore[arg-type]
        if a._node is not None or b._node is not None:
            saved = a, b if a._node is not None else None, masked
            record(result, labelled(_backward, label), (a, b), *saved)
        return result
    if a.layout is sparse_csr and b.layout is strided and (a.ndim, b.ndim) == (2, 1):
        return _product(name, a, b.unsqueeze(1), masked).view(-1)
    if a.layout is strided and b.layout is sparse_csc and a.ndim == b.ndim == 2:
        return _product(name, b.t(), a.t(), masked).t().contiguous()
    result = products.coo_product(name, as_coo(a), as_coo(b), masked, label)
    model = a if isinstance(a, CompressedTensor) else b
    if isinstance(model, CompressedTensor) and isinstance(result, SparseTensor):
        return compress(result, sparse_csr, model._places.dtype, label)
    return result


@_handles("matmul")
def _matmul(input: Tensor, other: Tensor) -> Tensor:
    if input.layout is not strided and input.ndim == 3:
        return _bmm(input, other)
    return _product("matmul", input, other)


def _operator(a: Any, b: Any) -> Any:
    return _matmul(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else NotImplemented


override("__matmul__", _operator, CompressedTensor)
override("__rmatmul__", lambda b, a: _operator(a, b), CompressedTensor)


@_handles("bmm", mixed=False)
def _bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return products.bmm(as_coo(input), as_coo(mat2))


@_handles("mm")
def _mm(input: Tensor, mat2: Tensor) -> Tensor:
    check_ranks("mm", input, mat2, 2, 2)
    return _product("mm", input, mat2)


@_handles("mv", mixed=False)
def _mv(input: Tensor, vec: Tensor) -> Tensor:
    check_ranks("mv", input, vec, 2, 1)
    return _product("mv", input, vec)


@_handles("linear")
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _product("linear", input, weight.t())
    return product if bias is None else product + bias


@_handles("addmm")
def _addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    check_ranks("addmm", mat1, mat2, 2, 2)
    return products.added("addmm", input, _product("addmm", mat1, mat2), beta, alpha)


@_handles("addmv")
def _addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    check_ranks("addmv", mat, vec, 2, 1)
    return products.added("addmv", input, _product("addmv", mat, vec), beta, alpha)


def _extremes(sparse: CompressedTensor, dense: Tensor, reduce: str) -> Tensor:
    if not _suits_kernel(sparse, dense) or not sparse._nnz():
        return _product("sparse.mm", sparse, dense, masked=True)  # it has no terms
    if not is_recorded(sparse, dense):
        return _reduced(sparse, dense, reduce)
    # The winning terms, computed again by ops that have gradients.
    winners = _reduced(sparse, dense, f"arg{reduce[1:]}")
    terms = values_of(sparse)[winners] * dense.gather(0, sparse._places.long()[winners])
    return terms.where(adopted(line_lengths(sparse) > 0).unsqueeze(1), 0)


def mm(mat1: Tensor, mat2: Tensor, reduce: str | None = None) -> Tensor:
    """The product of two matrices. A sparse operand's gradient is sparse.

    For `sparse_csr` times strided, `reduce` may be "sum", "mean", "amax" or "amin" of a row's terms.
    """
    check_ranks("sparse.mm", mat1, mat2, 2, 2)
    if reduce is not None and reduce not in _REDUCTIONS:
        raise RuntimeError(f"sparse.mm: reduce must be sum, mean, amax or amin, not {reduce!r}")
    if reduce is None or reduce == "sum":
        if mat1.layout is mat2.layout is strided:
            return mat1.mm(mat2)
        return _product("sparse.mm", mat1, mat2, masked=True)
    if mat1.layout is not sparse_csr or mat2.layout is not strided or not mat1.is_floating_point():
        raise unsupported("sparse.mm", f"reduce={reduce!r} but for sparse_csr times strided floats")
    assert isinstance(mat1, CompressedTensor)
    products.check_factors("sparse.mm", mat1._spec, mat2._spec)
    if (wide := dtypes.widened(mat1.dtype)) is not mat1.dtype:
        return mm(mat1.to(wide), mat2.to(wide), reduce).to(mat1.dtype)
    if reduce != "mean":
        return _extremes(mat1, mat2, _REDUCTIONS[reduce])
    counts = adopted(line_lengths(mat1).clip(1)).unsqueeze(1)
    return _product("sparse.mm", mat1, mat2, masked=True) / counts.to(wide)


def addmm(
    mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * mat + alpha * mm(mat1, mat2)`."""
    return products.added("sparse.addmm", mat, mm(mat1, mat2), beta, alpha)


def _in_blocks(input: CompressedTensor) -> Tensor:
    """The rows and columns of the entries, were the batch laid along one matrix's diagonal."""
    coords, shape = coords_of(input), input._spec.shape
    if not input._batch_dim:
        return coords
    keys_of("sparse.sampled_addmm", coords, shape)  # a stray index could land in another block
    blocks = keys_of("sparse.sampled_addmm", coords[:-2], shape[:-2])
    return coords[-2:] + blocks * coords.new_tensor(shape[-2:]).unsqueeze(1)


@rule("SparseSampledAddmmBackward0")
def _sampled_backward(
    grad: Tensor,
    needs: Needs,
    pattern: CompressedTensor,
    left: Tensor,
    right: Tensor,
    beta: Number,
    alpha: Number,
) -> tuple[Any, Any, Any]:
    values = values_at(as_coo(grad), coords_of(pattern), grad._spec.shape) * alpha.conjugate()
    blocks = build(_in_blocks(pattern), values, (len(left), len(right)), pattern._coalesced)
    return (
        needs[0] and grad * beta.conjugate(),
        needs[1] and products.times_dense(blocks, right.conj(), False, True),
        needs[2] and products.times_dense(blocks, left.conj(), True, True),
    )


def _repeated(input: CompressedTensor, batch: shapes.Shape) -> Any:
    """One matrix as a batch of equal ones."""
    coo = as_coo(input)
    for size in reversed(batch):
        coo = coo.unsqueeze(0).index_select(0, input._places.new_zeros(size))
    return like(input, coo, "ExpandBackward0")


def sampled_addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1.0, alpha: Number = 1.0
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, computed only where the `sparse_csr` input has entries."""
    name = "sparse.sampled_addmm"
    if input.layout is not sparse_csr or not (mat1.layout is mat2.layout is strided):
        raise unsupported(name, "layouts other than a sparse_csr input and strided factors")
    assert isinstance(input, CompressedTensor)
    products.check_factors(name, mat1._spec, mat2._spec)
    if input.dtype is not mat1.dtype or not input.dtype.differentiable:
        raise RuntimeError(
            f"{name}: expected one float or complex dtype: {input._spec}, {mat1._spec}"
        )
    batch, shape = mat1._spec.shape[:-2], (*mat1._spec.shape[:-1], mat2.shape[-1])
    fit = mat1.ndim == mat2.ndim > 1 and mat2.shape[:-2] == batch and not input.dense_dim()
    if not fit or input._spec.shape not in (shape, shape[-2:]):
        raise RuntimeError(f"{name}: {input._spec} does not fit {mat1._spec} times {mat2._spec}")
    source: CompressedTensor = input if input.ndim == len(shape) else _repeated(input, batch)
    left, right = mat1.flatten(0, -2), mat2.mT.flatten(0, -2)
    with no_grad():
        sums = products.sampled(_in_blocks(source), left, right)
        sums = alias(sums.view(source._places.shape))
        sums = sums if alpha == 1 else sums.mul_(alpha)
        result = with_entries(source, sums.add_(source._entries, alpha=beta) if beta else sums)
    saved = result.detach(), left, right, beta, alpha
    return record(result, _sampled_backward, (source, left, right), *saved)
