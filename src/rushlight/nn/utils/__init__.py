"""Tools that work on a model's parameters."""

from typing import TYPE_CHECKING

from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.nn.utils.clip_grad import *  # noqa: F403
    from rushlight.nn.utils.convert_parameters import *  # noqa: F403
    from rushlight.nn.utils.fusion import *  # noqa: F403
    from rushlight.nn.utils.init import *  # noqa: F403
    from rushlight.nn.utils.memory_format import *  # noqa: F403
    from rushlight.nn.utils.spectral_norm import *  # noqa: F403
    from rushlight.nn.utils.weight_norm import *  # noqa: F403

export_lazily(
    globals(),
    {
        "clip_grad": (
            "clip_grad_norm clip_grad_norm_ clip_grad_value_ clip_grads_with_norm_ get_total_norm"
        ),
        "convert_parameters": "parameters_to_vector vector_to_parameters",
        "fusion": (
            "fuse_conv_bn_eval fuse_conv_bn_weights fuse_linear_bn_eval fuse_linear_bn_weights"
        ),
        "init": "skip_init",
        "memory_format": "convert_conv2d_weight_memory_format convert_conv3d_weight_memory_format",
        "spectral_norm": "remove_spectral_norm spectral_norm",
        "weight_norm": "remove_weight_norm weight_norm",
    },
)
