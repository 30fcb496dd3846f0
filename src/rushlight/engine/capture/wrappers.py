"""The functions that `compile` and `disable` return. The compiler loads when one is first called."""

from __future__ import annotations

from collections.abc import Callable
from functools import WRAPPER_UPDATES, update_wrapper
from types import FunctionType
from typing import Any
from weakref import WeakSet

from rushlight.engine.capture import calls
from rushlight.engine.runtime import tracing

Function = Callable[..., Any]

is_forced_eager = False
loaded: WeakSet[Any] = WeakSet()  # every `Compiled` that is in use


class Handle:
    """A compiled function's state, which a copy of the function starts afresh."""

    def __init__(self, function: Function, fullgraph: bool) -> None:
        self.function, self.fullgraph = function, fullgraph
        self.compiled: Any = None

    def load(self) -> Any:
        if self.compiled is None:
            from rushlight.engine.capture.parts import Compiled

            self.compiled = Compiled(self.function, self.fullgraph)
            loaded.add(self.compiled)
        return self.compiled

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.function, self.fullgraph)


def _named_after(function: Function, wrapper: Function) -> Any:
    update_wrapper(
        wrapper, function, updated=WRAPPER_UPDATES if type(function) is FunctionType else ()
    )
    vars(wrapper)["_torchdynamo_orig_callable"] = function
    return wrapper


def compiled(function: Function, fullgraph: bool = False) -> Any:
    handle, thread = Handle(function, fullgraph), calls.thread

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_forced_eager:
            return function(*args, **kwargs)
        own = handle.compiled or handle.load()
        if own.resting <= 0:  # `Captured.__call__`, less one frame
            result = own._first(args, kwargs)
            return own._otherwise(args, kwargs) if result is own.missed else result
        own.resting -= 1
        if own.parts.resting <= 0:
            return own.run_eagerly(args, kwargs)
        own.parts.resting -= 1  # the same, less three frames
        state = thread.__dict__
        was_compiling, state["is_compiling"] = state["is_compiling"], True
        try:
            return function(*args, **kwargs) if kwargs else function(*args)
        finally:
            state["is_compiling"] = was_compiling

    _named_after(function, call)._compile_handle = handle
    return call


def disabled(function: Function, recursive: bool = True, reason: str | None = None) -> Any:
    name = getattr(function, "__qualname__", type(function).__name__)
    refusal = f"it calls {name}, which is under compiler.disable" + (
        f": {reason}" if reason else ""
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        if not calls.thread.is_compiling:
            return function(*args, **kwargs)
        tracing.refuse(refusal)
        parts = None if recursive else calls.thread.parts
        return calls.run_with(False, parts, function, args, kwargs)

    return _named_after(function, call)
