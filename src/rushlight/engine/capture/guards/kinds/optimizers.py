"""Leaves an optimizer's rates unguarded, as a replay asks for them, unless the user can read them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight.core.tensor import Tensor
from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.operations import Op, Ref

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk

_RATES = ("lr", "betas", "eps", "momentum")


class Group(NamedTuple):
    """One of an optimizer's `param_groups`."""

    list_id: int
    unguarded: list[tuple[str, str, Any]]  # paths, keys and values


def note_groups(walk: Walk, optimizer: Any, at: Ref, groups: Any) -> None:
    """A replay asks this very optimizer's groups for their rates."""
    walk.script.add(Op.LOAD, at)
    walk.script.expect(optimizer)
    for group in walk.snapshot.read(read.elements, groups) if type(groups) is list else ():
        if id(group) in walk.refs:
            walk.script.add(Op.LOAD, walk.refs[id(group)])
            walk.script.expect(group)
        else:
            walk.groups[id(group)] = Group(id(groups), [])


def visit_option(walk: Walk, path: str, group: Group, key: Any, value: Any) -> None:
    """A rate must keep its class, as a tensor in its place would be an input."""
    is_named = key in walk.names.strings or walk.names.reads_rates
    if is_named or key not in _RATES or isinstance(value, Tensor):
        walk.visit(path, value)
    else:
        walk.script.subject = path
        walk.script.add(Op.KEEP, walk.script.constant(type(value)), -1)
        group.unguarded.append((path, key, value))


def guard_shared_groups(walk: Walk) -> None:
    """Where the user's code reaches a group in a way of its own, it may read any option."""
    for group_id, (list_id, unguarded) in walk.groups.items():
        while unguarded and not walk.met_twice.isdisjoint((group_id, list_id)):
            path, key, value = unguarded.pop()
            walk.script.add(Op.ITEM, walk.refs[group_id], walk.script.constant(key))
            walk.visit(path, value)
