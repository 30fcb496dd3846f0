"""The base class of distributions: shapes, validation, `expand` and printing."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Self

import rushlight
from rushlight.core.plans import planner
from rushlight.core.shapes import Shape, Size
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.distributions.constraints import Constraint, _Dependent
from rushlight.distributions.utils import broadcast_all, is_watched, lazy_property
from rushlight.engine.ops.random.random_fills import NORMAL, draw

SCALAR = Size()


@planner
def _misfit(given: Shape, batch: Shape, event: Shape) -> str:
    """What is wrong with a sample's shape, if anything."""
    if len(given) < len(event) or given[len(given) - len(event) :] != event:
        return f"a value of shape {list(given)} does not end in the event shape {list(event)}"
    pairs = zip(reversed(given), reversed(batch + event), strict=False)
    if any(1 != theirs != ours != 1 for theirs, ours in pairs):
        return f"a value of shape {list(given)} does not broadcast with {list(batch + event)}"
    return ""


@planner
def _sample_spec(model: Spec, sample: Shape, batch: Shape, event: Shape) -> Spec:
    return model.fresh(shape=(*sample, *batch, *event))


def forwarded(part: str, name: str) -> Any:
    """A property that shows an attribute of one of the distribution's parts."""
    return property(lambda self: getattr(getattr(self, part), name))


class Distribution:
    """A batch of probability distributions, each over values of `event_shape`."""

    has_rsample = False
    has_enumerate_support = False
    _validate_args = __debug__
    # For `expand`: the tensors and distributions that start with the batch's shape, and the rest.
    _batched: tuple[str, ...] = ()
    _unbatched: tuple[str, ...] = ()

    def __init__(
        self,
        batch_shape: Size = SCALAR,
        event_shape: Size = SCALAR,
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = batch_shape, event_shape
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()
        super().__init__()

    def _init_scalar(self, validate_args: bool | None, *parameters: Tensor | float) -> None:
        """Set up a distribution over numbers, from the parameters that `_batched` names."""
        tensors = broadcast_all(*parameters)
        self.__dict__.update(zip(self._batched, tensors, strict=True))
        Distribution.__init__(self, tensors[0]._spec.size, SCALAR, validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and samples, unless told."""
        if value not in (True, False):
            raise ValueError(f"validate_args is True or False, not {value!r}")
        Distribution._validate_args = value

    def _unchecked(self, missing: str) -> None:
        warnings.warn(
            f"{type(self).__name__} does not define `{missing}`, so it can't be validated; "
            "define it, or pass validate_args=False",
            stacklevel=4,
        )

    def _validate_parameters(self) -> None:
        try:
            constraints = self.arg_constraints
        except NotImplementedError:
            return self._unchecked("arg_constraints")
        own = self.__dict__
        for name, constraint in constraints.items():
            if isinstance(constraint, _Dependent):
                continue
            if name not in own and isinstance(getattr(type(self), name, None), lazy_property):
                continue
            value = getattr(self, name)
            if not constraint._holds(
                value if isinstance(value, Tensor) else rushlight.tensor(value)
            ):
                raise ValueError(
                    f"{type(self).__name__}: the parameter {name} must satisfy the constraint "
                    f"{constraint}, but has invalid values:\n{value}"
                )

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(
                f"{type(self).__name__}: the value must be a tensor, not {type(value).__name__}"
            )
        if fault := _misfit(value._spec.shape, tuple(self._batch_shape), tuple(self._event_shape)):
            raise ValueError(f"{type(self).__name__}: {fault}")
        try:
            support = self.support
        except NotImplementedError:
            return self._unchecked("support")
        if not support._holds(value):
            raise ValueError(
                f"{type(self).__name__}: the value must be within the support {support}, "
                f"but has invalid elements:\n{value}"
            )

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _undefined(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    def _get_checked_instance(self, cls: type[Distribution], _instance: Any = None) -> Any:
        """The object that `expand` fills in. `cls` knows nothing of what another `__init__` adds."""
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:
            raise self._undefined("expand, which a class with its own __init__ needs")
        return self.__new__(type(self))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same distribution with a larger batch shape, sharing the parameters' memory."""
        if not self._batched:
            raise self._undefined("expand")
        known = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(__package__))
        new: Self = self._get_checked_instance(known, _instance)
        own, batch_shape, rank = vars(self), Size(batch_shape), len(self._batch_shape)
        for name in own.keys() & self._batched:
            part = own[name]
            shape = part.shape if isinstance(part, Tensor) else part.batch_shape
            setattr(new, name, part.expand(batch_shape + shape[rank:]))
        for name in self._unbatched:
            setattr(new, name, own[name])
        Distribution.__init__(new, batch_shape, self._event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one value."""
        return self._event_shape

    def _extended_shape(self, sample_shape: Sequence[int] = SCALAR) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _normal_noise(self, model: Tensor, sample_shape: Sequence[int]) -> Tensor:
        """Standard normal numbers in the shape of a sample, with the dtype and device of `model`."""
        spec = _sample_spec(model._spec, tuple(sample_shape), self._batch_shape, self._event_shape)
        if is_watched():
            return rushlight.randn(spec.shape, dtype=spec.dtype, device=spec.device)
        return draw("normal", NORMAL, spec, None, 0.0, 1.0)

    def _uniform_noise(self, model: Tensor, sample_shape: Sequence[int]) -> Tensor:
        """As `_normal_noise`, from [0, 1)."""
        if is_watched():
            shape = self._extended_shape(sample_shape)
            return rushlight.rand(shape, dtype=model.dtype, device=model.device)
        return self._blank(model, sample_shape).uniform_()

    def _blank(self, model: Tensor, sample_shape: Sequence[int]) -> Tensor:
        return model.new_empty(self._extended_shape(sample_shape))

    def _missing(name: str, doc: str) -> Any:  # type: ignore[misc]
        def fail(self: Distribution) -> Any:
            raise self._undefined(name)

        return property(fail, doc=doc)

    arg_constraints: dict[str, Constraint] = _missing("arg_constraints", "By parameter name.")
    support: Constraint = _missing("support", "The set of values that can be drawn.")
    mean: Any = _missing("mean", "The expected value.")
    mode: Any = _missing("mode", "The likeliest value.")
    variance: Any = _missing("variance", "The expected squared distance from the mean.")
    stddev: Any = property(lambda self: self.variance.sqrt(), doc="The standard deviation.")
    del _missing

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        """Values of shape `sample_shape + batch_shape + event_shape`, with no history."""
        with rushlight.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        """As `sample`, but differentiable by the parameters."""
        raise self._undefined("rsample")

    def sample_n(self, n: int) -> Tensor:
        """An old spelling of `sample((n,))`."""
        warnings.warn("sample_n(n) is deprecated; use sample((n,))", FutureWarning, stacklevel=2)
        return self.sample(Size((n,)))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, of each value."""
        raise self._undefined("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of drawing at most `value`."""
        raise self._undefined("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._undefined("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension; `expand` repeats it over the batch."""
        raise self._undefined("enumerate_support")

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        count, batch, event = len(values), self._batch_shape, self._event_shape
        values = values.view(count, *[1] * len(batch), *event)
        return values.expand(count, *batch, *event) if expand else values

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        raise self._undefined("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = [(name, vars(self)[name]) for name in self.arg_constraints if name in vars(self)]
        shown = [f"{name}: {each if each.numel() == 1 else each.size()}" for name, each in given]
        return f"{type(self).__name__}({', '.join(shown)})"
