"""Batching rules for losses. Each is computed unreduced, and then reduced within each sample."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.layers.similarities import pairwise_distance
from rushlight.engine.ops.losses.reduction import REDUCTIONS, chosen, get_enum, reduced
from rushlight.engine.ops.shape.views import reshaped
from rushlight.engine.transforms.batching.batched import Batched, Levels, aligned
from rushlight.engine.transforms.batching.declaring import Call, nested_rule, raw_rule
from rushlight.engine.transforms.batching.kinds import by_name, folded, twin
from rushlight.engine.transforms.batching.layer import Args, Kwargs, watching
from rushlight.engine.transforms.batching.loop import LOOP

# These refuse an input and a target of different ranks, which lining them up would hide.
_STRICT = """
    binary_cross_entropy binary_cross_entropy_with_logits gaussian_nll_loss margin_ranking_loss
    multilabel_soft_margin_loss triplet_margin_loss
"""
_BROADCASTING = """
    hinge_embedding_loss huber_loss kl_div l1_loss mse_loss poisson_nll_loss smooth_l1_loss
    soft_margin_loss
"""
_BY_ROWS = ("multilabel_soft_margin_loss", "triplet_margin_loss")


def _take_reduction(call: Call, named: Kwargs) -> str:
    """The reduction that was asked for. The arguments are left asking for none."""
    if call.entry.path == call.entry.op.name:  # the top level numbers them
        code, named["reduction"] = named.get("reduction", 0), 0
        return REDUCTIONS[code] if code in range(3) else str(code)
    flags = named.pop("size_average", None), named.pop("reduce", None)
    reduction, named["reduction"] = named.get("reduction", "mean"), "none"
    return chosen(*flags, reduction)


def _within_samples(call: Call, losses: Tensor, reduction: str) -> Tensor:
    dims = tuple(range(call.count, losses._spec.ndim))
    if not (get_enum(reduction) and dims):
        return losses
    return losses.mean(dims) if reduction == "mean" else losses.sum(dims)


@nested_rule(_STRICT + _BROADCASTING)
def _elementwise(call: Call, *args: Any, **kwargs: Any) -> Any:
    name, named = call.entry.op.name, by_name(call.entry, args, kwargs)
    tensors = {key: each._spec for key, each in named.items() if isinstance(each, Tensor)}
    ranks = {
        spec.ndim for key, spec in tensors.items() if key not in ("weight", "pos_weight", "var")
    }
    ndim = max(ranks)
    if (len(ranks) > 1 and name in _STRICT.split()) or (not ndim and name in _BY_ROWS):
        return LOOP
    if any(spec.ndim > ndim for spec in tensors.values()):
        return LOOP
    if len(ranks) > 1 and len({spec.dtype for spec in tensors.values()}) > 1:
        return LOOP  # a 0-dim tensor counts for less in promotion, but a batch of them would not
    reduction = _take_reduction(call, named)
    for key in tensors:
        value = aligned(named[key], call.levels, 0 if key == "var" else ndim)
        shape = call.sizes + value._spec.shape[call.count :]
        named[key] = value if value._spec.shape == shape else value.expand(shape)
    losses = call(**named)
    if name == "kl_div" and reduction == "batchmean":
        return _within_samples(call, losses, "sum") / prod(tensors["input"].shape[:1])
    if name in ("l1_loss", "mse_loss") and reduction == "mean" and "weight" in tensors:
        weights = _within_samples(call, named["weight"].expand(losses.shape), "sum")
        return _within_samples(call, losses, "sum") / weights
    return _within_samples(call, losses, reduction)


def _as_rows(call: Call, operand: Tensor, has_rows: bool) -> Tensor:
    """The rows of all samples together. A sample that has none is one row."""
    if has_rows:
        return folded(call, operand)
    value = call.full(operand)
    return value if call.count == 1 else value.flatten(0, call.count - 1)


def _row_losses(call: Call, named: Kwargs, keys: tuple[str, ...]) -> Tensor:
    """For an op whose first operand is a row or has rows, each with a loss. `keys` name those."""
    shape = named[keys[0]]._spec.shape
    rows = {key: _as_rows(call, named[key], len(shape) > 1) for key in keys}
    losses: Tensor = call(**named | rows)
    shape = call.sizes + (shape[:1] + shape[2:] if len(shape) > 1 else ())
    return losses if losses._spec.shape == shape else reshaped(losses, shape)


def _have_same_rows(input: Tensor, *others: Tensor) -> bool:
    shape = input._spec.shape
    return len(shape) == 1 or all(each._spec.shape[:1] == shape[:1] != () for each in others)


@nested_rule("cross_entropy nll_loss")
def _over_classes(call: Call, *args: Any, **kwargs: Any) -> Any:
    named = by_name(call.entry, args, kwargs)
    input, target, weight = named["input"], named["target"], named.get("weight")
    is_soft = call.entry.op.name == "cross_entropy" and input._spec.shape == target._spec.shape
    if type(weight) is Batched or not call.size or not _have_same_rows(input, target):
        return LOOP
    if target._spec.ndim != input._spec.ndim - (not is_soft) or not input._spec.ndim:
        return LOOP
    reduction = _take_reduction(call, named)
    losses = _row_losses(call, named, ("input", "target"))
    if is_soft or reduction != "mean":
        return _within_samples(call, losses, reduction)
    # A mean divides by the weights of the targets that are not ignored.
    labels = aligned(target, call.levels).long()
    shares = labels != named.get("ignore_index", -100)
    if weight is not None:
        shares = weight[labels * shares] * shares
    if target._spec.numel == 1 and target._spec.ndim:
        return reshaped(losses / shares, call.sizes)
    return _within_samples(call, losses, "sum") / _within_samples(call, shares, "sum")


@nested_rule("cosine_embedding_loss multi_margin_loss multilabel_margin_loss")
def _by_rows(call: Call, *args: Any, **kwargs: Any) -> Any:
    name, named = call.entry.op.name, by_name(call.entry, args, kwargs)
    keys = ("input1", "input2", "target") if name[0] == "c" else ("input", "target")
    input, *others = (named[key] for key in keys)
    target_ndim = input._spec.ndim - (name != "multilabel_margin_loss")
    if input._spec.ndim not in (1, 2) or others[-1]._spec.ndim != target_ndim or not call.size:
        return LOOP
    if type(named.get("weight")) is Batched or not _have_same_rows(input, *others):
        return LOOP
    reduction = _take_reduction(call, named)
    return _within_samples(call, _row_losses(call, named, keys), reduction)


@twin("triplet_margin_with_distance_loss")
def _triplet_margin(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Any:
    if margin <= 0 or not anchor.ndim == positive.ndim == negative.ndim:
        return LOOP
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduced((near - far + margin).clamp_min(0), reduction)


@raw_rule("linear_cross_entropy", expands=False)
def _linear_cross_entropy(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    """Without `options`, which only save memory, it is made of public ops."""
    return watching(entry.implementation, *args, **kwargs | {"options": None})
