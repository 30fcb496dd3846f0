"""Settings that scripts make out of habit, and assertions. These load when first named."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from operator import index
from typing import Any

import rushlight
from rushlight.core.devices import as_device
from rushlight.engine.cuda import matmul_settings
from rushlight.engine.cuda.cudnn import settings as cudnn_settings

_chosen: dict[str, Any] = {
    "deterministic": False,
    "warn_only": False,
    "precision": "highest",
    "interop_threads": os.cpu_count() or 1,
}


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Keeps cuDNN to its deterministic engines. Every other op is deterministic anyway."""
    if not isinstance(mode, bool):
        raise RuntimeError(f"use_deterministic_algorithms takes a bool, not {type(mode).__name__}")
    _chosen.update(deterministic=mode, warn_only=warn_only)
    cudnn_settings.always_deterministic = mode


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last told."""
    return bool(_chosen["deterministic"])


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return bool(_chosen["warn_only"])


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms` as one choice: "default", "warn" or "error", or 0, 1 or 2."""
    level = {"default": 0, "warn": 1, "error": 2}.get(str(debug_mode), debug_mode)
    if level not in (0, 1, 2):
        raise RuntimeError(f"set_deterministic_debug_mode: there is no mode {debug_mode!r}")
    use_deterministic_algorithms(level != 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """The number that `set_deterministic_debug_mode` has for the present choice."""
    return 2 - _chosen["warn_only"] if _chosen["deterministic"] else 0


def set_float32_matmul_precision(precision: str) -> None:
    """Permit float32 products to be less precise. On a CPU they never are."""
    if precision not in ("highest", "high", "medium"):
        warnings.warn(f"{precision!r} is not 'highest', 'high' or 'medium'; ignored", stacklevel=2)
        return
    _chosen["precision"] = precision
    matmul_settings.allow_tf32 = precision != "highest"


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last told."""
    return str(_chosen["precision"])


def set_num_interop_threads(num: int, /) -> None:
    """Remembered only: separate ops never run side by side."""
    if index(num) < 1:
        raise RuntimeError(f"set_num_interop_threads expects a positive integer, not {num}")
    _chosen["interop_threads"] = index(num)


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was last told."""
    return int(_chosen["interop_threads"])


def set_flush_denormal(mode: bool, /) -> bool:
    """Returns False, which says that subnormal numbers can't be turned off."""
    return False


def get_device_module(device: Any = None) -> Any:
    """The module, such as `cuda` or `cpu`, for a device; by default, for the best one."""
    if device is None:
        from rushlight import accelerator

        device = accelerator.current_accelerator() or "cpu"
    kind = as_device(device).type
    if not hasattr(rushlight, kind):
        raise RuntimeError(f"the {kind} device has no module")
    return getattr(rushlight, kind)


def _assert(condition: Any, message: str) -> None:
    """Raise AssertionError unless the condition holds."""
    if not condition:
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: bool, message: Callable[[], Any] | None) -> None:
    """Raise `error_type` unless `cond` is true. `message` is called only then."""
    if not isinstance(cond, bool):
        raise TypeError(f"the condition must be a bool, not {type(cond).__name__}")
    if not cond:
        raise error_type("a checked condition is false" if message is None else str(message()))


def _check(cond: bool, message: Callable[[], Any] | None = None) -> None:
    """Raise RuntimeError unless `cond` is true."""
    _check_with(RuntimeError, cond, message)


def _check_tensor_all(cond: Any, message: Callable[[], Any] | None = None) -> None:
    """Raise RuntimeError unless every element of `cond` is true."""
    _check(bool(cond.all()), message)


def _check_tensor_all_with(error_type: type[Exception], cond: Any, message: Any = None) -> None:
    """Raise `error_type` unless every element of `cond` is true."""
    _check_with(error_type, bool(cond.all()), message)
