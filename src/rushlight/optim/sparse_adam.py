"""Adam for sparse gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import enable_grad
from rushlight.optim._fused import check_options
from rushlight.optim._stored import update_stored
from rushlight.optim.optimizer import Group, Optimizer, ParamsT


def _adam(
    group: Group, step: int, param: Tensor, mean: Tensor, square: Tensor, grad: Tensor
) -> None:
    beta1, beta2 = group["betas"]
    mean.lerp_(-grad if group["maximize"] else grad, 1 - beta1)
    square.lerp_(grad * grad, 1 - beta2)
    size = float(group["lr"]) * math.sqrt(1 - beta2**step) / (1 - beta1**step)
    param.addcdiv_(mean, square.sqrt().add_(group["eps"]), value=-size)


class SparseAdam(Optimizer):
    """Adam that moves a strided parameter, and its averages, only where the gradient has entries."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize}
        check_options("SparseAdam", defaults)
        if not (lr > 0 and eps > 0):
            raise ValueError(f"SparseAdam: lr and eps must be positive, not {lr} and {eps}")
        super().__init__(params, defaults)
        for group in self.param_groups:
            if any(param.is_sparse or param.is_complex() for param in group["params"]):
                raise ValueError("SparseAdam: the parameters must be strided and real")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. `closure` recomputes the gradients and returns the loss."""
        with enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is None:
                    continue
                if not param.grad.is_sparse:
                    raise RuntimeError("SparseAdam does not support dense gradients; use Adam")
                state = self.state[param]
                if not state:
                    state["step"] = 0
                    state["exp_avg"] = rushlight.zeros_like(param)
                    state["exp_avg_sq"] = rushlight.zeros_like(param)
                state["step"] += 1
                written = param, state["exp_avg"], state["exp_avg_sq"]
                update_stored(partial(_adam, group, state["step"]), written, param.grad)
        return loss
