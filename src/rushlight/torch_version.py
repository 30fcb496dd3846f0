"""`__version__`: the release of PyTorch whose behaviour rushlight follows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

_STAGES = {"dev": 0, "a": 1, "b": 2, "rc": 3, "": 4, "post": 5}


def _key(version: object) -> tuple[Any, ...] | None:
    """What orders a version, given as text, a tuple or a `packaging` Version; None if it is none."""
    if isinstance(version, (tuple, list)):
        version = ".".join(map(str, version))
    elif not isinstance(version, str) and not hasattr(version, "release"):
        return None
    public, _, local = str(version).strip().lower().removeprefix("v").partition("+")
    suffix = public.lstrip("0123456789.")
    numbers = public.removesuffix(suffix).removesuffix(".").split(".")
    suffix = suffix.partition(".")[0]
    stage = suffix.rstrip("0123456789")
    if stage not in _STAGES or not all(numbers):
        return None
    release = [*map(int, numbers)]
    while release and not release[-1]:
        release.pop()
    return release, _STAGES[stage], int(suffix.removeprefix(stage) or 0), local


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: str, other: object) -> Any:
        keys = _key(self), _key(other)
        if None not in keys:
            return compare(*keys)
        return compare(str(self), str(other)) if isinstance(other, str) else NotImplemented

    return method


class TorchVersion(str):
    """A string that compares as a version, so that "2.13.0" is later than "2.8"."""

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


__version__ = TorchVersion("2.13.0+rushlight")
