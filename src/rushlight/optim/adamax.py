"""Adamax."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.maths import maximum
from rushlight.engine.language.values import Value
from rushlight.optim._fused import Formula, FusedOptimizer, blend
from rushlight.optim.optimizer import Group, ParamsT


def _adamax(
    param: Value, grad: Value, mean: Value, peak: Value, *numbers: Value
) -> tuple[Value, ...]:
    size, rate, kept, eps = numbers
    mean, peak = blend(mean, grad, rate), maximum(peak * kept, abs(grad) + eps)
    return param - size * mean / peak, mean, peak


class Adamax(FusedOptimizer):
    """Adam with a decaying maximum in place of the root mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _formula(self, group: Group) -> tuple[Formula, Sequence[str]]:
        return _adamax, ("exp_avg", "exp_inf")

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        beta1, beta2 = group["betas"]
        return group["lr"] / (1 - beta1**step), 1 - beta1, beta2, group["eps"]
