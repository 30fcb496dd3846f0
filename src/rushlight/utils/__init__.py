"""Utilities. Each module loads when it is first named."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from typing import Any as _Any


def __getattr__(name: str) -> _Any:
    if name.isidentifier() and not name.startswith("__") and _find_spec(f"{__name__}.{name}"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
