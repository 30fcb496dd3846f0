"""Higher derivatives of a fused op, through a twin that is composed of other ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.graph import backward
from rushlight.engine.graph.nodes import Needs


def differentiate(
    twin: Callable[..., Sequence[Any]],
    inputs: Sequence[Any],
    needs: Needs,
    grads: Mapping[int, Tensor],
) -> list[Tensor | None]:
    """What a rule returns under `create_graph`. `grads` are those of the twin's results."""
    # Views tell the inputs apart, even if one is passed twice or was computed from another.
    own = [
        each.view(each.shape) if need else each for each, need in zip(inputs, needs, strict=True)
    ]
    results = twin(*own)
    live = [at for at in grads if results[at].requires_grad]
    if not live:
        return [None] * len(inputs)
    wanted = [each for each, need in zip(own, needs, strict=True) if need]
    outputs, seeds = [results[at] for at in live], [grads[at] for at in live]
    found = iter(backward.grad(outputs, wanted, seeds, create_graph=True, allow_unused=True))
    return [next(found) if need else None for need in needs]
