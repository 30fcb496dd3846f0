"""Embeddings that are pooled over bags of indices."""

from __future__ import annotations

import math
from collections.abc import Sized
from typing import Any, NoReturn

import rushlight
from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, key_of
from rushlight.engine.backend import Call, offers
from rushlight.engine.dispatch.fusing import labelled, plan_fused
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import copied, is_recorded, pinned, record
from rushlight.engine.ops.indexing.selection import check_index
from rushlight.engine.ops.layers.embedding import embedding, embedding_renorm_
from rushlight.engine.ops.losses.pointwise import require_tensors

_NAME, _LABEL = "embedding_bag", "EmbeddingBagBackward0"
_FEW_ELEMENTS = 1 << 16


def _check(
    input: Spec, weight: Spec, offsets: Any, scales: Any, mode: str, exotic: bool, closed: bool
) -> int:
    """Returns the number of bags. `closed` says that the offsets end with the last bag's end."""
    check_index(_NAME, input)
    if weight.ndim != 2:
        raise ValueError(f"{_NAME}: the weight must be a matrix, not {weight}")
    if not weight.dtype.is_floating_point:
        raise RuntimeError(f"{_NAME} is not implemented for {weight.dtype}")
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{_NAME}: mode must be 'sum', 'mean' or 'max', not {mode!r}")
    if mode == "max" and exotic:
        raise ValueError(f"{_NAME}: mode 'max' takes neither sparse nor scale_grad_by_freq")
    if isinstance(scales, Spec):
        if scales.shape != input.shape:
            raise ValueError(f"{_NAME}: per_sample_weights is {scales}, unlike the input, {input}")
        if mode != "sum":
            raise NotImplementedError(f"{_NAME}: per_sample_weights needs mode 'sum', not {mode!r}")
        if scales.dtype is not weight.dtype:
            raise RuntimeError(f"{_NAME}: per_sample_weights is {scales}, unlike {weight}")
    if input.ndim == 2 and offsets is int:
        return input.shape[0]
    if input.ndim != 1 or offsets is int or offsets.ndim != 1:
        raise ValueError(
            f"{_NAME}: expected a matrix of indices alone, or a vector with a vector of offsets, "
            f"but got {input} and {None if offsets is int else offsets}"
        )
    check_index(_NAME, offsets)
    if closed and not offsets.numel:
        raise RuntimeError(f"{_NAME}: include_last_offset needs at least one offset")
    return int(offsets.numel - closed)


def _refuse(weight: Sized, input: Tensor, offsets: Any, *rest: Any) -> NoReturn:
    strays = input[(input < 0) | (input >= len(weight))]
    if len(strays):
        raise RuntimeError(f"{_NAME}: index {strays[0]} is out of range for {len(weight)} rows")
    raise RuntimeError(f"{_NAME}: offsets must rise from 0 to at most {input.numel()}: {offsets}")


@planner
def _plan(
    input: Spec, weight: Spec, offsets: Any, scales: Any, mode: str, exotic: bool, closed: bool
) -> tuple[Launch | None, int]:
    count = _check(input, weight, offsets, scales, mode, exotic, closed)
    if mode == "max" or exotic or not weight.numel:
        return None, count
    call = Call(
        _NAME, [weight.fresh(shape=(count, weight.shape[1]))], [weight, input, offsets, scales, int]
    )
    wide = [each.fresh(dtypes.int64) for each in (input, offsets) if isinstance(each, Spec)]
    return plan_fused(
        "embedding_bag.pool", call, [weight.fresh(), *wide], _refuse, mode == "mean"
    ), count


def _members(
    count: int, weight: Sized, input: Tensor, offsets: Any, padding: int
) -> tuple[Tensor, Tensor, Any]:
    """The indices that count, the bag of each, and a key that picks them from the flat input."""
    flat = input.reshape(-1).long()
    if isinstance(offsets, Tensor):
        sizes = rushlight.cat([offsets, offsets.new_full((1,), len(flat))]).long().diff()
        if len(sizes) and (offsets[0].item() or sizes.min().item() < 0):
            _refuse(weight, input, offsets)
    else:
        sizes = flat.new_full((count,), offsets)
    bags = rushlight.repeat_interleave(sizes[:count])
    key: Any = slice(len(bags))
    if len(bags) and not all(0 <= end.item() < len(weight) for end in flat[key].aminmax()):
        _refuse(weight, input, offsets)
    if padding >= 0:
        key = (flat[key] != padding).nonzero().view(-1)
    return flat[key], bags[key], key


