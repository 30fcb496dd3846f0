"""Reverse-mode automatic differentiation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rushlight.autograd.engine import backward, grad
from rushlight.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

if TYPE_CHECKING:
    from rushlight.autograd.function import Function as Function

# These load when they are first named, which keeps `import rushlight` short.
_MODULES = ("anomaly_mode", "function", "functional", "gradcheck", "graph", "profiler", "variable")
_HOMES = {
    "Function": "function",
    "Variable": "variable",
    "detect_anomaly": "anomaly_mode",
    "gradgradcheck": "gradcheck",
    "set_detect_anomaly": "anomaly_mode",
}

__all__ = ["backward", "enable_grad", "grad", "inference_mode", "no_grad", "set_grad_enabled"]
__all__ += [*_HOMES, "gradcheck"]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value
