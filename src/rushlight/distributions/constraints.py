"""The sets in which parameters and samples must lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, key_of, number_kind
from rushlight.distributions.utils import all_true, is_watched
from rushlight.engine.dispatch.reducing import plan_reduction
from rushlight.engine.formulas.maths import floor
from rushlight.engine.formulas.reductions import ALL

__all__ = [
    "Constraint",
    "MixtureSameFamilyConstraint",
    "boolean",
    "cat",
    "corr_cholesky",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "positive_semidefinite",
    "real",
    "real_vector",
    "simplex",
    "square",
    "stack",
    "symmetric",
    "unit_interval",
]

_TOLERANCE = 1e-6


class Constraint:
    """A set of values. The last `event_dim` dimensions of a tensor make up one value."""

    is_discrete = False
    event_dim = 0
    _shown: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        if "check" in vars(cls) and "_holds" not in vars(cls):  # a shortcut would bypass it
            cls._holds = Constraint._holds  # type: ignore[method-assign]

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def _holds(self, value: Tensor) -> bool:
        """Whether every value is in the set."""
        return all_true(rushlight.as_tensor(self.check(value)))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)
        return f"{type(self).__name__.removeprefix('_')}({shown})"


class _Dependent(Constraint):
    """Stands for a set that depends on other values, and so can't be checked."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented):
        self._is_discrete, self._event_dim = is_discrete, event_dim

    def _known(self, name: str) -> Any:
        if (value := getattr(self, f"_{name}")) is NotImplemented:
            raise NotImplementedError(f"{name} of this constraint depends on an instance")
        return value

    is_discrete: Any = property(lambda self: self._known("is_discrete"))
    event_dim: Any = property(lambda self: self._known("event_dim"))

    def _options(self) -> dict[str, Any]:
        return {"is_discrete": self._is_discrete, "event_dim": self._event_dim}

    def __call__(self, **options: Any) -> Any:
        return _Dependent(**self._options() | options)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint can't be checked")


class _DependentProperty(property, _Dependent):
    """A property that is, on its class, a dependent constraint."""

    def __init__(self, fn: Callable[..., Any] | None = None, **options: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **options)

    def __call__(self, fn: Callable[..., Any]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, **self._options())


def is_dependent(constraint: Constraint) -> bool:
    """Whether the constraint only stands for one that an instance determines."""
    return isinstance(constraint, _Dependent)


@planner
def _plan_all(test: Callable[..., Any], *keys: Any) -> Launch:
    """One pass that tests every element, with no tensor in between."""
    operands: list[Any] = [key if isinstance(key, Spec) else number_kind(key) for key in keys]
    computed = common_dtype(operands)
    if computed.is_complex:
        return lambda *values: test(*values).all()
    dims = tuple(range(max(key.ndim for key in keys if isinstance(key, Spec))))
    computed = computed if computed.is_floating_point else dtypes.int64
    reduction = ALL._replace(term=test)
    return plan_reduction("check", reduction, operands, dims, False, computed, [dtypes.bool_])


class _Elementwise(Constraint):
    """`_test` takes an element and the bounds that `_shown` names, as tensors or kernel values."""

    _test: Callable[..., Any]

    def check(self, value: Tensor) -> Tensor:
        return type(self)._test(value, *[getattr(self, name) for name in self._shown])

    def _holds(self, value: Tensor) -> bool:
        if is_watched():
            return super()._holds(value)
        test = type(self)._test
        if not self._shown:
            return bool(_plan_all(test, value._spec)(value).item())
        first = getattr(self, self._shown[0])
        if len(self._shown) == 1:
            return bool(_plan_all(test, value._spec, key_of(first))(value, first).item())
        second = getattr(self, self._shown[1])
        launch = _plan_all(test, value._spec, key_of(first), key_of(second))
        return bool(launch(value, first, second).item())


class _Above(_Elementwise):
    _shown = ("lower_bound",)

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound


class _Below(_Elementwise):
    _shown = ("upper_bound",)

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound


class _Between(_Elementwise):
    _shown = ("lower_bound", "upper_bound")

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound


