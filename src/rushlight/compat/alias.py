"""Makes `torch` a second name for rushlight and each of its modules.

Child processes run this file by its path as they start, so it imports nothing slow, and rushlight
only once `torch` is asked for.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_PACKAGES = {"torch": "rushlight", "functorch": "rushlight.compat.functorch"}


def _real_name(name: str) -> str:
    package, dot, rest = name.partition(".")
    return _PACKAGES[package] + dot + rest


def _forward(stand_in: ModuleType, real: ModuleType) -> ModuleType:
    """A thread that imports at the same time is given the stand-in, so that must work too."""
    vars(stand_in)["__getattr__"] = lambda name: getattr(real, name)
    return real


class TorchFinder:
    """Finds and loads `torch` and its submodules, and answers for its distribution."""

    aliases_torch = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        from importlib.util import find_spec

        real = find_spec(_real_name(name))
        if real is None:
            if name == "torch":
                problem = f"`torch` means rushlight here, which {sys.executable} does not have"
                raise ModuleNotFoundError(problem, name=name)
            return None  # later finders search the parent's path, which is rushlight's
        spec = ModuleSpec(name, self, origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Ask for a blank stand-in; the real module would have its `__spec__` overwritten."""

    def exec_module(self, stand_in: ModuleType) -> None:
        name = stand_in.__name__
        real = _real_name(name)
        sys.modules[name] = _forward(stand_in, import_module(real))
        if name == "torch":  # libraries check its name; `__package__` keeps the real one
            sys.modules[name].__name__ = name
        # Importing a loaded submodule again would put it over a function of the same name.
        for loaded, module in sys.modules.copy().items():
            if loaded.startswith(f"{real}."):
                sys.modules.setdefault(name + loaded.removeprefix(real), module)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        name = (getattr(context, "name", None) or "torch").lower()
        if name == "torch" and getattr(context, "path", sys.path) == sys.path:
            from rushlight.compat.distribution import TorchDistribution

            yield TorchDistribution()


def install_finder() -> None:
    """Install the alias in this process alone."""
    if getattr(sys.modules.get("torch"), "__package__", "rushlight") != "rushlight":
        raise RuntimeError(
            "PyTorch is already imported; call install_as_torch() before anything imports torch"
        )
    if not any(hasattr(finder, "aliases_torch") for finder in sys.meta_path):
        sys.meta_path.insert(0, TorchFinder())


def take_over(package: str) -> None:
    """Called by the package that `rushlight install` makes, to replace itself with the alias."""
    stand_in = sys.modules.pop(package)
    install_finder()
    _forward(stand_in, import_module(package))


def install_as_torch() -> None:
    """From now on `import torch` gives rushlight, in this process and in those that it starts."""
    install_finder()
    search = os.environ.get("PYTHONPATH", "")
    if search.split(os.pathsep)[0] != STARTUP:
        os.environ["PYTHONPATH"] = STARTUP + os.pathsep + search if search else STARTUP
