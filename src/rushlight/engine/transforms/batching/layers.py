"""Batching rules for pooling, resampling, activations along a dimension, lookups and attention."""

from __future__ import annotations

from operator import index
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.graph.backward import as_sequence
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.layers import activations
from rushlight.engine.ops.layers.embedding import embedding
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    aligned,
    levels_of,
    union,
    wrap,
)
from rushlight.engine.transforms.batching.declaring import (
    Call,
    composed,
    leading,
    nested_rule,
    raw_rule,
)
from rushlight.engine.transforms.batching.kinds import (
    by_name,
    folded,
    folding,
    twin,
    unfolded,
)
from rushlight.engine.transforms.batching.layer import Args, Kwargs, watching
from rushlight.engine.transforms.batching.loop import LOOP
from rushlight.engine.transforms.batching.per_sample import for_each_sample

_FRACTIONAL = {
    f"fractional_max_pool{rank}d{ending}": rank
    for rank in (2, 3)
    for ending in ("", "_with_indices")
}

for _rank in (1, 2, 3):
    _pools = """
        adaptive_avg_pool{0}d adaptive_max_pool{0}d adaptive_max_pool{0}d_with_indices avg_pool{0}d
        lp_pool{0}d max_pool{0}d max_pool{0}d_with_indices
    """
    folding(_pools.format(_rank), least=_rank + 1)
    folding(f"max_unpool{_rank}d", operands=2, least=_rank + 1)
folding("channel_shuffle fold im2col interpolate", least=2)
folding("grid_sample", operands=2)
leading("pixel_shuffle pixel_unshuffle", least=3)
composed("affine_grid_generator grid_sampler grid_sampler_2d grid_sampler_3d")


@nested_rule("constant_pad_nd pad")
def _pad(call: Call, input: Any, pad: Any, *args: Any, **kwargs: Any) -> Any:
    mode = args[0] if args and call.entry.op.name == "pad" else kwargs.get("mode", "constant")
    if len(pad) > 2 * input._spec.ndim or Batched in map(type, (*args, *kwargs.values())):
        return LOOP
    if mode == "constant":
        return call(input.value, pad, *args, **kwargs)
    if not call.size:
        return LOOP
    return unfolded(call, call(folded(call, input), pad, *args, **kwargs))


