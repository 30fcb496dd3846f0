"""Tells observers of the work that is done only once: planning an op, and compiling a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

Observer = Callable[[str, str], AbstractContextManager[object]]  # given the kind of work and a name

observers: list[Observer] = []


@contextmanager
def observed(observer: Observer) -> Iterator[None]:
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


@contextmanager
def announced(kind: str, name: str) -> Iterator[None]:
    with ExitStack() as blocks:
        for observer in observers.copy():
            blocks.enter_context(observer(kind, name))
        yield
