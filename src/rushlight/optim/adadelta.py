"""Adadelta."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.language.values import Value, fma
from rushlight.optim._fused import Formula, FusedOptimizer, flushed
from rushlight.optim.optimizer import Group, ParamsT


def _adadelta(
    param: Value, grad: Value, square: Value, moved: Value, *numbers: Value
) -> tuple[Value, ...]:
    lr, kept, rate, eps = numbers
    square = fma(rate * grad, grad, square * kept)
    delta = sqrt(moved + eps) / sqrt(square + eps) * grad
    moved = fma(rate * delta, delta, moved * kept)
    return fma(delta, -lr, param), flushed(square), flushed(moved)


class Adadelta(FusedOptimizer):
    """Scales the gradient by the ratio of recent steps' size to recent gradients'."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if rho > 1:
            raise ValueError(f"Adadelta: rho can't exceed 1, but is {rho}")
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _formula(self, group: Group) -> tuple[Formula, Sequence[str]]:
        return _adadelta, ("square_avg", "acc_delta")

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        return group["lr"], group["rho"], 1 - group["rho"], group["eps"]