@raw_rule(" ".join(_FRACTIONAL), always=True)
def _fractional_pool(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    named, rank = by_name(entry, args, kwargs), _FRACTIONAL[entry.op.name]
    input, samples = named["input"], named.get("_random_samples")
    is_lone = input._spec.ndim == rank + 1  # its random numbers still have a batch
    if samples is None:
        shape = (*[1] * is_lone, *input._spec.shape[:-rank], rank)
        samples = watching(FUNCTIONS["rand"], shape, dtype=input.dtype, device=input.device)
    call = Call(entry, union(levels, levels_of(samples)))
    if not call.levels:
        return call(**named | {"_random_samples": samples})
    images = call.full(for_each_sample(input, call.levels)).flatten(0, call.count - is_lone)
    found = call(**named | {"input": images, "_random_samples": folded(call, samples)})
    leading = call.sizes + input._spec.shape[: 1 - is_lone]
    results = [wrap(each.unflatten(0, leading), call.levels) for each in as_sequence(found)]
    return tuple(results) if isinstance(found, tuple) else results[0]


@nested_rule("affine_grid")
def _affine_grid(call: Call, theta: Batched, size: Any, align_corners: Any = None) -> Any:
    if not call.size or theta._spec.shape[:1] != (size[0],):
        return LOOP
    whole = [call.size * size[0], *size[1:]]
    return unfolded(call, call(folded(call, theta), whole, align_corners))


@nested_rule("softmax log_softmax softmin special.softmax special.log_softmax")
def _softmax(call: Call, input: Batched, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
    ndim, value = input._spec.ndim, input.value
    if dim is None and call.entry.path.startswith("nn."):
        dim = activations.implicit_dim(call.entry.op.name, ndim, 2)
    dim = call.dim(dim, ndim)
    if ndim:
        return call(value, dim, *args, **kwargs)
    return call(value.unsqueeze(-1), dim, *args, **kwargs).squeeze(-1)


@nested_rule("glu")
def _glu(call: Call, input: Batched, dim: int = -1) -> Any:
    ndim = input._spec.ndim
    return call(input.value, call.dim(dim, ndim)) if ndim else LOOP


@twin("prelu")
def _prelu(input: Tensor, weight: Tensor) -> Any:
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels) or weight.dtype is not input.dtype:
        return LOOP
    slopes = weight.reshape([channels, *[1] * (input.ndim - 2)] if weight.numel() > 1 else [])
    return input.where(input > 0, input * slopes)


@nested_rule("cosine_similarity")
def _cosine_similarity(call: Call, x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    ndim = max(x1._spec.ndim, x2._spec.ndim)
    if not (x1._spec.ndim and x2._spec.ndim):
        return LOOP
    a, b = (aligned(each, call.levels, ndim) for each in (x1, x2))
    return call(a, b, call.dim(dim, ndim), eps)


@nested_rule("pairwise_distance")
def _pairwise_distance(call: Call, x1: Tensor, x2: Tensor, *args: Any, **kwargs: Any) -> Any:
    ndim = max(x1._spec.ndim, x2._spec.ndim)
    if not (x1._spec.ndim and x2._spec.ndim):
        return LOOP
    return call(aligned(x1, call.levels, ndim), aligned(x2, call.levels, ndim), *args, **kwargs)


@nested_rule("embedding")
def _embedding(call: Call, *args: Any, **kwargs: Any) -> Any:
    named = by_name(call.entry, args, kwargs)
    key = "input" if "input" in named else "indices"
    indices, weight = named[key], named["weight"]
    if named.get("scale_grad_by_freq"):  # each sample counts its own uses
        return LOOP
    if type(weight) is not Batched:
        return call(**named | {key: indices.value})
    if named.get("max_norm") is not None or named.get("sparse") or weight._spec.ndim != 2:
        return LOOP
    (count, width), padding = weight._spec.shape, named.get("padding_idx")
    if indices._spec.dtype.kind != "i" or not -count <= (padding or 0) < count:
        return LOOP
    if padding is not None and padding < 0:  # only `nn.functional` counts from the end
        padding = padding + count if key == "input" else None
    rows = call.full(indices).reshape(*call.sizes, indices._spec.numel, 1)
    if (
        rows.numel()
        and not rows.is_meta
        and not 0 <= rows.min().item() <= rows.max().item() < count
    ):
        raise IndexError(f"embedding: an index is out of range for {count} rows")
    found = call.full(weight).gather(-2, rows.expand(*rows.shape[:-1], width))
    if padding is not None and found.requires_grad:
        found = found.where(rows != padding, found.detach())
    return found.view(*call.sizes, *indices._spec.shape, width)


@twin("embedding_bag")
def _embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Any = None,
    max_norm: Any = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    """For sums and means of bags that have one length."""
    scales = per_sample_weights
    if input.ndim != 2 or offsets is not None or scale_grad_by_freq or sparse:
        return LOOP
    if mode not in ("sum", "mean") or not input.numel():
        return LOOP
    if scales is not None and (mode, scales.shape, scales.dtype) != (
        "sum",
        input.shape,
        weight.dtype,
    ):
        return LOOP
    rows = embedding(input, weight, padding_idx, max_norm, norm_type)
    rows = rows if scales is None else rows * scales.unsqueeze(-1)
    if padding_idx is None:
        return rows.sum(1) if mode == "sum" else rows.mean(1)
    counted = (input != padding_idx % len(weight)).unsqueeze(-1)
    totals = rows.masked_fill(~counted, 0).sum(1)
    return totals if mode == "sum" else totals / counted.sum(1).clamp_min(1)


@twin("pdist")
def _pdist(input: Tensor, p: float = 2.0) -> Any:
    if input.ndim != 2 or not input.is_floating_point() or p < 0:
        return LOOP
    first, second = FUNCTIONS["triu_indices"](len(input), len(input), 1, device=input.device)
    return (input[first] - input[second]).norm(p, 1)


@nested_rule("one_hot")
def _one_hot(call: Call, input: Batched, num_classes: int = -1) -> Tensor:
    if index(num_classes) == -1:
        raise RuntimeError(
            "vmap: one_hot needs num_classes, or its shape would depend on the samples"
        )
    return call(input.value, num_classes)
