"""`compile`, which replays whole calls natively, and what controls it. See docs/compile.md."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ContextDecorator
from functools import partial
from typing import Any

from rushlight.engine.capture import wrappers
from rushlight.engine.capture.calls import is_compiling
from rushlight.nn.modules._compiled import OptimizedModule, optimized
from rushlight.nn.modules.module import Module

__all__ = [
    "compile",
    "disable",
    "explain",
    "is_compiling",
    "is_dynamo_compiling",
    "reset",
    "set_stance",
]

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_STANCES = (
    "default force_eager eager_on_recompile fail_on_recompile eager_then_compile "
    "aot_eager_then_compile"
).split()

is_dynamo_compiling = is_compiling


def _refuse_custom(backend: Any) -> None:
    if callable(backend):
        raise NotImplementedError("rushlight does not have torch.compile with a custom backend")


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: Any = None,
) -> Any:
    """A function or a module that does what `model` does, by replaying its calls where it can.

    With `fullgraph`, a call that can't be replayed whole raises, with the reason and the line. The
    other options but `disable` tune PyTorch's compiler, and change nothing here.
    """
    _refuse_custom(backend)
    if mode is not None and mode not in _MODES:
        raise RuntimeError(f"compile: mode is {mode!r}, but must be one of {', '.join(_MODES)}")
    if model is None:
        return partial(compile, fullgraph=fullgraph, disable=disable)
    if not callable(model):
        raise TypeError(f"compile takes a callable, not {type(model).__name__}")
    if disable or "1" in map(os.environ.get, ("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")):
        return model
    return _decorated(model, partial(wrappers.compiled, fullgraph=fullgraph))


def _decorated(target: Any, decorate: Callable[..., Any]) -> Any:
    if isinstance(target, OptimizedModule):
        target = target._orig_mod
    if isinstance(target, Module):
        return optimized(target, decorate)
    if isinstance(target, staticmethod | classmethod):
        return type(target)(decorate(target.__func__))
    if not isinstance(target, type):
        return decorate(target)
    if any("__call__" in vars(base) for base in target.__mro__):  # its instances' calls are meant
        target.__call__ = decorate(target.__call__)  # type: ignore[method-assign]
    return target


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A function that always runs eagerly. Unless `recursive`, modules inside it may be compiled."""
    if fn is None:
        return partial(disable, recursive=recursive, reason=reason)
    if not callable(fn) and not isinstance(fn, classmethod):
        return fn
    return _decorated(fn, partial(wrappers.disabled, recursive=recursive, reason=reason))


def reset() -> None:
    """Forget every recorded call, and free the memory that replays hold."""
    for each in [*wrappers.loaded]:
        each.reset()


class set_stance(ContextDecorator):
    """From now on, in a block or in a decorated function: "force_eager" turns `compile` off.

    The other stances concern the cost of PyTorch's compiler, and mean "default" here.
    """

    def __init__(
        self,
        stance: str = "default",
        *,
        skip_guard_eval_unsafe: bool = False,
        force_backend: Any = None,
    ) -> None:
        _refuse_custom(force_backend)
        if stance not in _STANCES:
            raise RuntimeError(f"set_stance: {stance!r} is not one of {', '.join(_STANCES)}")
        self._is_eager, self._earlier = stance == "force_eager", [wrappers.is_forced_eager]
        self._is_fresh, wrappers.is_forced_eager = True, self._is_eager

    def __call__(self, function: Any) -> Any:
        if self._is_fresh:
            self._is_fresh, wrappers.is_forced_eager = False, self._earlier.pop()
        return super().__call__(function)

    def __enter__(self) -> None:
        if not self._is_fresh:
            self._earlier.append(wrappers.is_forced_eager)
        self._is_fresh, wrappers.is_forced_eager = False, self._is_eager

    def __exit__(self, *exception: object) -> None:
        wrappers.is_forced_eager = self._earlier.pop()


def explain(fn: Any) -> str:
    """In plain words: what a compiled function's calls so far replayed and fused, and why not."""
    from rushlight.engine.capture.explaining import explained

    if isinstance(fn, Module):
        fn = fn._compiled_call if isinstance(fn, OptimizedModule) else fn.forward
    if (handle := getattr(fn, "_compile_handle", None)) is None:
        raise TypeError("explain takes what `compile` returned, after it has been called")
    return explained(handle.load())
