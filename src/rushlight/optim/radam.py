"""Rectified Adam."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.language.values import Value, select
from rushlight.optim._fused import Formula, FusedOptimizer
from rushlight.optim.adam import moment_rates, moments
from rushlight.optim.optimizer import Group, ParamsT


def _radam(
    param: Value, grad: Value, mean: Value, square: Value, *numbers: Value
) -> tuple[Value, ...]:
    size, rectifier, eps, *rates = numbers
    mean, square = moments(grad, mean, square, rates)
    scale = select(rectifier > 0, rectifier / (sqrt(square) + eps), 1)
    return param - size * mean * scale, mean, square


class RAdam(FusedOptimizer):
    """Adam that trusts the root mean square only as far as it has seen enough gradients."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _formula(self, group: Group) -> tuple[Formula, Sequence[str]]:
        return _radam, ("exp_avg", "exp_avg_sq")

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        beta1, beta2 = group["betas"]
        filled, longest = 1 - beta2**step, 2 / (1 - beta2) - 1
        length = longest - 2 * step * beta2**step / filled  # of the equivalent plain average
        rectifier = 0.0
        if length > 5:
            trust = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
            rectifier = math.sqrt(trust * filled)
        return group["lr"] / (1 - beta1**step), rectifier, group["eps"], *moment_rates(group)
