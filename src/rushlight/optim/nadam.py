"""Adam with Nesterov momentum."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.language.values import Value, fma
from rushlight.engine.runtime.tracing import host
from rushlight.optim._fused import FusedOptimizer, scalar
from rushlight.optim.adam import moment_rates, moments
from rushlight.optim.optimizer import Group, ParamsT


def _nadam(
    param: Value, grad: Value, mean: Value, square: Value, *numbers: Value
) -> tuple[Value, ...]:
    of_grad, of_mean, unbias, eps, *rates = numbers
    mean, square = moments(grad, mean, square, rates)
    return param - (of_grad * grad + of_mean * mean) / fma(sqrt(square), unbias, eps), mean, square


def _momentum(group: Group, step: float) -> float:
    return group["betas"][0] * (1 - 0.5 * 0.96 ** (step * group["momentum_decay"]))


def _next_momentum(group: Group, steps: float) -> tuple[float]:
    return (_momentum(group, steps + 1),)


class NAdam(FusedOptimizer):
    """Adam that looks one step ahead, with a momentum that rises towards the first beta."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _step_group(self, group: Group) -> None:
        """The numbers depend on each parameter's own product of momenta, so they go one by one."""
        for param in group["params"]:
            if param._grad is not None:
                state = self.state[param]
                if not state:
                    state.update(step=scalar(0), mu_product=scalar(1))
                step, product = state["step"], state["mu_product"]
                product = product * host(_next_momentum, group, step)[0]
                numbers = host(self._own_numbers, group, step, product)
                self._update(group, [param], _nadam, ("exp_avg", "exp_avg_sq"), numbers)
                state["mu_product"].copy_(product)

    def _own_numbers(self, group: Group, steps: float, product: float) -> tuple[float, ...]:
        return self._numbers_after(group | {"mu_product": product}, steps)

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        now, ahead = _momentum(group, step), _momentum(group, step + 1)
        of_grad = group["lr"] * (1 - now) / (1 - group["mu_product"])
        of_mean = group["lr"] * ahead / (1 - group["mu_product"] * ahead)
        unbias = (1 - group["betas"][1] ** step) ** -0.5
        return of_grad, of_mean, unbias, group["eps"], *moment_rates(group)
