"""Tensors sent from one rank to another.

A greeting goes first, under the program's tag. It says what is coming, and under which other tag.
"""

from __future__ import annotations

from itertools import count
from operator import index
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.distributed.groups import ProcessGroup, joined, member
from rushlight.distributed.runtime import job
from rushlight.distributed.transfers import (
    GREETING,
    check,
    counted,
    deliver,
    exchange,
    greeting,
    incoming,
    outgoing,
    read_greeting,
)
from rushlight.distributed.work import DistBackendError, Steps, Transfer, Work

__all__ = ["irecv", "isend", "recv", "send"]

_serials = count()


def _highest_tag() -> int:
    mpi = job().mpi
    return mpi.COMM_WORLD.Get_attr(mpi.TAG_UB)


def _check(name: str, group: ProcessGroup, peer: int | None, tag: int) -> None:
    if peer == group.own or not group.others:
        raise ValueError(f"{name}: rank {job().rank} can't exchange a tensor with itself")
    if not 0 <= index(tag) <= _highest_tag():
        raise ValueError(f"{name}: tag must be from 0 to {_highest_tag()}, not {tag}")


def _send(group: ProcessGroup, tensor: Tensor, peer: int, tag: int) -> Steps[None]:
    block, own_tag = outgoing(tensor), 1 + next(_serials) % _highest_tag()  # collectives use 0
    first = exchange(group.mail, {peer: greeting(counted(tensor), own_tag)}, {}, tag)
    then = exchange(group.comm, {peer: block}, {}, own_tag)
    yield Transfer(first.requests + then.requests, [*first.peers, *then.peers], then.is_bulk)


def _receive(group: ProcessGroup, tensor: Tensor, peer: int | None, tag: int) -> Steps[int]:
    mpi, message = job().mpi, bytearray(GREETING)
    request = group.mail.Irecv(message, mpi.ANY_SOURCE if peer is None else peer, tag)
    status = mpi.Status()
    yield Transfer([request], [group.others if peer is None else (peer,)], statuses=[status])
    peer, (sent, own_tag) = status.Get_source(), read_greeting(message)
    if sent != counted(tensor):
        raise DistBackendError(
            f"recv: rank {group.ranks[peer]} sent {sent}, but the tensor holds {counted(tensor)}"
        )
    block = incoming(tensor)
    yield exchange(group.comm, {}, {peer: block}, own_tag)
    deliver(tensor, block)
    return group.ranks[peer]


def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: Any = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Work | None:
    """Begin to send a tensor to rank `dst`."""
    if (group := joined("send", group)) is None:
        return None
    peer = member("send", group, dst, group_dst)
    check("send", [tensor])
    _check("send", group, peer, tag)
    return Work("send", group, _send(group, tensor, peer, tag), ordered=False)


def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: Any = None,
    tag: int = 0,
    group_src: int | None = None,
) -> Work | None:
    """Begin to receive into a tensor, from rank `src` or else from any."""
    if (group := joined("recv", group)) is None:
        return None
    peer = None if src is None and group_src is None else member("recv", group, src, group_src)
    check("recv", [tensor], written=True)
    _check("recv", group, peer, tag)
    return Work("recv", group, _receive(group, tensor, peer, tag), [tensor], ordered=False)


def send(
    tensor: Tensor,
    dst: int | None = None,
    group: Any = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    """Send a tensor to rank `dst`, and wait until it may be changed again."""
    if (work := isend(tensor, dst, group, tag, group_dst)) is not None:
        work.wait()


def recv(
    tensor: Tensor,
    src: int | None = None,
    group: Any = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """Receive into a tensor, and return the sender's rank."""
    work = irecv(tensor, src, group, tag, group_src)
    return -1 if work is None else work.finished()
