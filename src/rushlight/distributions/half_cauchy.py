"""The half-Cauchy distribution."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.distributions._folded import Folded
from rushlight.distributions.cauchy import Cauchy
from rushlight.distributions.distribution import forwarded


class HalfCauchy(Folded):
    """The absolute value of a `Cauchy(0, scale)` number."""

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Cauchy(0, scale, validate_args=False), validate_args)

    mean = variance = forwarded("base_dist", "variance")  # both are infinite
