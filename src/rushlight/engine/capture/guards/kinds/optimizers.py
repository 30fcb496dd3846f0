"""Leaves an optimizer's rates unguarded, as a replay asks for them, unless the user can read them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight.core.tensor import Tensor
from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.operations import Op, Ref

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk


def note_groups(walk: Walk, optimizer: Any, at: Ref, groups: Any) -> None:
    """A replay asks this very optimizer for its rates, so those need no guard."""
    walk.script.add(Op.LOAD, at)
    walk.script.expect(optimizer)
    for group in walk.snapshot.read(read.elements, groups) if type(groups) is list else ():
        if id(group) in walk.refs:
            walk.script.add(Op.LOAD, walk.refs[id(group)])
            walk.script.expect(group)
        else:
            walk.groups[id(group)] = 0, []


def is_free_option(walk: Walk, key: Any, value: Any) -> bool:
    is_named = key in walk.names.strings or walk.names.reads_rates
    return (
        not is_named and key in ("lr", "betas", "eps", "momentum") and not isinstance(value, Tensor)
    )


def guard_free_options(walk: Walk, path: str, group: int) -> None:
    """The user's code reaches a group in a way of its own, so it may read any option."""
    at, free = walk.groups[group]
    while free:
        key, value = free.pop()
        walk.script.add(Op.ITEM, at, walk.script.constant(key))
        walk.visit(f"{path}[{key!r}]", value)
