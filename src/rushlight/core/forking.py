"""Keeps a forked child from inheriting an import, or a lock, that another thread is in the middle of.

Most of rushlight loads on first use, so any thread may be importing when a loader starts its workers.
"""

import os
import sys
import time
from _thread import RLock, get_ident
from importlib import _bootstrap

_OURS = ("rushlight", "torch", "numpy", "llvmlite")
_PATIENCE = 10  # seconds; the importing thread may itself be waiting for the one that forks
_locks: list[RLock] = []
_held: dict[int, list[RLock]] = {}  # by each thread that is forking


def new_lock() -> RLock:
    """A reentrant lock that no other thread holds at a fork."""
    _locks.append(lock := RLock())
    return lock


def _locked_by_others() -> dict[str, bool]:
    """The modules whose import lock another thread has asked for, and whether it holds it."""
    locks = _bootstrap._module_locks.copy()  # type: ignore[attr-defined]
    owners = {name: getattr(lock(), "owner", None) for name, lock in locks.items()}
    return {
        name: owner is not None
        for name, owner in owners.items()
        if owner != get_ident() and name.partition(".")[0] in _OURS
    }


def _before() -> None:
    """Waits with no lock held, since the thread that it waits for may need one."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        held = _held[get_ident()] = [lock for lock in _locks if lock.acquire(timeout=0.02)]
        is_importing = any(_locked_by_others().values()) and time.monotonic() < deadline
        if len(held) == len(_locks) and not is_importing:
            return
        _release()
        time.sleep(0.001)


def _release() -> None:
    for lock in _held.pop(get_ident(), ()):
        lock.release()


def _in_child() -> None:
    """An import that began after the wait starts afresh."""
    for lock in _locks:
        lock._at_fork_reinit()  # type: ignore[attr-defined]
    for name in _locked_by_others():
        del _bootstrap._module_locks[name]  # type: ignore[attr-defined]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)
