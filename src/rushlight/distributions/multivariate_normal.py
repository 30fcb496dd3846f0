"""The normal distribution over vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.distribution import SCALAR, Distribution
from rushlight.distributions.normal import LOG_ROOT_TAU
from rushlight.distributions.utils import lazy_property


def half_log_det(factor: Tensor) -> Tensor:
    """Half the log determinant of the matrix whose Cholesky factor this is."""
    return factor.diagonal(0, -2, -1).log().sum(-1)


def _batch_mahalanobis(factor: Tensor, offsets: Tensor) -> Tensor:
    """The squared length of each vector, in the units that a covariance's Cholesky factor sets."""
    if factor.ndim == offsets.ndim == 2:
        return rushlight.linalg.solve_triangular(factor, offsets.t(), upper=False).pow(2).sum(0)
    # Vectors that share a factor become the columns of one system.
    shape = rushlight.broadcast_shapes(factor.shape[:-1], offsets.shape)
    shared = len(shape) - factor.ndim + 1
    columns = (
        offsets.expand(shape).reshape(math.prod(shape[:shared]), *shape[shared:]).movedim(0, -1)
    )
    solved = rushlight.linalg.solve_triangular(factor, columns, upper=False)
    return solved.pow(2).sum(-2).movedim(-1, 0).reshape(shape[:-1])


def _precision_to_scale_tril(precision: Tensor) -> Tensor:
    """Factoring in reverse order gives the inverse of the covariance's factor."""
    inverse = rushlight.linalg.cholesky(precision.flip(-2, -1)).flip(-2, -1).mT
    identity = rushlight.eye(inverse.shape[-1], dtype=inverse.dtype, device=inverse.device)
    return rushlight.linalg.solve_triangular(inverse, identity, upper=False)


def _batch_mv(matrices: Tensor, vectors: Tensor) -> Tensor:
    if matrices.ndim == 2:
        return vectors @ matrices.mT
    return (matrices @ vectors.unsqueeze(-1)).squeeze(-1)


class Scaled(Distribution):
    """What distributions share that take a covariance, its inverse or its Cholesky factor."""

    _forms: dict[str, constraints.Constraint] = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _unbatched = ("_unbroadcasted_scale_tril",)

    def _given_form(
        self, offered: Sequence[Tensor | None], error: type[Exception]
    ) -> tuple[str, Tensor]:
        pairs = zip(self._forms, offered, strict=True)
        given = [(name, matrix) for name, matrix in pairs if matrix is not None]
        if len(given) != 1:
            raise error(f"{type(self).__name__} takes exactly one of {', '.join(self._forms)}")
        name, matrix = given[0]
        if matrix.ndim < 2:
            raise ValueError(
                f"{type(self).__name__}: {name} must hold matrices, "
                f"but has the shape {list(matrix.shape)}"
            )
        return name, matrix

    def _init_scaled(
        self,
        name: str,
        matrix: Tensor,
        batch_shape: Size,
        event_shape: Size,
        validate_args: bool | None,
    ) -> None:
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, event_shape, validate_args)
        if name == "covariance_matrix":
            matrix = rushlight.linalg.cholesky(matrix)
        elif name == "precision_matrix":
            matrix = _precision_to_scale_tril(matrix)
        self._unbroadcasted_scale_tril = matrix

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._over_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        return self._over_batch(factor @ factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._over_batch(self._unbroadcasted_scale_tril.cholesky_inverse())


class MultivariateNormal(Scaled):
    """Normal vectors around `loc`, given their covariance, its inverse or its Cholesky factor."""

    arg_constraints = {"loc": constraints.real_vector, **Scaled._forms}
    support = constraints.real_vector
    has_rsample = True
    _batched = tuple(arg_constraints)

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = covariance_matrix, precision_matrix, scale_tril
        name, matrix = self._given_form(offered, ValueError)
        if loc.ndim < 1:
            raise ValueError("MultivariateNormal: loc must hold vectors, but has no dimension")
        batch_shape = rushlight.broadcast_shapes(matrix.shape[:-2], loc.shape[:-1])
        self.loc = loc.expand(*batch_shape, -1)
        self._init_scaled(name, matrix, batch_shape, loc.shape[-1:], validate_args)

    def _half_log_det(self) -> Tensor:
        return half_log_det(self._unbroadcasted_scale_tril)

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        return _batch_mahalanobis(self._unbroadcasted_scale_tril, offsets)

    def _squared_distances(self, columns: Tensor) -> Tensor:
        """The sum of the columns' squared lengths, in the covariance's units."""
        factor = self._unbroadcasted_scale_tril
        return rushlight.linalg.solve_triangular(factor, columns, upper=False).pow(2).sum((-2, -1))

    def _precision_diagonal(self) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        identity = rushlight.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
        return rushlight.linalg.solve_triangular(factor, identity, upper=False).pow(2).sum(-2)

    mean = mode = property(lambda self: self.loc)

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.pow(2).sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        noise, factor = self._normal_noise(self.loc, sample_shape), self._unbroadcasted_scale_tril
        return self.loc + _batch_mv(factor, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        distance = _batch_mahalanobis(factor, self._checked(value) - self.loc)
        return -0.5 * distance - (half_log_det(factor) + self._event_shape[0] * LOG_ROOT_TAU)

    def entropy(self) -> Tensor:
        spread = half_log_det(self._unbroadcasted_scale_tril)
        return (spread + self._event_shape[0] * (0.5 + LOG_ROOT_TAU)).expand(self._batch_shape)
