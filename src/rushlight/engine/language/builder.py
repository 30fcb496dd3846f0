"""Collects the LLVM IR of the one function that is being traced."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from rushlight.engine.language.target import Target

ENTRY = "rushlight_entry"  # stands for the function's name until its text has been hashed


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.signature = ""
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        # Where the target has no C library: functions that trace what stands in for it.
        self.library: dict[str, Callable[..., Any]] | None = None
        self._names = 0

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def emit(self, instruction: str) -> None:
        self.lines.append(instruction)

    def assign(self, instruction: str) -> str:
        ref = f"%{self.name()}"
        self.lines.append(f"{ref} = {instruction}")
        return ref

    def allocate(self, what: str) -> str:
        ref = f"%{self.name()}"
        self.allocations.append(f"{ref} = alloca {what}")
        return ref

    def text(self) -> str:
        # Without the attribute LLVM splits 512-bit vectors in two on some processors.
        head = f'define {self.signature} nounwind "min-legal-vector-width"="512" {{'
        body = [*self.allocations, *self.lines, "unreachable"]
        return "\n".join([head, *body, "}", *self.declarations.values()])


class _Tracing(threading.local):
    builder: Builder


_tracing = _Tracing()


def current() -> Builder:
    return _tracing.builder


def target() -> Target:
    """The processor that the function being traced is meant for."""
    return _tracing.builder.target


def trace(target: Target, function: Callable[..., None], *parameters: Any) -> Builder:
    """Run `function`, which starts with `define`, and collect the code that it describes."""
    outer = getattr(_tracing, "builder", None)  # a finalizer may compile in the middle of a trace
    builder = _tracing.builder = Builder(target)
    try:
        function(*parameters)
    finally:
        if outer is not None:
            _tracing.builder = outer
    return builder
