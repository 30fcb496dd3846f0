"""Automatic differentiation."""

from typing import TYPE_CHECKING, Any

from rushlight.engine.graph import backward as _engine
from rushlight.engine.graph.backward import backward, grad
from rushlight.engine.graph.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.autograd.function import Function as Function


def _grad_of_rows(*arguments: Any) -> list[Any]:
    from rushlight.engine.transforms.batching.backward_pass import grad_of_rows

    return grad_of_rows(*arguments)


_engine.grad_of_rows = _grad_of_rows
export_lazily(
    globals(),
    {
        "anomaly_mode": "detect_anomaly set_detect_anomaly",
        "function": "Function",
        "gradcheck": "gradgradcheck is_tensor_like",
        "profiler": "_disable_profiler _profiler_enabled",
        "variable": "Variable",
    },
    "anomaly_mode forward_ad function functional gradcheck graph profiler variable",
)
globals()["__all__"] += ["backward", "grad", "gradcheck"]
globals()["__all__"] += ["enable_grad", "inference_mode", "no_grad", "set_grad_enabled"]
