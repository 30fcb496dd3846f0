"""Low-rank factors from a random sample of a matrix's range (Halko, Martinsson and Tropp, 2011)."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import function
from rushlight.engine.ops.linalg.cholesky_qr import qr
from rushlight.engine.ops.linalg.eig_svd import svd
from rushlight.engine.ops.linalg.lapack import check_matrices

_USUAL_RANK = 6


@function
def svd_lowrank(
    A: Tensor, q: int | None = _USUAL_RANK, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` of rank `q`, for which `U @ diag(S) @ V.H` is near `A - M`."""
    check_matrices("svd_lowrank", A)
    a = A if M is None else A - M
    if a.size(-2) < a.size(-1):
        return svd_lowrank(a.mH, q, niter)[::-1]
    basis = qr(a @ a.new_empty((a.size(-1), _USUAL_RANK if q is None else q)).normal_()).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(a @ qr(a.mH @ basis).Q).Q
    u, values, vh = svd(basis.mH @ a, full_matrices=False)
    return basis @ u, values, vh.mT.conj_physical()


@function
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of rows of samples, less their mean. `V` holds the principal directions."""
    check_matrices("pca_lowrank", A)
    most = min(A.shape[-2:])
    q = min(_USUAL_RANK, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"pca_lowrank: {A._spec} can't take q={q} and niter={niter}")
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
