"""Whether ops are being recorded. Each thread has its own setting."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from rushlight.core.storage import INFERENCE, first_version

_GENERATOR_FLAG = 0x20
_new = object.__new__
_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Mode(threading.local):
    def __init__(self) -> None:
        self.enabled = True  # whether ops are recorded
        self.inference = False
        self.asked = False  # in inference, which records nothing: whether recording was asked for
        self.selective = False  # whether a backward pass for chosen inputs is running
        self.leaves: set[int] | None = None  # those that a watched backward pass has reached
        self.step: Any = None  # what runs each node of a pass whose gradients may be Batched
        self.differentiation: Any = None  # the transform whose function or backward pass is running
        self.call_hook: Any = None  # if set, a backward pass gives it each hook and its arguments
        self.outer: Any = None  # the open blocks and the settings before each, as a linked list


mode = _Mode()


def is_grad_enabled() -> bool:
    """Whether ops on tensors that require gradients are recorded, outside `inference_mode`."""
    return mode.asked if mode.inference else mode.enabled


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return mode.inference


def _set_inference(inference: bool) -> None:
    mode.inference = inference
    first_version.set(INFERENCE if inference else 0)


def resumed_within(make_block: Callable[[], Any], function: _Function) -> _Function:
    """A generator function that is in a block whenever it runs, but not while it is suspended."""

    def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        resume, value = generator.send, None
        while True:
            try:
                with make_block():
                    produced = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = generator.send, (yield produced)
            except BaseException as error:
                resume, value = generator.throw, error

    return cast("_Function", wraps(function)(iterate))


class _Switch:
    """A setting for a `with` block, or for every call of a decorated function or generator."""

    enabled = True

    if not TYPE_CHECKING:  # as a decorator it may go without parentheses

        def __new__(cls, mode=None):
            return cls()(mode) if mode is not None and callable(mode) else _new(cls)

    def __enter__(self) -> None:
        own = mode.__dict__  # one thread-local lookup instead of several
        inference = own["inference"]
        own["outer"] = self, own["outer"], own["enabled"], own["asked"], inference
        own["asked" if inference else "enabled"] = self.enabled

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        own = mode.__dict__
        entry = own["outer"]
        # A generator's block may outlive the one around it, or end on another thread.
        while entry is not None:
            if entry[0] is self:
                _, own["outer"], own["enabled"], own["asked"], inference = entry
                if inference is not own["inference"]:
                    _set_inference(inference)
                return
            entry = entry[1]

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        if getattr(getattr(function, "__code__", None), "co_flags", 0) & _GENERATOR_FLAG:
            return resumed_within(lambda: self, function)
        return cast("_Function", wraps(function)(call))


class no_grad(_Switch):
    """Stop recording."""

    enabled = False


class enable_grad(_Switch):
    """Record, even inside `no_grad`."""


class inference_mode(_Switch):
    """Stop recording, even inside `enable_grad`."""

    def __init__(self, mode: bool = True) -> None:
        self.enabled = not mode

    def __enter__(self) -> None:
        super().__enter__()
        mode.enabled, mode.asked = self.enabled, False
        _set_inference(not self.enabled)


class set_grad_enabled(_Switch):
    """Turn recording on or off from now on, or for a block, or for a decorated function."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled takes a bool, not {type(mode).__name__}")
        self.enabled = mode
        self._before: bool | None = _swap(mode)

    def _undo_constructor(self) -> None:
        if self._before is not None:
            _swap(self._before)
            self._before = None

    def __enter__(self) -> None:
        self._undo_constructor()
        super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        self._undo_constructor()
        return super().__call__(function)


def _swap(enabled: bool) -> bool:
    before = is_grad_enabled()
    setattr(mode, "asked" if mode.inference else "enabled", enabled)
    return before
