"""Reductions of runs of neighbouring slices."""

from __future__ import annotations

import math

from rushlight.core.shapes import wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import FUNCTIONS, function

_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}


@function(aliases="_segment_reduce")
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """The sum, mean, prod, max or min of each run along `axis`, given their lengths or bounds."""
    name, how = "segment_reduce", {"max": "amax", "min": "amin"}.get(reduce, reduce)
    require_kind(name, data.dtype, "f")
    if how not in _NEUTRAL:
        raise RuntimeError(f"{name}: reduce is sum, mean, prod, max or min, not {reduce!r}")
    if offsets is None and lengths is not None:
        offsets = FUNCTIONS["constant_pad_nd"](lengths.cumsum(-1), (1, 0))
    if offsets is None or indices is not None:
        raise RuntimeError(f"{name}: give lengths or offsets; indices is not supported")
    dim = wrap_dim(name, axis, data.ndim)
    if offsets.ndim != dim + 1 or offsets.shape[:-1] != data.shape[:dim]:
        raise RuntimeError(
            f"{name}: segments of {offsets._spec} don't lie on {axis} of {data._spec}"
        )
    counts, size = offsets.diff(), data.size(dim)
    is_partial = lengths is not None and not unsafe and (offsets[..., -1] != size).any()
    if is_partial or (counts < 0).any() or ((offsets < 0) | (offsets > size)).any():
        raise RuntimeError(f"{name}: the segments don't divide {size} slices in order")

    # Two more segments take what lies before the first and after the last.
    places = FUNCTIONS["arange"](size, device=data.device).expand(data.shape[: dim + 1])
    owners = FUNCTIONS["searchsorted"](offsets, places, right=True)
    trailing = (..., *[None] * (data.ndim - dim - 1))
    shape = (*offsets.shape[:-1], offsets.size(-1) + 1, *data.shape[dim + 1 :])
    # An extreme meets `initial` afterwards, which would otherwise share the gradient of a tie.
    is_bounded = initial is not None and how in ("amax", "amin")
    start = data.new_full(shape, _NEUTRAL[how] if initial is None or is_bounded else initial)
    result = start.scatter_reduce(
        dim, owners[trailing].expand(data.shape), data, "sum" if how == "mean" else how
    ).narrow(dim, 1, counts.size(-1))
    if how == "mean":
        return result / (counts if initial is None else counts.clamp(min=1))[trailing]
    if is_bounded:
        return result.clamp(min=initial) if how == "amax" else result.clamp(max=initial)
    return result.clone()


@function
def _convert_indices_from_coo_to_csr(
    input: Tensor, size: int, *, out_int32: bool = False
) -> Tensor:
    """The bounds of `size` runs, from the sorted number of each element's run."""
    if input.ndim > 1:
        raise RuntimeError(f"the indices must be a vector, but have the shape {input.shape}")
    runs = FUNCTIONS["arange"](size + 1, device=input.device)
    return FUNCTIONS["searchsorted"](
        input.long().reshape(-1).contiguous(), runs, out_int32=out_int32
    )


@function
def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    """Each element's row and column, from the bounds of the rows of one matrix."""
    if crow_indices.ndim != 1 or col_indices.ndim != 1:
        raise NotImplementedError("crow_indices and col_indices must be vectors, without a batch")
    pair = [FUNCTIONS["repeat_interleave"](crow_indices.long().diff()), col_indices.long()]
    indices = FUNCTIONS["stack"](pair[::-1] if transpose else pair)
    return indices.int() if out_int32 else indices
