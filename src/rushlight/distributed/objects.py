"""Collectives of Python objects. They travel as pickles, so the ranks must trust each other."""

from __future__ import annotations

import pickle
from typing import Any

from rushlight.distributed.collectives import check_only_root, root_of
from rushlight.distributed.groups import ProcessGroup, joined
from rushlight.distributed.transfers import exchange, greet, share_bytes, spread
from rushlight.distributed.work import Steps, Work

__all__ = ["all_gather_object", "broadcast_object_list", "gather_object", "scatter_object_list"]


def gathered(name: str, group: ProcessGroup, value: Any, root: int | None = None) -> list[Any]:
    """Every rank's value. With `root`, the other ranks get an empty list."""
    title = name if root is None else f"{name} to rank {group.ranks[root]}"
    heard = Work(name, group, share_bytes(group, title, pickle.dumps(value), root)).finished()
    return [pickle.loads(each) for each in heard] if root in (None, group.own) else []


def _check_length(name: str, group: ProcessGroup, items: Any) -> None:
    if len(items) < group.size():
        raise IndexError(f"{name}: a list of {len(items)} is too short for {group.size()} ranks")


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Put the object of rank i at place i of every rank's list."""
    if (group := joined("all_gather_object", group)) is not None:
        _check_length("all_gather_object", group, object_list)
        object_list[: group.size()] = gathered("all_gather_object", group, obj)


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> None:
    """Put the object of rank i at place i of the list of rank `dst`."""
    if (group := joined("gather_object", group)) is None:
        return
    root = root_of("gather_object", group, dst, group_dst)
    check_only_root("gather_object", group, root, object_gather_list)
    if object_gather_list:
        _check_length("gather_object", group, object_gather_list)
    values = gathered("gather_object", group, obj, root)
    if object_gather_list:
        object_gather_list[: group.size()] = values


def _broadcast(group: ProcessGroup, title: str, data: bytes, root: int) -> Steps[bytes | bytearray]:
    sizes = yield from greet(group, f"{title} from rank {group.ranks[root]}", len(data))
    block = data if root == group.own else bytearray(sizes[root])
    yield spread(group, block, root)
    return block


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Any = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Replace the items of every rank's list by those of rank `src`."""
    name = "broadcast_object_list"
    if (group := joined(name, group)) is None:
        return
    root = root_of(name, group, src, group_src)
    data = pickle.dumps(list(object_list)) if root == group.own else b""
    steps = _broadcast(group, f"{name} of {len(object_list)} objects", data, root)
    heard = Work(name, group, steps).finished()
    if root != group.own:
        object_list[:] = pickle.loads(heard)


def _scatter(group: ProcessGroup, items: list[bytes], root: int) -> Steps[bytes | bytearray]:
    longest = max(
        map(len, items), default=0
    )  # a pickle knows where it ends, so padding is harmless
    sizes = yield from greet(group, f"scatter_object_list from rank {group.ranks[root]}", longest)
    if root == group.own:
        yield exchange(group.comm, {peer: items[peer].ljust(longest) for peer in group.others}, {})
        return items[root]
    block = bytearray(sizes[root])
    yield exchange(group.comm, {}, {root: block})
    return block


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Put item i of the input list of rank `src` first in the output list of rank i."""
    name = "scatter_object_list"
    if (group := joined(name, group)) is None:
        return
    root = root_of(name, group, src, group_src)
    items = (scatter_object_input_list or []) if root == group.own else []
    if not scatter_object_output_list or (root == group.own and len(items) != group.size()):
        raise ValueError(f"{name} needs room for an object, and from the source one for each rank")
    steps = _scatter(group, [pickle.dumps(item) for item in items], root)
    scatter_object_output_list[0] = pickle.loads(Work(name, group, steps).finished())
