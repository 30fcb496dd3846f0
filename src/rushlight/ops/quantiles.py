"""Quantiles."""

from __future__ import annotations

from rushlight.core.dtypes import float32, float64, int64
from rushlight.core.tensor import Tensor
from rushlight.ops.reducing import one_dim, reduced_dims, reduced_shape
from rushlight.ops.registry import op
from rushlight.ops.sorting import sort

_ROUNDING = {"lower": "floor", "higher": "ceil", "nearest": "round"}
_EXACT_IN_FLOAT32 = 1 << 24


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


def _quantile(
    name: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    if interpolation not in ("linear", "midpoint", *_ROUNDING):
        raise RuntimeError(f"{name}: {interpolation!r} is not a known interpolation")
    spec, q = input._spec, _fractions(name, input, q)
    dims = reduced_dims(name, dim if dim is None else one_dim(name, dim, spec.ndim), spec.ndim)
    ordered = sort(input.movedim(dims[0], -1) if len(dims) == 1 else input.reshape(-1))[0]
    last = ordered._spec.shape[-1] - 1
    fractions = q.reshape(-1).to(float64 if last > _EXACT_IN_FLOAT32 else spec.dtype)
    if name == "nanquantile":
        ranks = (fractions * ((ordered == ordered).sum(-1, True) - 1)).clamp(min=0)
    else:  # a line's NaN is its last element
        ranks = (fractions * last).where(~ordered[..., last:].isnan(), last)
    below = getattr(ranks, _ROUNDING.get(interpolation, "floor"))()
    result = ordered.gather(-1, below.to(int64))
    if interpolation not in _ROUNDING:
        weights = 0.5 if interpolation == "midpoint" else (ranks - below).to(spec.dtype)
        result = result.lerp(ordered.gather(-1, ranks.ceil().to(int64)), weights)
    return result.movedim(-1, 0).reshape(q._spec.shape + reduced_shape(spec.shape, dims, keepdim))


@op(out=True)
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The values below which the fractions `q` of the elements lie, along `dim` or of all."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@op(out=True)
def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """As `quantile`, among the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
