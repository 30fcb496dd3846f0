"""PyTorch's tensor system in Python: `import rushlight as torch`."""

from math import e, inf, nan, pi

from rushlight import autograd
from rushlight import exports as _exports
from rushlight.compat import absent_methods as _absent_methods
from rushlight.compat.alias import install_as_torch
from rushlight.core import dtypes as _dtypes
from rushlight.core.devices import (
    channels_last,
    channels_last_3d,
    contiguous_format,
    device,
    layout,
    memory_format,
    preserve_format,
    sparse_bsc,
    sparse_bsr,
    sparse_coo,
    sparse_csc,
    sparse_csr,
    strided,
)
from rushlight.core.dtypes import dtype, get_default_dtype, set_default_dtype
from rushlight.core.limits import finfo, iinfo
from rushlight.core.promotion import can_cast, promote_types
from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS as _FUNCTIONS
from rushlight.engine.graph.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from rushlight.engine.ops import publish as _publish
from rushlight.engine.ops.random.generators import Generator, default_generator
from rushlight.random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from rushlight.settings import (
    get_default_device,
    get_num_threads,
    set_default_device,
    set_num_threads,
)
from rushlight.storage import *  # noqa: F403
from rushlight.tensor_types import *  # noqa: F403
from rushlight.torch_version import __version__

newaxis = None
_FOREACH = (
    "abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 "
    "floor frac lerp lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt "
    "sigmoid sign sin sinh sqrt sub tan tanh trunc"
)
_exports.load_lazily(
    __name__,
    {
        "amp": "GradScaler autocast",
        "amp.autocast_mode": (
            "clear_autocast_cache get_autocast_cpu_dtype get_autocast_dtype get_autocast_gpu_dtype "
            "is_autocast_cache_enabled is_autocast_cpu_enabled is_autocast_enabled "
            "set_autocast_dtype set_autocast_enabled"
        ),
        "autograd.anomaly_mode": (
            "is_anomaly_check_nan_enabled is_anomaly_enabled set_anomaly_enabled"
        ),
        "_private_functions": (
            "_assert_async _has_compatible_shallow_copy_type _int_mm _shape_as_tensor "
            "_softmax_backward_data"
        ),
        "_quantized_tensor": (
            "QInt8Storage per_channel_affine per_channel_symmetric per_tensor_affine "
            "per_tensor_symmetric qscheme dequantize"
        ),
        "cuda": "OutOfMemoryError",
        "engine.ops.publish": " ".join(_FUNCTIONS.waiting),
        "engine.ops.creation._from_file": "from_file",
        "engine.ops.layers.convolution": (
            "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution "
            "conv_tbc"
        ),
        "engine.ops.layers.dropout": (
            "alpha_dropout alpha_dropout_ dropout dropout_ feature_alpha_dropout "
            "feature_alpha_dropout_ feature_dropout feature_dropout_"
        ),
        "engine.ops.layers.embedding": "embedding embedding_renorm_",
        "engine.ops.layers.fake_quantize": (
            "fake_quantize_per_channel_affine fake_quantize_per_tensor_affine"
        ),
        "engine.ops.layers.native": (
            "affine_grid_generator grid_sampler grid_sampler_2d grid_sampler_3d native_batch_norm "
            "native_dropout native_group_norm native_layer_norm"
        ),
        "engine.ops.layers.pixel_shuffle": (
            "channel_shuffle native_channel_shuffle pixel_shuffle pixel_unshuffle"
        ),
        "engine.ops.layers.pooling": (
            "adaptive_avg_pool1d adaptive_max_pool1d avg_pool1d max_pool1d max_pool1d_with_indices "
            "max_pool2d max_pool3d"
        ),
        "engine.ops.layers.recurrent": (
            "gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell"
        ),
        "engine.ops.layers.top_level": (
            "batch_norm binary_cross_entropy_with_logits celu cosine_embedding_loss group_norm "
            "hinge_embedding_loss instance_norm kl_div layer_norm margin_ranking_loss "
            "ctc_loss poisson_nll_loss rms_norm rrelu selu threshold triplet_margin_loss"
        ),
        "engine.ops.layers.weight_norm": "_weight_norm norm_except_dim",
        "engine.ops.reductions._segments": (
            "_convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo _segment_reduce "
            "segment_reduce"
        ),
        "engine.ops.shape._view_copies": (
            "alias_copy as_strided_copy detach_copy diagonal_copy expand_copy permute_copy "
            "select_copy slice_copy split_copy split_with_sizes_copy squeeze_copy t_copy "
            "transpose_copy unbind_copy unfold_copy unsqueeze_copy view_as_complex_copy "
            "view_as_real_copy view_copy"
        ),
        "engine.ops.tensor._control_flow": "cond while_loop",
        "compiler": "compile",
        "foreach": (
            "_foreach_clone _foreach_copy_ _foreach_max _foreach_mm _foreach_norm _foreach_powsum "
            "_foreach_zero_ " + " ".join(f"_foreach_{op} _foreach_{op}_" for op in _FOREACH.split())
        ),
        "func": "vmap",
        "futures": "Future",
        "nn.functional": (
            "bilinear celu_ cosine_similarity pairwise_distance pdist prelu rrelu_ selu_ threshold_"
        ),
        "preferences": (
            "_assert _check _check_tensor_all _check_tensor_all_with _check_with "
            "are_deterministic_algorithms_enabled get_device_module get_float32_matmul_precision "
            "get_num_interop_threads is_deterministic_algorithms_warn_only_enabled "
            "set_float32_matmul_precision set_flush_denormal set_num_interop_threads "
            "get_deterministic_debug_mode set_deterministic_debug_mode use_deterministic_algorithms"
        ),
        "random": "thread_safe_generator",
        "serialization": "describe load save",
    },
    "__config__ __future__ futures "
    "accelerator amp ao backends compiler cpu cuda distributed distributions fft func functional "
    "hub library linalg masked multiprocessing nn ops optim profiler quantization return_types "
    "serialization signal sparse special testing types utils version",
)
_exports.serve_probed_names()
_absent_methods.explain_absent_methods()

# Last, because some of these names hide builtins. `__init__.pyi` lists them for type checkers.
globals().update(_dtypes.BY_NAME | _dtypes.ALIASES | _FUNCTIONS)
