"""The distribution of a function of a random value."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._transform import reinterpreted
from rushlight.distributions.distribution import SCALAR, Distribution, forwarded
from rushlight.distributions.independent import Independent
from rushlight.distributions.transforms import ComposeTransform, Transform
from rushlight.distributions.utils import _sum_rightmost


class TransformedDistribution(Distribution):
    """Values of `base_distribution`, passed through `transforms` in order."""

    arg_constraints = {}
    _batched: tuple[str, ...] = ("base_dist",)
    _unbatched = ("transforms",)

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        listed = [transforms] if isinstance(transforms, Transform) else transforms
        if not (isinstance(listed, list) and all(isinstance(each, Transform) for each in listed)):
            raise ValueError(f"transforms must be a Transform or a list of them, not {transforms}")
        base, whole = base_distribution, ComposeTransform(listed)
        given, own = base._extended_shape(), len(base.event_shape)
        taken, made = whole._event_dims()
        if len(given) < taken:
            raise ValueError(
                f"the transforms take {taken} dimensions, but values are {list(given)}"
            )
        shape = Size(whole.forward_shape(given))
        if (needed := tuple(whole.inverse_shape(shape))) != given:
            base = base.expand(needed[: len(needed) - own])
        self.base_dist = Independent(base, taken - own) if taken > own else base
        self.transforms = listed
        cut = len(shape) - made - max(own - taken, 0)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    has_rsample = forwarded("base_dist", "has_rsample")

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        return reinterpreted(self.transforms[-1].codomain, len(self._event_shape))

    def _transformed(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        with rushlight.no_grad():
            return self._transformed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self._transformed(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, rank = self._checked(value), len(self._event_shape)
        stretches = []
        for transform in reversed(self.transforms):
            x, rank = transform._inv_call(y), rank - transform.codomain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(x, y), rank))
            y, rank = x, rank + transform.domain.event_dim
        result = _sum_rightmost(self.base_dist.log_prob(y), rank - len(self.base_dist.event_shape))
        for stretch in stretches:
            result = result - stretch
        return result

    def _monotonize_cdf(self, value: Tensor) -> Tensor:
        """A decreasing function swaps the two tails."""
        sign = math.prod(transform.sign for transform in self.transforms)
        return value if isinstance(sign, int) and sign == 1 else sign * (value - 0.5) + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            value = transform._inv_call(value)
        if self._validate_args:
            self.base_dist._validate_sample(value)
        return self._monotonize_cdf(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._transformed(self.base_dist.icdf(self._monotonize_cdf(value)))
