"""The distribution over correlation matrices of Lewandowski, Kurowicka and Joe (2009)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.beta import Beta
from rushlight.distributions.distribution import SCALAR, Distribution
from rushlight.distributions.utils import (
    broadcast_all,
)


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix of density `det ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    _batched = ("concentration",)
    _unbatched = ("dim",)

    def __init__(
        self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, not {dim}")
        self.dim = dim
        (self.concentration,) = broadcast_all(concentration)
        super().__init__(self.concentration.shape, Size((dim, dim)), validate_args)

    def _rows(self) -> Tensor:
        return rushlight.arange(self.dim).to(self.concentration)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        """Left of its diagonal, each row has a random length and a uniform direction."""
        offsets = (self._rows() - 1).clamp(min=0)
        rest = self.concentration.detach().unsqueeze(-1) + (self.dim - 2 - offsets) / 2
        squared_lengths = Beta(offsets + 0.5, rest, validate_args=False).sample(sample_shape)
        noise = self._normal_noise(squared_lengths, sample_shape).tril(-1)
        directions = (noise / noise.norm(dim=-1, keepdim=True)).tril(-1)  # the first row was 0 / 0
        below = squared_lengths.sqrt().unsqueeze(-1) * directions
        left = (1 - below.pow(2).sum(-1)).clamp(min=rushlight.finfo(below.dtype).tiny)
        return below + left.sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        diagonal = self._checked(value).diagonal(0, -2, -1)[..., 1:]
        rows, concentration = self._rows()[1:], self.concentration.unsqueeze(-1)
        shapes = concentration + (self.dim - 1 - rows) / 2
        volumes = rows / 2 * math.log(math.pi) + shapes.lgamma() - (shapes + rows / 2).lgamma()
        return (2 * (shapes - 1) * diagonal.log() - volumes).sum(-1)
