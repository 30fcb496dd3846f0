"""The base class of transforms, and the transforms that are made of others."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.constraints import Constraint
from rushlight.distributions.distribution import forwarded
from rushlight.distributions.utils import _sum_rightmost

Sizes = Sequence[int]


def reinterpreted(constraint: Constraint, event_dim: int) -> Constraint:
    """The constraint on values of `event_dim` dimensions, if its own have fewer."""
    added = event_dim - constraint.event_dim
    return constraints.independent(constraint, added) if added > 0 else constraint


class Transform:
    """An invertible function. A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` it remembers its latest pair of values, so inverting that one is exact.
    """

    bijective = False
    domain: Constraint
    codomain: Constraint

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        self._inv: Any = None
        super().__init__()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inv": None}  # a weak reference can't be pickled

    def _undefined(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    @property
    def event_dim(self) -> int:
        """How many of the last dimensions are transformed together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self} changes the rank; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse function."""
        inverse: Transform | None = self._inv and self._inv()
        if inverse is None:
            inverse = self._inverted()
            self._inv = weakref.ref(inverse)
        return inverse

    def _inverted(self) -> Transform:
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 if the function rises and -1 if it falls."""
        raise self._undefined("sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same function with that size of cache."""
        return self if cache_size == self._cache_size else self._rebuilt(cache_size)

    def _rebuilt(self, cache_size: int) -> Transform:
        if type(self).__init__ is not Transform.__init__:
            raise self._undefined("with_cache")
        return type(self)(cache_size=cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Tensor:
        raise self._undefined("_call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise self._undefined("_inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the factor by which volume grows where `x` becomes `y`."""
        raise self._undefined("log_abs_det_jacobian")

    def forward_shape(self, shape: Sizes) -> Sizes:
        """The shape of the result for an argument of this shape."""
        return shape

    def inverse_shape(self, shape: Sizes) -> Sizes:
        """The shape of the argument for a result of this shape."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._forward = transform

    domain: Any = property(lambda self: self._forward.codomain)
    codomain: Any = property(lambda self: self._forward.domain)
    bijective = forwarded("_forward", "bijective")
    sign = forwarded("_forward", "sign")
    inv: Any = property(lambda self: self._forward)

    def _rebuilt(self, cache_size: int) -> Transform:
        return self._forward.with_cache(cache_size).inv

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _InverseTransform) and self._forward == other._forward

    def __call__(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def _inv_call(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sizes) -> Sizes:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Sizes) -> Sizes:
        return self._forward.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._forward!r})"


class ComposeTransform(Transform):
    """Applies `parts` in order."""

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    def _event_dims(self) -> tuple[int, int]:
        """The fewest dimensions that an argument needs for every part, and its result's."""
        needed = gained = 0
        for part in self.parts:
            taken = part.domain.event_dim
            needed = max(needed, taken - gained)
            gained += part.codomain.event_dim - taken
        return needed, needed + gained

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        first = self.parts[0].domain if self.parts else constraints.real
        return reinterpreted(first, self._event_dims()[0])

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        last = self.parts[-1].codomain if self.parts else constraints.real
        return reinterpreted(last, self._event_dims()[1])

    bijective: Any = property(lambda self: all(part.bijective for part in self.parts))
    sign: Any = property(lambda self: math.prod(part.sign for part in self.parts))

    def _inverted(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = weakref.ref(self)
        return inverse

    def _rebuilt(self, cache_size: int) -> Transform:
        return ComposeTransform(self.parts, cache_size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ComposeTransform) and self.parts == other.parts

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inv_call(self, y: Tensor) -> Tensor:
        return self.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, rank = None, self._event_dims()[0]
        for at, part in enumerate(self.parts, 1):
            after, rank = y if at == len(self.parts) else part(x), rank - part.domain.event_dim
            term = _sum_rightmost(part.log_abs_det_jacobian(x, after), rank)
            total = term if total is None else total + term
            x, rank = after, rank + part.codomain.event_dim
        return rushlight.zeros_like(x) if total is None else total

    def forward_shape(self, shape: Sizes) -> Sizes:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Sizes) -> Sizes:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def __repr__(self) -> str:
        listed = ",\n    ".join(map(repr, self.parts))
        return f"{type(self).__name__}(\n    {listed}\n)"


class IndependentTransform(Transform):
    """`base_transform`, with `reinterpreted_batch_ndims` more dimensions in each value."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims = dims = reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, dims)
        self.codomain = constraints.independent(base_transform.codomain, dims)

    bijective = forwarded("base_transform", "bijective")
    sign = forwarded("base_transform", "sign")
    forward_shape = forwarded("base_transform", "forward_shape")
    inverse_shape = forwarded("base_transform", "inverse_shape")

    def _rebuilt(self, cache_size: int) -> Transform:
        return IndependentTransform(self.base_transform, self.reinterpreted_batch_ndims, cache_size)

    def _ranked(self, value: Tensor, constraint: Constraint) -> Tensor:
        if value.ndim < constraint.event_dim:
            raise ValueError(f"{self} needs {constraint.event_dim} dimensions, not {value.ndim}")
        return value

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(self._ranked(x, self.domain))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(self._ranked(y, self.codomain))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.base_transform.log_abs_det_jacobian(x, y)
        return _sum_rightmost(each, self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform!r}, {self.reinterpreted_batch_ndims})"
