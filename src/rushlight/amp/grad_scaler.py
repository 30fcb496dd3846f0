"""Scales the loss so that small float16 gradients survive, and skips steps that overflowed."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.cuda.devices import is_available
from rushlight.lazy import np


def _single(value: float) -> float:
    """The scale is a float32, as in PyTorch's checkpoints."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


class GradScaler:
    """Each iteration: `scale(loss).backward()`, then `step(optimizer)`, then `update()`."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not is_available():
            warnings.warn("GradScaler is disabled, because there is no CUDA device", stacklevel=2)
            enabled = False
        if enabled and not growth_factor > 1 > backoff_factor:
            raise AssertionError("growth_factor must be above 1, and backoff_factor below 1")
        self._enabled = enabled
        self._scale = _single(init_scale)
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._growth_tracker = growth_interval, 0
        self._has_scaled = False
        # Of the optimizers since the last update, by id.
        self._overflowed: dict[int, bool] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        self._has_scaled = True
        if isinstance(outputs, Tensor):
            return outputs * outputs.new_full((), self._scale, dtype=dtypes.float32)
        if not isinstance(outputs, Iterable):
            raise ValueError(f"scale takes tensors, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, (list, tuple)) else scaled

    def _check_scaled(self, name: str) -> None:
        if not self._has_scaled:
            raise AssertionError(f"{name}() was called before any loss went through scale()")

    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimizer's gradients by the scale, as is needed before clipping them."""
        if not self._enabled:
            return
        self._check_scaled("unscale_")
        if id(optimizer) in self._overflowed:
            raise RuntimeError("this optimizer was already unscaled or stepped since update()")
        owners = [
            parameter
            for group in optimizer.param_groups
            for parameter in group["params"]
            if parameter.grad is not None
        ]
        if any(each.grad.dtype is dtypes.float16 for each in owners):
            raise ValueError("can't unscale float16 gradients; keep the parameters in float32")
        inverse = _single(1 / self._scale) if self._scale else math.inf
        finite = []
        with rushlight.no_grad():
            for each in owners:
                values = each.grad._values() if each.grad.is_sparse else each.grad
                finite.append(values.isfinite().all())
                values.mul_(inverse)
        if finite:
            self._overflowed[id(optimizer)] = not all(finite)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and step unless one of them is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler.step does not support a closure")
        self._check_scaled("step")
        key = id(optimizer)
        if key in self._stepped:
            raise RuntimeError("step() was already called for this optimizer since update()")
        if key not in self._overflowed:
            self.unscale_(optimizer)
        if key not in self._overflowed:
            raise AssertionError("step() found no gradients in this optimizer")
        self._stepped.add(key)
        return None if self._overflowed[key] else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Shrink the scale after an overflow, and grow it after `growth_interval` good steps."""
        if not self._enabled:
            return
        self._check_scaled("update")
        if new_scale is not None:
            self._scale = _single(float(new_scale))
        elif not self._overflowed:
            raise AssertionError("update() was called with no step() or unscale_() before it")
        elif any(self._overflowed.values()):
            self._scale, self._growth_tracker = _single(self._scale * self._backoff_factor), 0
        else:
            self._growth_tracker += 1
            if self._growth_tracker == self._growth_interval:
                grown, self._growth_tracker = _single(self._scale * self._growth_factor), 0
                self._scale = grown if math.isfinite(grown) else self._scale
        self._overflowed, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale and its schedule; nothing, if disabled."""
        if not self._enabled:
            return {}
        return {key: getattr(self, f"_{key.lstrip('_')}") for key in _SAVED}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("this state dict is empty; a disabled GradScaler may have saved it")
        vars(self).update({f"_{key.lstrip('_')}": state_dict[key] for key in _SAVED})


_SAVED = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")
