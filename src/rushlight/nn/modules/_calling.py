"""The part of Module that calls `forward`, with the hooks around it."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rushlight.autograd.function import Function
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import empty
from rushlight.engine.capture import calls
from rushlight.engine.graph.nodes import RemovableHandle
from rushlight.engine.graph.recording import is_recorded
from rushlight.nn.modules._members import REGISTRATION_HOOKS, Members

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Any]

_global_forward_pre_hooks: Hooks = OrderedDict()
_global_forward_hooks: Hooks = OrderedDict()
_global_forward_hooks_with_kwargs: Hooks = OrderedDict()
_global_forward_hooks_always_called: Hooks = OrderedDict()
_global_backward_pre_hooks: Hooks = OrderedDict()
_global_backward_hooks: Hooks = OrderedDict()
_global_node_hooks: Hooks = OrderedDict()  # marks those backward hooks that are not full


def add_hook(
    hooks: Hooks, hook: Hook, prepend: bool = False, *marks: tuple[Hooks, bool]
) -> RemovableHandle:
    """Register a hook, and note its id in each table whose flag is set."""
    handle = RemovableHandle(hooks, hook, *(table for table, _ in marks))
    for table, wanted in marks:
        if wanted:
            table[handle.id] = True
    if prepend:
        hooks.move_to_end(handle.id, last=False)
    return handle


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, args)` before every module's `forward`."""
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Call `hook(module, args, output)` after every module's `forward`."""
    named = (_global_forward_hooks_with_kwargs, with_kwargs)
    always = (_global_forward_hooks_always_called, always_call)
    return add_hook(_global_forward_hooks, hook, False, named, always)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, grad_output)` before every module's gradients are computed."""
    return add_hook(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, grad_input, grad_output)` for every module."""
    return add_hook(_global_backward_hooks, hook)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """Hook the last op of every module's `forward`."""
    return add_hook(_global_backward_hooks, hook, False, (_global_node_hooks, True))


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` at each registration; it may return a replacement."""
    return RemovableHandle(REGISTRATION_HOOKS["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` at each registration; it may return a replacement."""
    return RemovableHandle(REGISTRATION_HOOKS["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, submodule)` at each registration; it may return a replacement."""
    return RemovableHandle(REGISTRATION_HOOKS["_modules"], hook)


class BackwardHookFunction(Function):
    """Passes gradients through `relay` together. Its outputs are views, which refuse a write in
    place because that would route a gradient around it."""

    @staticmethod
    def forward(ctx: Any, relay: Hook, *values: Any) -> Any:
        ctx.relay = relay
        ctx.set_materialize_grads(False)
        tensors = [each for each in values if isinstance(each, Tensor)]
        ctx.mark_non_differentiable(*(each for each in tensors if not each.requires_grad))
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.relay(grads)


def _replaced(grads: tuple[Any, ...], replacement: Any) -> tuple[Any, ...]:
    if replacement is not None and len(replacement) != len(grads):
        raise RuntimeError(
            f"a backward hook returned {len(replacement)} gradients in place of {len(grads)}"
        )
    return grads if replacement is None else tuple(replacement)


