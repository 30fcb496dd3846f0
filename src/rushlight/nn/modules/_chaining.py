"""Sequential's loop. Reaching the layers of a small MLP takes as long as running them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rushlight.nn import functional as F
from rushlight.nn.modules._calling import (
    Calling,
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
)
from rushlight.nn.modules.activation import ReLU
from rushlight.nn.modules.linear import Linear

# As they are before any program has replaced them.
_CALL, _LINEAR_FORWARD, _RELU_FORWARD = Calling.__call__, Linear.forward, ReLU.forward


def call_in_turn(modules: Iterable[Any], input: Any) -> Any:
    """Call each module on the result of the last, skipping the frames that would add nothing."""
    watched = (
        _global_forward_hooks
        or _global_forward_pre_hooks
        or _global_backward_hooks
        or _global_backward_pre_hooks
    )
    plain_call = None if watched else _CALL
    for module in modules:
        cls: Any = type(module)
        try:
            own = module.__dict__
            if (
                cls.__call__ is not plain_call
                or own["_forward_hooks"]
                or own["_forward_pre_hooks"]
                or own["_backward_hooks"]
                or own["_backward_pre_hooks"]
                or "forward" in own
            ):
                cls = None
            elif cls is Linear:
                weight, bias = own["_parameters"]["weight"], own["_parameters"]["bias"]
        except (AttributeError, KeyError):
            cls = None
        if cls is None:
            input = module(input)
        elif (
            cls is Linear
            and cls.forward is _LINEAR_FORWARD
            and not ("weight" in own or "bias" in own)
        ):
            input = F.linear(input, weight, bias)
        elif cls is ReLU and cls.forward is _RELU_FORWARD and own.get("inplace") is False:
            input = F.relu(input, False)
        else:
            input = module.forward(input)
    return input
