"""Stochastic gradient descent."""

from __future__ import annotations

from functools import cache

from rushlight.core.tensor import Tensor
from rushlight.engine.language.values import Value, fma
from rushlight.optim._fused import Formula, FusedOptimizer, flushed
from rushlight.optim.optimizer import Group, ParamsT


def _plain(param: Value, grad: Value, lr: Value, *unused: Value) -> tuple[Value, ...]:
    return (fma(grad, -lr, param),)


@cache
def _with_momentum(nesterov: bool, is_first: bool) -> Formula:
    def update(param: Value, grad: Value, velocity: Value, *numbers: Value) -> tuple[Value, ...]:
        lr, momentum, undamped = numbers
        velocity = grad if is_first else flushed(fma(grad, undamped, velocity * momentum))
        direction = fma(velocity, momentum, grad) if nesterov else velocity
        return fma(direction, -lr, param), velocity

    return update


class SGD(FusedOptimizer):
    """Steps against the gradient, with plain or Nesterov momentum if asked."""

    _counts_steps = False
    _takes_sparse_grads = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("SGD: nesterov needs a positive momentum and no dampening")
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _step_group(self, group: Group) -> None:
        if group["momentum"] == 0:
            self._update(group, group["params"], _plain, ())
            return
        key = "momentum_buffer"
        moving: list[Tensor] = []
        starting: list[Tensor] = []
        for param in group["params"]:
            if param._grad is not None:
                (starting if self.state[param].get(key) is None else moving).append(param)
        for params, is_first in ((moving, False), (starting, True)):
            if params:
                self._update(group, params, _with_momentum(group["nesterov"], is_first), (key,))

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        return group["lr"], group["momentum"], 1 - group["dampening"]
