"""L-BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.optim._line_search import Point, strong_wolfe
from rushlight.optim.optimizer import Optimizer, ParamsT

_LEAST_CURVATURE = 1e-10


def _as_real(tensor: Tensor) -> Tensor:
    return rushlight.view_as_real(tensor) if tensor.is_complex() else tensor


def _dot(a: Tensor, b: Tensor) -> float:
    return a.dot(b).item()


def _largest(vector: Tensor) -> float:
    return vector.abs().max().item()


def _remember(state: dict[str, Any], grad: Tensor, size: int) -> None:
    """Add the latest move, and the change of gradient over it, to the history."""
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change.dot(move)
    if curvature.item() > _LEAST_CURVATURE:
        for key, value in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[key] = [*state[key], value][-size:]
        state["H_diag"] = curvature / change.dot(change)


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """Minus the gradient times the inverse Hessian that the history implies."""
    history = [*zip(state["old_dirs"], state["old_stps"], map(float, state["ro"]), strict=True)]
    direction, weights = -grad, []
    for change, move, scale in reversed(history):
        weights.append(_dot(move, direction) * scale)
        direction.add_(change, alpha=-weights[-1])
    direction.mul_(state["H_diag"])
    for change, move, scale in history:
        direction.add_(move, alpha=weights.pop() - _dot(change, direction) * scale)
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step` takes up to `max_iter` moves, and calls its closure often."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if (isinstance(lr, Tensor) and lr.numel() != 1) or not lr >= 0:
            raise ValueError(f"LBFGS: lr must be one number that is not negative, but is {lr}")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError(
                "LBFGS treats all parameters as one vector, so it takes only one group"
            )

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def _gather_flat_grad(self) -> Tensor:
        grads = [rushlight.zeros_like(p) if p.grad is None else p.grad for p in self._params]
        dense = [each.to_dense() for each in grads]
        return rushlight.cat([_as_real(each).reshape(-1) for each in dense])

    def _move(self, step: float, direction: Tensor) -> None:
        params = [_as_real(each) for each in self._params]
        for param, part in zip(params, direction.split([p.numel() for p in params]), strict=True):
            param.add_(part.view(param.shape), alpha=step)

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Minimize for a while. Returns what the closure gave at the starting point."""
        search = self.param_groups[0]["line_search_fn"]
        if search not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn is None or 'strong_wolfe', not {search!r}")
        state = self.state[self._params[0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        limit = state["func_evals"] + self.param_groups[0]["max_eval"]

        def evaluate() -> tuple[Any, Tensor]:
            with rushlight.enable_grad():
                loss = closure()
            state["func_evals"] += 1
            return loss, self._gather_flat_grad()

        with rushlight.no_grad():
            loss, grad = evaluate()
            self._descend(state, evaluate, float(loss), grad, limit)
        return loss

    def _descend(
        self,
        state: dict[str, Any],
        evaluate: Callable[[], Any],
        loss: float,
        grad: Tensor,
        limit: int,
    ) -> None:
        group = self.param_groups[0]
        tolerance = group["tolerance_change"]
        for left in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            state["n_iter"] += 1
            step = float(group["lr"])
            if state["n_iter"] == 1:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
                step *= min(1.0, grad.abs().sum().reciprocal().item())
            else:
                _remember(state, grad, group["history_size"])
            direction = _direction(state, grad)
            state.update(d=direction, t=step, prev_flat_grad=grad, prev_loss=loss)
            start, reach = Point(0, loss, grad, _dot(grad, direction)), _largest(direction)
            if start.slope > -tolerance:
                return
            if group["line_search_fn"]:
                budget = limit - state["func_evals"]
                found = strong_wolfe(self._prober(evaluate, direction), start, step, reach, budget)
                state["t"], loss, grad, _ = found
            self._move(state["t"], direction)
            if left and not group["line_search_fn"]:
                value, grad = evaluate()
                loss = float(value)
            is_still = reach * abs(state["t"]) <= tolerance or abs(loss - start.loss) < tolerance
            if is_still or state["func_evals"] >= limit:
                return

    def _prober(self, evaluate: Callable[[], Any], direction: Tensor) -> Callable[[float], Point]:
        """Evaluates a step along the direction, and puts the parameters back."""
        origin = [each.clone() for each in self._params]

        def probe(step: float) -> Point:
            self._move(step, direction)
            loss, grad = evaluate()
            point = Point(step, float(loss), grad, _dot(grad, direction))
            for param, value in zip(self._params, origin, strict=True):
                param.copy_(value)
            return point

        return probe