def _is_whole(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x % 1 == 0
    return x - floor(x) == 0 if x.type.kind == "f" else x == x


class _Real(_Elementwise):
    _test = staticmethod(lambda x: x == x)


class _Boolean(_Elementwise):
    is_discrete = True
    _test = staticmethod(lambda x: (x == 0) | (x == 1))


class _GreaterThan(_Above):
    _test = staticmethod(lambda x, low: x > low)


class _GreaterThanEq(_Above):
    _test = staticmethod(lambda x, low: x >= low)


class _LessThan(_Below):
    _test = staticmethod(lambda x, high: x < high)


class _Interval(_Between):
    _test = staticmethod(lambda x, low, high: (x >= low) & (x <= high))


class _HalfOpenInterval(_Between):
    _test = staticmethod(lambda x, low, high: (x >= low) & (x < high))


class _IntegerGreaterThan(_Above):
    is_discrete = True
    _test = staticmethod(lambda x, low: _is_whole(x) & (x >= low))


class _IntegerLessThan(_Below):
    is_discrete = True
    _test = staticmethod(lambda x, high: _is_whole(x) & (x <= high))


class _IntegerInterval(_Between):
    is_discrete = True
    _test = staticmethod(lambda x, low, high: _is_whole(x) & (x >= low) & (x <= high))


class _Wrapper(Constraint):
    """Applies `base_constraint` to the parts of a value."""

    base_constraint: Constraint
    is_discrete: Any = property(lambda self: self.base_constraint.is_discrete)


class _IndependentConstraint(_Wrapper):
    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if not isinstance(base_constraint, Constraint) or reinterpreted_batch_ndims < 0:
            raise AssertionError("independent takes a constraint and a number of dimensions")
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    event_dim: Any = property(
        lambda self: self.base_constraint.event_dim + self.reinterpreted_batch_ndims
    )

    def _check_rank(self, value: Tensor) -> None:
        if value._spec.ndim < self.event_dim:
            raise ValueError(f"{self} needs {self.event_dim} dimensions, but got {value._spec}")

    def check(self, value: Tensor) -> Tensor:
        self._check_rank(value)
        dims = tuple(range(-self.reinterpreted_batch_ndims, 0))
        return self.base_constraint.check(value).all(dims)

    def _holds(self, value: Tensor) -> bool:
        self._check_rank(value)
        return self.base_constraint._holds(value)

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(_Wrapper):
    """The values that every component of a mixture allows."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint

    event_dim: Any = property(lambda self: self.base_constraint.event_dim)

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"{self} needs {self.event_dim} dimensions, but got {value._spec}")
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < _TOLERANCE)

    def _holds(self, value: Tensor) -> bool:
        return nonnegative._holds(value) and _NearOne()._holds(value.detach().sum(-1))


class _NearOne(_Elementwise):
    _test = staticmethod(lambda x: abs(x - 1) * (1 / _TOLERANCE) < 1)


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(Constraint):
    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).all((-2, -1))


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        tolerance = rushlight.finfo(value.dtype).eps * value.shape[-1] * 10
        lengths = value.detach().square().sum(-1).sqrt()
        return super().check(value) & ((lengths - 1).abs() <= tolerance).all(-1)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        is_square = value.shape[-2] == value.shape[-1]
        return value.new_full(value.shape[:-2], is_square, dtype=dtypes.bool_)


class _Symmetric(_Square):
    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return super().check(value)
        return value.isclose(value.mT, atol=_TOLERANCE).all((-2, -1))


class _PositiveSemidefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        if not all_true(found := super().check(value)):
            return found
        return (rushlight.linalg.eigvalsh(value.detach()) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        if not all_true(found := super().check(value)):
            return found
        return rushlight.linalg.cholesky_ex(value.detach()).info == 0


class _Joined(Constraint):
    cseq: list[Constraint]
    is_discrete: Any = property(lambda self: any(each.is_discrete for each in self.cseq))
    event_dim: Any = property(lambda self: max(each.event_dim for each in self.cseq))


class _Cat(_Joined):
    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return rushlight.cat([each.check(part) for each, part in pairs], self.dim)


class _Stack(_Joined):
    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        parts: int = super().event_dim
        return parts + (self.dim + parts < 0)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.unbind(self.dim), strict=True)
        return rushlight.stack([each.check(part) for each, part in pairs], self.dim)


dependent = _Dependent()
dependent_property = _DependentProperty
independent = _IndependentConstraint
greater_than = _GreaterThan
greater_than_eq = _GreaterThanEq
less_than = _LessThan
interval = _Interval
half_open_interval = _HalfOpenInterval
integer_interval = _IntegerInterval
multinomial = _Multinomial
cat = _Cat
stack = _Stack
boolean = _Boolean()
one_hot = _OneHot()
nonnegative_integer = _IntegerGreaterThan(0)
positive_integer = _IntegerGreaterThan(1)
real = _Real()
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
simplex = _Simplex()
lower_triangular = _LowerTriangular()
lower_cholesky = _LowerCholesky()
corr_cholesky = _CorrCholesky()
square = _Square()
symmetric = _Symmetric()
positive_semidefinite = _PositiveSemidefinite()
positive_definite = _PositiveDefinite()
