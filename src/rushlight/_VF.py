"""PyTorch's native functions, which libraries call here to pass by its Python wrappers."""

from typing import Any

import rushlight

_OTHER_ARGUMENTS = ("cdist", "stft", "tensordot")  # than at the top level


def __getattr__(name: str) -> Any:
    if name.startswith("__") or name in _OTHER_ARGUMENTS:
        raise AttributeError(f"rushlight does not have torch._VF.{name}")
    return getattr(rushlight, name)
