"""Adam."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.maths import maximum, sqrt
from rushlight.engine.language.values import Value, fma
from rushlight.optim._fused import Formula, FusedOptimizer, blend
from rushlight.optim.optimizer import Group, ParamsT


def moments(grad: Value, mean: Value, square: Value, rates: Sequence[Value]) -> tuple[Value, ...]:
    """The running averages of the gradient and of its square, given `moment_rates`."""
    mean_rate, square_kept, square_rate = rates
    return blend(mean, grad, mean_rate), fma(square_rate * grad, grad, square * square_kept)


def moment_rates(group: Group) -> tuple[float, float, float]:
    beta1, beta2 = group["betas"]
    return 1 - beta1, beta2, 1 - beta2


def _adam(
    param: Value, grad: Value, mean: Value, square: Value, *numbers: Value
) -> tuple[Value, ...]:
    size, unbias, eps, *rates = numbers
    mean, square = moments(grad, mean, square, rates)
    return param - size * mean / fma(sqrt(square), unbias, eps), mean, square


def _amsgrad(
    param: Value, grad: Value, mean: Value, square: Value, peak: Value, *numbers: Value
) -> tuple[Value, ...]:
    size, unbias, eps, *rates = numbers
    mean, square = moments(grad, mean, square, rates)
    peak = maximum(peak, square)
    return param - size * mean / fma(sqrt(peak), unbias, eps), mean, square, peak


class Adam(FusedOptimizer):
    """Steps by the gradient's running mean, divided by its running root mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _formula(self, group: Group) -> tuple[Formula, Sequence[str]]:
        if group["amsgrad"]:
            return _amsgrad, ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
        return _adam, ("exp_avg", "exp_avg_sq")

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        beta1, beta2 = group["betas"]
        size, unbias = group["lr"] / (1 - beta1**step), (1 - beta2**step) ** -0.5
        return size, unbias, group["eps"], *moment_rates(group)
