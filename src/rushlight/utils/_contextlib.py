"""Blocks that also serve as decorators, of generators as well as of plain functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import isgeneratorfunction
from typing import Any, Self

from rushlight.engine.graph.grad_mode import resumed_within


def context_decorator(ctx: Any, func: Callable[..., Any]) -> Callable[..., Any]:
    """`func`, run inside a block. `ctx` is that block, or a function that makes one."""
    if callable(ctx) and hasattr(ctx, "__enter__"):
        raise AssertionError(f"{ctx} could be a block or make one; pass a lambda that makes it")
    if isinstance(func, type):
        raise RuntimeError("context_decorator takes a function, not a class")
    make_block = ctx if callable(ctx) else lambda: ctx
    if isgeneratorfunction(func):
        return resumed_within(make_block, func)

    @wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        with make_block():
            return func(*args, **kwargs)

    return call


class _DecoratorContextManager:
    """Each call of a decorated function gets its own block, from `clone`."""

    def __call__(self, orig_func: Callable[..., Any]) -> Callable[..., Any]:
        if isinstance(orig_func, type):  # only its construction is in the block
            return context_decorator(self.clone, lambda *args, **named: orig_func(*args, **named))
        return context_decorator(self.clone, orig_func)

    def __enter__(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __enter__")

    def __exit__(self, *exception: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define __exit__")

    def clone(self) -> Self:
        """A subclass whose constructor takes arguments passes them on here."""
        return type(self)()


class _NoParamDecoratorContextManager(_DecoratorContextManager):
    """As a decorator it may go without parentheses."""

    def __new__(cls, orig_func: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if orig_func is None else cls()(orig_func)
