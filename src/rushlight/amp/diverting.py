"""Diverts calls to a function, however the caller got hold of it, and undoes that.

The function's code is exchanged, so an op that is not diverted pays nothing: not even a test.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

Handler = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], Any]

# A function accepts only code with as many free variables as its closure has cells.
_TEMPLATE = """
def enclosing({cells}):
    def diverted(*args, **kwargs):
        if False: [{cells}]
        handle = "handler"
        return handle(args, kwargs)
    return diverted
"""


def _calling(handle: Callable[..., Any], cells: int, name: str) -> CodeType:
    scope: dict[str, Any] = {}
    source = _TEMPLATE.format(cells=", ".join(f"cell{at}" for at in range(cells)))
    exec(compile(source, "<autocast>", "exec"), scope)
    code: CodeType = scope["enclosing"](*[None] * cells).__code__
    constants = tuple(handle if each == "handler" else each for each in code.co_consts)
    return code.replace(co_consts=constants, co_name=name)


class Diversion:
    """While it is on, a call becomes `handler(a copy of the function, args, kwargs)`."""

    def __init__(self, function: FunctionType, handler: Handler) -> None:
        self.function, self.own = function, function.__code__
        copy = FunctionType(
            self.own,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        self.other = _calling(
            lambda args, kwargs: handler(copy, args, kwargs),
            len(self.own.co_freevars),
            function.__name__,
        )

    def turn(self, on: bool) -> None:
        self.function.__code__ = self.other if on else self.own
