"""Values that another thread, or later code, will supply."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import rushlight

__all__ = ["Future", "collect_all", "wait_all"]

_T = TypeVar("_T")


class Future(Generic[_T]):
    """A result or an exception that is set once. Callbacks run on the thread that sets it."""

    _result: _T

    def __init__(self, *, devices: Sequence[Any] | None = None) -> None:
        """`devices` need no waiting for, since the work on each is queued in one stream."""
        for device in devices or ():
            if rushlight.device(device).index is None:
                raise ValueError(f"Future: each of devices needs an index, but got {device}")
        self._lock, self._finished = threading.Lock(), threading.Event()
        self._error: Exception | None = None
        self._callbacks: list[Callable[[Future[_T]], Any]] = []

    def done(self) -> bool:
        """Whether the result or an exception has been set."""
        return self._finished.is_set()

    def wait(self) -> _T:
        """Block until done; then return the result or raise the exception."""
        self._finished.wait()
        return self.value()

    def value(self) -> _T:
        """The result of a future that is done."""
        if not self.done():
            raise RuntimeError("Future.value: there is no result yet; call wait()")
        if self._error is not None:
            raise self._error
        return self._result

    def set_result(self, result: _T) -> None:
        """Finish with this value."""
        self._finish(result, None)

    def set_exception(self, result: Exception) -> None:
        """Finish with an exception, which `wait` and `value` will raise."""
        if not isinstance(result, Exception):
            raise AssertionError(f"set_exception takes an Exception, not {type(result).__name__}")
        self._finish(None, result)

    def _finish(self, result: Any, error: Exception | None) -> None:
        with self._lock:
            if self.done():
                raise RuntimeError("a Future can be completed only once")
            self._result, self._error = result, error
            callbacks, self._callbacks = self._callbacks, []
            self._finished.set()
        for callback in callbacks:
            self._run(callback)

    def _run(self, callback: Callable[[Future[_T]], Any]) -> None:
        try:
            callback(self)
        except Exception:  # it must not keep the other callbacks from running
            logging.getLogger(__name__).exception("a callback of a Future failed")

    def add_done_callback(self, callback: Callable[[Future[_T]], Any]) -> None:
        """Call `callback(self)` when done, or now if already so. Its exception is only logged."""
        with self._lock:
            if not self.done():
                self._callbacks.append(callback)
                return
        self._run(callback)

    def then(self, callback: Callable[[Future[_T]], Any]) -> Future[Any]:
        """The future of `callback(self)`, which is called when this one is done."""
        following: Future[Any] = Future()

        def pass_on(finished: Future[_T]) -> None:
            try:
                result = callback(finished)
            except Exception as error:
                failure = RuntimeError(
                    f"a Future's callback raised {type(error).__name__}: {error}"
                )
                failure.__cause__ = error
                following.set_exception(failure)
            else:
                following.set_result(result)

        self.add_done_callback(pass_on)
        return following


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """A future that gives the list of these futures, once all of them are done."""
    listed = list(futures)
    collected: Future[list[Future[Any]]] = Future()
    lock, pending = threading.Lock(), len(listed)

    def count_down(finished: Future[Any]) -> None:
        nonlocal pending
        with lock:
            pending -= 1
            is_last = not pending
        if is_last:
            collected.set_result(listed)

    for future in listed:
        future.add_done_callback(count_down)
    if not listed:
        collected.set_result(listed)
    return collected


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    """The results, once all the futures are done."""
    return [future.wait() for future in collect_all(futures).wait()]
