"""A function that can't be replayed whole runs eagerly, and the modules that it calls are compiled.

The same goes for each of those, so what is replayed is the outermost modules that can be.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import FunctionType, MethodType
from typing import Any
from weakref import ref

from rushlight.engine.capture import calls, trust
from rushlight.engine.capture.captured import Args, Captured, Kwargs
from rushlight.engine.capture.script import MISS

_PATIENCE = 64  # calls; if no part was replayed in as many, they rest for `_REST` calls
_REST = 4096


class Part(Captured):
    """One module's `forward`. Its hooks stay outside, so one that logs costs no replay."""

    def running(self) -> AbstractContextManager[None]:
        return calls.within(True, None)

    def run_eagerly(self, args: Args, kwargs: Kwargs) -> Any:
        return self.function(*args, **kwargs)


class Parts:
    """Those of one compiled function. They keep no module alive."""

    def __init__(self) -> None:
        self._parts: dict[int, Part | None] = {}  # by a module's id
        self._met: dict[int, ref[Any]] = {}
        self._calls = self._replays = 0

    def __iter__(self) -> Iterator[Part]:
        return filter(None, [*self._parts.values()])

    def if_useful(self) -> Parts | None:
        """For one call of the whole function."""
        self._calls += 1
        if self._calls == _PATIENCE:
            replays = sum(each.replays for each in self)
            self._calls = 0 if replays > self._replays else -_REST
            self._replays = replays
        return self if self._calls >= 0 else None

    def call(self, module: Any, forward: Any, args: Args, kwargs: Kwargs) -> Any:
        try:
            part = self._parts[id(module)]
        except KeyError:
            part = self._meet(module, forward)
        if part is None or type(forward) is not MethodType or forward.__func__ is not part.function:
            return forward(*args, **kwargs)
        return part(forward.__self__, *args, **kwargs)

    def _meet(self, module: Any, forward: Any) -> Part | None:
        """A module must come twice, as some are made for one call."""
        key, parts, met = id(module), self._parts, self._met
        if key not in met:
            met[key] = ref(module, lambda _: (met.pop(key, None), parts.pop(key, None)))
            return None
        parts[key] = Part(forward.__func__) if _is_worth_compiling(module, forward) else None
        return parts[key]


def _is_worth_compiling(module: Any, forward: Any) -> bool:
    """A layer of `nn` that holds no others is one op, which a replay would not speed up."""
    if type(forward) is not MethodType or type(forward.__func__) is not FunctionType:
        return False
    return bool(module._modules) or not trust.is_own_file(forward.__code__.co_filename)


class Compiled(Captured):
    """What `compile` makes of a function."""

    missed = MISS

    def reset(self) -> None:
        super().reset()
        self.parts = Parts()

    def running(self) -> AbstractContextManager[None]:
        return calls.within(True, None)

    def run_eagerly(self, args: Args, kwargs: Kwargs) -> Any:
        parts = self.parts.if_useful() if self._wait else None
        return calls.run_with(True, parts, self.function, args, kwargs)
