"""Functions of pairs of vectors."""

from __future__ import annotations

import math

from rushlight.core import dtypes, shapes
from rushlight.core.promotion import common_dtype
from rushlight.core.tensor import Tensor, alias
from rushlight.kernels.maths import where
from rushlight.nn._fusing import labelled
from rushlight.nn._losses import require_tensors
from rushlight.ops.elementwise import PASS, TO_FLOAT, Elementwise
from rushlight.ops.matmul import linear
from rushlight.ops.norms import vector_norm
from rushlight.ops.registry import FUNCTIONS, public

_nudged = Elementwise(
    lambda x, other, eps: x - other + eps,
    name="pairwise_distance",
    promote=TO_FLOAT,
    gradient=[PASS, lambda grad: -grad, None],
)
# The floor is unseen by autograd.
_floored = Elementwise(
    lambda x, floor: where(x < floor, floor, x), name="cosine_similarity", gradient=[PASS, None]
)


@public
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`, each taken as at least `eps` long."""
    dtype = common_dtype([x1._spec, x2._spec])
    if not dtype.is_floating_point or eps < 0:
        listed = f"{x1._spec}, {x2._spec} and {eps}"
        raise RuntimeError(f"cosine_similarity: expected floats and eps >= 0, but got {listed}")
    shape = shapes.broadcast("cosine_similarity", x1._spec.shape, x2._spec.shape)

    def unit(x: Tensor) -> Tensor:
        if x._spec.shape != shape:  # repeated along `dim` alone, so that each is measured once
            sizes = [1] * (len(shape) - x.ndim) + list(x.shape)
            sizes[dim] = shape[shapes.wrap_dim("cosine_similarity", dim, len(shape))]
            x = x.expand(sizes)
        x = x.to(dtype)
        return x / _floored(vector_norm(x, 2, dim, True), eps)

    return (unit(x1) * unit(x2)).sum(dim)


@public
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    require_tensors("pairwise_distance", x1, x2)
    return labelled(vector_norm(_nudged(x1, x2, float(eps)), p, -1, keepdim), "NormBackward1")


@public
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance between each row and each later row."""
    spec = input._spec
    if spec.ndim != 2 or not spec.dtype.is_floating_point or p < 0:
        raise RuntimeError(f"pdist: expected a matrix of floats and p >= 0, not {spec} and {p}")
    count = spec.shape[0]
    square = FUNCTIONS["cdist"](input, input, p, "donot_use_mm_for_euclid_dist")
    above = alias(input).new_ones((count, count), dtype=dtypes.bool_).triu_(1)
    return labelled(square.masked_select(above), "PdistBackward0")


@public
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output k, over the last dimensions."""
    a, b, w = input1._spec, input2._spec, weight._spec
    fits = (
        w.ndim == 3 and a.shape[:-1] == b.shape[:-1] and a.shape[-1:] + b.shape[-1:] == w.shape[1:]
    )
    if not fits or (bias is not None and bias.shape != w.shape[:1]):
        listed = f"{a} and {b} don't go with a weight of {w}"
        raise RuntimeError(f"bilinear: {listed}" + ("" if bias is None else f" and {bias._spec}"))
    count, (outputs, left, right) = math.prod(a.shape[:-1]), w.shape
    halves = linear(input2.reshape(count, right), weight.reshape(outputs * left, right), None)
    result = (halves.view(count, outputs, left) * input1.reshape(count, 1, left)).sum(2)
    result = result.view(*a.shape[:-1], outputs)
    return result if bias is None else result + bias
