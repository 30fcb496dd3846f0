"""Maps from any matrix to one with orthonormal columns, or rows if it is wide."""

from __future__ import annotations

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module

MAPS = ("matrix_exp", "cayley", "householder")


def _identity(size: int, like: Tensor) -> Tensor:
    return rushlight.eye(size, dtype=like.dtype, device=like.device)


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def _rotated(tall: Tensor, how: str) -> Tensor:
    """The first columns of a function of the skew matrix that has this lower triangle."""
    rows, columns = tall.shape[-2:]
    lower = F.pad(tall.tril(), (0, rows - columns))
    skew = lower - lower.mH
    if how == "matrix_exp":
        return skew.matrix_exp()[..., :columns]
    identity = _identity(rows, skew)
    return rushlight.linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]


def _reflected(tall: Tensor) -> Tensor:
    """The reflectors lie below the diagonal, and the diagonal holds each column's sign."""
    reflectors = tall.tril(-1)
    scales = 2 / (1 + (reflectors * reflectors).sum(-2))
    signs = _diagonal(tall).int().unsqueeze(-2)
    return rushlight.linalg.householder_product(reflectors, scales) * signs


def _completed(tall: Tensor) -> Tensor:
    """A square orthogonal matrix that starts with these columns, made orthonormal if need be."""
    rows, columns = tall.shape[-2:]
    if rows > columns:
        tall = rushlight.cat([tall, tall.new_empty(*tall.shape[:-1], rows - columns).normal_()], -1)
    else:
        tolerance = 10 * rows * rushlight.finfo(tall.dtype).eps
        if rushlight.allclose(tall.mH @ tall, _identity(rows, tall), atol=tolerance):
            return tall.clone()
    q, r = rushlight.linalg.qr(tall)
    return q * _diagonal(r).sgn().unsqueeze(-2)


class _Orthogonal(Module):
    """With trivialization, the map gives a correction to the buffer `base`."""

    base: Tensor

    def __init__(
        self, weight: Tensor, orthogonal_map: str, *, use_trivialization: bool = True
    ) -> None:
        super().__init__()
        if orthogonal_map not in MAPS:
            raise ValueError(f"orthogonal_map must be one of {MAPS}, not {orthogonal_map!r}")
        if orthogonal_map == "householder" and weight.is_complex():
            raise ValueError("orthogonal: the householder map does not take complex weights")
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _turned(self, matrix: Tensor) -> Tensor:
        """Makes a wide weight tall, and back."""
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        tall, how = self._turned(X), self.orthogonal_map
        result = _reflected(tall) if how == "householder" else _rotated(tall, how)
        return self._turned(self.base @ result if "base" in self._buffers else result)

    @rushlight.no_grad()
    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(
                f"orthogonal: expected the shape {list(self.shape)}, not {list(Q.shape)}"
            )
        if "base" in self._buffers:
            self.base = _completed(self._turned(Q))
            start = rushlight.zeros_like(Q)  # every map takes minus the identity to the identity
            _diagonal(start).fill_(-1)
            return start
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"orthogonal: the {self.orthogonal_map} map has no inverse without trivialization"
            )
        packed, scales = rushlight.geqrf(self._turned(Q))
        signs = _diagonal(packed).sign()  # `_reflected` reflects even where LAPACK does not
        _diagonal(packed).copy_(rushlight.where(scales == 0, -signs, signs))
        return self._turned(packed)
