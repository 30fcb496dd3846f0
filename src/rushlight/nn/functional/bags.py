"""Embeddings that are pooled over bags of indices."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.tensor import Tensor, alias
from rushlight.nn._fusing import labelled
from rushlight.nn._losses import require_tensors
from rushlight.ops.embedding import embedding, embedding_renorm_
from rushlight.ops.selection import check_index

_NAME = "embedding_bag"


def _check_options(input: Tensor, weight: Tensor, mode: str, scales: Any, exotic: bool) -> None:
    require_tensors(_NAME, input, weight)
    check_index(_NAME, input._spec)
    if weight.ndim != 2:
        raise ValueError(f"{_NAME}: the weight must be a matrix, not {weight._spec}")
    if not weight.is_floating_point():
        raise RuntimeError(f"{_NAME} is not implemented for {weight.dtype}")
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{_NAME}: mode must be 'sum', 'mean' or 'max', not {mode!r}")
    if mode == "max" and exotic:
        raise ValueError(f"{_NAME}: mode 'max' takes neither sparse nor scale_grad_by_freq")
    if scales is None:
        return
    if scales.shape != input.shape:
        raise ValueError(f"{_NAME}: per_sample_weights is {scales._spec}, unlike {input._spec}")
    if mode != "sum":
        raise NotImplementedError(f"{_NAME}: per_sample_weights needs mode 'sum', not {mode!r}")
    if scales.dtype is not weight.dtype:
        raise RuntimeError(f"{_NAME}: per_sample_weights is {scales._spec}, unlike {weight._spec}")


def _sizes(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> Tensor:
    """How many indices each bag takes."""
    if input.ndim == 2 and offsets is None:
        return input.new_full((len(input),), input.shape[1], dtype=dtypes.int64)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(
            f"{_NAME}: expected a matrix of indices alone, or a vector with a vector of offsets, "
            f"but got {input._spec} and {offsets if offsets is None else offsets._spec}"
        )
    check_index(_NAME, offsets._spec)
    count = len(input)
    if include_last_offset and not len(offsets):
        raise RuntimeError(f"{_NAME}: include_last_offset needs at least one offset")
    sizes = rushlight.cat([offsets, offsets.new_full((1,), count)]).long().diff()
    if len(sizes) and (offsets[0].item() or sizes.min().item() < 0):
        raise RuntimeError(
            f"{_NAME}: offsets must rise from 0 to at most {count}, unlike {offsets}"
        )
    return sizes[:-1] if include_last_offset else sizes


def _largest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """The first maximum of each column of each bag, which alone gets the gradient."""
    values, (length, width) = alias(rows), rows.shape
    owners = bags[:, None].expand(length, width)
    peaks = values.new_full((count, width), -math.inf).scatter_reduce_(0, owners, values, "amax")
    places = rushlight.arange(length, device=bags.device)[:, None]
    places = places.where((values == peaks[bags]) | values.isnan(), length)
    first = bags.new_full((count, width), length).scatter_reduce_(0, owners, places, "amin")
    return rushlight.cat([rows, rows.new_zeros(1, width)]).gather(0, first)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum of each bag's rows of `weight`, or zeros for an empty bag.

    Bags are the rows of `input`, or the pieces of it that start at `offsets`.
    """
    exotic, scales = sparse or scale_grad_by_freq, per_sample_weights
    _check_options(input, weight, mode, scales, exotic)
    sizes, (entries, width) = _sizes(input, offsets, include_last_offset), weight.shape
    bags, count = rushlight.repeat_interleave(sizes), len(sizes)
    indices = input.reshape(-1)[: len(bags)].long()
    scales = None if scales is None else scales.reshape(-1)[: len(bags)]
    for index in indices.aminmax() if len(indices) else ():
        if not 0 <= index.item() < entries:
            raise RuntimeError(f"{_NAME}: index {index} is out of range for {entries} rows")
    if max_norm is not None:
        embedding_renorm_(weight, indices, max_norm, norm_type)
    if padding_idx is not None:
        if not -entries <= padding_idx < entries:
            raise RuntimeError(f"{_NAME}: padding_idx {padding_idx} is outside {entries} rows")
        kept = indices != padding_idx % entries
        indices, bags, scales = indices[kept], bags[kept], None if scales is None else scales[kept]
        sizes = bags.bincount(minlength=count)
    wide = dtypes.widened(weight.dtype)
    if mode == "max":
        result = _largest(embedding(indices, weight), bags, count)
    elif exotic or wide is not weight.dtype:
        rows = embedding(indices, weight, None, None, 2, scale_grad_by_freq, sparse).to(wide)
        rows = rows if scales is None else rows * scales[:, None]
        result = rows.new_zeros(count, width).index_add_(0, bags, rows)
    else:  # as a sparse product, which never holds a row for each index
        scales = weight.new_ones(len(bags)) if scales is None else scales
        choice = rushlight.sparse_coo_tensor(
            rushlight.stack([bags, indices]), scales, (count, entries)
        )
        result = rushlight.sparse.mm(choice, weight)
    if mode == "mean":
        result = result / sizes.clamp_min(1)[:, None]
    return labelled(result.to(weight.dtype), "EmbeddingBagBackward0")
