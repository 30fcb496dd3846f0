"""Process groups: making them, asking about them, and ending them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from datetime import timedelta
from operator import index
from typing import Any, ClassVar

from rushlight.distributed import launchers, runtime, work
from rushlight.distributed.runtime import job
from rushlight.distributed.transfers import GREETING, exchange, greeting, read_greeting
from rushlight.engine.runtime import tracing

__all__ = [
    "Backend", "GroupMember", "ProcessGroup", "default_pg_timeout", "destroy_process_group",
    "get_backend", "get_global_rank", "get_group_rank", "get_process_group_ranks", "get_rank",
    "get_world_size", "group", "init_process_group", "is_backend_available", "is_initialized",
    "new_group",
]  # fmt: skip

default_pg_timeout = timedelta(minutes=30)
_live: list[ProcessGroup] = []  # the default group comes first


class Backend(str):
    """The names of backends. All of them mean MPI."""

    GLOO, MPI, NCCL, UNDEFINED = "gloo", "mpi", "nccl", "undefined"
    default_device_backend_map: ClassVar = {"cpu": GLOO, "cuda": NCCL}

    def __new__(cls, name: str) -> Any:
        if not isinstance(name, str):
            raise ValueError(f"a backend is named by a string, not by {name!r}")
        return name.lower()


class ProcessGroup:
    """Ranks that take part in collectives together. `own` and `others` count within the group."""

    def __init__(self, ranks: Sequence[int], backend: str, timeout: timedelta) -> None:
        self.ranks, self.backend, self.timeout = list(ranks), backend, timeout
        self.own = self.ranks.index(job().rank)
        self.others = [rank for rank in range(len(ranks)) if rank != self.own]
        self.failure: str | None = None
        work.Work("making a process group", self, self._meet()).wait()
        everyone = job().comm.Get_group()
        members = everyone.Incl(self.ranks)
        self.comm = job().comm.Create_group(members)
        self.mail = self.comm.Dup()  # for the program's own tags
        members.Free()
        everyone.Free()
        _live.append(self)

    def _meet(self) -> work.Steps[None]:
        """MPI would wait for a missing member with no way out, so all are heard from first."""
        own = greeting(str(self.ranks), 0)
        heard = {self.ranks[peer]: bytearray(GREETING) for peer in self.others}
        transfer = exchange(job().comm, dict.fromkeys(heard, own), heard, runtime.NEW_GROUP)
        yield transfer._replace(peers=[(peer,) for peer in self.others] * 2)
        for rank, theirs in heard.items():
            if theirs != own:
                named = read_greeting(theirs)[0]
                raise work.DistError(f"new_group: got {self.ranks}, but rank {rank} got {named}")

    def rank(self) -> int:
        return self.own

    def size(self) -> int:
        return len(self.ranks)

    def name(self) -> str:
        return self.backend

    def __deepcopy__(self, memo: Any) -> ProcessGroup:
        return self

    def __reduce__(self) -> Any:
        if self is not GroupMember.WORLD:
            raise TypeError("of process groups, only the default one can be pickled")
        return default_group, ()


class GroupMember:
    """`WORLD` is the default group. `new_group` gives `NON_GROUP_MEMBER` to ranks outside it."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


group = GroupMember


def is_initialized() -> bool:
    """Whether there is a default group."""
    return GroupMember.WORLD is not None


def default_group() -> ProcessGroup:
    if GroupMember.WORLD is None:
        raise ValueError("there is no default process group; call init_process_group first")
    return GroupMember.WORLD


def _resolved(group: Any) -> ProcessGroup:
    if group is None:
        return default_group()
    if group not in _live:
        raise ValueError(f"{group!r} is not a process group of this rank, or has been destroyed")
    return group


def joined(name: str, group: Any) -> ProcessGroup | None:
    """The group that a `group=` argument means. A rank outside it gets a warning and None."""
    tracing.refuse("it communicates with other processes")
    if group == GroupMember.NON_GROUP_MEMBER:
        warnings.warn(f"{name} does nothing on rank {get_rank()}, outside its group", stacklevel=3)
        return None
    return _resolved(group)


def member(name: str, group: ProcessGroup, rank: int | None, group_rank: int | None) -> int:
    """The place in the group that was given in one of two ways, such as `src` and `group_src`."""
    if rank is not None and group_rank is None:
        return get_group_rank(group, index(rank))
    if rank is not None or group_rank is None:
        raise ValueError(f"{name} takes either a global rank or a rank in the group")
    get_global_rank(group, group_rank)
    return index(group_rank)


def is_backend_available(backend: str) -> bool:
    """Whether `init_process_group` would take this name, or list such as "cpu:gloo,cuda:nccl"."""
    return runtime.is_available() and _is_known(Backend(backend))


def _is_known(backend: str) -> bool:
    names = {part.rpartition(":")[2] for part in backend.split(",")}
    return names <= {Backend.GLOO, Backend.MPI, Backend.NCCL, Backend.UNDEFINED}


