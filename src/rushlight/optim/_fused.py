"""Optimizers whose update of a parameter and its state is one formula, and so one launch.

On a GPU, the parameters of a group share that launch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.element_types import F64
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch import foreach
from rushlight.engine.dispatch.registry import check_result
from rushlight.engine.graph.grad_mode import enable_grad
from rushlight.engine.interception.layers import step_of_engine
from rushlight.engine.language.values import Value, fma, select
from rushlight.engine.runtime import tracing
from rushlight.optim._stored import update_stored
from rushlight.optim.optimizer import Group, Optimizer, ParamsT

# From (param, grad, *state, *numbers) to the new (param, *state).
Formula = Callable[..., tuple[Value, ...]]
State = dict[str, Any]

_SMALLEST_NORMAL_FLOAT32 = 2.0**-126
_NOT_NEGATIVE = ("lr", "lr_decay", "eps", "weight_decay", "momentum", "momentum_decay", "alpha")


def blend(average: Value, sample: Value, weight: Value) -> Value:
    """A running average moved towards a sample."""
    return flushed(fma(sample - average, weight, average))


def flushed(value: Value) -> Value:
    """Zero in place of a subnormal number.

    Where gradients stay zero, an average decays to a subnormal and sticks there; many processors
    then take a hundred times as long over it.
    """
    smallest = sys.float_info.min if value.type is F64 else _SMALLEST_NORMAL_FLOAT32
    return select(abs(value) < smallest, 0, value)


@cache
def _complete(formula: Formula, count: int, maximize: bool, decays: bool) -> Formula:
    """The formula after the options that all share, with the operands in a launch's order."""

    def update(*operands: Value) -> tuple[Value, ...]:
        (param, *state), (grad, decay, shrink, *numbers) = operands[:count], operands[count:]
        grad = -grad if maximize else grad
        if decays:
            param, grad = param * shrink, select(decay == 0, grad, fma(param, decay, grad))
        return formula(param, grad, *state, *numbers)

    return update


@planner
def _plan(name: str, update: Formula, numbers: int, grad: Spec, *written: Spec) -> Launch:
    """A launch of (*written, *written, grad, *numbers), where the parameter is written first."""
    param, count = written[0], 2 * len(written) + 1
    for other in (grad, *written):
        if other.shape != param.shape:
            raise RuntimeError(
                f"{name}: a {param} parameter can't be updated with a {other} tensor"
            )
    if not param.dtype.differentiable:
        raise RuntimeError(f"{name}: can't update a parameter of dtype {param.dtype}")
    for each in written:
        check_result(name, each, each)
    if param.dtype.is_complex:

        def by_components(*arguments: Any) -> Any:
            tensors = [rushlight.view_as_real(each.detach()) for each in arguments[:count]]
            specs = [each._spec for each in tensors]
            launch = _plan(name, update, numbers, specs[-1], *specs[: len(written)])
            return launch(*tensors, *arguments[count:])

        return by_components
    call = Call(name, written, [*written, grad, *[float] * numbers], in_place=True)
    computed = [dtypes.widened(param.dtype)] * len(call.operands)
    return backend.plan("map.elementwise", call, update, computed, 1.5)


def _launch(name: str, update: Formula, numbers: Sequence[float], *tensors: Tensor) -> None:
    *written, grad = tensors
    launch = _plan(name, update, len(numbers), grad._spec, *(each._spec for each in written))
    launch(*written, *tensors, *numbers)


class _Batches:
    """Updates that wait for others with the very same numbers, to share a launch."""

    def __init__(self, name: str, update: Formula) -> None:
        self._name, self._update = name, update
        self._waiting: dict[Any, tuple[Sequence[float], list[list[Tensor]], list[Tensor]]] = {}

    def takes(self, numbers: Sequence[float], written: list[Tensor], grad: Tensor) -> bool:
        if (kind := foreach.kind_of(*[each._spec for each in written], grad._spec)) is None:
            return False
        _, targets, grads = self._waiting.setdefault((id(numbers), kind), (numbers, [], []))
        targets.append(written)
        grads.append(grad)
        return True

    def launch(self) -> None:
        name, update = self._name, self._update
        for numbers, targets, grads in self._waiting.values():
            if not foreach.updated(name, update, targets, grads, numbers, [float] * len(numbers)):
                for written, grad in zip(targets, grads, strict=True):
                    _launch(name, update, numbers, *written, grad)


def _next(count: Value) -> Value:
    return count + 1


