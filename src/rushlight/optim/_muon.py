"""Muon (Jordan and others, 2024)."""

from __future__ import annotations

import math

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.optim._fused import State
from rushlight.optim._whole_tensor import WholeTensorOptimizer
from rushlight.optim.optimizer import Group, ParamsT

_MOST_STEPS = 99


def _orthogonalized(matrix: Tensor, group: Group) -> Tensor:
    """Newton-Schulz steps in bfloat16, which push every singular value towards 1."""
    if group["ns_steps"] > _MOST_STEPS:
        raise ValueError(f"Muon: ns_steps can be {_MOST_STEPS} at most, not {group['ns_steps']}")
    a, b, c = group["ns_coefficients"]
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = (matrix.T if is_tall else matrix).bfloat16()
    wide = wide / wide.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = wide @ wide.T
        wide = wide.addmm(gram.addmm(gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T if is_tall else wide


def _check_matrix(param: Tensor) -> None:
    if param.ndim != 2:
        raise ValueError(
            f"Muon updates only matrices, not a parameter of shape {list(param.shape)}"
        )


class Muon(WholeTensorOptimizer):
    """SGD with momentum whose step for each matrix is made nearly orthogonal."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(
                f"Muon: adjust_lr_fn is 'original' or 'match_rms_adamw', not {adjust_lr_fn!r}"
            )
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:
            for param in group["params"]:
                _check_matrix(param)

    def _update(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        _check_matrix(param)
        lr, momentum, (rows, columns) = float(group["lr"]), group["momentum"], param.shape
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = rushlight.zeros_like(grad)
        average = state["momentum_buffer"].lerp_(grad, 1 - momentum)
        direction = grad.lerp(average, momentum) if group["nesterov"] else average
        direction = _orthogonalized(direction, group)
        if group["adjust_lr_fn"] == "match_rms_adamw":
            scale = 0.2 * math.sqrt(max(rows, columns))
        else:
            scale = math.sqrt(max(1, rows / columns))
        param.mul_(1 - lr * group["weight_decay"]).add_(direction, alpha=-lr * scale)
