"""Each thread's autocast state, and the casts that it causes."""

from __future__ import annotations

import threading
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import AccumulateGrad
from rushlight.engine.interception import layers
from rushlight.engine.interception.records import OPS, Entry
from rushlight.engine.ops.shape.copying import convert
from rushlight.engine.transforms.autocast_policies import CONDITIONS, FLOAT32, LOWER, POLICIES

_CASTABLE = (dtypes.float16, dtypes.bfloat16, dtypes.float32)


class _State(threading.local):
    def __init__(self) -> None:
        self.enabled: frozenset[str] = frozenset()  # device types
        self.dtypes = {"cpu": dtypes.bfloat16}  # float16 for the others
        self.caches = True
        self.depth = 0
        self.weights: dict[tuple[Any, ...], tuple[Tensor, int, Tensor]] = {}


state = _State()
for _kind, _table in POLICIES.items():
    for _policy, _names in _table.items():
        for _name in _names.split():
            OPS[_name].autocast[_kind] = _policy


def lower_dtype(kind: str) -> dtypes.dtype:
    return state.dtypes.get(kind, dtypes.float16)


def set_enabled(kind: str, enabled: bool) -> None:
    state.enabled = state.enabled | {kind} if enabled else state.enabled - {kind}
    if state.enabled:
        layers.push(layers.TRANSFORMS, _casting)
    else:
        layers.pop(_casting)


def _cast_weight(weight: Tensor, dtype: dtypes.dtype) -> Tensor:
    """A parameter is cast once in a block, unless it is written to meanwhile."""
    key = id(weight), weight._storage, dtype, mode.enabled
    known = state.weights.get(key)
    if known is None or known[1] != weight._storage.version:
        known = state.weights[key] = weight, weight._storage.version, weight.to(dtype)
    return known[2]


def _is_eligible(value: Any, kind: str) -> bool:
    return (
        isinstance(value, Tensor)
        and value._spec.dtype in _CASTABLE
        and value._spec.device.type == kind
    )


def cast(value: Any, kind: str, dtype: dtypes.dtype) -> Any:
    """Convert the floating tensors on one kind of device, also inside containers; never float64."""
    if not isinstance(value, Tensor):
        if type(value) is dict:
            return {key: cast(each, kind, dtype) for key, each in value.items()}
        if type(value) in (tuple, list):
            return type(value)([cast(each, kind, dtype) for each in value])
        return value
    if value._spec.dtype is dtype or not _is_eligible(value, kind):
        return value
    if layers.thread.stack and layers.has_rank(layers.TANGENTS):  # its tangent is cast with it
        return value.to(dtype)
    if hasattr(value, "with_value"):  # one sample of a batch
        return value.to(dtype)
    is_weight = type(value._node) is AccumulateGrad and value._spec.layout is strided
    if is_weight and state.caches and state.depth:
        return _cast_weight(value, dtype)
    return convert(value, dtype)


def _target(policy: Any, kind: str, operands: tuple[Any, ...]) -> dtypes.dtype:
    if isinstance(policy, dtypes.dtype):
        return policy
    if policy == LOWER:
        return lower_dtype(kind)
    present = {each._spec.dtype for each in operands if _is_eligible(each, kind)}
    return dtypes.float32 if policy == FLOAT32 or len(present) != 1 else present.pop()


def _casting(entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The layer. An op that is built from others keeps one precision, as if it were one kernel."""
    op = entry.op
    kinds = op.autocast and state.enabled.intersection(op.autocast)
    if not kinds:
        return layers.DECLINED if op.is_composite else layers.proceed(entry, args, kwargs)
    condition = CONDITIONS.get(op.name)
    if kwargs.get("out") is None and (not condition or condition(*args, **kwargs)):
        for kind in kinds:
            dtype = _target(op.autocast[kind], kind, (*args, *kwargs.values()))
            args, kwargs = cast(args, kind, dtype), kwargs and cast(kwargs, kind, dtype)
    return layers.proceed(entry, args, kwargs)
