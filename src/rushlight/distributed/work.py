"""Operations in flight.

An operation is a generator that posts MPI requests and yields them, to be resumed when they are
done. Waiting for any operation advances them all. The wait is a Python loop, so it notices Ctrl-C,
a timeout, and a rank that has left.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rushlight.distributed.runtime import job

if TYPE_CHECKING:
    from rushlight.distributed.groups import ProcessGroup

__all__ = ["DistBackendError", "DistError", "Work"]

_SPIN_SECONDS, _YIELD_SECONDS, _NAP_SECONDS = 1e-4, 0.02, 2e-4
_GRACE_SECONDS = 2  # for messages that a rank sent just before it left
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


class DistError(RuntimeError):
    """The ranks disagree about an operation."""


class DistBackendError(DistError):
    """An operation could not be finished."""


class Transfer(NamedTuple):
    """MPI requests, and for each the ranks of the group of which any one could complete it."""

    requests: list[Any]
    peers: Sequence[Sequence[int]]
    is_bulk: bool = False  # data moves only while MPI is polled, so the wait must not sleep
    statuses: list[Any] | None = None


_Result = TypeVar("_Result")
Steps = Generator[Transfer, None, _Result]

_lock = threading.RLock()
_pending: list[Work] = []
_abandoned: list[Work] = []  # MPI may still use their memory


class Work:
    """An operation that has begun. Leave its tensors alone until `wait` has returned."""

    def __init__(
        self,
        name: str,
        group: ProcessGroup,
        steps: Steps[Any],
        outputs: Sequence[Any] = (),
        ordered: bool = True,
    ) -> None:
        """`ordered` operations of a group run one after another."""
        if os.getpid() != job().pid:
            raise RuntimeError(
                f"{name} can't be called in a rank's child process, such as a worker"
            )
        self.name, self.group, self.timeout = name, group, group.timeout
        self.value: Any = None
        self._steps, self._outputs, self._ordered = steps, list(outputs), ordered
        self._transfer: Transfer | None = None
        self._error: BaseException | None = None
        self._done = False
        with _lock:
            _pending.append(self)
            advance()

    def _resume(self) -> None:
        try:
            if self.group.failure is not None:
                raise DistBackendError(f"{self.name}: the group is unusable: {self.group.failure}")
            done = job().mpi.Request.Testall
            while self._transfer is None or done(self._transfer.requests, self._transfer.statuses):
                self._transfer = next(self._steps)
        except StopIteration as end:
            self.value = end.value
            self._finish()
        except BaseException as error:
            self._fail(error)
            if not isinstance(error, Exception):
                raise

    def _finish(self) -> None:
        self._done = True
        _pending.remove(self)

    def _fail(self, error: BaseException) -> None:
        self._error = error
        self._finish()
        if type(error) is not DistError:  # which every rank raises at the same step
            self.group.failure = self.group.failure or f"{self.name} failed earlier ({error!r})"
            _abandoned.append(self)

    def _awaited(self) -> list[list[int]]:
        """For each open request of this operation, or of the one ahead of it, its global ranks."""
        ahead = (work for work in _pending if work.group is self.group and work._ordered)
        transfer = self._transfer or next(ahead, self)._transfer
        pairs = zip(transfer.requests, transfer.peers, strict=True) if transfer else ()
        ranks = self.group.ranks
        return [[ranks[peer] for peer in peers] for each, peers in pairs if not each.Get_status()]

    def _give_up(self, waited: float, limit: float) -> None:
        awaited = self._awaited()
        gone = {rank for ranks in awaited if all(map(job().has_left, ranks)) for rank in ranks}
        if gone:
            problem = f"rank {min(gone)} has exited; every rank must make the same calls"
        elif waited > limit:
            late = sorted({rank for ranks in awaited for rank in ranks})
            problem = f"timed out after {limit:g} s, waiting for ranks {late}"
        else:
            return
        self._fail(DistBackendError(f"{self.name}: {problem}"))

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Return once the operation is done, or raise its error."""
        start = time.monotonic()
        limit = (timeout or self.timeout).total_seconds()
        check_at, had_left = min(limit, _GRACE_SECONDS), False
        while not self._done:
            is_bulk, waited = advance(), time.monotonic() - start
            if waited > check_at:
                with _lock:
                    if not self._done and (had_left or waited > limit):
                        self._give_up(waited, limit)
                    had_left = any(map(job().has_left, self.group.ranks))
                check_at = min(limit, waited + _GRACE_SECONDS)
            elif waited > _YIELD_SECONDS and not is_bulk:
                time.sleep(_NAP_SECONDS)
            elif waited > _SPIN_SECONDS:
                _give_way()
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        """Whether `wait` would return at once."""
        advance()
        return self._done

    def is_success(self) -> bool:
        """Whether there has been no error."""
        return self._error is None

    def exception(self) -> BaseException | None:
        """The error that ended the operation, if one did."""
        return self._error

    def result(self) -> list[Any]:
        """The tensors that the operation wrote, once it is done."""
        self.wait()
        return self._outputs

    def get_future(self) -> Future:
        """The result, in the form of a future."""
        return Future(self.result, self.is_completed)

    def finished(self) -> Any:
        """Wait, and give what the steps returned."""
        self.wait()
        return self.value


class Future:
    """A value that is computed when it is waited for."""

    def __init__(self, compute: Callable[[], Any], done: Callable[[], bool]) -> None:
        self.wait = self.value = compute
        self.done = done

    def then(self, callback: Any) -> Future:
        raise NotImplementedError("Future.then is not supported; call wait() and use its result")


def advance() -> bool:
    """Take every operation as far as it can go, and say whether one is moving bulk data."""
    is_bulk = False
    with _lock:
        busy = set()
        for work in _pending.copy():
            if work._ordered and work.group in busy:
                continue
            work._resume()
            if not work._done:
                is_bulk = is_bulk or (work._transfer is not None and work._transfer.is_bulk)
                if work._ordered:
                    busy.add(work.group)
    return is_bulk


def finish_all(group: ProcessGroup) -> None:
    """Wait for the group's collectives."""
    for work in _pending.copy():
        if work.group is group and work._ordered:
            work.wait()