@planner
def _counter(spec: Spec) -> tuple[Launch, Launch]:
    """The launches that advance and read a count of steps."""
    call = Call("step", [spec], [spec], in_place=True)
    advance = backend.plan("map.elementwise", call, _next, [spec.dtype])
    number = float if spec.dtype.is_floating_point else int
    return advance, backend.plan("map.item", Call("step", [number], [spec]))


def scalar(value: float) -> Tensor:
    """A number in the form in which state holds it."""
    is_double = dtypes.get_default_dtype() is dtypes.float64
    return backend.empty(Spec(dtypes.float64 if is_double else dtypes.float32, ())).fill_(value)


def check_options(name: str, options: Group) -> None:
    if options.get("differentiable"):
        raise NotImplementedError(f"{name}: differentiable=True is not supported")
    if options.get("fused") and options.get("foreach"):
        raise RuntimeError(f"{name}: fused and foreach can't both be True")
    if isinstance(options["lr"], Tensor) and options["lr"].numel() != 1:
        raise ValueError(f"{name}: a tensor lr must have one element")
    for option in (*_NOT_NEGATIVE, "initial_accumulator_value", "rho"):
        given = options.get(option, 0)
        numbers = given if isinstance(given, Sequence) else [given]  # Adafactor has a pair of eps
        if not all(each is None or each >= 0 for each in numbers):
            raise ValueError(f"{name}: {option} can't be negative, but is {options[option]}")
    betas = options.get("betas", (0, 0))
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise ValueError(f"{name}: betas must be two numbers in [0, 1), not {betas}")


def _steady(name: str, group: Group, listener: tracing.Listener) -> Callable[[], str | None]:
    """A replay reads the options before its first step, so the call must leave them alone."""
    options = {key: each for key, each in group.items() if key != "params"}

    def reason() -> str | None:
        for key, option in options.items():
            parts = option if isinstance(option, (tuple, list)) else [option]
            is_written = any(isinstance(x, Tensor) and listener.has_written(x) for x in parts)
            if is_written or group.get(key) is not option:
                return f"it changes {name}'s {key}"
        return None

    return reason


@step_of_engine
def _optimizer_step(optimizer: GroupwiseOptimizer, group: Group) -> None:
    optimizer._step_group(group)


