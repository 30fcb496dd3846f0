"""MPI's life in this process: it starts once, and ends so that no other rank is left waiting."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rushlight.distributed import launchers

__all__ = ["is_available", "is_gloo_available", "is_mpi_available"]

INSTALL = "pip install 'rushlight[distributed]'"
FAREWELL, NEW_GROUP = range(2)  # tags on the job's own communicator


def is_available() -> bool:
    """Whether mpi4py, which process groups need, is installed."""
    return find_spec("mpi4py") is not None


is_gloo_available = is_mpi_available = is_available


def stay_local() -> None:
    """Where the whole job is on this machine, MPI has no need of the network."""
    os.environ.setdefault("UCX_TLS", "self,sm")


class Job:
    """All the ranks that were started together."""

    def __init__(self, mpi: Any) -> None:
        self.mpi, self.pid = mpi, os.getpid()
        self.comm = mpi.COMM_WORLD.Dup()  # apart from the program's own use of MPI
        self.comm.Barrier()
        _unlink_shared_memory()
        self.rank, self.size = self.comm.Get_rank(), self.comm.Get_size()
        others = [rank for rank in range(self.size) if rank != self.rank]
        self._farewells = {rank: self.comm.Irecv(bytearray(), rank, FAREWELL) for rank in others}
        self.exit_status = 0
        self.idle: Callable[[], object] = lambda: None  # what to keep doing while others finish
        atexit.register(self._leave)

    def has_left(self, rank: int) -> bool:
        """Whether that rank's program has ended."""
        return rank != self.rank and self._farewells[rank].Test()

    def _leave(self) -> None:
        if os.getpid() != self.pid or self.mpi.Is_finalized():
            return
        status = self.exit_status or int(_ended_by_exception())
        if self.size > 1 and not status:
            try:
                self._wait_for_others()
            except KeyboardInterrupt:
                status = 130
        if self.size > 1 and status:
            import_module("mpi4py.run").set_abort_status(status)  # acted on once Python has ended
        else:
            self.mpi.Finalize()

    def _wait_for_others(self) -> None:
        if sys.stdout is not None and not sys.stdout.closed:
            sys.stdout.flush()  # another rank may yet fail, and have this one killed
        requests = [self.comm.Isend(b"", rank, FAREWELL) for rank in self._farewells]
        while not self.mpi.Request.Testall([*requests, *self._farewells.values()]):
            if not self.idle():
                time.sleep(0.001)


def _unlink_shared_memory() -> None:
    """Once every rank has mapped MPICH's segment it needs no name, which would outlive a kill."""
    with suppress(OSError), open("/proc/self/maps") as maps:
        for path in {line.split()[-1] for line in maps}:
            if path.startswith("/dev/shm/mpich_shm_"):
                os.unlink(path)


def _ended_by_exception() -> bool:
    """pytest and the interactive prompt also leave a `last_traceback`, of errors that they caught."""
    trace = None if hasattr(sys, "ps1") else getattr(sys, "last_traceback", None)
    return trace is not None and trace.tb_frame.f_code.co_name in (
        "<module>",
        "_run_module_as_main",
    )


@cache
def job() -> Job:
    """Start MPI. Every rank must call this."""
    if launchers.is_child_of_rank():
        raise RuntimeError(f"a rank's child process can't join the job; {launchers.HOW_TO_START}")
    if (place := launchers.place()) is not None:
        os.environ.setdefault(launchers.OWNER, str(os.getpid()))
    if place is not None and place.local_world_size == place.world_size:
        stay_local()
    try:
        import_module("mpi4py").rc.finalize = False  # or a forked child would do it too
        mpi = import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the latter if it finds no MPI library
        raise RuntimeError(f"process groups need mpi4py and an MPI library: {INSTALL}") from error
    return Job(mpi)


def note_failure(status: int) -> None:
    """Say that the program is about to exit with this status, which must end the other ranks."""
    if job.cache_info().currsize:
        job().exit_status = status
