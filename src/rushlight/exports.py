"""Names that load when first used: those of a package's files, and those in `compat/probed.py`."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from rushlight.engine.dispatch.registry import FUNCTIONS

_HOMES: dict[str, dict[str, str]] = {}  # for each package, the file of each name that loads late
_SPEAKING_FOR_FILES = {"rushlight.nn.modules"}  # its table is each file's `__all__` too
_namespace = vars(ModuleType)["__dict__"].__get__


def _name(module: ModuleType) -> str:
    """Not `__name__`, which the alias changes."""
    return _namespace(module)["__spec__"].name


class _LazyPackage(ModuleType):
    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """Libraries walk `vars(package)`, so that loads everything."""
        for name in _HOMES[_name(self)]:
            getattr(self, name)
        return _namespace(self)

    def __dir__(self) -> list[str]:
        return sorted({*_namespace(self), *_HOMES[_name(self)]})

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing a file ends here. That must not replace a function that is named like it."""
        homes, is_file = _HOMES[_name(self)], isinstance(value, ModuleType)
        if is_file and _name(self) in _SPEAKING_FOR_FILES and name in homes.values():
            vars(value).setdefault("__all__", [each for each in homes if homes[each] == name])
        if not (is_file and homes.get(name) == name):
            super().__setattr__(name, value)


def load_lazily(package: str, names_by_file: dict[str, str], submodules: str = "") -> list[str]:
    """Give a package the listed names of its files, and its submodules. Returns those names.

    A file is named from the package, or from the top if it is the engine's.
    """
    homes = {name: home for home, names in names_by_file.items() for name in names.split()}
    _HOMES[package] = dict.fromkeys(submodules.split(), "") | homes
    extend(package)
    sys.modules[package].__class__ = _LazyPackage
    return sorted(homes)


def export_lazily(namespace: dict[str, Any], names_by_file: dict[str, str], more: str = "") -> None:
    """`load_lazily` for a package's `globals()`, with the names as its `__all__`."""
    namespace["__all__"] = load_lazily(namespace["__name__"], names_by_file, more)


def _entry(module: str) -> dict[str, Any] | None:
    return import_module("rushlight.compat.probed").entry(module)


def look_up(module: str, name: str) -> Any:
    """A module's `__getattr__`: a name of one of its files, a submodule, or one from the table."""
    own = _namespace(sys.modules[module])
    if home := _HOMES.get(module, {}).get(name):
        file = f"rushlight.{home}" if home.startswith("engine.") else f"{module}.{home}"
        found = import_module(file)
        is_op = module == "rushlight" and (name in FUNCTIONS or name in FUNCTIONS.waiting)
        return own.setdefault(name, FUNCTIONS[name] if is_op else getattr(found, name))
    if name.isidentifier() and not name.startswith("__"):
        if "__path__" in own and find_spec(f"{module}.{name}"):
            return import_module(f"{module}.{name}")
        if name in (names := _entry(module) or {}):
            return own.setdefault(name, names[name])
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def extend(module: str) -> None:
    """Let a module answer for its submodules and its names in the table."""
    _namespace(sys.modules[module])["__getattr__"] = lambda name: look_up(module, name)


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


def serve_probed_names() -> None:
    """Make the table's modules importable."""
    sys.meta_path.append(ProbedFinder())
