"""Guards a float by its value, unless the call was followed wherever it used it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rushlight.engine.capture.guards.offsets import bits_of
from rushlight.engine.capture.guards.operations import Op

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk


def visit(walk: Walk, path: str, number: float, name: str | None) -> None:
    """`name` is that of the variable or attribute, if only instructions that name it can load it."""
    script, key, following = walk.script, id(number), walk.following
    if name is not None:
        walk.floats[path] = number
    if following and key in following.roots:
        if name is None or name in following.unseen or name in walk.names.indirect:
            pin(walk, number, following.unseen.get(name or "", ""))
        if key not in following.pinned:
            if key in walk.operands:
                script.add(Op.IS, walk.operands[key])
            else:
                walk.operands[key] = script.add(Op.KEEP, script.constant(type(number)), -1)
            return
        line = following.pinned[key] and f" ({following.pinned[key]})"
        script.subject = f"{path}, whose value Python needs{line},"
    script.add(Op.KEEP, script.constant(type(number)), -1)
    script.add(Op.WORD, walk.offsets.number, bits_of(number))


def pin(walk: Walk, number: float, line: str = "") -> None:
    """The call may have got it in a way that was not followed."""
    following = walk.following
    if following and id(number) in following.roots and id(number) not in following.pinned:
        following.pinned[id(number)] = line
        walk.is_outdated = True
