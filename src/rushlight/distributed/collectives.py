"""Collectives that move tensors between ranks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from rushlight.core.tensor import Tensor, alias
from rushlight.distributed.groups import ProcessGroup, joined, member
from rushlight.distributed.transfers import (
    check,
    counted,
    deliver,
    exchange,
    greet,
    incoming,
    outgoing,
    share_bytes,
    spread,
)
from rushlight.distributed.work import DistError, Steps, Work

__all__ = [
    "all_gather", "all_gather_into_tensor", "all_gather_single", "all_to_all", "all_to_all_single",
    "barrier", "broadcast", "gather", "monitored_barrier", "scatter",
]  # fmt: skip


def launch(
    name: str, group: ProcessGroup, steps: Steps[Any], outputs: Sequence[Tensor], async_op: bool
) -> Work | None:
    work = Work(name, group, steps, outputs)
    if async_op:
        return work
    work.wait()
    return None


def check_list(
    name: str, group: ProcessGroup, tensors: Any, like: Tensor, same_size: Iterable[int]
) -> None:
    """There must be a tensor for each rank, and those at `same_size` must be as long as `like`."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name} expects a list of tensors, not {type(tensors).__name__}")
    check(name, [like, *tensors])
    if len(tensors) != group.size():
        raise RuntimeError(f"{name}: got {len(tensors)} tensors for {group.size()} ranks")
    for at in same_size:
        if tensors[at].numel() != like.numel():
            raise RuntimeError(f"{name}: item {at} is {tensors[at]._spec}, unlike {like._spec}")


def _move(
    group: ProcessGroup, sends: Mapping[int, Tensor], receives: Mapping[int, Tensor]
) -> Steps[None]:
    """Both are by rank, and may include this one."""
    distinct = {id(tensor): tensor for tensor in sends.values()}
    blocks = {key: outgoing(tensor, receives.values()) for key, tensor in distinct.items()}
    given = {rank: blocks[id(tensor)] for rank, tensor in sends.items()}
    heard = {rank: incoming(tensor) for rank, tensor in receives.items() if rank != group.own}
    own = given.pop(group.own, None)
    yield exchange(group.comm, given, heard)
    for rank, tensor in receives.items():
        deliver(tensor, heard[rank] if rank in heard or own is None else own)


def _greet_and_move(
    group: ProcessGroup, title: str, sends: Mapping[int, Tensor], receives: Mapping[int, Tensor]
) -> Steps[None]:
    yield from greet(group, title)
    yield from _move(group, sends, receives)


def barrier(
    group: Any = None,
    async_op: bool = False,
    device_ids: Sequence[int] | None = None,
    timeout: timedelta | None = None,
) -> Work | None:
    """Wait until every rank has called this."""
    if (group := joined("barrier", group)) is None:
        return None
    work = Work("barrier", group, greet(group, "barrier"))
    work.timeout = timeout or work.timeout
    if async_op:
        return work
    work.wait()
    return None


def monitored_barrier(
    group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
) -> None:
    """A barrier. Every timeout names all the ranks that are missing."""
    barrier(
        group, timeout=timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout
    )


def _broadcast(group: ProcessGroup, tensor: Tensor, root: int) -> Steps[None]:
    yield from greet(group, f"broadcast of {counted(tensor)} from rank {group.ranks[root]}")
    block = outgoing(tensor) if root == group.own else incoming(tensor)
    yield spread(group, block, root)
    if root != group.own:
        deliver(tensor, block)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Overwrite every rank's tensor with that of rank `src`."""
    if (group := joined("broadcast", group)) is None:
        return None
    root = member("broadcast", group, src, group_src)
    check("broadcast", [tensor], written=root != group.own)
    return launch("broadcast", group, _broadcast(group, tensor, root), [tensor], async_op)


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Write the tensor of rank i into item i of every rank's list."""
    if (group := joined("all_gather", group)) is None:
        return None
    check_list("all_gather", group, tensor_list, tensor, [group.own])
    check("all_gather", tensor_list, written=True)
    title = f"all_gather of {', '.join(map(counted, tensor_list))}"
    sends = dict.fromkeys(range(group.size()), tensor)
    steps = _greet_and_move(group, title, sends, dict(enumerate(tensor_list)))
    return launch("all_gather", group, steps, tensor_list, async_op)


