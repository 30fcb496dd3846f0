"""Wrappers that have the positional parameters of the function that they wrap.

Python inlines a call with plain arguments. Passing on `*args` costs a third of a tiny op, and
`**kwargs` as much again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.backend import LayoutError
from rushlight.engine.interception.layers import entry_of
from rushlight.engine.interception.overrides import overriders

Function = Callable[..., Any]

FAILURES = (AttributeError, LayoutError)  # of an op that was given no tensor, or a sparse one
_MISSING = object()
_TAKES_ARGS = 0x04  # in a code object's flags
_MOST_PARAMETERS = 7  # each count is compiled once, at import

_TEMPLATE = """
def wrap(function, name, translated, deliver, build, unusual):
    def call({parameters}, **named):
        try:
            if {complete}:
                if not named:
                    return function({parameters})
                if deliver and len(named) == 1 and (out := named.get("out")) is not None:
                    if build and build(out, ({parameters},), {{}}):
                        return out
                    return deliver(name, function({parameters}{inherited}), out)
                if translated.isdisjoint(named):
                    return function({parameters}, **named)
        except Exception as error:
            if not is_recoverable(error, ({parameters},), named):
                raise
            return unusual(({parameters},), named, error)
        return unusual(({parameters},), named, None)
    return call
"""


def _is_recoverable(error: Exception, args: tuple[Any, ...], named: dict[str, Any]) -> bool:
    return isinstance(error, FAILURES) or bool(overriders((*args, *named.values())))


@cache
def _factory(count: int, inherits: str, tensors: tuple[bool, ...]) -> Function:
    names = [f"_{at}" for at in range(count)]
    # An object that overrides ops must be noticed here, and not first by some op inside this one.
    tests = [
        f"isinstance({name}, Tensor)" if is_tensor else f"{name} is not MISSING"
        for name, is_tensor in zip(names, tensors, strict=False)
    ] or [
        f"len(args) > {at} and isinstance(args[{at}], Tensor)"
        for at, is_tensor in enumerate(tensors)
        if is_tensor
    ]
    source = _TEMPLATE.format(
        parameters=", ".join(names) or "*args",
        complete=" and ".join(tests) or True,
        inherited=inherits and f", {inherits}=getattr(out, {inherits!r}, None)",
    )
    scope: dict[str, Any] = {"MISSING": _MISSING, "Tensor": Tensor, "__name__": __name__}
    scope["is_recoverable"] = _is_recoverable
    exec(compile(source, "<rushlight>", "exec"), scope)
    return scope["wrap"]


def forwarder(
    function: Function,
    name: str,
    translated: frozenset[str],
    deliver: Function | None,
    build: Function | None,
    inherits: str,
    general: Function,
) -> Function:
    """Calls `function`, and gives its result to `deliver` if the one further keyword is `out`.

    In that case `function` also gets `out`'s attribute named by `inherits`, if any, as a keyword.
    Before that, `build(out, args, kwargs)` may write the result there itself, and say so.
    Any other call with a `translated` keyword, one that lacks an argument, and one whose failure
    may be recoverable become `general(args, kwargs, error)`.
    """
    code = function.__code__
    count = code.co_argcount
    if code.co_flags & _TAKES_ARGS or code.co_posonlyargcount or count > _MOST_PARAMETERS:
        count = 0
    names = code.co_varnames[:count]
    hints = getattr(function, "__wrapped__", function).__annotations__
    first = code.co_varnames[: min(code.co_argcount, 3)]
    tensors = tuple([hints.get(each) == "Tensor" for each in names or first])
    if not count and entry_of(function):
        tensors = (True,)
    defaults = ((_MISSING,) * count + (function.__defaults__ or ()))[-count:] if count else ()

    def unusual(values: tuple[Any, ...], named: dict[str, Any], error: Exception | None) -> Any:
        """Takes out the defaults that the wrapper filled in."""
        at = given = 0
        for default in defaults:
            if values[at] is not default:
                if given == at:
                    given += 1
                else:
                    named[names[at]] = values[at]
            at += 1  # noqa: SIM113 - enumerate would double this loop's cost
        return general(values[:given] if defaults else values, named, error)

    call: Function = _factory(count, inherits, tensors)(
        function, name, translated, deliver, build, unusual
    )
    # Its own code object also gives each op its own inline caches.
    variables = names + call.__code__.co_varnames[count:]
    call.__code__ = call.__code__.replace(co_varnames=variables, co_name=name, co_qualname=name)
    call.__defaults__ = defaults or None
    return call
