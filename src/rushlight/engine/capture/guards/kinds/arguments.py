"""Guards a call's arguments. One that Python never looks at becomes an input, and may vary."""

from __future__ import annotations

import sys
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from rushlight.engine.backend.arrays import adopter, from_array
from rushlight.engine.capture.guards.operations import ABSENT, ARGS, KWARGS, Op
from rushlight.engine.capture.observing import bytecode

if TYPE_CHECKING:
    from rushlight.engine.capture.guards.walk import Walk


def visit(walk: Walk, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    script, is_method, labels = walk.script, type(function) is MethodType, tuple[str, ...]()
    if type(plain := function.__func__ if is_method else function) is FunctionType:
        walk.first_code = code = plain.__code__
        labels = code.co_varnames[is_method : code.co_argcount]
    walk.arguments.update(map(id, (*args, *kwargs.values())))
    script.subject = "the number of arguments"
    script.add(Op.LOAD, ARGS)
    script.add(Op.WORD, walk.offsets.length, len(args))
    for position, each in enumerate(args):
        script.item_of_tuple(ARGS, position)
        _argument(walk, labels[position] if position < len(labels) else f"args[{position}]", each)
    script.subject = "the names of the arguments"
    script.add(Op.OPEN, KWARGS, len(kwargs))
    for name, each in kwargs.items():
        script.subject = "the names of the arguments"
        script.add(Op.ENTRY, script.constant(name))
        _argument(walk, name, each)


def _argument(walk: Walk, name: str, value: Any) -> None:
    """An array that is only made a tensor is an input, like that tensor."""
    run = walk.names.codes.get(id(walk.first_code))
    is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if is_array and run and bytecode.is_only_converted(run, name):
        tensor = walk.snapshot.read(from_array, value)
        if tensor is not ABSENT:
            walk.script.subject = name
            at = walk.script.add(Op.KEEP, walk.script.constant(type(value)), -1)
            walk.script.call(adopter(), at, op=Op.TRY)
            value = tensor
    walk.visit(name, value, name="")
