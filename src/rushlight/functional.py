"""Names that programs import from `torch.functional`, which mostly live at the top level too."""

from typing import Any

import rushlight
from rushlight.exports import look_up


def __getattr__(name: str) -> Any:
    if name == "F":
        return rushlight.nn.functional
    if not name.startswith("__") and hasattr(rushlight, name):
        return getattr(rushlight, name)
    return look_up(__name__, name)
