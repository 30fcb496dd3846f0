"""What a thread knows of the compiled call that it is in. Modules import this, so it loads nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import local
from typing import Any


class _Thread(local):
    def __init__(self) -> None:
        self.is_compiling = False
        self.parts: Any = None  # those of the compiled function that is running eagerly


thread = _Thread()

# Has an item for each thread that has `parts`. While it is empty, a module's call asks no more.
diverting: list[None] = []


def call_part(owner: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a module's `forward` or an optimizer's `step`, as a part if this thread has parts."""
    parts = thread.parts
    return function(*args, **kwargs) if parts is None else parts.call(owner, function, args, kwargs)


def run_with(
    is_compiling: bool, parts: Any, function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Call a function with these as the thread's."""
    own = thread.__dict__  # one thread-local lookup instead of several
    was_compiling, earlier = own["is_compiling"], own["parts"]
    own["is_compiling"] = is_compiling
    if parts is not earlier:
        _exchange(earlier, parts)
    try:
        return function(*args, **kwargs)
    finally:
        own["is_compiling"] = was_compiling
        if parts is not earlier:
            _exchange(parts, earlier)


@contextmanager
def within(is_compiling: bool, parts: Any) -> Iterator[None]:
    """`run_with` as a block, which is slower."""
    was_compiling, earlier = thread.is_compiling, thread.parts
    thread.is_compiling = is_compiling
    _exchange(earlier, parts)
    try:
        yield
    finally:
        thread.is_compiling = was_compiling
        _exchange(parts, earlier)


def _exchange(old: Any, new: Any) -> None:
    thread.parts = new
    if old is None and new is not None:
        diverting.append(None)
    elif new is None and old is not None:
        diverting.pop()


def is_compiling() -> bool:
    """Whether this thread is inside a compiled function, and not under `disable`."""
    return thread.is_compiling
