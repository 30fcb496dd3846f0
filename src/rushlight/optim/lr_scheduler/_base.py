"""The base class of schedulers."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.optim.optimizer import Group, Optimizer, StateDict

Rates = list[Any]  # a number or a tensor for each parameter group


def copied(rate: Any) -> Any:
    return rate.clone() if isinstance(rate, Tensor) else rate


def assign(group: Group, key: str, value: Any) -> None:
    """A tensor is kept and filled, because its owner may hold on to it."""
    if isinstance(group.get(key), Tensor):
        group[key].fill_(float(value))
    else:
        group[key] = value


def checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a scheduler takes an Optimizer, not {type(optimizer).__name__}")
    return optimizer


def per_group(name: str, optimizer: Optimizer, given: Any) -> list[Any]:
    """An argument that is one value for all parameter groups, or a list with one for each."""
    count = len(optimizer.param_groups)
    values = given if isinstance(given, (list, tuple)) else [given] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} values for {count} parameter groups")
    return [copied(each) for each in values]


def require_choice(name: str, given: str, *choices: str) -> str:
    if given not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {given!r}")
    return given


def state_of_callable(function: Any) -> dict[str, Any] | None:
    """An object's attributes are saved; a plain function has no state."""
    return None if function is None or isinstance(function, FunctionType) else vars(function).copy()


class LRScheduler:
    """Sets each group's `lr` at every `step`. A subclass defines `get_lr`."""

    _get_lr_called_within_step = False
    _is_initial = False
    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked(optimizer)
        for at, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", copied(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"parameter group {at} has no 'initial_lr' to resume from; load the "
                    "optimizer's state first, or leave last_epoch at -1"
                )
        self.base_lrs: Rates = [copied(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch: Any = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def state_dict(self) -> StateDict:
        """Every attribute but the optimizer."""
        return {key: value for key, value in vars(self).items() if key not in self._unsaved}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take over what `state_dict` gave."""
        vars(self).update(state_dict)

    def get_last_lr(self) -> Rates:
        """The rates that the latest step set."""
        return self._last_lr

    def get_lr(self) -> Rates:
        """The rates for `last_epoch`. `step` calls this; to read the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def _get_closed_form_lr(self) -> Rates:
        """The rates for `last_epoch`, whatever the present ones are."""
        return self.get_lr()

    def _rates(self) -> Rates:
        return [copied(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            assign(group, "lr", rate)
        self._last_lr = self._rates()

    def step(self, epoch: Any = None) -> None:
        """Move on by one epoch. Call it after the optimizer's step."""
        if epoch is not None:
            warnings.warn("step(epoch) is deprecated; call step() once an epoch", stacklevel=2)
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            rates = self.get_lr() if epoch is None else self._get_closed_form_lr()
        finally:
            self._get_lr_called_within_step = False
        self._set_rates(rates)


class _LRScheduler(LRScheduler):
    """The older name of `LRScheduler`."""
