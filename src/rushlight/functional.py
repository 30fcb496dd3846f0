"""Names that programs import from `torch.functional`, which mostly live at the top level too."""

from typing import Any

import rushlight
from rushlight.exports import look_up


def __getattr__(name: str) -> Any:
    if name == "F":
        return rushlight.nn.functional
    return look_up(__name__, name) if name.startswith("__") else getattr(rushlight, name)
