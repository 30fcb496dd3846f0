"""A loader's worker processes: starting them, hearing from them, and stopping them."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import selectors
import socket
import sys
import time
import weakref
from contextlib import suppress
from functools import partial
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rushlight.multiprocessing import describe_exit, stop_all
from rushlight.utils.data._utils import worker
from rushlight.utils.data._utils.channel import LoaderEnd, Parcel

_CHECK_SECONDS = 0.5
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Start:
    """Runs a worker. Its job is pickled as the process starts, when locks and handles may be.

    But that is sent later: `start()` would block for ever on a long pickle if the child died first.
    """

    def __init__(self, end: socket.socket, number: int, job: worker.Job) -> None:
        self.end, self.number, self.job, self.pickled = end, number, job, b""

    def __call__(self) -> None:
        worker.run(self.end, self.number, self.job)

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = bytes(ForkingPickler.dumps(self.job))
        end: Any = self.end
        if sys.platform == "win32":  # pickling would keep a copy here, and so hide a child's death
            end = end.share(get_spawning_popen().pid)
        return partial, (_run_spawned, end, self.number)


def _run_spawned(end: Any, number: int) -> None:
    if sys.platform == "win32":
        end = socket.fromshare(end)
    worker.run(end, number, None)


def _stop(owner: int, processes: list[Any], channels: list[LoaderEnd]) -> None:
    if os.getpid() == owner:
        for channel in channels:
            channel.close()
        stop_all(processes, worker.GRACE_SECONDS)
        processes.clear()


class Pool:
    """The workers end when it is closed or collected."""

    def __init__(self, job: worker.Job, context: Any) -> None:
        self.processes: list[Any] = []
        self._channels: list[LoaderEnd] = []
        self._selector = _Selector()
        self.close = weakref.finalize(self, _stop, os.getpid(), self.processes, self._channels)
        try:
            jobs = [self._start(job, context or multiprocessing) for _ in range(job.num_workers)]
            for number, pickled in enumerate(jobs):
                self._selector.register(self._channels[number].socket, selectors.EVENT_READ, number)
                if pickled:
                    self._send(number, pickled)
        except BaseException:
            self.abort()
            raise

    def _start(self, job: worker.Job, context: Any) -> bytes:
        ours, theirs = socket.socketpair()
        self._channels.append(LoaderEnd(ours))
        with theirs:
            start = _Start(theirs, len(self.processes), job)
            process = context.Process(target=start, daemon=True)
            process.start()
        self.processes.append(process)
        return start.pickled

    def abort(self) -> None:
        """Close without waiting for batches that are under way."""
        for process in self.processes:
            process.terminate()
        self.close()

    def _send(self, number: int, order: Any) -> None:
        with suppress(ConnectionError):  # `receive` reports a death, after the last batches
            self._channels[number].send(order)

    def assign(self, number: int, task: int, indices: Any = None) -> None:
        self._send(number, (task, pickle.dumps(indices, 5)))

    def _death(self, number: int) -> RuntimeError:
        self.processes[number].join(worker.GRACE_SECONDS)
        pid, code = self.processes[number].pid, self.processes[number].exitcode
        fate = "closed its connection" if code is None else describe_exit(code)
        hint = ", perhaps for lack of memory" if fate.endswith("SIGKILL") else ""
        return RuntimeError(
            f"DataLoader worker {number} (pid {pid}) ended unexpectedly: it {fate}{hint}"
        )

    def receive(self, deadline: float) -> Parcel | None:
        """The next answer, or None if the deadline passes first."""
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _CHECK_SECONDS)
            ready = [key.data for key, _ in self._selector.select(seconds)]
            for number in ready:
                try:
                    parcel = self._channels[number].receive()
                except (EOFError, OSError):
                    raise self._death(number) from None
                if parcel is not None:
                    return parcel
            if not ready:  # a dead worker's socket stays open if another process inherited it
                for number in range(len(self.processes)):
                    if not self.processes[number].is_alive():
                        raise self._death(number)
                if time.monotonic() >= deadline:
                    return None