class GroupwiseOptimizer(Optimizer):
    """Checks its options, and reads older checkpoints. A subclass gives `_step_group`."""

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        check_options(type(self).__name__, defaults)
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older checkpoints lack some options, and count steps in Python numbers."""
        super().__setstate__(state)
        for group in self.param_groups:
            for option, default in self.defaults.items():
                group.setdefault(option, default)
            for param in group["params"]:
                own = self.state.get(param, {})
                for key in own.keys() & {"step", "mu_product", "eta", "mu"}:
                    own[key] = own[key] if isinstance(own[key], Tensor) else scalar(own[key])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. `closure` recomputes the gradients and returns the loss."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            _optimizer_step(self, group)
        return loss

    def _step_group(self, group: Group) -> None:
        raise NotImplementedError


class FusedOptimizer(GroupwiseOptimizer):
    """A subclass gives `_formula` and `_numbers`; `maximize` and weight decay are applied here.

    `foreach`, `fused` and `capturable` choose among PyTorch's implementations; here there is one.
    """

    _counts_steps = True
    _takes_sparse_grads = False

    def _formula(self, group: Group) -> tuple[Formula, Sequence[str]]:
        """The update, and the keys of the state tensors that it takes and returns."""
        raise NotImplementedError

    def _numbers(self, group: Group, step: float) -> tuple[float, ...]:
        """The formula's last arguments; the first step is number 1."""
        raise NotImplementedError

    def _start(self, group: Group, param: Tensor, state: State, keys: Sequence[str]) -> None:
        """Add what is missing from a parameter's state."""
        if self._counts_steps and "step" not in state:
            state["step"] = scalar(0)
        for key in keys:
            if state.get(key) is None:
                state[key] = rushlight.zeros_like(param)

    def _usable(self, group: Group, param: Tensor, grad: Tensor) -> Tensor:
        """A sparse gradient, made strided if the update moves elements that it lacks."""
        if not self._takes_sparse_grads:
            raise RuntimeError(f"{type(self).__name__} does not support sparse gradients")
        moves_all = group["weight_decay"] or group.get("momentum")
        return grad.to_dense() if moves_all and param.layout is strided else grad

    def _step_group(self, group: Group) -> None:
        self._update(group, group["params"], *self._formula(group))

    def _numbers_after(self, group: Group, steps: float = 0, *others: float) -> tuple[float, ...]:
        """The weight decay's two numbers, and then the formula's.

        A replay passes the counts of all the parameters that it updates with the same numbers.
        """
        if others.count(steps) != len(others):
            raise RuntimeError("the parameters are no longer at one step")
        decay, is_decoupled = group.get("weight_decay", 0), group.get("decoupled_weight_decay")
        shared = (0.0, 1 - group["lr"] * decay) if is_decoupled else (decay, 1.0)
        return shared + self._numbers(group, steps + 1)

    def _numbers_while(self, has_momentum: bool, group: Group, *steps: float) -> tuple[float, ...]:
        """A scheduler may cycle the momentum, but with none the formula is another."""
        if (group["momentum"] != 0) is not has_momentum:
            raise RuntimeError("the momentum has been turned on or off")
        return self._numbers_after(group, *steps)

    def _recorded_numbers(
        self,
        group: Group,
        params: Sequence[Tensor],
        keys: Sequence[str],
        listener: tracing.Listener,
    ) -> dict[int, Sequence[float]]:
        """By each parameter's id. A program asks for them anew each time that it runs."""
        # Only a call's first step can still be left to the eager call if counts no longer agree.
        # So parameters share a later step's numbers only if they shared the last one's.
        peers: dict[tuple[float, int], list[Tensor]] = {}
        for param in params:
            if param._grad is not None:
                if any(self.state[param].get(key) is None for key in keys):
                    self._start(group, param, self.state[param], keys)
                kind = 0, 0
                if self._counts_steps:
                    count = self.state[param]["step"]
                    kind = tracing.unheard(count.item), listener.last_host_step(count)
                peers.setdefault(kind, []).append(param)
        found: dict[int, Sequence[float]] = {}
        ask: Callable[..., tuple[float, ...]] = self._numbers_after
        if "momentum" in group:
            ask = partial(self._numbers_while, group["momentum"] != 0)
        for alike in peers.values():
            counts = [self.state[each]["step"] for each in alike if self._counts_steps]
            if len({*map(address_of, counts)}) < len(counts):
                tracing.refuse("several updates share one count of steps")
            numbers = tracing.host(ask, group, *counts)
            found |= dict.fromkeys(map(id, alike), numbers)
        return found

    def _update(
        self,
        group: Group,
        params: Sequence[Tensor],
        formula: Formula,
        keys: Sequence[str],
        numbers: Sequence[float] = (),
    ) -> None:
        """`numbers` stand in for those of `_numbers_after`."""
        name, counts = type(self).__name__, self._counts_steps
        if group["differentiable"]:
            check_options(name, group)
        decay = group.get("weight_decay", 0)
        update = _complete(formula, len(keys) + 1, group["maximize"], bool(decay != 0))
        given = dict.fromkeys(map(id, params), numbers) if numbers else None
        if listener := tracing.thread.listener:
            listener.require(_steady(name, group, listener))
            given = given or self._recorded_numbers(group, params, keys, listener)
        by_step: dict[float, Sequence[float]] = {}
        numbered, step = None, 0.0  # the parameters of a group are nearly always at one step
        batches = None
        try:
            for param in params:
                grad = param._grad
                if grad is None:
                    continue
                if grad._spec.layout is not strided:
                    grad = self._usable(group, param, grad)
                written, specs = [param], [grad._spec, param._spec]
                if keys:
                    state = self.state[param]
                    for key in keys:
                        if state.get(key) is None:
                            self._start(group, param, state, keys)
                        tensor = state[key]
                        written.append(tensor)
                        specs.append(tensor._spec)
                if counts:
                    count = state["step"]
                    advance, read = _counter(count._spec)
                    step = step if given else read(count)
                if given:
                    numbers = given[id(param)]
                elif step != numbered:
                    numbers = by_step.get(step) or self._numbers_after(group, float(step))
                    numbered, by_step[step] = step, numbers
                if specs[0].device is not CPU and not batches:
                    batches = _Batches(name, update)
                if specs[0].layout is not strided:
                    update_stored(partial(_launch, name, update, numbers), written, grad)
                elif not (batches and batches.takes(numbers, written, grad)):
                    _plan(name, update, len(numbers), *specs)(*written, *written, grad, *numbers)
                if counts:
                    advance(count, count)
        finally:  # their steps have been counted
            if batches:
                batches.launch()
