"""Transforms that apply another to each part of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._transform import Transform
from rushlight.distributions.utils import (
    _sum_rightmost,
)


class _Joined(Transform):
    """A subclass says how a tensor is cut into `_parts`, and how they are put together again."""

    _cut: Any
    _join: Any

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        if not all(isinstance(each, Transform) for each in tseq):
            raise AssertionError(f"{type(self).__name__} takes a sequence of transforms")
        super().__init__(cache_size)
        self.transforms = [each.with_cache(cache_size) if cache_size else each for each in tseq]
        self.dim = dim

    bijective: Any = property(lambda self: all(each.bijective for each in self.transforms))
    length: Any = property(lambda self: len(self.transforms))

    def _parts(self, value: Tensor) -> Sequence[Tensor]:
        if not -value.ndim <= self.dim < value.ndim or value.shape[self.dim] != self.length:
            raise AssertionError(
                f"{self} needs a size of {self.length} in dimension {self.dim}, "
                f"but got the shape {list(value.shape)}"
            )
        return self._cut(value)

    def _call(self, x: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._parts(x), strict=True)
        return self._join([each(part) for each, part in pairs], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._parts(y), strict=True)
        return self._join([each.inv(part) for each, part in pairs], self.dim)

    def _stretches(self, x: Tensor, y: Tensor) -> list[Tensor]:
        triples = zip(self.transforms, self._parts(x), self._parts(y), strict=True)
        return [each.log_abs_det_jacobian(before, after) for each, before, after in triples]


class CatTransform(_Joined):
    """Applies each of `tseq` to a run of `lengths` elements along `dim`."""

    _join = staticmethod(rushlight.cat)

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise AssertionError(f"CatTransform: {len(tseq)} transforms, but the lengths {lengths}")
        self.domain = constraints.cat([each.domain for each in tseq], dim, self.lengths)
        self.codomain = constraints.cat([each.codomain for each in tseq], dim, self.lengths)

    length = property(lambda self: sum(self.lengths))

    def _rebuilt(self, cache_size: int) -> Transform:
        return CatTransform(self.transforms, self.dim, self.lengths, cache_size)

    def _cut(self, value: Tensor) -> Sequence[Tensor]:
        return value.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._stretches(x, y), strict=True)
        parts = [_sum_rightmost(part, self.event_dim - each.event_dim) for each, part in pairs]
        dim = self.dim % x.ndim
        is_within_value = dim >= x.ndim - self.event_dim
        return sum(parts[1:], parts[0]) if is_within_value else rushlight.cat(parts, dim)


class StackTransform(_Joined):
    """Applies each of `tseq` to one slice along `dim`."""

    _join = staticmethod(rushlight.stack)

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([each.domain for each in tseq], dim)
        self.codomain = constraints.stack([each.codomain for each in tseq], dim)

    def _rebuilt(self, cache_size: int) -> Transform:
        return StackTransform(self.transforms, self.dim, cache_size)

    def _cut(self, value: Tensor) -> Sequence[Tensor]:
        return value.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return rushlight.stack(self._stretches(x, y), self.dim)
