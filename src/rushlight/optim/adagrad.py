"""Adagrad."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.language.values import Value, fma
from rushlight.optim._fused import Formula, FusedOptimizer, State
from rushlight.optim.optimizer import Group, ParamsT


def _adagrad(param: Value, grad: Value, total: Value, size: Value, eps: Value) -> tuple[Value, ...]:
    total = fma(grad, grad, total)
    return param - size * grad / (sqrt(total) + eps), total


class Adagrad(FusedOptimizer):
    """Steps by the gradient, divided by the root of the sum of all its squares so far."""

    _takes_sparse_grads = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:
            for param in group["params"]:
                self._start(group, param, self.state[param], ("sum",))

    def _start(self, group: Group, param: Tensor, state: State, keys: Sequence[str]) -> None:
        super()._start(group, param, state, keys)
        initial = self.defaults["initial_accumulator_value"]
        if param.is_sparse:
            state["sum"] = state["sum"].to_dense()
        state["sum"].fill_(complex(initial, initial) if param.is_complex() else initial)

    def _formula(self, group: Group) -> tuple[Formula, Sequence[str]]:
        return _adagrad, ("sum",)

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        return group["lr"] / (1 + (step - 1) * group["lr_decay"]), group["eps"]
