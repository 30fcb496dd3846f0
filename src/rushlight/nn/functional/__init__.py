"""The functions behind the layers, a file a family. Those in the table load when first named."""

from typing import TYPE_CHECKING

from rushlight.engine.ops.layers.embedding import embedding as embedding
from rushlight.engine.ops.layers.embedding import one_hot as one_hot
from rushlight.engine.ops.linalg.matmul import linear as linear
from rushlight.engine.ops.losses.regression import *  # noqa: F403
from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.engine.ops.layers.activations import *  # noqa: F403
    from rushlight.engine.ops.layers.embedding_bag import *  # noqa: F403
    from rushlight.engine.ops.layers.grid_sample import *  # noqa: F403
    from rushlight.engine.ops.layers.interpolate import *  # noqa: F403
    from rushlight.engine.ops.layers.normalization import *  # noqa: F403
    from rushlight.engine.ops.layers.similarities import *  # noqa: F403
    from rushlight.engine.ops.linalg._grouped_mm import *  # noqa: F403
    from rushlight.engine.ops.losses.cross_entropy import *  # noqa: F403
    from rushlight.engine.ops.losses.ctc import *  # noqa: F403
    from rushlight.engine.ops.losses.likelihoods import *  # noqa: F403
    from rushlight.engine.ops.losses.linear_cross_entropy import *  # noqa: F403
    from rushlight.engine.ops.losses.margins import *  # noqa: F403
    from rushlight.nn.functional.attention import *  # noqa: F403
    from rushlight.nn.functional.convolutions import *  # noqa: F403
    from rushlight.nn.functional.dropouts import *  # noqa: F403
    from rushlight.nn.functional.padding import *  # noqa: F403
    from rushlight.nn.functional.pooling import *  # noqa: F403

export_lazily(
    globals(),
    {
        "engine.ops.layers.activations": (
            "celu celu_ elu elu_ gelu glu gumbel_softmax hardshrink hardsigmoid hardswish "
            "hardtanh hardtanh_ leaky_relu leaky_relu_ log_softmax logsigmoid mish prelu relu "
            "relu6 relu_ rrelu rrelu_ selu selu_ sigmoid silu softmax softmin softplus softshrink "
            "softsign tanh tanhshrink threshold threshold_"
        ),
        "engine.ops.losses.ctc": "ctc_loss",
        "attention": "multi_head_attention_forward scaled_dot_product_attention",
        "engine.ops.layers.embedding_bag": "embedding_bag",
        "engine.ops.losses.cross_entropy": "cross_entropy nll_loss",
        "engine.ops.losses.linear_cross_entropy": "linear_cross_entropy",
        "engine.ops.linalg._grouped_mm": "grouped_mm",
        "convolutions": (
            "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d fold unfold "
            "conv_tbc"
        ),
        "dropouts": "alpha_dropout dropout dropout1d dropout2d dropout3d feature_alpha_dropout",
        "engine.ops.losses.likelihoods": (
            "binary_cross_entropy binary_cross_entropy_with_logits gaussian_nll_loss kl_div "
            "multilabel_soft_margin_loss poisson_nll_loss soft_margin_loss"
        ),
        "engine.ops.losses.margins": (
            "cosine_embedding_loss hinge_embedding_loss margin_ranking_loss multi_margin_loss "
            "multilabel_margin_loss triplet_margin_loss triplet_margin_with_distance_loss"
        ),
        "engine.ops.layers.normalization": (
            "batch_norm group_norm instance_norm layer_norm local_response_norm normalize rms_norm"
        ),
        "engine.ops.layers.grid_sample": "affine_grid grid_sample",
        "padding": "pad",
        "pooling": (
            "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
            "adaptive_max_pool1d_with_indices adaptive_max_pool2d "
            "adaptive_max_pool2d_with_indices adaptive_max_pool3d "
            "adaptive_max_pool3d_with_indices avg_pool1d avg_pool2d avg_pool3d lp_pool1d "
            "lp_pool2d lp_pool3d max_pool1d max_pool1d_with_indices max_pool2d "
            "max_pool2d_with_indices max_pool3d max_pool3d_with_indices max_unpool1d max_unpool2d "
            "max_unpool3d fractional_max_pool2d fractional_max_pool2d_with_indices "
            "fractional_max_pool3d fractional_max_pool3d_with_indices"
        ),
        "engine.ops.layers.interpolate": (
            "channel_shuffle interpolate native_channel_shuffle pixel_shuffle pixel_unshuffle "
            "upsample upsample_bilinear upsample_nearest"
        ),
        "engine.ops.layers.similarities": "bilinear cosine_similarity pairwise_distance pdist",
    },
)

# `import *` takes the names that are already loaded too.
globals()["__all__"] += [
    name
    for name, value in list(globals().items())
    if name.islower() and name != "export_lazily" and name[0] != "_" and callable(value)
]
