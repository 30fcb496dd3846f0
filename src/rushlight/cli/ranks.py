"""`rushlight run` as several ranks: starting them, and preparing each for the program."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig

import rushlight
from rushlight.distributed import launchers, runtime

# Keep the job on this machine, even inside a cluster's allocation. Each MPI reads its own.
_DEFAULTS = {
    "HYDRA_RMK": "user",
    "HYDRA_IFACE": "lo0" if sys.platform == "darwin" else "lo",
    "OMPI_MCA_ras": "^slurm",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "I_MPI_FABRICS": "shm",
    "I_MPI_PIN": "0",
    "MASTER_ADDR": "127.0.0.1",  # nothing listens there, but scripts read these two
    "MASTER_PORT": "29500",
}


def _refuse(problem: str) -> int:
    print(f"rushlight: {problem}", file=sys.stderr)
    return 2


def _escaped(word: str) -> str:
    return word.encode("unicode_escape").decode().replace("'", r"\x27").replace('"', r"\x22")


def start(count: int, program: list[str]) -> int:
    """Become mpiexec, which watches the ranks and passes signals on."""
    folders = [sysconfig.get_path("scripts"), os.path.join(sys.prefix, "Library", "bin")]
    folders += [os.path.dirname(sys.argv[0]), *os.get_exec_path()]
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join(filter(None, folders)))
    if mpiexec is None or not runtime.is_available():
        return _refuse(f"--nproc needs mpi4py and mpiexec: {runtime.INSTALL}")
    if (place := launchers.place()) is not None and place.world_size > 1:
        return _refuse("the launcher has started the ranks already, so leave out --nproc")
    os.environ.pop(launchers.OWNER, None)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(rushlight.get_num_threads() // count, 1)))
    # mpiexec would take a lone ":" among the arguments for its own, and on Windows loses quotes.
    words = "".join(f", '{_escaped(word)}'" for word in program)
    code = f"from rushlight.cli import main; raise SystemExit(main(['run'{words}]))"
    ranks = ["-n", str(count), sys.executable, "-c", code]
    variables = _DEFAULTS | os.environ | {"RUSHLIGHT_NPROC": str(count)}
    if sys.platform == "win32":  # there `execve` would report success at once
        return subprocess.call([mpiexec, "-localonly", *ranks], env=variables)
    os.execve(mpiexec, [mpiexec, *ranks], {"HYDRA_LAUNCHER": "fork"} | variables)


def prepare() -> None:
    """If a launcher started this process, give it what torchrun would."""
    if (place := launchers.place()) is None:
        return
    launchers.publish(place)
    if place.local_world_size > 1:
        share = (os.cpu_count() or 1) // place.local_world_size
        if hasattr(os, "sched_getaffinity"):  # the launcher may have given it cores of its own
            share = min(share, len(os.sched_getaffinity(0)))
        os.environ.setdefault("OMP_NUM_THREADS", str(max(share, 1)))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=True, write_through=False)  # so lines arrive whole
    # MPICH's launcher overlooks the exit of a rank that has not started MPI.
    if "MPI_LOCALNRANKS" in os.environ and runtime.is_available():
        runtime.job()


def note_exit(error: BaseException) -> None:
    """Have a program that fails take the other ranks with it."""
    code = error.code if isinstance(error, SystemExit) else 1
    status = 130 if isinstance(error, KeyboardInterrupt) else code or 0
    runtime.note_failure(status % 256 if isinstance(status, int) else 1)
