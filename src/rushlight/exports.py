"""Names that load when first used: those of a package's files, and those in `compat/probed.py`."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class _Shadowing(ModuleType):
    """A package with a function named like its file, which importing the file must not replace."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, ModuleType) and name in self.__all__):
            super().__setattr__(name, value)


def export_lazily(namespace: dict[str, Any], names_by_module: dict[str, str]) -> None:
    """Give a package's `globals()` the listed names of its modules, and the modules themselves."""
    package = namespace["__name__"]
    homes = {name: home for home, names in names_by_module.items() for name in names.split()}

    def __getattr__(name: str) -> Any:
        if name in homes:
            namespace[name] = getattr(import_module(f"{package}.{homes[name]}"), name)
            return namespace[name]
        return look_up(package, name)

    namespace["__getattr__"] = __getattr__
    namespace["__dir__"] = lambda: sorted({*namespace, *homes})
    namespace["__all__"] = sorted(homes)
    if any(name == home for name, home in homes.items()):
        sys.modules[package].__class__ = _Shadowing


def _entry(module: str) -> dict[str, Any] | None:
    return import_module("rushlight.compat.probed").entry(module)


def look_up(module: str, name: str) -> Any:
    """A module's `__getattr__`: a submodule, or else a name from the table."""
    if name.isidentifier() and not name.startswith("__"):
        if hasattr(sys.modules[module], "__path__") and find_spec(f"{module}.{name}"):
            return import_module(f"{module}.{name}")
        if name in (names := _entry(module) or {}):
            return vars(sys.modules[module]).setdefault(name, names[name])
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def extend(module: str) -> None:
    """Let a module answer for its submodules and its names in the table."""
    vars(sys.modules[module])["__getattr__"] = lambda name: look_up(module, name)


class ProbedFinder:
    """Comes last among the finders, so a real file always wins over the table."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("rushlight.") or _entry(name) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary module will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_entry(module.__name__) or {})
        extend(module.__name__)


def serve_probed_names(*real_modules: ModuleType) -> None:
    """Make the table's modules importable, and extend the given ones."""
    sys.meta_path.append(ProbedFinder())
    for module in real_modules:
        extend(module.__name__)
