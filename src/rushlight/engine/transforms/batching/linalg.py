"""Batching rules for factorisations, solvers and norms of matrices, which all take stacks."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.interception.records import ENTRIES
from rushlight.engine.ops.linalg.solving import holds_vectors
from rushlight.engine.transforms.batching.batched import Batched, aligned
from rushlight.engine.transforms.batching.declaring import Call, composed, leading, nested_rule
from rushlight.engine.transforms.batching.kinds import by_name, twin
from rushlight.engine.transforms.batching.layer import watching
from rushlight.engine.transforms.batching.loop import LOOP


def _with_placeholders(call: Call, results: Any) -> Any:
    """An empty vector stands for a result that was not asked for. Each sample gets one."""
    if not isinstance(results, tuple) or call.entry.op.name == "linalg.solve_ex":
        return results
    shape = (*call.sizes, 0)
    return type(results)([each.expand(shape) if each.shape == (0,) else each for each in results])


def _stacks(names: str, broadcasts: bool = True, **cores: int) -> None:
    """cores: how many last dimensions of each operand make one problem, in the order given.

    broadcasts: whether the op broadcasts its stacks against each other.
    """

    @nested_rule(names)
    def apply(call: Call, *args: Any, **kwargs: Any) -> Any:
        named = by_name(call.entry, args, kwargs)
        keys = [key for key, each in named.items() if isinstance(each, Tensor)]
        if len(args) < len(cores) - 1 or len(keys) != len(cores):
            return LOOP
        depths = [
            named[key]._spec.ndim - core for key, core in zip(keys, cores.values(), strict=True)
        ]
        if min(depths) < 0 or not (broadcasts or min(depths) == max(depths)):
            return LOOP
        for key, core in zip(keys, cores.values(), strict=True):
            value = aligned(named[key], call.levels, max(depths) + core)
            named[key] = value.expand(call.sizes + value._spec.shape[call.count :])
        return _with_placeholders(call, call(**named))


leading(
    """
    cholesky cholesky_inverse det geqrf inverse logdet matrix_exp matrix_power slogdet
    linalg.cholesky linalg.cholesky_ex linalg.cond linalg.det linalg.eig linalg.eigh linalg.eigvals
    linalg.eigvalsh linalg.inv linalg.inv_ex linalg.ldl_factor linalg.ldl_factor_ex
    linalg.lu_factor linalg.lu_factor_ex linalg.matrix_exp linalg.matrix_power linalg.slogdet
    linalg.svdvals
    """,
    least=2,
)
_stacks("lu qr svd pinverse linalg.lu linalg.matrix_rank linalg.pinv linalg.qr linalg.svd", a=2)
_stacks("cholesky_solve linalg.solve_triangular triangular_solve", a=2, b=2)
_stacks("cdist", a=2, b=2)
_stacks("lu_solve", b=2, lu=2, pivots=1)
_stacks("linalg.ldl_solve linalg.lu_solve", factors=2, pivots=1, b=2)
_stacks("lu_unpack", False, lu=2, pivots=1)
_stacks("orgqr linalg.householder_product", False, reflectors=2, tau=1)
_stacks("ormqr", False, reflectors=2, tau=1, other=2)


@nested_rule("linalg.solve linalg.solve_ex linalg.lstsq")
def _solve(call: Call, *args: Any, **kwargs: Any) -> Any:
    if len(args) < 2 or Batched in map(type, (*args[2:], *kwargs.values())):
        return LOOP
    a, b, *options = args
    if a._spec.ndim < 2 or not b._spec.ndim:
        return LOOP
    has_vectors, is_left = holds_vectors(a, b), kwargs.get("left", True)
    if has_vectors and not is_left:
        return LOOP
    if call.entry.op.name == "linalg.solve" and is_left and type(a) is not Batched and a.ndim == 2:
        return _with_one_matrix(call, a, b.value, has_vectors)
    b = watching(b.unsqueeze, -1) if has_vectors else b
    ndim = max(a._spec.ndim, b._spec.ndim)
    # With equal ranks, the right-hand sides can't be taken for vectors.
    a, b = (aligned(each, call.levels, ndim) for each in (a, b))
    results = call(a.expand(call.sizes + a.shape[call.count :]), b, *options, **kwargs)
    if not has_vectors:
        return _with_placeholders(call, results)
    if not isinstance(results, tuple):
        return results.squeeze(-1)
    return _with_placeholders(call, type(results)([results[0].squeeze(-1), *results[1:]]))


def _with_one_matrix(call: Call, a: Tensor, b: Tensor, has_vectors: bool) -> Tensor:
    """All the right-hand sides become columns, so the matrix is factorised once."""
    rows = -1 if has_vectors else -2
    columns = b.movedim(rows, 0)
    solved: Tensor = call(a, columns.flatten(1))
    return solved.reshape(columns.shape).movedim(0, rows).contiguous()


@nested_rule("linalg.matrix_norm")
def _matrix_norm(
    call: Call, input: Any, ord: Any = "fro", dim: Any = (-2, -1), *args: Any, **kwargs: Any
) -> Any:
    if input._spec.ndim < 2 or not isinstance(dim, (tuple, list)):
        return LOOP
    dims = tuple([call.dim(each, input._spec.ndim) for each in dim])
    return call(input.value, ord, dims, *args, **kwargs)


@nested_rule("linalg.norm")
def _norm(
    call: Call, input: Batched, ord: Any = None, dim: Any = None, *args: Any, **kwargs: Any
) -> Any:
    ndim = input._spec.ndim
    if not ndim or (dim is not None and not isinstance(dim, int) and not len(dim)):
        return LOOP
    given = range(ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    dims = tuple([call.dim(each, ndim) for each in given])
    if ord is None and dim is None:
        return ENTRIES["linalg.vector_norm"].function(input.value, 2, dims, *args, **kwargs)
    return call(input.value, ord, dims, *args, **kwargs)


@twin("linalg.tensorinv")
def _tensorinv(input: Tensor, ind: int = 2) -> Any:
    rows, columns = input.shape[:ind], input.shape[ind:]
    if ind <= 0 or rows.numel() != columns.numel():
        return LOOP
    return input.reshape(rows.numel(), rows.numel()).inverse().reshape((*columns, *rows))


@twin("linalg.tensorsolve")
def _tensorsolve(input: Tensor, other: Tensor, dims: Any = None) -> Any:
    if dims is not None:
        input = input.movedim(tuple(dims), tuple(range(-len(dims), 0)))
    shape, size = input.shape[other.ndim :], other.numel()
    if shape.numel() != size or size * size != input.numel():
        return LOOP
    solve = ENTRIES["linalg.solve"].function
    return solve(input.reshape(size, size), other.flatten()).reshape(shape)


@twin("cov")
def _cov(input: Tensor, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Any:
    if input.ndim > 2 or fweights is not None or aweights is not None:
        return LOOP
    rows = input if input.ndim == 2 else input.reshape(1, input.numel())
    if not input.dtype.differentiable or rows.size(1) <= correction:
        return LOOP
    centred = rows - rows.mean(1, True)
    return (centred @ centred.mH / (rows.size(1) - correction)).squeeze()


composed("corrcoef frobenius_norm nuclear_norm")
