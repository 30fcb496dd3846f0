"""The normal distribution over vectors whose covariance is a diagonal plus a low-rank matrix."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.distribution import SCALAR, Distribution
from rushlight.distributions.multivariate_normal import _batch_mv, half_log_det
from rushlight.distributions.normal import LOG_ROOT_TAU
from rushlight.distributions.utils import (
    _standard_normal,
    lazy_property,
)


def _factor_beside_identity(matrix: Tensor) -> Tensor:
    """The Cholesky factor of the identity plus this matrix."""
    identity = rushlight.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    return rushlight.linalg.cholesky(matrix + identity)


class LowRankMultivariateNormal(Distribution):
    """Normal vectors of covariance `cov_factor @ cov_factor.mT + cov_diag.diag_embed()`.

    By Woodbury's identity, densities need only factor a matrix whose size is the rank.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True
    _batched = tuple(arg_constraints)
    _unbatched = ("_unbroadcasted_cov_factor", "_unbroadcasted_cov_diag", "_capacitance_tril")

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        event_shape = loc.shape[-1:]
        misfit = ValueError(
            f"LowRankMultivariateNormal: loc {list(loc.shape)}, cov_factor {list(cov_factor.shape)} "
            f"and cov_diag {list(cov_diag.shape)} are not batches of shape [n], [n, rank] and [n]"
        )
        if not event_shape or not event_shape == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise misfit
        try:
            shape = rushlight.broadcast_shapes(loc.shape, cov_factor.shape[:-1], cov_diag.shape)
        except RuntimeError:
            raise misfit from None
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand(*shape, -1)
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        self._capacitance_tril = _factor_beside_identity(self._scaled_factor() @ cov_factor)
        super().__init__(shape[:-1], event_shape, validate_args)

    def _scaled_factor(self) -> Tensor:
        return self._unbroadcasted_cov_factor.mT / self._unbroadcasted_cov_diag.unsqueeze(-2)

    def _correction(self) -> Tensor:
        """The matrix C for which the precision is `1 / cov_diag` less `C.mT @ C`."""
        scaled = self._scaled_factor()
        return rushlight.linalg.solve_triangular(self._capacitance_tril, scaled, upper=False)

    def _half_log_det(self) -> Tensor:
        return half_log_det(self._capacitance_tril) + self._unbroadcasted_cov_diag.log().sum(-1) / 2

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        plain = (offsets.pow(2) / self._unbroadcasted_cov_diag).sum(-1)
        return plain - _batch_mv(self._correction(), offsets).pow(2).sum(-1)

    def _squared_distances(self, columns: Tensor) -> Tensor:
        """The sum of the columns' squared lengths, in the covariance's units."""
        plain = columns.pow(2) / self._unbroadcasted_cov_diag.unsqueeze(-1)
        return plain.sum((-2, -1)) - (self._correction() @ columns).pow(2).sum((-2, -1))

    def _precision_diagonal(self) -> Tensor:
        return 1 / self._unbroadcasted_cov_diag - self._correction().pow(2).sum(-2)

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    mean = mode = property(lambda self: self.loc)

    @property
    def variance(self) -> Tensor:
        shared = self._unbroadcasted_cov_factor.pow(2).sum(-1)
        return (shared + self._unbroadcasted_cov_diag).expand(self._extended_shape())

    @lazy_property
    def scale_tril(self) -> Tensor:
        deviations = self._unbroadcasted_cov_diag.sqrt().unsqueeze(-1)
        scaled = self._unbroadcasted_cov_factor / deviations
        return self._over_batch(deviations * _factor_beside_identity(scaled @ scaled.mT))

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        factor = self._unbroadcasted_cov_factor
        return self._over_batch(factor @ factor.mT + self._unbroadcasted_cov_diag.diag_embed())

    @lazy_property
    def precision_matrix(self) -> Tensor:
        correction, plain = self._correction(), 1 / self._unbroadcasted_cov_diag
        return self._over_batch(plain.diag_embed() - correction.mT @ correction)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        factor = self._unbroadcasted_cov_factor
        shape = *sample_shape, *self._batch_shape, factor.shape[-1]
        shared = _batch_mv(factor, _standard_normal(shape, self.loc.dtype, self.loc.device))
        own = self._unbroadcasted_cov_diag.sqrt() * self._normal_noise(self.loc, sample_shape)
        return self.loc + shared + own

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._squared_distance(self._checked(value) - self.loc)
        return -0.5 * distance - (self._half_log_det() + self._event_shape[0] * LOG_ROOT_TAU)

    def entropy(self) -> Tensor:
        constant = self._event_shape[0] * (0.5 + LOG_ROOT_TAU)
        return (self._half_log_det() + constant).expand(self._batch_shape)
