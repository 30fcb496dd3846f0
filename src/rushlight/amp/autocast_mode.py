"""Blocks in which products run in a 16-bit dtype, and losses in float32."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import device
from rushlight.cuda.devices import is_available
from rushlight.engine.transforms import autocast as casting
from rushlight.engine.transforms.autocast import state


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` accepts this kind of device."""
    return device(device_type).type != "meta"


@cache
def _kind(device_type: str) -> str:
    if not is_autocast_available(device_type):
        raise RuntimeError(f"autocast does not support the {device_type} device")
    return device(device_type).type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread casts ops on that kind of device."""
    return _kind(device_type) in state.enabled


def set_autocast_enabled(device_type: str | bool, enabled: bool = True) -> None:
    """Turn autocast on or off for this thread. A lone bool is about CUDA."""
    if isinstance(device_type, bool):
        casting.set_enabled("cuda", device_type)
    else:
        casting.set_enabled(_kind(device_type), enabled)


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The 16-bit dtype that this thread uses on that kind of device."""
    return casting.lower_dtype(_kind(device_type))


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Choose the 16-bit dtype that this thread uses on that kind of device."""
    state.dtypes[_kind(device_type)] = dtypes.as_dtype(dtype)


def is_autocast_cache_enabled() -> bool:
    """Whether a block casts each parameter only once."""
    return state.caches


def clear_autocast_cache() -> None:
    """Forget the parameters that this thread's block has cast."""
    state.weights.clear()


is_autocast_cpu_enabled = partial(is_autocast_enabled, "cpu")
get_autocast_cpu_dtype = partial(get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = partial(get_autocast_dtype, "cuda")


class autocast:
    """For a `with` block or a decorated function, cast the operands of the ops in `policies`."""

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a string, not {device_type!r}")
        self.device = _kind(device_type)
        self.fast_dtype = dtypes.as_dtype(dtype, casting.lower_dtype(self.device))
        problem = None
        if self.device == "cuda" and not is_available():
            problem = "there is no CUDA device"
        elif self.device != "cuda" and self.fast_dtype not in (dtypes.bfloat16, dtypes.float16):
            problem = f"{self.fast_dtype} is neither bfloat16 nor float16"
        if enabled and problem:
            warnings.warn(f"autocast is disabled, because {problem}", stacklevel=2)
        self._enabled = bool(enabled) and not problem
        self._cache_enabled = state.caches if cache_enabled is None else cache_enabled
        self._outer: list[tuple[bool, dtypes.dtype, bool]] = []

    def _set(self, enabled: bool, dtype: dtypes.dtype, caches: bool) -> None:
        state.dtypes[self.device], state.caches = dtype, caches
        casting.set_enabled(self.device, enabled)

    def __enter__(self) -> autocast:
        kind = self.device
        self._outer.append((kind in state.enabled, casting.lower_dtype(kind), state.caches))
        self._set(self._enabled, self.fast_dtype, self._cache_enabled)
        state.depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        state.depth -= 1
        if not state.depth:
            clear_autocast_cache()
        self._set(*self._outer.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            # A block of its own for each call, as several threads may be in the function.
            with autocast(self.device, self.fast_dtype, self._enabled, self._cache_enabled):
                return function(*args, **kwargs)

        return call


def as_now(device_type: str) -> autocast:
    """A block that brings back this thread's present setting."""
    return autocast(device_type, enabled=is_autocast_enabled(device_type))


def _cast(value: Any, device_type: str, dtype: dtypes.dtype) -> Any:
    """The value, with those of its tensors that autocast may cast in this dtype."""
    return casting.cast(value, _kind(device_type), dtype)


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str,
    cast_inputs: dtypes.dtype | None = None,
) -> Callable[..., Any]:
    """For a Function's `forward`. With `cast_inputs`, it gets that dtype and runs uncast."""
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        if cast_inputs is None or not is_autocast_enabled(device_type):
            ctx._autocast = as_now(device_type)
            return fwd(ctx, *args, **kwargs)
        args, kwargs = _cast((args, kwargs), device_type, cast_inputs)
        ctx._autocast = autocast(device_type, enabled=False)
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Callable[..., Any]:
    """For a Function's `backward`: it runs with the autocast setting that `forward` had."""
    if bwd is None:
        return partial(custom_bwd, device_type=device_type)

    @wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *args, **kwargs)

    return backward
