"""A choice among numbered categories."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.core import dtypes, shapes
from rushlight.core.plans import planner
from rushlight.core.shapes import Shape, Size
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.distributions import constraints
from rushlight.distributions.distribution import SCALAR, Distribution
from rushlight.distributions.utils import (
    fused_formula,
    is_watched,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from rushlight.engine.dispatch.elementwise import to_float
from rushlight.engine.dispatch.pointwise import elementwise
from rushlight.engine.formulas.maths import where
from rushlight.engine.ops.indexing.selection import Selection, read, read_rule
from rushlight.engine.ops.random.sampling import multinomial

_pick_backward = read_rule("SqueezeBackward1")


def one_of(name: str, probs: Any, logits: Any) -> Any:
    """The parameter that was given."""
    if (probs is None) == (logits is None):
        raise ValueError(f"{name} takes either `probs` or `logits`, and not both")
    return logits if probs is None else probs


@planner
def _layout(weights: Spec) -> tuple[Size, constraints.Constraint, Spec]:
    """The batch shape, the support, and the spec of one choice for each row."""
    if not weights.ndim:
        raise ValueError("Categorical: the parameter needs a dimension that lists the categories")
    picks = weights.fresh(dtypes.int64, weights.shape[:-1])
    return picks.size, constraints.integer_interval(0, weights.shape[-1] - 1), picks


@planner
def _selection(table: Shape, values: Shape) -> Selection:
    shape = shapes.broadcast("log_prob", table[:-1], values)
    axes: list[int | None] = [None] * (len(shape) - len(table) + 1)
    axes += [None if size == 1 else axis for axis, size in enumerate(table[:-1])]
    return Selection("log_prob", table, shape, tuple(axes), (len(table) - 1,), error=RuntimeError)


@elementwise(
    gradient=(
        lambda grad, prob: -grad * prob,
        lambda grad, logit: where(logit == -math.inf, 0, -grad * logit),
    ),
    label="MulBackward0",
)
def _surprise(logit: Any, prob: Any) -> Any:
    return where(logit == -math.inf, 0, -logit * prob)


def _picked(logits: Tensor, index: Tensor) -> Tensor:
    selection = _selection(logits._spec.shape, index._spec.shape)
    if is_watched():
        rows, places = logits.expand(*selection.shape, -1), index.expand(selection.shape)
        return rows.gather(-1, places.unsqueeze(-1)).squeeze(-1)
    return read(logits, selection, index, rule=_pick_backward)


class Categorical(Distribution):
    """The numbers from 0, weighted along the last dimension of `probs` or of `exp(logits)`."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True
    _batched = ("probs", "logits", "_param")
    _unbatched = ("_num_events",)

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of("Categorical", probs, logits)
        if not isinstance(given, Tensor):
            raise AttributeError(f"Categorical takes a tensor, not {type(given).__name__}")
        spec = given._spec
        batch_shape = _layout(spec)[0]
        if probs is None:
            dtype = None if spec.dtype.is_floating_point else to_float(spec.dtype)
            self._param = self.logits = given.log_softmax(-1, dtype=dtype)
        else:
            self._param = self.probs = given / given.sum(-1, True)
        self._num_events = spec.shape[-1]
        super().__init__(batch_shape, SCALAR, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return _layout(self._param._spec)[1]

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits)

    param_shape = property(lambda self: self._param.shape)
    mean = variance = property(lambda self: self._param.new_full(self._batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        probs = self.probs
        spec = probs._spec
        rows = probs if spec.ndim <= 2 else probs.detach().reshape(-1, self._num_events)
        if not (len(sample_shape) or is_watched()):
            return make(_layout(spec)[2], multinomial(rows, 1, True)._storage)
        picks = rows.multinomial(math.prod(sample_shape), True)
        return picks.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        spec = self._checked(value)._spec
        index = value if spec.dtype is dtypes.int64 else value.long()
        return _picked(self.logits, index)

    def entropy(self) -> Tensor:
        return fused_formula(_surprise.apply, self.logits, self.probs).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = rushlight.arange(self._num_events, device=self._param.device)
        return self._enumerated(values, expand)
