"""Transforms from unconstrained numbers onto a constraint's set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.transforms import (
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    SigmoidTransform,
    SoftmaxTransform,
    StackTransform,
    StickBreakingTransform,
    Transform,
    identity_transform,
)


class ConstraintRegistry:
    """Finds a transform by a constraint's class."""

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], Transform] | None = None) -> Any:
        """Use `factory(constraint)` for constraints of this class. Without one, a decorator."""
        if factory is None:
            return lambda later: self.register(constraint, later)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, constraints.Constraint):
            raise TypeError(f"expected a Constraint or a subclass of it, not {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {constraint}")
        return self._registry[type(constraint)](constraint)


def _moved(transform: Transform, loc: Any, scale: Any) -> Transform:
    return ComposeTransform([transform, AffineTransform(loc, scale)])


def _onto_interval(interval: Any) -> Transform:
    low, high = interval.lower_bound, interval.upper_bound
    if not (isinstance(low, Tensor) or isinstance(high, Tensor)) and (low, high) == (0, 1):
        return SigmoidTransform()
    return _moved(SigmoidTransform(), low, high - low)


def _with_common_entries() -> ConstraintRegistry:
    registry = ConstraintRegistry()
    registry.register(constraints.real, lambda _: identity_transform)
    registry.register(
        constraints.independent,
        lambda c: IndependentTransform(registry(c.base_constraint), c.reinterpreted_batch_ndims),
    )
    for kind in (constraints.greater_than, constraints.greater_than_eq):
        registry.register(kind, lambda c: _moved(ExpTransform(), c.lower_bound, 1))
    registry.register(constraints.less_than, lambda c: _moved(ExpTransform(), c.upper_bound, -1))
    registry.register(constraints.interval, _onto_interval)
    registry.register(constraints.half_open_interval, _onto_interval)
    registry.register(constraints.corr_cholesky, lambda _: CorrCholeskyTransform())
    registry.register(
        constraints.cat, lambda c: CatTransform([*map(registry, c.cseq)], c.dim, c.lengths)
    )
    registry.register(constraints.stack, lambda c: StackTransform([*map(registry, c.cseq)], c.dim))
    return registry


biject_to = _with_common_entries()  # one to one, with a Jacobian
biject_to.register(constraints.simplex, lambda _: StickBreakingTransform())
transform_to = _with_common_entries()  # onto the set, in whatever way suits optimization
transform_to.register(constraints.simplex, lambda _: SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: PositiveDefiniteTransform())
