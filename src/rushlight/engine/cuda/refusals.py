"""Errors that kernels find in their operands' values. No launch waits to hear of them.

The first thread to find one claims its device's log, and writes a report to the host's memory. That
is looked at after every wait, and whatever reads a result has to wait.
"""

from __future__ import annotations

import ctypes
from array import array
from threading import Lock

from rushlight.core.devices import device
from rushlight.engine.cuda import libraries, runtime
from rushlight.engine.planning.refusal import Refusal

CLAIMS, REPORT = range(2)  # the words of a log
NUMBERS = 2  # in a report, after its code
_PORTABLE, _MAPPED = 1, 2
_LATE = " (an earlier call, which the GPU has only now run)"

_errors: list[tuple[type[Exception], str]] = [(RuntimeError, "")]  # by code
_codes: dict[Refusal, int] = {}
_lock = Lock()


def code_of(refusal: Refusal) -> int:
    """That of its first message; the others follow."""
    with _lock:
        if refusal not in _codes:
            _codes[refusal] = len(_errors)
            _errors.extend((refusal.error, message) for message in refusal.messages)
        return _codes[refusal]


class Log:
    """A device's. The claims are counted in its own memory, where atomic operations are sure."""

    def __init__(self, where: device) -> None:
        self.where, cuda = where, runtime.use(where).cuda
        self._memory = cuda.alloc(16)
        runtime.wait_for(where)  # for the context, which `cuMemHostAlloc` needs in this thread
        report = ctypes.c_int64 * (1 + NUMBERS)
        flags = ctypes.c_uint(_PORTABLE | _MAPPED)
        host = libraries.made("cuMemHostAlloc", ctypes.sizeof(report), flags)
        self.report = report.from_address(host)
        self._mapped = libraries.made("cuMemHostGetDevicePointer_v2", host, ctypes.c_uint(0))
        self.address: int = self._memory.ptr
        self.is_open = ctypes.c_int64()  # whether a kernel that checks may still be running
        self.flag = ctypes.addressof(self.is_open)
        self.clear()

    def clear(self) -> None:
        self.report[0] = 0
        words, calls = array("Q", [0, self._mapped]), runtime.cupy().cuda.runtime
        stream = runtime.stream_of(self.where)
        calls.memcpyAsync(self.address, words.buffer_info()[0], 16, calls.memcpyDefault, stream.ptr)
        stream.synchronize()

    def wait(self) -> None:
        self.is_open.value = 0
        runtime.wait_for(self.where)


@runtime.remembered
def _logs() -> dict[device, Log]:
    return {}


def log_of(where: device) -> Log:
    logs = _logs()
    return logs.get(where) or logs.setdefault(where, Log(where))


def expect_checks(where: device) -> None:
    """After work has been queued in another way than by a launch."""
    if log := _logs().get(where):
        log.is_open.value = 1


def raise_if_any() -> None:
    """To be called after a wait. Errors that followed a device's first one are dropped."""
    for log in [*_logs().values()]:
        if log.report[0]:
            log.wait()  # the report may be half written
            code, *numbers = log.report
            if code:  # or another thread has raised it
                log.clear()
                error, message = _errors[code]
                raise error(message.format(*numbers) + _LATE)


def pass_on_if_late(error: Exception) -> None:
    """For a handler that would try another way: this error is another op's, and comes only once."""
    if str(error).endswith(_LATE):
        raise error


def settle() -> None:
    """Before another library gets to see a tensor, as that may read it at any time."""
    runtime.refuse_if_forked()
    for log in [*_logs().values()]:
        if log.is_open.value:
            log.wait()
    raise_if_any()
