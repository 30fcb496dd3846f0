"""Averaged stochastic gradient descent."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.engine.language.values import Value, fma, select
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
        lr = float(group["lr"])
        for param in group["params"]:
            if param._grad is not None:
                state = self.state[param]
                if not state:
                    state.update(step=scalar(0), eta=scalar(lr), mu=scalar(1))
                own = group | {"eta": state["eta"].item(), "mu": state["mu"].item()}
                self._update(own, [param], _asgd, ("ax",))
                step = state["step"].item()
                state["eta"].fill_(lr / (1 + group["lambd"] * lr * step) ** group["alpha"])
                state["mu"].fill_(1 / max(1, step - group["t0"]))

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        return 1 - group["lambd"] * group["eta"], group["eta"], group["mu"]
