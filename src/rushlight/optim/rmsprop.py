"""RMSprop."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.language.values import Value, fma
from rushlight.optim._fused import Formula, FusedOptimizer, blend, flushed
from rushlight.optim.optimizer import Group, ParamsT


@cache
def _rmsprop(has_momentum: bool, centered: bool) -> tuple[Formula, Sequence[str]]:
    def update(param: Value, grad: Value, square: Value, *rest: Value) -> tuple[Value, ...]:
        *state, lr, kept, rate, eps, momentum = rest
        variance = square = fma(rate * grad, grad, square * kept)
        if centered:
            mean = state[-1] = blend(state[-1], grad, rate)
            variance = square - mean * mean
        direction = grad / (sqrt(variance) + eps)
        if has_momentum:
            direction = state[0] = flushed(fma(state[0], momentum, direction))
        return fma(direction, -lr, param), square, *state

    return update, ["square_avg"] + ["momentum_buffer"] * has_momentum + ["grad_avg"] * centered


class RMSprop(FusedOptimizer):
    """Steps by the gradient, divided by its running root mean square or, if centered, deviation."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _formula(self, group: Group) -> tuple[Formula, Sequence[str]]:
        return _rmsprop(group["momentum"] > 0, bool(group["centered"]))

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        return group["lr"], group["alpha"], 1 - group["alpha"], group["eps"], group["momentum"]
