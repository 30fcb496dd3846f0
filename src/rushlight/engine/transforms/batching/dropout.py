"""Batching rules for dropout, which draws a mask for each sample or one for all."""

from __future__ import annotations

from typing import Any

from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.layers import dropout
from rushlight.engine.ops.random.random_fills import COIN, draw
from rushlight.engine.transforms.batching.batched import (
    Levels,
    aligned,
    levels_of,
    sizes_of,
    union,
    wrap,
)
from rushlight.engine.transforms.batching.declaring import composed, raw_rule
from rushlight.engine.transforms.batching.kinds import by_name
from rushlight.engine.transforms.batching.layer import Args, Kwargs
from rushlight.engine.transforms.batching.loop import check_destination
from rushlight.engine.transforms.batching.per_sample import for_each_sample
from rushlight.engine.transforms.batching.pointwise import broadcasting
from rushlight.engine.transforms.batching.random import differing_levels


def coins(name: str, spec: Spec, keep: float) -> Tensor:
    """A mask for a sample, which is True with the probability `keep`."""
    levels = differing_levels(name)
    mask = draw(name, COIN, spec.fresh(shape=sizes_of(levels) + spec.shape), None, keep)
    return wrap(mask, levels) if levels else mask


@raw_rule("mask_at_random", always=True)
def _mask_at_random(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    name, input, p, by_channel, alpha, in_place = args
    mask = coins(name, dropout.mask_for(name, input._spec, by_channel), 1 - p)
    levels = union(levels, levels_of(mask))
    if in_place:
        check_destination(name, input, levels)
    else:
        input = for_each_sample(input, levels)
    result = dropout.masked(aligned(input, levels), aligned(mask, levels), p, alpha, in_place)
    return input if in_place else wrap(result, levels) if levels else result


@raw_rule("rrelu rrelu_", always=True)
def _rrelu(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    if not by_name(entry, args, kwargs).get("training"):
        return broadcasting(entry, levels, args, kwargs) if levels else DECLINED
    if differing_levels("rrelu") or levels:
        raise NotImplementedError(
            "vmap: rrelu can't be mapped in training, as each sample takes its own number of draws"
        )
    return DECLINED


composed("""
    alpha_dropout alpha_dropout_ dropout dropout_ dropout1d dropout2d dropout3d
    feature_alpha_dropout feature_alpha_dropout_ feature_dropout feature_dropout_ native_dropout
""")
