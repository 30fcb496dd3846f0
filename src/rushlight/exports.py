"""Names that load when first used: those of a package's files, and those in `compat/probed.py`.

Any other name that a public module is asked for gives "rushlight does not have torch.X".
"""

from __future__ import annotations

import sys
from _thread import get_ident
from importlib import _bootstrap, import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from rushlight.engine.dispatch.registry import FUNCTIONS

_HOMES: dict[str, dict[str, str]] = {}  # for each package, the file of each name that loads late
_SPEAKING_FOR_FILES = {"rushlight.nn.modules"}  # its table is each file's `__all__` too
_INTERNAL = ("cli", "compat", "core", "engine", "exports", "lazy")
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

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle sends the modules that a function uses, but knows only plain ones."""
        return import_module, (self.__name__,)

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
    if home is not None or (name.isidentifier() and not name.startswith("__")):
        inner = f"{module}.{name}"
        if find_spec(inner) if "__path__" in own else _entry(inner):
            return import_module(inner)
        if name in (names := _entry(module) or {}):
            return own.setdefault(name, names[name])
    if name == "__path__":
        return []  # `from module import absent` then asks the finders, which can explain
    raise AttributeError(absence_of(f"{module}.{name}"))


def absence_of(path: str) -> str:
    """What to say of a name that is not here."""
    return f"rushlight does not have torch.{path.partition('.')[2]}"


def extend(module: str) -> None:
    """Let a module answer for its submodules and its names in the table."""
    _namespace(sys.modules[module]).setdefault("__getattr__", lambda name: look_up(module, name))


def _is_public(module: str) -> bool:
    return module.startswith("rushlight.") and module.split(".")[1] not in _INTERNAL


class _ExtendingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        extend(self.name)


class FileFinder:
    """Comes first among the finders, to `extend` each public file once it has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _is_public(name) else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _ExtendingLoader(name, spec.loader.path)
        return spec


def _is_being_imported(name: str) -> bool:
    """An import holds the module's lock. `importlib.util.find_spec`, which wants None, does not."""
    lock = getattr(_bootstrap, "_module_locks", {}).get(name)
    return lock is not None and getattr(lock(), "owner", None) == get_ident()


def _not_found(name: str) -> ModuleNotFoundError:
    # `from parent import leaf` swaps an error named "parent.leaf" for Python's own, so the error
    # takes whichever spelling the parent does not go by.
    parent, _, leaf = name.rpartition(".")
    if leaf in dir(sys.modules.get(parent)):  # `pydoc.locate` tries to import an attribute first
        return ModuleNotFoundError(f"No module named {name!r}", name=name)
    spellings = [f"{top}.{name.partition('.')[2]}" for top in ("torch", "rushlight")]
    swallowed = f"{getattr(sys.modules.get(parent), '__name__', parent)}.{leaf}"
    return ModuleNotFoundError(absence_of(name), name=spellings[spellings[0] == swallowed])


class ProbedFinder:
    """Comes last among the finders, so a real file always wins over the table."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("rushlight.") and _entry(name) is not None:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        is_aliased = (
            name.startswith("torch.") and sys.modules.get("torch") is sys.modules["rushlight"]
        )
        if (is_aliased or _is_public(name)) and _is_being_imported(name):
            raise _not_found(name)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary module will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_entry(module.__name__) or {})
        extend(module.__name__)


def serve_probed_names() -> None:
    """Make the table's modules importable, and give every public module its row."""
    for module in filter(_is_public, sys.modules.copy()):
        extend(module)
    sys.meta_path.insert(0, FileFinder())
    sys.meta_path.append(ProbedFinder())
