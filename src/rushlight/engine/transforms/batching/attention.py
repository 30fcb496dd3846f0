"""The batching rule for attention, whose kernels already broadcast leading dimensions."""

from __future__ import annotations

from typing import Any

from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.layers import attention
from rushlight.engine.transforms.batching.batched import Levels, aligned, wrap
from rushlight.engine.transforms.batching.declaring import Call, raw_rule
from rushlight.engine.transforms.batching.dropout import coins
from rushlight.engine.transforms.batching.kinds import by_name
from rushlight.engine.transforms.batching.layer import Args, Kwargs, watching
from rushlight.engine.transforms.batching.loop import LOOP

_NAME = "scaled_dot_product_attention"
_OPERANDS = ("query", "key", "value", "attn_mask")


def _with_dropout(named: Kwargs) -> Any:
    """The composed twin, since the mask may have levels that no operand has."""
    operands, keep = [named.get(key) for key in _OPERANDS], 1 - float(named["dropout_p"])
    options = named.get("is_causal", False), named.get("enable_gqa", False)
    plan, readied = watching(attention.readied_twin, *operands, *options)
    scale = plan.scale if named.get("scale") is None else float(named["scale"])
    mask, boost = coins(_NAME, plan.coins, keep), 1 / keep if keep else 0.0
    result = watching(plan.composed, *readied, mask, scale, boost)
    return watching(result.to, named["query"]._spec.dtype)


@raw_rule(_NAME, always=True)
def _attention(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    named = by_name(entry, args, kwargs)
    if 0 < named.get("dropout_p", 0) <= 1:
        return _with_dropout(named)
    if not levels:
        return DECLINED
    keys = [key for key in _OPERANDS if named.get(key) is not None]
    ranks = [named[key]._spec.ndim for key in keys]
    if min(ranks[:3]) < 2 + bool(named.get("enable_gqa")) or max(ranks) > max(ranks[:3]):
        return LOOP
    call = Call(entry, levels)
    for key in keys:
        named[key] = aligned(named[key], levels, max(ranks))
    # A mask may not have more levels than the scores.
    named["query"] = named["query"].expand(call.sizes + named["query"].shape[call.count :])
    return wrap(call(**named), levels)
