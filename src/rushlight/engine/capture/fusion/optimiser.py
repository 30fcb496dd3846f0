"""The rules, in their order."""

from __future__ import annotations

from collections import Counter

from rushlight.engine.capture.fusion import (
    bands,
    batch_norm,
    channels_last,
    groups,
    needless,
    packing,
    products,
)
from rushlight.engine.capture.fusion.flow import Flow
from rushlight.engine.capture.fusion.fusing import fuse_groups
from rushlight.engine.runtime.program import Program


def optimised(program: Program, notes: list[str] | None = None) -> Program:
    """The same results and effects in less time. It adds to `notes` what it did, in plain words."""
    flow = Flow(program)
    done = Counter(
        {
            "dropped a step whose result nothing uses": needless.drop_unused(flow),
            "dropped a copy or a repeated step": needless.drop_repeats(flow),
            "packed a linear layer's weight": packing.pack_products(flow),
            "transposed a weight once for all its uses": products.share_transposes(flow),
        }
    )
    products.tune_repeats(flow)
    batch_norm.make_pointwise(flow)
    done["packed a convolution's weight, and kept its channels last"] = channels_last.convert(flow)
    fused = fuse_groups(groups.join_chains(groups.one_for_each_step(flow)), flow)
    done.update(f"fused {name}" for name in fused)
    done["ran a depthwise convolution and its neighbours in bands"] = bands.join_layers(flow)
    for note, count in done.most_common():
        if count and notes is not None:
            notes.append(note if count == 1 else f"{note} ({count} times)")
    return flow.program()
