"""Quantiles."""

from __future__ import annotations

import math
from array import array
from typing import Any

from rushlight.core.dtypes import float32, float64, int64
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.dispatch.reducing import flattened, one_dim, reduced_dims, reduced_shape
from rushlight.engine.dispatch.registry import op
from rushlight.engine.graph.recording import is_recorded
from rushlight.engine.ops.reductions.sorting import plan_ranks, sort

_ROUNDING: dict[str, Any] = {"lower": math.floor, "higher": math.ceil, "nearest": round}
_EXACT_IN_FLOAT32 = 1 << 24


def _single(number: float) -> float:
    return array("f", [number])[0]


def _fractions(name: str, input: Tensor, q: Tensor | float) -> Tensor:
    spec = input._spec
    if spec.dtype not in (float32, float64) or not spec.numel:
        raise RuntimeError(f"{name}: expected a non-empty float32 or float64 tensor, not {spec}")
    fractions = q if isinstance(q, Tensor) else input.new_full((), q)
    if fractions._spec.ndim > 1 or fractions._spec.dtype is not spec.dtype:
        raise RuntimeError(
            f"{name}: q must be a number or a vector of {spec.dtype}, not {fractions._spec}"
        )
    if not (((q >= 0) & (q <= 1)).all() if isinstance(q, Tensor) else 0 <= q <= 1):
        raise RuntimeError(f"{name}: q must lie in [0, 1], but got {fractions.tolist()}")
    return fractions


@planner
def _plan_neighbours(spec: Spec, dim: int, first: int, count: int) -> Launch:
    result = spec.fresh(shape=[count, *spec.shape[:dim], *spec.shape[dim + 1 :]])
    lines = result.permuted([*range(1, dim + 1), 0, *range(dim + 1, spec.ndim)])
    launch = plan_ranks("quantile", spec, lines, dim, False, first, count)
    return lambda input: make(result, launch(input)[0]._storage)


def _without_sorting(lines: Tensor, dim: int, q: float, interpolation: str) -> Tensor:
    """One quantile takes just the one or two elements around its rank."""
    spec = lines._spec
    last = spec.shape[dim] - 1
    fraction = q if spec.dtype is float64 else _single(q)
    rank = fraction * last
    rank = _single(rank) if spec.dtype is float32 and last <= _EXACT_IN_FLOAT32 else rank
    below = _ROUNDING.get(interpolation, math.floor)(rank)
    if interpolation in _ROUNDING:
        return _plan_neighbours(spec, dim, below, 1)(lines)[0]
    both = _plan_neighbours(spec, dim, below, math.ceil(rank) - below + 1)(lines)
    return both[0].lerp(both[-1], 0.5 if interpolation == "midpoint" else rank - below)


def _publish(name: str, doc: str) -> None:
    def quantile(
        input: Tensor,
        q: Tensor | float,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        if interpolation not in ("linear", "midpoint", *_ROUNDING):
            raise RuntimeError(f"{name}: {interpolation!r} is not a known interpolation")
        spec, fractions = input._spec, _fractions(name, input, q)
        dims = reduced_dims(name, dim if dim is None else one_dim(name, dim, spec.ndim), spec.ndim)
        shape = fractions._spec.shape + reduced_shape(spec.shape, dims, keepdim)
        if name == "quantile" and not isinstance(q, Tensor) and not is_recorded(input):
            lines, along = (alias(input), dims[0]) if len(dims) == 1 else (flattened(input), 0)
            return _without_sorting(lines, along, float(q), interpolation).reshape(shape)
        ordered = sort(input.movedim(dims[0], -1) if len(dims) == 1 else input.reshape(-1))[0]
        last = ordered._spec.shape[-1] - 1
        fractions = fractions.reshape(-1).to(float64 if last > _EXACT_IN_FLOAT32 else spec.dtype)
        if name == "nanquantile":
            ranks = (fractions * ((ordered == ordered).sum(-1, True) - 1)).clamp(min=0)
        else:  # a line's NaN is its last element
            ranks = (fractions * last).where(~ordered[..., last:].isnan(), last)
        below = getattr(ranks, _ROUNDING.get(interpolation, math.floor).__name__)()
        result = ordered.gather(-1, below.to(int64))
        if interpolation not in _ROUNDING:
            weights = 0.5 if interpolation == "midpoint" else (ranks - below).to(spec.dtype)
            result = result.lerp(ordered.gather(-1, ranks.ceil().to(int64)), weights)
        return result.movedim(-1, 0).reshape(shape)

    quantile.__doc__ = doc
    op(name=name, out=True)(quantile)


_publish(
    "quantile",
    "The values below which the fractions `q` of the elements lie, along `dim` or of all.",
)
_publish("nanquantile", "As `quantile`, among the elements that are not NaN.")
