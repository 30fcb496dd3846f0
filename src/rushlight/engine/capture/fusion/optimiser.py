"""The rules, in their order."""

from __future__ import annotations

from collections import Counter

from rushlight.engine.capture.fusion import groups, layers, needless, products
from rushlight.engine.capture.fusion.flow import Flow
from rushlight.engine.capture.fusion.fusing import fuse_groups
from rushlight.engine.runtime.program import Program


def optimised(program: Program, notes: list[str] | None = None) -> Program:
    """The same results and effects in less time. It adds to `notes` what it did, in plain words."""
    flow = Flow(program)
    unused, repeats = needless.drop_unused(flow), needless.drop_repeats(flow)
    layers.open_batch_norms(flow)
    transposed = products.share_transposes(flow)
    products.tune_repeats(flow)
    fused = fuse_groups(groups.join_chains(groups.one_for_each_step(flow)), flow)
    if notes is not None:
        notes += [f"dropped {unused} steps whose results nothing uses"] if unused else []
        notes += [f"dropped {repeats} copies and repeated steps"] if repeats else []
        notes += [f"transposed {transposed} weights once for all their uses"] if transposed else []
        for name, count in Counter(fused).items():
            notes.append(f"fused {name.replace('+', ', ')}" + f" ({count} times)" * (count > 1))
    return flow.program()