def _gather_into(group: ProcessGroup, output: Tensor, input: Tensor) -> Steps[None]:
    yield from greet(group, f"all_gather_into_tensor of {counted(input)}")
    block = incoming(output)
    rows = block.view(group.size(), input._spec.numel)
    yield from _move(group, dict.fromkeys(range(group.size()), input), dict(enumerate(rows)))
    deliver(output, block)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Write the ranks' tensors, one after another, into every rank's output."""
    name = "all_gather_into_tensor"
    if (group := joined(name, group)) is None:
        return None
    check(name, [output_tensor], written=True)
    check(name, [output_tensor, input_tensor])
    if output_tensor.numel() != input_tensor.numel() * group.size():
        raise RuntimeError(
            f"{name}: {output_tensor._spec} is not {group.size()} times {input_tensor._spec}"
        )
    steps = _gather_into(group, output_tensor, input_tensor)
    return launch(name, group, steps, [output_tensor], async_op)


all_gather_single = all_gather_into_tensor


def root_of(name: str, group: ProcessGroup, rank: int | None, group_rank: int | None) -> int:
    """As `member`, for calls in which rank 0 is the default."""
    return member(name, group, 0 if rank is None and group_rank is None else rank, group_rank)


def check_only_root(name: str, group: ProcessGroup, root: int, items: Any) -> None:
    if bool(items) != (root == group.own):
        raise ValueError(f"{name}: rank {group.ranks[root]}, and no other, must give the list")


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Write the tensor of rank i into item i of the list of rank `dst`."""
    if (group := joined("gather", group)) is None:
        return None
    root = root_of("gather", group, dst, group_dst)
    check("gather", [tensor])
    check_only_root("gather", group, root, gather_list)
    if outputs := gather_list or []:
        check_list("gather", group, outputs, tensor, range(group.size()))
        check("gather", outputs, written=True)
    title = f"gather of {counted(tensor)} to rank {group.ranks[root]}"
    steps = _greet_and_move(group, title, {root: tensor}, dict(enumerate(outputs)))
    return launch("gather", group, steps, outputs, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Overwrite the tensor of rank i with item i of the list of rank `src`."""
    if (group := joined("scatter", group)) is None:
        return None
    root = root_of("scatter", group, src, group_src)
    check("scatter", [tensor], written=True)
    check_only_root("scatter", group, root, scatter_list)
    if inputs := scatter_list or []:
        check_list("scatter", group, inputs, tensor, range(group.size()))
    title = f"scatter of {counted(tensor)} from rank {group.ranks[root]}"
    steps = _greet_and_move(group, title, dict(enumerate(inputs)), {root: tensor})
    return launch("scatter", group, steps, [tensor], async_op)


def _all_to_all(group: ProcessGroup, outputs: list[Tensor], inputs: list[Tensor]) -> Steps[None]:
    size, title = group.size(), f"all_to_all of {inputs[0]._spec.dtype.name}"
    counts = " ".join(str(each._spec.numel) for each in (*inputs, *outputs))
    table = [row.split() for row in (yield from share_bytes(group, title, counts.encode()))]
    for giver, row in enumerate(table):
        for taker in range(size):
            if (sent := int(row[taker])) != (expected := int(table[taker][size + giver])):
                raise DistError(
                    f"all_to_all: rank {group.ranks[giver]} sends {sent} elements to rank "
                    f"{group.ranks[taker]}, which expects {expected}"
                )
    yield from _move(group, dict(enumerate(inputs)), dict(enumerate(outputs)))


def all_to_all(
    output_tensor_list: list[Tensor],
    input_tensor_list: list[Tensor],
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Write input j of rank i into output i of rank j."""
    if (group := joined("all_to_all", group)) is None:
        return None
    first = next(iter(input_tensor_list), Tensor())
    check_list("all_to_all", group, input_tensor_list, first, ())
    check_list("all_to_all", group, output_tensor_list, first, ())
    check("all_to_all", output_tensor_list, written=True)
    steps = _all_to_all(group, list(output_tensor_list), list(input_tensor_list))
    return launch("all_to_all", group, steps, output_tensor_list, async_op)


def _split(tensor: Tensor, sizes: Sequence[int] | None, ranks: int) -> list[Tensor]:
    return list(alias(tensor).split(list(sizes or [len(tensor) // ranks] * ranks)))


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` of two tensors split along their first dimension, evenly by default."""
    if (group := joined("all_to_all_single", group)) is None:
        return None
    check("all_to_all_single", [output, input])
    outputs = _split(output, output_split_sizes, group.size())
    return all_to_all(outputs, _split(input, input_split_sizes, group.size()), group, async_op)
