"""Averaged stochastic gradient descent."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.engine.language.values import Value, fma, select
from rushlight.engine.runtime.tracing import host
from rushlight.optim._fused import FusedOptimizer, scalar
from rushlight.optim.optimizer import Group, ParamsT


def _asgd(param: Value, grad: Value, average: Value, *numbers: Value) -> tuple[Value, ...]:
    kept, rate, weight = numbers
    param = fma(grad, -rate, param * kept)
    return param, select(weight == 1, param, average + (param - average) * weight)


class ASGD(FusedOptimizer):
    """SGD at a falling rate. The state's `ax` is the parameter's mean over the steps after `t0`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _step_group(self, group: Group) -> None:
        """Each parameter keeps the rate and weight of its next step, so they go one by one."""
        for param in group["params"]:
            if param._grad is not None:
                state = self.state[param]
                if not state:
                    state.update(step=scalar(0), eta=scalar(float(group["lr"])), mu=scalar(1))
                step, eta, mu = state["step"], state["eta"], state["mu"]
                *numbers, next_eta, next_mu = host(self._own_numbers, group, step, eta, mu)
                self._update(group, [param], _asgd, ("ax",), numbers)
                eta.fill_(next_eta)
                mu.fill_(next_mu)

    def _own_numbers(self, group: Group, steps: float, eta: float, mu: float) -> tuple[float, ...]:
        """This step's, and then the next one's rate and weight."""
        lr, step = float(group["lr"]), steps + 1
        rate = lr / (1 + group["lambd"] * lr * step) ** group["alpha"]
        numbers = self._numbers_after(group | {"eta": eta, "mu": mu}, steps)
        return *numbers, rate, 1 / max(1, step - group["t0"])

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        return 1 - group["lambd"] * group["eta"], group["eta"], group["mu"]
