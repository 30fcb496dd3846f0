"""Keeps a trace from the program's own code, which Python may run in the middle of it.

A finalizer or a signal handler must not be given symbols, and a handler's exception is not the
trace's failure. So collections wait, and a thread that has signal handlers leaves the trace to another.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` takes far longer to list the handlers
import gc
import os
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable
from threading import get_ident, main_thread
from typing import Any

from rushlight.core import plans

_PATIENCE = 1  # seconds; the trace may need a lock that its caller holds
_collected: dict[int, bool] = {}  # by tracing thread: whether the collector was on before


def on_symbols(trace: Any, function: Callable[[], Any]) -> Any:
    """Call it while this thread's planners remember nothing, and the trace makes its specs.

    This is no context manager, as Ctrl-C can land between one of those and its block.
    """
    thread = get_ident()
    _collected[thread] = gc.isenabled()
    try:
        plans.traces[thread] = trace
        gc.disable()
        plans.choose_lookup()
        return function()
    finally:
        del plans.traces[thread]
        if _collected[thread]:
            gc.enable()
        del _collected[thread]
        plans.choose_lookup()


def _has_handlers() -> bool:
    """Ctrl-C's usual handler does no harm: it only raises what no trace catches."""
    if get_ident() != main_thread().ident:
        return False
    handlers = filter(callable, map(_signal.getsignal, range(1, _signal.NSIG)))
    return any(each is not _signal.default_int_handler for each in handlers)


def apart_from_handlers(function: Callable[[], None]) -> None:
    """Call it on a thread where no signal handler runs, and wait for it."""
    if not _has_handlers():
        return function()
    running = allocate_lock()
    running.acquire()

    def run() -> None:
        try:
            function()
        finally:
            running.release()

    try:
        start_new_thread(run, ())
    except RuntimeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # a handler raised it
            raise
        return None  # Python is shutting down, or has no threads to spare
    running.acquire(timeout=_PATIENCE)
    return None


def _in_child() -> None:
    """The other threads are gone, and new ones will get their numbers."""
    for thread in _collected.keys() - {get_ident()}:
        plans.traces.pop(thread, None)
        if _collected.pop(thread):
            gc.enable()
    plans.choose_lookup()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
