"""Puts a guard before an entry, however its callers got hold of it, and takes the guard away.

The function's code is exchanged, so an entry without a guard pays nothing: not even a test.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.interception.records import Entry, Function

Handler = Callable[[Entry, tuple[Any, ...], dict[str, Any]], Any]

# Calls with few arguments, all of these classes, go straight to the implementation. Python inlines
# such a call, and passing on `*args` would cost half a tiny op.
passing: set[type] = set()

_ABSENT = object()
_BODIES = {
    "__get__": """(a):
        if type(a) in guard.passing: return guard.implementation(a)
        return guard.handle(guard.entry, (a,), {})""",
    "operator": """(a, b):
        passing = guard.passing
        if type(a) in passing and type(b) in passing: return guard.implementation(a, b)
        return guard.handle(guard.entry, (a, b), {})""",
    "any": """(a, b, c, /, *rest, **named):
        passing = guard.passing
        plain = not named or passing.issuperset(map(type, named.values()))
        if b is guard.absent:
            if plain and type(a) in passing:
                return guard.implementation(a, **named) if named else guard.implementation(a)
            return guard.handle(guard.entry, () if a is b else (a,), named)
        passes = plain and type(a) in passing and type(b) in passing
        if c is guard.absent:
            if not passes: return guard.handle(guard.entry, (a, b), named)
            return guard.implementation(a, b, **named) if named else guard.implementation(a, b)
        if passes and not named and type(c) in passing and not rest: return guard.implementation(a, b, c)
        return guard.handle(guard.entry, (a, b, c) + rest, named)""",
}


@cache
def _template(kind: str, cells: int) -> CodeType:
    """A function accepts only code with as many free variables as its closure has cells."""
    names = ", ".join(f"cell{at}" for at in range(cells))
    body = _BODIES[kind].replace("\n", f"\n        if False: [{names}]\n        guard = 'it'\n", 1)
    scope: dict[str, Any] = {}
    exec(f"def outer({names}):\n    def guarded{body}\n    return guarded", scope)
    code: CodeType = scope["outer"](*[None] * cells).__code__
    return code.replace(co_filename="<rushlight>")


def copy_of(function: Any, code: CodeType, defaults: Any) -> Function:
    """Another function, with the same closure."""
    copy = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    return copy


class Guard:
    """While it is up, a call that may not pass becomes `handle(entry, args, kwargs)`."""

    __slots__ = ("absent", "code", "entry", "handle", "implementation", "passing")

    def __init__(self, entry: Entry, handle: Handler) -> None:
        self.entry, self.handle, self.passing, self.absent = entry, handle, passing, _ABSENT
        own, name = entry.code, entry.path.rpartition(".")[2]
        if own is None:
            kind = "__get__" if name == "__get__" else "operator"
        else:
            entry.implementation = copy_of(entry.function, own, entry.defaults)
            vars(entry.function).setdefault("__wrapped__", entry.implementation)  # its signature
            is_binary = own.co_argcount == 2 and not (own.co_kwonlyargcount or own.co_flags & 12)
            kind = "operator" if name[:2] == "__" and is_binary and not entry.defaults else "any"
        self.implementation = entry.implementation
        code = _template(kind, len(own.co_freevars) if own else 0)
        constants = tuple(self if each == "it" else each for each in code.co_consts)
        self.code = code.replace(co_consts=constants, co_name=name)

    def turn(self, up: bool) -> None:
        entry = self.entry
        function: Any = entry.function
        if entry.code is None:
            self._replace_accessor(FunctionType(self.code, {}) if up else self.implementation)
        elif up:
            function.__code__, function.__defaults__ = self.code, (_ABSENT,) * self.code.co_argcount
        else:
            function.__code__, function.__defaults__ = entry.code, entry.defaults

    def _replace_accessor(self, accessor: Function) -> None:
        """The property stays the same object, since overrides compare its `__get__`."""
        _, name, role = self.entry.path.split(".")
        held = vars(Tensor)[name]
        pair = (accessor, held.fset) if role == "__get__" else (held.fget, accessor)
        held.__init__(*pair, held.fdel, held.__doc__)
        setattr(Tensor, name, held)  # makes the interpreter forget the accessor that it cached
