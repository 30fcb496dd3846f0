"""Optimizers whose update of an element depends on the whole parameter, and so takes several ops."""

from __future__ import annotations

from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import no_grad
from rushlight.optim._fused import GroupwiseOptimizer, State
from rushlight.optim.optimizer import Group


class WholeTensorOptimizer(GroupwiseOptimizer):
    """A subclass gives `_update`, for a real parameter with a strided gradient."""

    def _update(self, group: Group, param: Tensor, grad: Tensor, state: State) -> None:
        raise NotImplementedError

    @no_grad()
    def _step_group(self, group: Group) -> None:
        for param in group["params"]:
            if (grad := param._grad) is None:
                continue
            if param.is_complex():
                raise RuntimeError(f"{type(self).__name__} does not support complex parameters")
            if grad.layout is not strided:
                raise RuntimeError(f"{type(self).__name__} does not support sparse gradients")
            self._update(group, param, grad, self.state[param])
