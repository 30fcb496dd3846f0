"""The Wishart distribution."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.chi2 import Chi2
from rushlight.distributions.distribution import SCALAR
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.multivariate_normal import Scaled, half_log_det
from rushlight.distributions.utils import (
    vec_to_tril_matrix,
)

_REDRAWS = 10


class Wishart(Scaled, ExponentialFamily):
    """The sum of the outer products of `df` normal vectors, given their covariance, its inverse
    or its Cholesky factor."""

    support = constraints.positive_definite
    has_rsample = True
    _batched = ("df", *Scaled._forms)

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = covariance_matrix, precision_matrix, scale_tril
        name, matrix = self._given_form(offered, AssertionError)
        df = df if isinstance(df, Tensor) else matrix.new_tensor(df)
        batch_shape, size = (
            rushlight.broadcast_shapes(matrix.shape[:-2], df.shape),
            matrix.shape[-1],
        )
        if (df <= size - 1).any():
            raise ValueError(f"Wishart: df must exceed {size - 1} for this size, but is {df}")
        if (df < size).any():
            warnings.warn(f"Wishart: with df below {size}, many samples are singular", stacklevel=2)
        self.df = df.expand(batch_shape)
        self._init_scaled(name, matrix, batch_shape, matrix.shape[-2:], validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:  # type: ignore[override]
        return self._forms | {"df": constraints.greater_than(self._event_shape[-1] - 1)}

    mean = property(lambda self: self.df[..., None, None] * self.covariance_matrix)

    @property
    def mode(self) -> Tensor:
        excess = self.df[..., None, None] - self._event_shape[-1] - 1
        return excess.masked_fill(excess <= 0, math.nan) * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        products = diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2)
        return self.df[..., None, None] * (self.covariance_matrix.pow(2) + products)

    def _freedoms(self) -> Tensor:
        """The degrees of freedom that are left for each row."""
        rows = rushlight.arange(self._event_shape[-1]).to(self._unbroadcasted_scale_tril)
        return self.df.unsqueeze(-1) - rows

    def _draw(self, count: int) -> Tensor:
        """By Bartlett's decomposition: a triangle of normal numbers under a diagonal of chi ones."""
        size = self._event_shape[-1]
        diagonal = Chi2(self._freedoms(), validate_args=False).rsample((count,)).sqrt()
        diagonal = diagonal.clamp(min=rushlight.finfo(diagonal.dtype).eps)
        below = diagonal.new_empty(*diagonal.shape[:-1], size * (size - 1) // 2).normal_()
        triangle = vec_to_tril_matrix(below, -1) + diagonal.diag_embed()
        factor = self._unbroadcasted_scale_tril @ triangle
        return factor @ factor.mT

    def rsample(
        self, sample_shape: Sequence[int] = SCALAR, max_try_correction: int | None = None
    ) -> Tensor:
        """Samples that rounding has made singular are redrawn, up to `max_try_correction` times."""
        samples = self._draw(math.prod(sample_shape))
        # PyTorch replaces the whole of its first draw, and seeded samples depend on that.
        wanted = samples.new_ones(len(samples), dtype=rushlight.bool)
        for _ in range(_REDRAWS if max_try_correction is None else max_try_correction):
            if not wanted.any():
                break
            samples = samples.index_put((wanted,), self._draw(int(wanted.sum())))
            wanted = ~self.support.check(samples).reshape(len(samples), -1).all(1)
        return samples.reshape(self._extended_shape(sample_shape))

    def _log_constant(self) -> Tensor:
        size = self._event_shape[-1]
        spread = half_log_det(self._unbroadcasted_scale_tril) + size * math.log(2) / 2
        gammas = (self._freedoms() / 2).lgamma().sum(-1)
        return self.df * spread + gammas + size * (size - 1) / 4 * math.log(math.pi)

    def _mean_log_det(self) -> Tensor:
        standard = ((self._freedoms() / 2).digamma() + math.log(2)).sum(-1)
        return standard + 2 * half_log_det(self._unbroadcasted_scale_tril)

    def _log_density(self, matrix: Tensor, log_det: Tensor) -> Tensor:
        """It is linear in both, so their expected values give a cross-entropy."""
        trace = matrix.cholesky_solve(self._unbroadcasted_scale_tril).diagonal(0, -2, -1).sum(-1)
        return ((self.df - self._event_shape[-1] - 1) * log_det - trace) / 2 - self._log_constant()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(value, rushlight.linalg.slogdet(self._checked(value)).logabsdet)

    def entropy(self) -> Tensor:
        return -self._log_density(self.mean, self._mean_log_det())
