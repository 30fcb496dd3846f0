"""Taking over ops: by a class's `__torch_function__`, or for a block by a `TorchFunctionMode`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any, Self

import rushlight
from rushlight.engine.interception import layers, overrides
from rushlight.engine.interception.layers import DECLINED, MODES
from rushlight.engine.interception.overrides import Args, Kwargs
from rushlight.engine.interception.records import ENTRIES, Entry, Function


class TorchFunctionMode:
    """Inside its `with` block, this thread's ops go to `__torch_function__`, factories included."""

    def __torch_function__(
        self, func: Function, types: tuple[type, ...], args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        layers.push(MODES, _ModeLayer(self))
        return self

    def __exit__(self, *exception: object) -> None:
        layers.pop(next(layer for layer in _mode_layers() if layer.mode is self))


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that runs each op as it is."""

    def __torch_function__(
        self, func: Function, types: tuple[type, ...], args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        return func(*args, **kwargs or {})


class _ModeLayer:
    def __init__(self, mode: TorchFunctionMode) -> None:
        self.mode = mode

    def __call__(self, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
        if entry.op.name in overrides.UNSEEN:
            return DECLINED if entry.op.is_composite else layers.proceed(entry, args, kwargs)
        return overrides.show(entry, args, kwargs, self.handle)

    def handle(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        found = _get_overloaded_args((*args, *kwargs.values()))
        types = tuple(map(type, found))
        result = self.mode.__torch_function__(func, types, args, *[kwargs] * bool(kwargs))
        return overrides.ask(found, func, args, kwargs) if result is NotImplemented else result


def _mode_layers() -> list[_ModeLayer]:
    return [layer for _, layer in layers.thread.stack if isinstance(layer, _ModeLayer)]


def _get_current_function_mode_stack() -> list[TorchFunctionMode]:
    return [layer.mode for layer in _mode_layers()[::-1]]


def _get_current_function_mode() -> TorchFunctionMode | None:
    return next((layer.mode for layer in _mode_layers()), None)


def _get_overloaded_args(relevant_args: Iterable[Any]) -> list[Any]:
    return overrides.overriders(relevant_args) if overrides.are_enabled() else []


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether a mode, or one of these arguments, would take over an op."""
    return bool(_mode_layers() or _get_overloaded_args([tuple(relevant_args)]))


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Function, relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Give a library's own function to the innermost mode, or to the arguments that override ops."""
    if not (modes := _mode_layers()):
        return overrides.ask(_get_overloaded_args(relevant_args), public_api, args, kwargs)
    stack = layers.thread.stack
    layers.thread.stack = tuple(each for each in stack if each[1] is not modes[0])
    try:
        return modes[0].handle(public_api, args, kwargs)
    finally:
        layers.thread.stack = stack


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Function], Function]:
    """Make a function overridable by the arguments that `dispatcher` picks from its own."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def overridable(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(overridable, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return overridable

    return decorate


def redispatch_function(func: Function, types: Any, args: Args, kwargs: Kwargs | None) -> Any:
    """Run an op without its override, which still sees the ops that this one calls."""
    entry = layers.entry_of(func)
    if entry is None:
        raise NotImplementedError(f"redispatch_function takes one of torch's ops, not {func!r}")
    if entry.op.is_composite:
        return entry.implementation(*args, **kwargs or {})
    with overrides.Disabled(MODES, layers.OVERRIDES):
        return func(*args, **kwargs or {})


def is_tensor_like(inp: Any) -> bool:
    """Whether it is a tensor, or can stand in for one."""
    return hasattr(type(inp), "__torch_function__")


def is_tensor_method_or_property(func: Function) -> bool:
    entry = layers.entry_of(func)
    return bool(entry and entry.path.startswith("Tensor."))


def resolve_name(f: Any) -> str | None:
    """An op's public name, such as "torch.Tensor.add"."""
    entry = layers.entry_of(f)
    return f"torch.{entry.path}" if entry else None


@cache
def _entries() -> list[Entry]:
    for package in (
        rushlight,
        rushlight.nn.functional,
        rushlight.linalg,
        rushlight.fft,
        rushlight.special,
    ):
        vars(package)  # loads its ops
    return [each for each in ENTRIES.values() if not each.path.startswith("ops.")]


def get_ignored_functions() -> set[Function]:
    """The public functions that no argument can take over."""
    return {each.function for each in _entries() if each.op.name in overrides.OF_DATA}


def get_overridable_functions() -> dict[Any, list[Function]]:
    """The functions that can be taken over, by the module, class or property that holds them."""
    found: dict[Any, list[Function]] = {}
    for entry in _entries():
        if entry.op.name not in overrides.OF_DATA:
            home = rushlight
            for name in entry.path.split(".")[:-1]:
                home = getattr(home, name)
            found.setdefault(home, []).append(entry.function)
    return found


def get_testing_overrides() -> dict[Function, Function]:
    """For each overridable function, one with its signature that returns -1."""
    listed = get_overridable_functions().values()
    return {each: wraps(each)(lambda *args, **kwargs: -1) for some in listed for each in some}


def get_default_nowrap_functions() -> set[Function]:
    """The functions whose results the default `__torch_function__` leaves in their own class."""
    return {ENTRIES[path].function for path in overrides.UNWRAPPED}


__all__ = [
    name
    for name, value in globals().items()
    if name[0] != "_" and getattr(value, "__module__", "") == __name__
]