def _options(backend: Any, timeout: Any, pg_options: Any) -> tuple[str, timedelta]:
    if not _is_known(backend := Backend(backend)):
        raise ValueError(f"there is no backend {backend!r}; gloo, nccl and mpi all mean MPI")
    if not isinstance(timeout, timedelta | None):
        raise TypeError(f"timeout must be a timedelta, not {type(timeout).__name__}")
    if pg_options is not None:
        raise NotImplementedError("pg_options is not supported")
    return backend, timeout or default_pg_timeout


def _claims(given: int | None, name: str, init_method: str) -> list[int]:
    """What the call says this process's rank or world_size is, or else what torchrun would."""
    query = dict(pair.partition("=")[::2] for pair in init_method.partition("?")[2].split("&"))
    if given is not None and given != -1:
        return [index(given)]
    value = query.get(name) or os.environ.get(name.upper())
    return [int(value)] if value else []


def _check_place(rank: int | None, world_size: int | None, init_method: str) -> None:
    """A process that MPI's launcher did not start is alone, whatever else it was told."""
    place = launchers.place()
    ranks, sizes = (
        _claims(rank, "rank", init_method),
        _claims(world_size, "world_size", init_method),
    )
    if place is None and not sizes:
        raise ValueError(
            f"init_process_group: no launcher started this process; {launchers.HOW_TO_START}. "
            "For a group of one, pass rank=0 and world_size=1"
        )
    if place is None and sizes == [1]:
        runtime.stay_local()
    elif place is None and not {"PMI_RANK", "PMIX_RANK"} & set(os.environ):
        raise RuntimeError(
            f"init_process_group: the world size is {sizes[0]}, but MPI did not start this process, "
            f"and those of torchrun or multiprocessing.spawn can't join it; {launchers.HOW_TO_START}"
        )
    if place is not None and place[:2] != (job().rank, job().size):
        raise RuntimeError(
            f"init_process_group: the launcher started rank {place.rank} of {place.world_size}, but "
            f"MPI sees rank {job().rank} of {job().size}; mpi4py must load the launcher's own MPI "
            "library, and srun needs --mpi=pmi2 or --mpi=pmix"
        )
    for name, claims, actual in (("rank", ranks, job().rank), ("world size", sizes, job().size)):
        if claims and claims[0] != actual:
            raise ValueError(
                f"init_process_group: the {name} was given as {claims[0]}, but MPI says {actual}; "
                f"{launchers.HOW_TO_START}"
            )
    if place is not None:
        launchers.publish(place)


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Make the default group of all ranks. MPI finds them, so `init_method` is never contacted."""
    if is_initialized():
        raise ValueError("init_process_group: there is a default process group already")
    if store is not None:
        raise NotImplementedError("init_process_group: store is not supported")
    options = _options(backend or Backend.GLOO, timeout, pg_options)
    if not runtime.is_available() or launchers.is_child_of_rank():
        job()  # which says what is wrong
    _check_place(rank, world_size, init_method or "")
    job().idle = work.advance
    GroupMember.WORLD = ProcessGroup(range(job().size), *options)


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
    sort_ranks: bool = True,
) -> Any:
    """A group of these ranks. Its members wait for each other, and other ranks return at once."""
    world = default_group()
    options = _options(backend or world.backend, timeout, pg_options)
    ranks = world.ranks if ranks is None else [index(rank) for rank in ranks]
    if len(set(ranks) & set(world.ranks)) != len(ranks):
        raise ValueError(f"new_group: {ranks} are not distinct ranks in a world of {world.size()}")
    if world.own not in ranks:
        return GroupMember.NON_GROUP_MEMBER
    return ProcessGroup(sorted(ranks) if sort_ranks else ranks, *options)


def destroy_process_group(group: Any = None) -> None:
    """End a group once its collectives are done. The default one takes all others with it."""
    if group == GroupMember.NON_GROUP_MEMBER:
        return
    group = _resolved(group)
    for each in _live[::-1] if group is GroupMember.WORLD else [group]:
        work.finish_all(each)
        if each.failure is None:
            each.comm.Free()
            each.mail.Free()
        each.failure = "it has been destroyed"
        _live.remove(each)
    if not _live:
        GroupMember.WORLD = None


def get_rank(group: Any = None) -> int:
    """This process's number in the group, or -1 if it is outside."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else _resolved(group).own


def get_world_size(group: Any = None) -> int:
    """The number of processes in the group, or -1 if this one is outside."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else _resolved(group).size()


def get_backend(group: Any = None) -> str:
    """The name that the group was made with."""
    return _resolved(group).backend


def get_process_group_ranks(group: Any) -> list[int]:
    """The global rank of each member."""
    return list(_resolved(group).ranks)


def get_group_rank(group: Any, global_rank: int) -> int:
    """A member's number within the group."""
    ranks = _resolved(group).ranks
    if global_rank not in ranks:
        raise ValueError(f"rank {global_rank} is not in the group of {ranks}")
    return ranks.index(global_rank)


def get_global_rank(group: Any, group_rank: int) -> int:
    """A member's number within the whole job."""
    ranks = _resolved(group).ranks
    if not 0 <= group_rank < len(ranks):
        raise ValueError(f"a group of {len(ranks)} has no rank {group_rank}")
    return ranks[group_rank]
