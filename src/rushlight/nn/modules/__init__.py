"""The modules, a file a family. To add a class, name it in the table."""

from typing import TYPE_CHECKING

from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.nn.modules.activation import *  # noqa: F403
    from rushlight.nn.modules.container import *  # noqa: F403
    from rushlight.nn.modules.conv import *  # noqa: F403
    from rushlight.nn.modules.flatten import *  # noqa: F403
    from rushlight.nn.modules.fold import *  # noqa: F403
    from rushlight.nn.modules.linear import *  # noqa: F403
    from rushlight.nn.modules.loss import *  # noqa: F403
    from rushlight.nn.modules.module import *  # noqa: F403

export_lazily(
    globals(),
    {
        "activation": "ReLU Sigmoid Tanh",
        "container": "ModuleDict ModuleList ParameterDict ParameterList Sequential",
        "conv": "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d",
        "flatten": "Flatten Unflatten",
        "fold": "Fold Unfold",
        "linear": "Identity Linear",
        "loss": "HuberLoss L1Loss MSELoss SmoothL1Loss",
        "module": "Module",
    },
)
