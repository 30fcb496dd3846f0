"""The classes that `cuda.amp` and `cpu.amp` have: those of `amp` with the device filled in."""

from __future__ import annotations

from typing import Any

from rushlight.amp import autocast_mode, grad_scaler
from rushlight.core import dtypes


def for_device(kind: str) -> tuple[type, type]:
    usual = dtypes.bfloat16 if kind == "cpu" else dtypes.float16

    class autocast(autocast_mode.autocast):
        def __init__(self, enabled: bool = True, dtype: Any = usual, cache_enabled: bool = True):
            super().__init__(kind, dtype, enabled, cache_enabled)

    class GradScaler(grad_scaler.GradScaler):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(kind, *args, **kwargs)

    for cls in (autocast, GradScaler):  # where pickle will find them
        cls.__module__, cls.__qualname__ = f"rushlight.{kind}.amp", cls.__name__
    return autocast, GradScaler
