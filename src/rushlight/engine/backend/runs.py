"""Plans for short, contiguous tensors of a shape not seen before, made from one of another length.

Planning afresh takes twenty times as long as the op, which programs with ever new shapes would feel.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.devices import META, strided
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.backend import routine

_LONGEST = 4096


@planner
def _models() -> dict[tuple[Any, ...], Launch]:
    """Behind a planner, so that these plans are forgotten with the others."""
    return {}


def _is_short_run(spec: Spec) -> bool:
    if not (spec.contiguous and 1 < spec.numel < _LONGEST) or spec.layout is not strided:
        return False
    return 1 not in spec.shape or spec.strides == dense_strides(spec.shape)


def run_planner(plan: Callable[..., Launch]) -> Callable[..., Launch]:
    """`planner`, for an op to which contiguous operands of one shape are just runs of elements.

    Given those, each of its results must be 0-dim, or contiguous and of that shape.
    """

    def plan_like_another(*keys: Any) -> Launch:
        run: Spec | None = None
        kinds: list[Any] = [plan]
        for key in keys:
            if type(key) is not Spec or not key.ndim:
                kinds.append(key)
                continue
            if key is not run and (not _is_short_run(key) or (run and key.shape != run.shape)):
                return plan(*keys)
            run = key
            kinds.append((key.dtype, key.device))
        if run is None or run.device is META:
            return plan(*keys)
        family, models = (run.numel.bit_length(), *kinds), _models()
        if family not in models:
            models[family] = launch = plan(*keys)
            return launch
        return routine(run.device.type, "launch.resized")(models[family], run) or plan(*keys)

    return planner(plan_like_another)
