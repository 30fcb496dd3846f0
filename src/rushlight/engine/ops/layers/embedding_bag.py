"""Embeddings that are pooled over bags of indices."""

from __future__ import annotations

import math
from collections.abc import Sized
from typing import Any, NoReturn

from rushlight.core import dtypes
from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, key_of
from rushlight.engine.backend import Call, offers
from rushlight.engine.dispatch.fused import Fused, plan_fused
from rushlight.engine.dispatch.registry import FUNCTIONS, functional
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.graph.recording import copied, is_recorded, pinned
from rushlight.engine.ops.creation.ranges import arange
from rushlight.engine.ops.indexing.selection import check_index
from rushlight.engine.ops.layers.embedding import embedding, embedding_renorm_
from rushlight.engine.ops.losses.pointwise import require_tensors
from rushlight.engine.ops.shape.joining import cat, stack
from rushlight.engine.ops.sparse.compressed_products import mm as sparse_mm
from rushlight.engine.ops.tensor.layouts import sparse_coo_tensor

_NAME = "embedding_bag"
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


def _members(
    count: int, weight: Sized, input: Tensor, offsets: Any, padding: int
) -> tuple[Tensor, Tensor, Any]:
    """The indices that count, the bag of each, and a key that picks them from the flat input."""
    flat = input.reshape(-1).long()
    if isinstance(offsets, Tensor):
        sizes = cat([offsets, offsets.new_full((1,), len(flat))]).long().diff()
        if len(sizes) and (offsets[0].item() or sizes.min().item() < 0):
            _refuse(weight, input, offsets)
    else:
        sizes = flat.new_full((count,), offsets)
    bags = FUNCTIONS["repeat_interleave"](sizes[:count])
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
    return sparse_mm(sparse_coo_tensor(stack([indices, bags]), scales, (entries, count)), grad)


def _largest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """The first maximum of each column of each bag, which alone gets the gradient."""
    values, (length, width) = alias(rows), rows.shape
    owners = bags[:, None].expand(length, width)
    peaks = values.new_full((count, width), -math.inf).scatter_reduce_(0, owners, values, "amax")
    places = arange(length, device=bags.device)[:, None]
    places = places.where((values == peaks[bags]) | values.isnan(), length)
    first = bags.new_full((count, width), length).scatter_reduce_(0, owners, places, "amin")
    return cat([rows, rows.new_zeros(1, width)]).gather(0, first)


@planner
class _Bags(Fused):
    """The operands are the table, the indices, the offsets or a bag's size, scales and padding."""

    label, inputs = "EmbeddingBagBackward0", slice(0, 4, 3)

    def __init__(self, weight: Spec, input: Spec, offsets: Any, scales: Any, *options: Any) -> None:
        self.mode, self.by_frequency, self.sparse, closed = options
        exotic = self.sparse or self.by_frequency
        self.count = _check(input, weight, offsets, scales, self.mode, exotic, closed)
        if self.mode == "max" or exotic or not weight.numel:
            return
        pooled = weight.fresh(shape=(self.count, weight.shape[1]))
        call = Call(_NAME, [pooled], [weight, input, offsets, scales, int])
        wide = [each.fresh(dtypes.int64) for each in (input, offsets) if isinstance(each, Spec)]
        layouts, averages = [weight.fresh(), *wide], self.mode == "mean"
        self.launch = plan_fused("embedding_bag.pool", call, _refuse, averages, layouts=layouts)

    def composed(
        self, weight: Tensor, input: Tensor, offsets: Any, scales: Any, padding: int
    ) -> Tensor:
        indices, bags, key = _members(self.count, weight, input, offsets, padding)
        rows = embedding(indices, weight, None, None, 2, self.by_frequency, self.sparse)
        if self.mode == "max":
            return _largest(rows, bags, self.count)
        rows = rows.to(dtypes.widened(rows.dtype))
        rows = rows * scales.reshape(-1)[key][:, None] if isinstance(scales, Tensor) else rows
        totals = rows.new_zeros(self.count, weight.shape[1]).index_add_(0, bags, rows)
        return (_averaged(totals, bags) if self.mode == "mean" else totals).to(weight.dtype)

    def saved(self, result: Tensor, *values: Any) -> tuple[Any, ...]:
        weight, input, offsets, scales, padding = values
        # Only the scales' gradient reads the table, which may otherwise change before backward.
        table = weight if is_recorded(scales) else range(weight._spec.shape[0])
        if not isinstance(offsets, Tensor):  # PyTorch flattens these
            input, scales = map(pinned if input._spec.contiguous else copied, (input, scales))
        return table, scales, input, offsets, padding

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Any, Any]:
        table, scales, *where = saved
        indices, bags, key = _members(len(grad), table, *where)
        grad = grad.to(dtypes.widened(grad.dtype))
        grad = _averaged(grad, bags) if self.mode == "mean" else grad
        of_table = of_scales = None
        if needs[0]:
            given = isinstance(scales, Tensor)
            values = scales.reshape(-1)[key].to(grad.dtype) if given else grad.new_ones(len(bags))
            of_table = _spread(grad, bags, values, indices, len(table))
        if needs[1]:
            of_scales = grad.new_zeros(scales.shape)
            of_scales.view(-1)[key] = (embedding(indices, table) * grad[bags]).sum(1)
        return of_table, of_scales

    differentiable_gradients = gradients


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
    require_tensors(_NAME, input, weight, input if offsets is None else offsets)
    scales: Any = 1.0 if per_sample_weights is None else per_sample_weights
    bounds: Any = (input._spec.shape or (0,))[-1] if offsets is None else offsets
    options = mode, scale_grad_by_freq, sparse, bool(include_last_offset)
    layer = _Bags(weight._spec, input._spec, key_of(bounds), key_of(scales), *options)
    entries = weight._spec.shape[0]
    if padding_idx is not None and not -entries <= padding_idx < entries:
        raise RuntimeError(f"{_NAME}: padding_idx {padding_idx} is outside {entries} rows")
    padding = -1 if padding_idx is None else padding_idx % entries
    if max_norm is not None:
        embedding_renorm_(weight, input, max_norm, norm_type)
    return layer.apply(weight, input, bounds, scales, padding)
