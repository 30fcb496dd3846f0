"""The classes and functions that a program lets `load` call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight.serialization.names import path_of

_allowed: list[Any] = []


def _named(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str):
        return entry[1], entry[0]
    if not callable(entry) or not hasattr(entry, "__qualname__"):
        raise TypeError(f"a safe global is a class, a function or (one, its path), not {entry!r}")
    return ".".join(path_of(entry)), entry


def by_path() -> dict[str, Any]:
    return dict(map(_named, _allowed))


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files use these classes and functions. Each may be paired with its path in the file."""
    for entry in list(safe_globals):
        _named(entry)
        if entry not in _allowed:
            _allowed.append(entry)


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` has allowed."""
    return _allowed.copy()


def clear_safe_globals() -> None:
    """Forget what `add_safe_globals` has allowed."""
    _allowed.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """Let files use these classes and functions inside a `with` block."""
    added = [entry for entry in safe_globals if entry not in _allowed]
    try:
        add_safe_globals(added)
        yield
    finally:
        _allowed[:] = [entry for entry in _allowed if entry not in added]