def _averaged(totals: Tensor, bags: Tensor) -> Tensor:
    return totals / bags.bincount(minlength=len(totals)).clamp_min(1)[:, None]


def _spread(grad: Tensor, bags: Tensor, scales: Tensor, indices: Tensor, entries: int) -> Tensor:
    """A sparse product takes longer to set up, but never holds a row for each index."""
    count, width = grad.shape
    if len(bags) * width <= _FEW_ELEMENTS or not offers(grad.device, "sparse.product"):
        return grad.new_zeros(entries, width).index_add_(0, indices, grad[bags] * scales[:, None])
    choice = rushlight.sparse_coo_tensor(rushlight.stack([indices, bags]), scales, (entries, count))
    return rushlight.sparse.mm(choice, grad)


@rule(_LABEL)
def _backward(
    grad: Tensor, needs: Needs, mode: str, table: Any, scales: Any, *where: Any
) -> tuple[Any, Any]:
    indices, bags, key = _members(len(grad), table, *where)
    grad = grad.to(dtypes.widened(grad.dtype))
    grad = _averaged(grad, bags) if mode == "mean" else grad
    of_table = of_scales = None
    if needs[0]:
        given = isinstance(scales, Tensor)
        values = scales.reshape(-1)[key].to(grad.dtype) if given else grad.new_ones(len(bags))
        of_table = _spread(grad, bags, values, indices, len(table))
    if needs[1]:
        of_scales = grad.new_zeros(scales.shape)
        of_scales.view(-1)[key] = (embedding(indices, table) * grad[bags]).sum(1)
    return of_table, of_scales


def _largest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """The first maximum of each column of each bag, which alone gets the gradient."""
    values, (length, width) = alias(rows), rows.shape
    owners = bags[:, None].expand(length, width)
    peaks = values.new_full((count, width), -math.inf).scatter_reduce_(0, owners, values, "amax")
    places = rushlight.arange(length, device=bags.device)[:, None]
    places = places.where((values == peaks[bags]) | values.isnan(), length)
    first = bags.new_full((count, width), length).scatter_reduce_(0, owners, places, "amin")
    return rushlight.cat([rows, rows.new_zeros(1, width)]).gather(0, first)


@functional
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
    require_tensors(_NAME, input, weight)
    scales: Any = 1.0 if per_sample_weights is None else per_sample_weights
    bounds: Any = (input._spec.shape or (0,))[-1] if offsets is None else offsets
    if offsets is not None:
        require_tensors(_NAME, offsets)
    keys = input._spec, weight._spec, key_of(bounds), key_of(scales)
    launch, count = _plan(*keys, mode, sparse or scale_grad_by_freq, bool(include_last_offset))
    entries, width = weight._spec.shape
    if padding_idx is not None and not -entries <= padding_idx < entries:
        raise RuntimeError(f"{_NAME}: padding_idx {padding_idx} is outside {entries} rows")
    where = input, bounds, -1 if padding_idx is None else padding_idx % entries
    if max_norm is not None:
        embedding_renorm_(weight, input, max_norm, norm_type)
    if launch is not None:
        result = launch(weight, input, bounds, scales, where[2])
        # Only the scales' gradient reads the table, which may otherwise change before backward.
        table = weight if is_recorded(scales) else range(entries)
        saved = [scales, *where]
        if offsets is None and is_recorded(weight, scales):  # PyTorch flattens these
            saved[:2] = map(pinned if input._spec.contiguous else copied, saved[:2])
        return record(result, _backward, (weight, scales), mode, table, *saved)
    indices, bags, key = _members(count, weight, *where)
    rows = embedding(indices, weight, None, None, 2, scale_grad_by_freq, sparse)
    if mode == "max":
        return labelled(_largest(rows, bags, count), _LABEL)
    rows = rows.to(dtypes.widened(rows.dtype))
    rows = rows if per_sample_weights is None else rows * scales.reshape(-1)[key][:, None]
    totals = rows.new_zeros(count, width).index_add_(0, bags, rows)
    result = _averaged(totals, bags) if mode == "mean" else totals
    return labelled(result.to(weight.dtype), _LABEL)
