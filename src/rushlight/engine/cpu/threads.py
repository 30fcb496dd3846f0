"""How many threads kernels use, and the state that those threads share."""

from __future__ import annotations

import ctypes
import math
import os
from contextlib import suppress
from functools import cache

from rushlight.core.natives import immortal
from rushlight.core.plans import forget_plans
from rushlight.engine.runtime import thread_pool

_CGROUP_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def _available(cgroup: str = "/sys/fs/cgroup") -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdecimal() and int(requested):
        return int(requested)
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for names in _CGROUP_QUOTAS:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join(_read(f"{cgroup}/{name}") for name in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


_memory = (ctypes.c_int64 * (thread_pool.STATE_WORDS + thread_pool.LINE))()
STATE = -(-ctypes.addressof(_memory) // (8 * thread_pool.LINE)) * 8 * thread_pool.LINE
_state = (ctypes.c_int64 * thread_pool.STATE_WORDS).from_address(STATE)
DIRECTION = (
    STATE + 8 * thread_pool.BACKWARD
)  # a word that is 1 while a job takes its chunks backward


def count() -> int:
    return int(_state[thread_pool.THREADS])


def set_count(threads: int) -> None:
    earlier, _state[thread_pool.THREADS] = count(), min(threads, thread_pool.MAX_THREADS)
    if count() > earlier > 0:  # some plans were cut into too few pieces
        forget_plans()


@cache
def share_code() -> int:
    """The address of the pool's entry. Workers start when a job first needs them."""
    from rushlight.engine.language import jit

    immortal(_memory)
    _state[thread_pool.WORKER_CODE] = jit.address_of(thread_pool.worker)
    return jit.address_of(thread_pool.share)


def _forget_workers() -> None:
    """A forked child has none of its parent's threads, and may have caught a job half done."""
    settings = _state[thread_pool.THREADS], _state[thread_pool.WORKER_CODE]
    ctypes.memset(STATE, 0, ctypes.sizeof(_state))
    _state[thread_pool.THREADS], _state[thread_pool.WORKER_CODE] = settings


set_count(_available())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
