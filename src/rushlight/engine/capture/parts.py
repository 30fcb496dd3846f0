"""A function that can't be replayed whole runs eagerly, and its modules and optimizers are compiled.

The same goes for each of those, so what is replayed is the outermost modules that can be.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any
from weakref import ref

from rushlight.core.plans import Launch
from rushlight.engine.capture import calls
from rushlight.engine.capture.attempt import Args, Kwargs
from rushlight.engine.capture.captured import Captured
from rushlight.engine.capture.guards.operations import MISS
from rushlight.engine.capture.observing import trust
from rushlight.engine.capture.recording.record import NotRepeatable
from rushlight.engine.runtime.program import Program

_FEWEST = 4  # steps in a part
_PATIENCE = 64  # calls; if parts were seldom replayed in as many, they rest for `_REST` calls
_REST = 4096


class Part(Captured):
    """A module's `forward` or an optimizer's `step`. Hooks stay outside, so they may do anything."""

    is_too_short = False

    @contextmanager
    def running(self) -> Iterator[None]:
        with calls.within(True, None):
            yield

    def run_eagerly(self, args: Args, kwargs: Kwargs) -> Any:
        return self.function(*args, **kwargs)

    def bind(self, program: Program) -> Launch:
        if (
            not self.captures
            and sum(each.action.kind != "view" for each in program.steps) < _FEWEST
        ):
            self.is_too_short = True
            raise NotRepeatable("it has too few ops to repay its guards")
        return super().bind(program)


class Parts:
    """Those of one compiled function. They keep no owner alive."""

    def __init__(self) -> None:
        self._parts: dict[int, Part | None] = {}  # by their owners' ids
        self._met: dict[int, ref[Any]] = {}
        self._calls = self._replays = self.resting = 0

    def __iter__(self) -> Iterator[Part]:
        return filter(None, [*self._parts.values()])

    def if_useful(self) -> Parts | None:
        """For one call of the whole function."""
        if self.resting > 0:
            self.resting -= 1
            return None
        self._calls += 1
        if self._calls >= _PATIENCE:
            replays = sum(each.replays for each in self)
            self.resting = 0 if replays - self._replays >= _PATIENCE // 8 else _REST
            self._calls, self._replays = 0, replays
        return self

    def call(self, owner: Any, method: Any, args: Args, kwargs: Kwargs) -> Any:
        try:
            part = self._parts[id(owner)]
        except KeyError:
            part = self._meet(owner, method)
        if part is None or type(method) is not MethodType or method.__func__ is not part.function:
            return method(*args, **kwargs)
        if part.resting > 0:
            part.resting -= 1
            return method(*args, **kwargs)
        args = (method.__self__, *args)
        if (result := part._first(args, kwargs)) is not MISS:
            return result
        if part.is_too_short:
            self._parts[id(owner)] = None
            return part.run_eagerly(args, kwargs)
        return part._otherwise(args, kwargs)

    def _meet(self, owner: Any, method: Any) -> Part | None:
        """An owner must come twice, as some modules are made for one call."""
        key, parts, met = id(owner), self._parts, self._met
        if key not in met:
            met[key] = ref(owner, lambda _: (met.pop(key, None), parts.pop(key, None)))
            return None
        parts[key] = Part(method.__func__) if _may_gain(owner, method) else None
        return parts[key]


def _may_gain(owner: Any, method: Any) -> bool:
    """A layer of `nn` that holds no others is one op."""
    if type(method) is not MethodType or type(method.__func__) is not FunctionType:
        return False
    is_leaf = vars(owner).get("_modules") == {}
    return not (is_leaf and trust.is_own_file(method.__code__.co_filename))


class Compiled(Captured):
    """What `compile` makes of a function."""

    missed = MISS

    def reset(self) -> None:
        super().reset()
        self.parts = Parts()

    @contextmanager
    def running(self) -> Iterator[None]:
        with calls.within(True, None):
            yield

    def run_eagerly(self, args: Args, kwargs: Kwargs) -> Any:
        parts = self.parts.if_useful() if self._wait else None
        return calls.run_with(True, parts, self.function, args, kwargs)