class _BackwardTap:
    """Runs the full backward hooks for one call of a module."""

    def __init__(self, module: Calling, before: list[Hook], after: list[Hook]) -> None:
        self.module, self.before, self.after = module, before, after
        self.grad_outputs: tuple[Any, ...] | None = None

    def inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.specs = [each._spec.fresh() if isinstance(each, Tensor) else None for each in args]
        self.reaches_inputs = is_recorded(*args)
        return BackwardHookFunction.apply(self._at_inputs, *args) if self.reaches_inputs else args

    def outputs(self, result: Any) -> Any:
        if not isinstance(result, (Tensor, tuple)):
            kind = type(result).__name__
            message = f"backward hooks need a tensor or a tuple, but the module returned {kind}"
            warnings.warn(message, stacklevel=4)
            return result
        values = result if isinstance(result, tuple) else (result,)
        if not is_recorded(*values):
            return result
        values = BackwardHookFunction.apply(self._at_outputs, *values)
        if isinstance(result, Tensor):
            return values[0]
        return type(result)(*values) if hasattr(result, "_fields") else type(result)(values)

    def _at_outputs(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in self.before:
            grads = _replaced(grads, hook(self.module, grads))
        self.grad_outputs = grads
        if not self.reaches_inputs and any(
            each is not None for each in self._at_inputs((None,) * len(self.specs))
        ):
            raise RuntimeError("a backward hook returned a gradient for inputs that need none")
        return grads

    def _at_inputs(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.reaches_inputs:
            pairs = zip(grads, self.specs, strict=True)
            grads = tuple(
                empty(spec).zero_() if spec and got is None else got for got, spec in pairs
            )
        grad_outputs, self.grad_outputs = self.grad_outputs, None
        if grad_outputs is not None:  # a second-order pass can come here without the outputs
            for hook in self.after:
                grads = _replaced(grads, hook(self.module, grads, grad_outputs))
        return grads


def _hook_last_node(module: Calling, result: Any, hooks: list[Hook]) -> None:
    while not isinstance(result, Tensor):
        if isinstance(result, dict):
            result = [each for each in result.values() if isinstance(each, Tensor)]
        result = result[0]
    if result.grad_fn is not None:
        for hook in hooks:
            result.grad_fn.register_hook(partial(hook, module))


def _forward_unimplemented(self: Any, *input: Any, **named: Any) -> Any:
    raise NotImplementedError(f"{type(self).__name__} has no `forward` method")


class Calling(Members):
    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Hooks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Hooks
    _forward_hooks_always_called: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None

    forward: Callable[..., Any] = _forward_unimplemented

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        own = self.__dict__
        try:
            is_hooked = (
                own["_forward_hooks"]
                or own["_forward_pre_hooks"]
                or own["_backward_hooks"]
                or own["_backward_pre_hooks"]
                or _global_forward_hooks
                or _global_forward_pre_hooks
                or _global_backward_hooks
                or _global_backward_pre_hooks
            )
        except KeyError:
            raise AttributeError(f"{self._get_name()} has not called super().__init__()") from None
        if is_hooked:
            return self._call_with_hooks(args, kwargs)
        if calls.diverting:
            return calls.call_part(self, self.forward, args, kwargs)
        if kwargs:
            return self.forward(*args, **kwargs)
        return self.forward(args[0]) if len(args) == 1 else self.forward(*args)

    _call_impl = _wrapped_call_impl = __call__

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        full, on_node = self._get_backward_hooks()
        before = self._get_backward_pre_hooks()
        tap = _BackwardTap(self, before, full) if before or full else None
        result, done = None, set()
        try:
            args, kwargs = self._run_pre_hooks(args, kwargs)
            args = tap.inputs(args) if tap else args
            result = calls.call_part(self, self.forward, args, kwargs)
            for key, hook in (*_global_forward_hooks.items(), *self._forward_hooks.items()):
                done.add(key)
                result = self._run_forward_hook(key, hook, args, kwargs, result)
        except Exception:
            always = {*_global_forward_hooks_always_called, *self._forward_hooks_always_called}
            for key, hook in (*_global_forward_hooks.items(), *self._forward_hooks.items()):
                if key in always and key not in done:
                    try:
                        result = self._run_forward_hook(key, hook, args, kwargs, result)
                    except Exception as error:
                        warnings.warn(f"a forward hook failed as well: {error}", stacklevel=3)
            raise
        result = tap.outputs(result) if tap else result
        if on_node:
            _hook_last_node(self, result, on_node)
        return result

    def _run_pre_hooks(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        for key, hook in (*_global_forward_pre_hooks.items(), *self._forward_pre_hooks.items()):
            if key not in self._forward_pre_hooks_with_kwargs:
                if (changed := hook(self, args)) is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
            elif (changed := hook(self, args, kwargs)) is not None:
                if not isinstance(changed, tuple) or len(changed) != 2:
                    raise RuntimeError(
                        f"a pre-hook with kwargs must return None or (args, kwargs), not {changed}"
                    )
                args, kwargs = changed
        return args, kwargs

    def _run_forward_hook(self, key: int, hook: Hook, args: Any, kwargs: Any, result: Any) -> Any:
        if key in self._forward_hooks_with_kwargs or key in _global_forward_hooks_with_kwargs:
            changed = hook(self, args, kwargs, result)
        else:
            changed = hook(self, args, result)
        return result if changed is None else changed

    def _get_backward_hooks(self) -> tuple[list[Hook], list[Hook]]:
        """The full hooks, and those that go on the last op's node."""
        full: list[Hook] = []
        on_node: list[Hook] = []
        for key, hook in _global_backward_hooks.items():
            (on_node if key in _global_node_hooks else full).append(hook)
        (full if self._is_full_backward_hook else on_node).extend(self._backward_hooks.values())
        return full, on_node

    def _get_backward_pre_hooks(self) -> list[Hook]:
        return [*_global_backward_pre_hooks.values(), *self._backward_pre_hooks.values()]

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs])` before `forward`; it may return new arguments."""
        named = (self._forward_pre_hooks_with_kwargs, with_kwargs)
        return add_hook(self._forward_pre_hooks, hook, prepend, named)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs], output)` after `forward`; it may return an output."""
        named = (self._forward_hooks_with_kwargs, with_kwargs)
        always = (self._forward_hooks_always_called, always_call)
        return add_hook(self._forward_hooks, hook, prepend, named, always)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)`; it may return a new `grad_output`."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`; it may return a new `grad_input`."""
        return self._add_backward_hook(hook, prepend, full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """As `register_full_backward_hook`, but with the gradients of the last op in `forward`."""
        return self._add_backward_hook(hook, False, full=False)

    def _add_backward_hook(self, hook: Hook, prepend: bool, full: bool) -> RemovableHandle:
        if self._is_full_backward_hook not in (None, full):
            raise RuntimeError("one module can't have both full and plain backward hooks")
        self._is_full_backward_hook = full
        return add_hook(self._backward_hooks, hook, prepend)


_CALL = Calling.__call__  # as it is before any program has replaced it


def call_in_turn(modules: Iterable[Any], input: Any) -> Any:
    """Sequential's loop. Skipping `__call__` where it would add nothing saves a small MLP a tenth."""
    watched = (
        _global_forward_hooks
        or _global_forward_pre_hooks
        or _global_backward_hooks
        or _global_backward_pre_hooks
    )
    plain_call = None if watched or calls.diverting else _CALL
    for module in modules:
        try:
            own = module.__dict__
            needs_call = (
                type(module).__call__ is not plain_call
                or own["_forward_hooks"]
                or own["_forward_pre_hooks"]
                or own["_backward_hooks"]
                or own["_backward_pre_hooks"]
            )
        except (AttributeError, KeyError):
            needs_call = True
        input = module(input) if needs_call else module.forward(input)
    return input
