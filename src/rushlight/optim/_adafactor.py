"""Adafactor (Shazeer and Stern, 2018)."""

from __future__ import annotations

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.optim._fused import State, scalar
from rushlight.optim._whole_tensor import WholeTensorOptimizer
from rushlight.optim.optimizer import Group, ParamsT


def _root_mean_square(tensor: Tensor) -> float:
    return float(tensor.norm().item()) / max(tensor.numel(), 1) ** 0.5


def _mean_squares(grad: Tensor, state: State, weight: float, eps: float) -> Tensor:
    """Update the running means of the squared gradient, and estimate that of each element."""
    if grad.ndim < 2:
        if "variance" not in state:
            state["variance"] = rushlight.zeros_like(grad)
        return state["variance"].lerp_(grad * grad, weight)
    for key, dim in (("row_var", -1), ("col_var", -2)):
        squares = grad.norm(dim=dim, keepdim=True).square_().div_(grad.shape[dim])
        if key not in state:
            state[key] = squares.new_zeros(squares.shape)
        state[key].lerp_(squares, weight)
    rows = state["row_var"]
    return (rows * state["col_var"]).div_(rows.mean(-2, True).clamp_(min=eps))


class Adafactor(WholeTensorOptimizer):
    """RMSprop that keeps one mean for each row and column, and steps relative to a weight's size."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(
                f"Adafactor needs beta2_decay <= 0 and d >= 1, not {beta2_decay} and {d}"
            )
        defaults = {
            "lr": lr,
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _update(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        lr, (eps, smallest_scale) = float(group["lr"]), group["eps"]
        eps = rushlight.finfo(param.dtype).eps if eps is None else eps
        if "step" not in state:
            state["step"] = scalar(0)
        step = state["step"].add_(1).item()
        size = max(smallest_scale, _root_mean_square(param)) * min(lr, step**-0.5)
        if group["weight_decay"]:
            param.mul_(1 - lr * group["weight_decay"])
        squares = _mean_squares(grad, state, step ** group["beta2_decay"], eps)
        direction = squares.clamp(min=eps * eps).rsqrt_().mul_(grad)
        size /= max(1, _root_mean_square(direction) / group["d"])
        param.add_(direction, alpha=size if group["maximize"] else -size)
