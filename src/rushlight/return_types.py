"""The classes of named results, such as `return_types.max`."""

from importlib import import_module

from rushlight.core.results import BY_NAME, NamedResult


def __getattr__(name: str) -> type[NamedResult]:
    if name.startswith("linalg_"):
        import_module("rushlight.linalg")
    if name not in BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return BY_NAME[name]


def __dir__() -> list[str]:
    return sorted(BY_NAME)
