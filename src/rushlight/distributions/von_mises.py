"""The von Mises distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.distribution import SCALAR, Distribution

_NEARLY_UNIFORM = 1e-5


def _angles_about_zero(kappa: Tensor, shape: Size) -> Tensor:
    """Best and Fisher's rejection method (1979), whose proposal is a wrapped Cauchy."""
    tau = 1 + (1 + 4 * kappa * kappa).sqrt()
    rho = (tau - (2 * tau).sqrt()) / (2 * kappa)
    r = rushlight.where(kappa < _NEARLY_UNIFORM, 1 / kappa + kappa, (1 + rho * rho) / (2 * rho))
    angles = kappa.new_full(shape, math.nan)
    pending = r.isfinite().expand(shape)  # the others would never be accepted
    while pending.any():
        place, height, side = kappa.new_empty(3, *shape).uniform_()
        z = (math.pi * place).cos()
        cosine = (1 + r * z) / (r + z)
        c = kappa * (r - cosine)
        accepted = (c * (2 - c) > height) | ((c / height).log() + 1 >= c)
        angles = rushlight.where(accepted, (side - 0.5).sign() * cosine.acos(), angles)
        pending = pending & ~accepted
    return angles


class VonMises(Distribution):
    """An angle near `loc`: the normal distribution's counterpart on a circle."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    _batched = ("loc", "concentration")
    loc: Tensor
    concentration: Tensor

    def __init__(
        self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._init_scalar(validate_args, loc, concentration)

    mean = mode = property(lambda self: self.loc)

    @property
    def variance(self) -> Tensor:
        """The circular variance, which lies between 0 and 1."""
        kappa = self.concentration
        return 1 - rushlight.special.i1e(kappa) / rushlight.special.i0e(kappa)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        kappa, loc = self.concentration.detach().double(), self.loc.detach()
        angles = _angles_about_zero(kappa, self._extended_shape(sample_shape))
        return ((angles + math.pi + loc.double()) % math.tau - math.pi).to(loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        kappa, cosine = self.concentration, (self._checked(value) - self.loc).cos()
        return kappa * (cosine - 1) - (math.tau * rushlight.special.i0e(kappa)).log()
