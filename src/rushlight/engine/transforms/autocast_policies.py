"""Which ops autocast casts, and to what. Each policy becomes a rule of the op's record."""

from collections.abc import Callable
from typing import Any

LOWER, FLOAT32, WIDEST = "lower", "float32", "widest"

_PRODUCTS = (
    "__matmul__ __rmatmul__ addbmm addmm baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc "
    "conv_transpose1d conv_transpose2d conv_transpose3d einsum inner linalg.matmul linalg.multi_dot "
    "linalg.vecdot linear matmul mm prelu rnn_relu_cell rnn_tanh_cell "
    "scaled_dot_product_attention tensordot"
)
_LOSSES = (
    "binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy ctc_loss "
    "hinge_embedding_loss huber_loss kl_div l1_loss linear_cross_entropy margin_ranking_loss "
    "mse_loss multi_margin_loss multilabel_margin_loss nll_loss poisson_nll_loss smooth_l1_loss "
    "soft_margin_loss triplet_margin_loss"
)
_FOURIER = "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn"
_LAPACK = (
    "cholesky cholesky_ex cond eig eigh eigvals eigvalsh householder_product inv inv_ex lstsq "
    "matrix_rank qr solve svd svdvals tensorinv tensorsolve"
)

POLICIES: dict[str, dict[str, str]] = {
    "cpu": {
        LOWER: _PRODUCTS,
        FLOAT32: " ".join(
            [
                _LOSSES,
                "adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy cdist "
                "cholesky cholesky_inverse cholesky_solve fractional_max_pool2d "
                "fractional_max_pool3d geqrf grid_sample inverse lu_solve max_pool3d max_unpool2d "
                "max_unpool3d nanquantile orgqr ormqr pad pinverse polar prod qr quantile stft svd "
                "fake_quantize_per_tensor_affine "
                "grid_sampler grid_sampler_2d grid_sampler_3d trace triangular_solve view_as_complex",
                *(f"fft.{name}" for name in _FOURIER.split()),
                *(f"linalg.{name}" for name in _LAPACK.split()),
            ]
        ),
        WIDEST: "index_copy",  # `cat` and `stack` promote anyway
    },
    "cuda": {
        LOWER: f"{_PRODUCTS} addmv addr gru_cell lstm_cell mv",
        FLOAT32: (
            f"{_LOSSES} __rpow__ __rtruediv__ acos asin cdist cosh cosine_similarity cumprod "
            "cumsum dist erfinv exp expm1 group_norm interpolate layer_norm linalg.matrix_norm "
            "linalg.norm linalg.vector_norm log log10 log1p log2 log_softmax logsumexp norm normalize "
            "pdist pow prod reciprocal renorm rsqrt sinh softmax softmin softplus sum tan"
        ),
        WIDEST: "addcdiv addcmul atan2 bilinear cross dot grid_sample index_put scatter_add vdot",
    },
}


def _contracts(equation: Any = None, *operands: Any, **others: Any) -> bool:
    """Whether an einsum sums over an index that two operands share."""
    if not isinstance(equation, str):
        return len(operands) > 2
    terms, _, kept = equation.partition("->")
    letters = [each for term in terms.split(",") for each in set(term) if each.isalpha()]
    return any(letters.count(each) > 1 and each not in kept for each in letters)


def _repeats_edges(input: Any, pad: Any, mode: str = "constant", value: Any = None) -> bool:
    return mode in ("reflect", "replicate")


# These are cast only for some arguments.
CONDITIONS: dict[str, Callable[..., bool]] = {"einsum": _contracts, "pad": _repeats_edges}
