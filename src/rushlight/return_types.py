"""The classes of named results, such as `return_types.max`."""

from importlib import import_module

from rushlight.core.results import BY_NAME, NamedResult
from rushlight.exports import look_up


def __getattr__(name: str) -> type[NamedResult]:
    if name.startswith("linalg_"):
        import_module("rushlight.linalg")
    if name not in BY_NAME:
        return look_up(__name__, name)
    return BY_NAME[name]


def __dir__() -> list[str]:
    return sorted(BY_NAME)
