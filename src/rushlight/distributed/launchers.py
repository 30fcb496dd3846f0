"""What the program that started this process says about its place in the job."""

from __future__ import annotations

import os
from typing import NamedTuple

OWNER = "RUSHLIGHT_RANK_PID"  # a rank's children inherit its variables, but are not ranks

HOW_TO_START = (
    "start the script with `rushlight run --nproc N script.py`, or with `rushlight run script.py` "
    "under mpiexec or srun, and read RANK and WORLD_SIZE from the environment"
)

# For MPICH and its relatives, Open MPI and Slurm: the variables of each field of `Place`.
_VARIABLES = (
    "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS",
    "PMI_RANK PMI_SIZE PMI_RANK RUSHLIGHT_NPROC",  # Microsoft's MPI names no local ranks
    "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE",
    "SLURM_PROCID SLURM_STEP_NUM_TASKS SLURM_LOCALID SLURM_STEP_NUM_NODES",
)


class Place(NamedTuple):
    rank: int
    world_size: int
    local_rank: int
    local_world_size: int


def _tasks_on_this_node() -> int:
    """Slurm lists them as in "2(x3),1"."""
    counts: list[int] = []
    for run in os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1").split(","):
        tasks, _, nodes = run.removesuffix(")").partition("(x")
        counts += [int(tasks)] * int(nodes or 1)
    return counts[min(int(os.environ.get("SLURM_NODEID", 0)), len(counts) - 1)]


def is_child_of_rank() -> bool:
    return os.environ.get(OWNER, str(os.getpid())) != str(os.getpid())


def place() -> Place | None:
    """None unless a launcher started this very process as a rank."""
    for names in () if is_child_of_rank() else _VARIABLES:
        values = [os.environ.get(name, "") for name in names.split()]
        if all(map(str.isdecimal, values)):
            found = Place(*map(int, values))
            if not names.startswith("SLURM"):
                return found
            if found.world_size > 1:  # srun also starts ordinary programs
                return found._replace(local_world_size=_tasks_on_this_node())
    return None


def publish(found: Place) -> None:
    """Set the variables that scripts written for torchrun read."""
    os.environ.update({name.upper(): str(value) for name, value in found._asdict().items()})
    os.environ[OWNER] = str(os.getpid())
