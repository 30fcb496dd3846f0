"""Each thread's autocast state, and the casts that it causes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from functools import cache, partial
from types import FunctionType
from typing import Any

import rushlight
from rushlight.amp.diverting import Diversion
from rushlight.amp.policies import CONDITIONS, FLOAT32, LOWER, POLICIES
from rushlight.autograd.grad_mode import mode
from rushlight.autograd.nodes import AccumulateGrad
from rushlight.core import dtypes
from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.ops.copying import convert

# An op that is built from other ops keeps its precision, as one with a kernel of its own does.
_INTERNAL = ("rushlight.ops.", "rushlight.linalg", "rushlight.sparse", "rushlight.autograd.")
_CASTABLE = (dtypes.float16, dtypes.bfloat16, dtypes.float32)


class _State(threading.local):
    def __init__(self) -> None:
        self.enabled: frozenset[str] = frozenset()  # device types
        self.dtypes = {"cpu": dtypes.bfloat16}  # float16 for the others
        self.caches = True
        self.depth = 0
        self.weights: dict[tuple[Any, ...], tuple[Tensor, int, Tensor]] = {}


state = _State()
_lock = threading.Lock()
_casting: dict[int, frozenset[str]] = {}  # the enabled device types of each thread that has any


def lower_dtype(kind: str) -> dtypes.dtype:
    return state.dtypes.get(kind, dtypes.float16)


def set_enabled(kind: str, enabled: bool) -> None:
    """Ops are diverted only while some thread has autocast on for a device that casts them."""
    state.enabled = state.enabled | {kind} if enabled else state.enabled - {kind}
    with _lock:
        before = any(kind in kinds for kinds in _casting.values())
        _casting[threading.get_ident()] = state.enabled
        active = frozenset().union(*_casting.values())
        if not state.enabled:
            del _casting[threading.get_ident()]
        if before != (kind in active) and kind in POLICIES:
            for policies, diversion in _diversions(kind):
                diversion.turn(not active.isdisjoint(policies))


def _functions(name: str) -> Iterator[FunctionType]:
    package, _, name = name.rpartition(".")
    homes = (
        [getattr(rushlight, package)] if package else [rushlight, rushlight.nn.functional, Tensor]
    )
    for home in homes:
        if isinstance(found := getattr(home, name, None), FunctionType):
            yield found


@cache
def _diversion(function: FunctionType) -> tuple[dict[str, str], Diversion]:
    """With its policy for each type of device, which `_diversions` fills in."""
    policies: dict[str, str] = {}
    return policies, Diversion(function, partial(_call, policies))


@cache
def _diversions(kind: str) -> list[tuple[dict[str, str], Diversion]]:
    found = {
        function: policy
        for policy, names in POLICIES[kind].items()
        for name in names.split()
        for function in _functions(name)
    }
    for function, policy in found.items():
        _diversion(function)[0][kind] = policy
    return [*map(_diversion, found)]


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
    is_weight = type(value._node) is AccumulateGrad and value._spec.layout is strided
    if is_weight and state.caches and state.depth:
        return _cast_weight(value, dtype)
    return convert(value, dtype)


def _target(policy: str, kind: str, operands: tuple[Any, ...]) -> dtypes.dtype:
    if policy == LOWER:
        return lower_dtype(kind)
    present = {each.dtype for each in operands if _is_eligible(each, kind)}
    return dtypes.float32 if policy == FLOAT32 or len(present) != 1 else present.pop()


def _call(
    policies: dict[str, str], function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    enabled = state.enabled
    if not enabled or kwargs.get("out") is not None:
        return function(*args, **kwargs)
    caller = sys._getframe(3).f_globals.get("__name__", "")  # past the diversion's two frames
    condition = CONDITIONS.get(function.__name__)
    if caller.startswith(_INTERNAL) or (condition and not condition(*args, **kwargs)):
        return function(*args, **kwargs)
    for kind in enabled & policies.keys():
        dtype = _target(policies[kind], kind, (*args, *kwargs.values()))
        args, kwargs = cast(args, kind, dtype), kwargs and cast(kwargs, kind, dtype)
    state.enabled = frozenset()
    try:
        return function(*args, **kwargs)
    finally:
        state.enabled = enabled
