"""The standard `multiprocessing`, with tensors passed in shared memory, and `spawn`."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import Connection, wait
from typing import Any

from rushlight.engine.ops.tensor import _shared_memory
from rushlight.nn.parameter import Parameter

__all__ = [
    *multiprocessing.__all__,
    "ProcessContext",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]

_shared_memory.register(Parameter)
_GRACE_SECONDS = 30
_strategy = "file_descriptor" if sys.platform == "linux" else "file_system"


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """The strategy that was last set. Under either, shared memory has no name."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Programs choose "file_system" to escape the limit on descriptors, which here both do."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"there is no sharing strategy named {new_strategy!r}")
    _strategy = new_strategy


class ProcessException(Exception):
    """The failure of a process that `spawn` started."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid
        self.pid = error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return Exception.__new__, (type(self), self.msg), vars(self)


class ProcessRaisedException(ProcessException):
    """The process's function raised an exception."""


class ProcessExitedException(ProcessException):
    """The process was killed, or exited with a code other than 0."""

    def __init__(
        self,
        msg: str,
        error_index: int,
        error_pid: int,
        exit_code: int,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name


def signal_of(exit_code: int) -> str | None:
    """The name of the signal that ended a process, if one did."""
    names = {each.value: each.name for each in signal.Signals}
    return names.get(-exit_code, f"signal {-exit_code}") if exit_code < 0 else None


def describe_exit(exit_code: int) -> str:
    name = signal_of(exit_code)
    return f"was killed by {name}" if name else f"exited with code {exit_code}"


def stop_all(processes: Sequence[Any], seconds: float) -> None:
    """Give the processes some time to end, and kill those that don't."""
    deadline = time.monotonic() + seconds
    try:
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()


def _end_with_parent(parent: Any) -> None:
    parent.join()
    os._exit(1)


def _run(function: Callable[..., Any], index: int, args: Sequence[Any], errors: Connection) -> None:
    parent = multiprocessing.parent_process()
    threading.Thread(target=_end_with_parent, args=(parent,), daemon=True).start()
    try:
        function(index, *args)
    except KeyboardInterrupt:
        pass  # the parent has had it too
    except Exception:
        errors.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: list[Any], errors: list[Connection]) -> None:
        self.processes = processes
        self.sentinels = {process.sentinel: index for index, process in enumerate(processes)}
        self._errors = {pipe: index for index, pipe in enumerate(errors)}

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def _next_failure(self, timeout: float | None) -> ProcessException | None:
        ready: list[Any] = wait([*self._errors, *self.sentinels], timeout)
        reported: list[Any] = wait(self._errors, 0)
        for pipe in reported:
            index = self._errors.pop(pipe)
            try:
                with pipe:
                    message = f"process {index} raised an exception:\n{pipe.recv()}"
            except (EOFError, OSError):  # it is ending without one
                ready.append(self.processes[index].sentinel)
                continue
            return ProcessRaisedException(message, index, self.processes[index].pid)
        for index in [self.sentinels.pop(each) for each in ready if each in self.sentinels]:
            process = self.processes[index]
            process.join()
            if code := process.exitcode:
                message = f"process {index} {describe_exit(code)}"
                return ProcessExitedException(message, index, process.pid, code, signal_of(code))
        return None

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for a process to end, and say whether all have. If one failed, stop the rest and raise."""
        failure = self._next_failure(timeout) if self.sentinels else None
        if failure is None:
            return not self.sentinels
        deadline = time.monotonic() + (grace_period or 0)
        for index, process in enumerate(self.processes):
            own = 1 if index == failure.error_index else 0  # time to flush its output
            process.join(max(deadline - time.monotonic(), own))
            process.terminate()
        stop_all(self.processes, _GRACE_SECONDS if grace_period is None else grace_period)
        self.sentinels.clear()
        self._errors.clear()
        raise failure


SpawnContext = ProcessContext


def start_processes(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Run `fn(index, *args)` in `nprocs` processes. Without `join`, return them at once."""
    context: Any = multiprocessing.get_context(start_method)
    processes, errors = [], []
    try:
        for index in range(nprocs):
            reader, writer = context.Pipe(duplex=False)
            with writer:
                process = context.Process(target=_run, args=(fn, index, args, writer))
                process.daemon = daemon
                process.start()
            processes.append(process)
            errors.append(reader)
    except BaseException:
        stop_all(processes, 0)
        raise
    started = ProcessContext(processes, errors)
    while join and not started.join():
        pass
    return None if join else started


spawn = start_processes
