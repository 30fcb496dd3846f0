"""Layers, losses and the Module that holds them together."""

from typing import TYPE_CHECKING

from rushlight.exports import export_lazily
from rushlight.nn import modules

if TYPE_CHECKING:
    from rushlight.nn import functional as functional
    from rushlight.nn import init as init
    from rushlight.nn import utils as utils
    from rushlight.nn.modules import *  # noqa: F403
    from rushlight.nn.parallel import DataParallel as DataParallel
    from rushlight.nn.parameter import *  # noqa: F403

export_lazily(
    globals(),
    {
        "modules": " ".join(modules.__all__),  # type: ignore[attr-defined]
        "parameter": "Buffer Parameter UninitializedBuffer UninitializedParameter",
        "parallel": "DataParallel",
    },
    "attention functional init parallel parameter utils",
)
