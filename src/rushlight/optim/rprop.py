"""Resilient backpropagation."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.maths import maximum, minimum
from rushlight.engine.language.values import Value, select
from rushlight.optim._fused import Formula, FusedOptimizer, State
from rushlight.optim.optimizer import Group, ParamsT


def _rprop(
    param: Value, grad: Value, previous: Value, size: Value, *numbers: Value
) -> tuple[Value, ...]:
    shrink, grow, smallest, largest = numbers
    trend = grad * previous
    size = select(trend > 0, size * grow, select(trend < 0, size * shrink, size))
    size = minimum(maximum(size, smallest), largest)
    grad = select(trend < 0, 0, grad)
    return select(grad > 0, param - size, select(grad < 0, param + size, param)), grad, size


class Rprop(FusedOptimizer):
    """Each element has its own step size, which grows while its gradient keeps its sign."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: etas must be one in (0, 1) and one above 1, not {etas}")
        defaults = {
            "lr": lr,
            "etas": etas,
            "step_sizes": step_sizes,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _start(self, group: Group, param: Tensor, state: State, keys: Sequence[str]) -> None:
        super()._start(group, param, state, ["prev"])
        lr = float(group["lr"])
        state["step_size"] = rushlight.full_like(
            param, complex(lr, lr) if param.is_complex() else lr
        )

    def _formula(self, group: Group) -> tuple[Formula, Sequence[str]]:
        return _rprop, ("prev", "step_size")

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        return *group["etas"], *group["step_sizes"]
