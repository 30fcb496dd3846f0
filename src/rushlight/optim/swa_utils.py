"""Running averages of a model's weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.nn.modules.module import Module
from rushlight.optim.lr_scheduler._base import LRScheduler, Rates, per_group, require_choice
from rushlight.optim.optimizer import Optimizer

Average = Callable[[Tensor, Tensor, Any], Tensor]  # the average, a new value, the count so far
MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _new_weight(decay: float) -> float:
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be between 0 and 1, but is {decay}")
    return 1 - decay


def _pull(averages: Sequence[Tensor], values: Sequence[Tensor], weight: float) -> None:
    with rushlight.no_grad():
        for average, value in zip(averages, values, strict=True):
            if average.dtype.differentiable:
                average.lerp_(value, weight)
            else:
                average.copy_(average * (1 - weight) + value * weight)


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """A `multi_avg_fn` for an exponential moving average."""
    weight = _new_weight(decay)
    return lambda averages, values, count: _pull(averages, values, weight)


def get_swa_multi_avg_fn() -> MultiAverage:
    """A `multi_avg_fn` that weighs all updates equally."""
    return lambda averages, values, count: _pull(averages, values, 1 / (int(count) + 1))


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` for an exponential moving average."""
    weight = _new_weight(decay)
    return lambda average, value, count: decay * average.detach() + weight * value.detach()


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that weighs all updates equally."""
    return lambda average, value, count: (average + (value - average) / (count + 1)).detach()


class AveragedModel(Module):
    """A copy of a model that holds the average of the weights shown to `update_parameters`.

    Buffers are averaged too with `use_buffers`, and otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel takes avg_fn or multi_avg_fn, and not both")
        self.module = deepcopy(model) if device is None else deepcopy(model).to(device)
        self.register_buffer("n_averaged", rushlight.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def _averaged(self, model: Module) -> list[Tensor]:
        buffers = model.buffers() if self.use_buffers else ()
        return [each.detach() for each in (*model.parameters(), *buffers)]

    def update_parameters(self, model: Module) -> None:
        """Add the model's present weights to the average."""
        averages, count = self._averaged(self.module), self.n_averaged
        pairs = zip(averages, self._averaged(model), strict=True)
        values = [value.to(average.device) for average, value in pairs]
        if count and self.multi_avg_fn is not None:
            self.multi_avg_fn(averages, values, count)
        else:
            blend = (self.avg_fn or get_swa_avg_fn()) if count else None
            for average, value in zip(averages, values, strict=True):
                average.copy_(blend(average, value, count) if blend else value)
        if not self.use_buffers:
            for ours, theirs in zip(self.module.buffers(), model.buffers(), strict=True):
                ours.detach().copy_(theirs.detach())
        count.add_(1)


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Recompute the batch normalization layers' running statistics over one pass of the loader."""
    from rushlight.nn.modules.batchnorm import _BatchNorm

    momenta = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    try:
        model.train()
        with rushlight.no_grad():
            for batch in loader:
                input = batch[0] if isinstance(batch, (list, tuple)) else batch
                model(input if device is None else input.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` in `anneal_epochs`, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"anneal_epochs must be an integer from 0, but is {anneal_epochs!r}")
        self._anneal_strategy = require_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        self.anneal_epochs = anneal_epochs
        rates = per_group("swa_lr", optimizer, swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """The share of the way to `swa_lr` that remains."""
        done = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> Rates:
        before, now = self._left(self._step_count - 2), self._left(self._step_count - 1)
        kept, groups = now / before if before else 0, self.optimizer.param_groups
        return [group["lr"] * kept + group["swa_lr"] * (1 - kept) for group in groups]
