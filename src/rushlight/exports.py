"""Packages whose files load when one of their names is first used."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def export_lazily(namespace: dict[str, Any], names_by_module: dict[str, str]) -> None:
    """Give a package's `globals()` the listed names of its modules, and the modules themselves."""
    package = namespace["__name__"]
    homes = {name: home for home, names in names_by_module.items() for name in names.split()}

    def __getattr__(name: str) -> Any:
        if name in homes:
            namespace[name] = getattr(import_module(f"{package}.{homes[name]}"), name)
            return namespace[name]
        if name.isidentifier() and not name.startswith("__") and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    namespace["__getattr__"] = __getattr__
    namespace["__dir__"] = lambda: sorted({*namespace, *homes})
    namespace["__all__"] = sorted(homes)
