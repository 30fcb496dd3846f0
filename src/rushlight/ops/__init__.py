"""`ops.<namespace>.<name>`: the operators that `library` defines, and ours under PyTorch's names."""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight.ops._operators import Namespace


def load_library(path: str) -> NoReturn:
    raise NotImplementedError(f"ops.load_library: {path} would link to PyTorch's C++ library")


def __getattr__(name: str) -> Any:
    if name.startswith("__") or name == "generators":  # the latter is a file
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, Namespace(name))
