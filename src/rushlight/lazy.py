"""NumPy and SciPy, imported on first use: loading either takes longer than all of rushlight."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["np", "scipy_module"]


class _LazyModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that walk a module's globals must not trigger the import
            raise AttributeError(name)
        value = getattr(import_module(self.__name__), name)
        setattr(self, name, value)
        return value


def scipy_module(name: str, user: str) -> ModuleType:
    """One of SciPy's modules. SciPy is an extra, so an error names the feature that wants it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"{user} needs SciPy: pip install 'rushlight[scipy]'") from error


if TYPE_CHECKING:
    import numpy as np
else:
    np = _LazyModule("numpy")
