"""`ops.<namespace>.<name>`: the operators that `library` defines, and ours under PyTorch's names."""

from __future__ import annotations

import os
import re
from typing import Any

from rushlight.ops._operators import Namespace

# The native libraries whose operators rushlight has itself, by the ends of their paths.
_SUPPLIED = r"(^|/)(torchvision/(_C|image)|torchaudio/lib/(_|lib)torchaudio)\.[^/]+$"


def load_library(path: str | os.PathLike[str]) -> None:
    """Accepts torchvision's and torchaudio's libraries without opening them, and refuses others."""
    if not re.search(_SUPPLIED, os.fspath(path).replace(os.sep, "/")):
        raise OSError(f"rushlight can't load {path}, which would link to PyTorch's C++ library")


def __getattr__(name: str) -> Any:
    if name.startswith("__") or name == "generators":  # the latter is a file
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, Namespace(name))
