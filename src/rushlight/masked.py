"""Reductions and normalisations that leave out the elements where `mask` is false.

A mask broadcasts to its input, which must be strided. There is no MaskedTensor.
"""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.shapes import Dims, Shape, wrap_dims
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import public_in

__all__ = [
    "amax",
    "amin",
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "log_softmax",
    "logaddexp",
    "logsumexp",
    "mean",
    "median",
    "norm",
    "normalize",
    "prod",
    "softmax",
    "softmin",
    "std",
    "sum",
    "var",
]

Mask = Tensor | None
_published = public_in("masked", out=False)


def _dims(name: str, input: Tensor, dim: Dims) -> Shape:
    """No dimensions means all of them."""
    return tuple(sorted(wrap_dims(f"masked.{name}", dim, input.ndim) or range(input.ndim)))


def _kept(name: str, input: Tensor, mask: Mask) -> Tensor:
    """The mask as bools of the input's shape."""
    if mask is None:
        return input.new_ones((), dtype=dtypes.bool_).expand(input.shape)
    if mask.ndim > input.ndim:
        raise IndexError(f"masked.{name}: the mask {mask._spec} can't broadcast to {input._spec}")
    return mask.to_dense().bool().expand(input.shape)


def _filled(name: str, input: Tensor, mask: Mask, neutral: float) -> Tensor:
    """The input, with a value that changes no result in place of those left out."""
    if input.layout is not rushlight.strided:
        raise NotImplementedError(f"masked.{name} does not support the layout {input.layout}")
    if mask is None:
        return input
    if math.isinf(neutral) and not input.dtype.differentiable:
        if input.dtype is dtypes.bool_:
            raise NotImplementedError(f"masked.{name} does not support torch.bool")
        limits = rushlight.iinfo(input.dtype)
        neutral = limits.max if neutral > 0 else limits.min
    return input.where(_kept(name, input, mask), input.new_full((), neutral))


@_published
def sum(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Mask = None
) -> Tensor:
    """The sum of the kept elements."""
    return _filled("sum", input, mask, 0).sum(_dims("sum", input, dim), bool(keepdim), dtype=dtype)


@_published
def prod(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Mask = None
) -> Tensor:
    """The product of the kept elements."""
    result = _filled("prod", input, mask, 1)
    for each in reversed(_dims("prod", input, dim) or (0,)):
        result = result.prod(each, bool(keepdim), dtype=dtype)
    return result


@_published
def cumsum(input: Tensor, dim: int, *, dtype: Any = None, mask: Mask = None) -> Tensor:
    """The running sum of the kept elements, in the input's dtype unless told."""
    return _filled("cumsum", input, mask, 0).cumsum(dim, dtype=dtype or input.dtype)


@_published
def cumprod(input: Tensor, dim: int, *, dtype: Any = None, mask: Mask = None) -> Tensor:
    """The running product of the kept elements, in the input's dtype unless told."""
    return _filled("cumprod", input, mask, 1).cumprod(dim, dtype=dtype or input.dtype)


@_published
def amax(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Mask = None
) -> Tensor:
    """The largest kept element, or the dtype's lowest value if there is none."""
    filled = _filled("amax", input, mask, -math.inf)
    return filled.amax(_dims("amax", input, dim), bool(keepdim)).to(dtype or input.dtype)


@_published
def amin(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Mask = None
) -> Tensor:
    """The smallest kept element, or the dtype's highest value if there is none."""
    filled = _filled("amin", input, mask, math.inf)
    return filled.amin(_dims("amin", input, dim), bool(keepdim)).to(dtype or input.dtype)


@_published
def argmax(
    input: Tensor,
    dim: int | None = None,
    *,
    keepdim: bool = False,
    dtype: Any = None,
    mask: Mask = None,
) -> Tensor:
    """Where the largest kept element is. As in PyTorch, it has the input's dtype unless told."""
    filled = _filled("argmax", input, mask, -math.inf)
    return filled.argmax(dim, bool(keepdim)).to(dtype or input.dtype)


@_published
def argmin(
    input: Tensor,
    dim: int | None = None,
    *,
    keepdim: bool = False,
    dtype: Any = None,
    mask: Mask = None,
) -> Tensor:
    """Where the smallest kept element is. As in PyTorch, it has the input's dtype unless told."""
    filled = _filled("argmin", input, mask, math.inf)
    return filled.argmin(dim, bool(keepdim)).to(dtype or input.dtype)


@_published
def mean(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Mask = None
) -> Tensor:
    """The mean of the kept elements, or NaN if there are none."""
    dtype = dtype or input.dtype
    if not dtype.differentiable:
        raise ValueError(f"masked.mean: expected a floating-point or complex dtype, not {dtype}")
    dims = _dims("mean", input, dim)
    total = _filled("mean", input, mask, 0).sum(dims, bool(keepdim), dtype=dtype)
    return total / _kept("mean", input, mask).sum(dims, bool(keepdim))


@_published
def median(
    input: Tensor, dim: int = -1, *, keepdim: bool = False, dtype: Any = None, mask: Mask = None
) -> Tensor:
    """The lower median of the kept elements that are not NaN."""
    if input.is_floating_point():
        filled = _filled("median", input.to(dtype or input.dtype), mask, math.nan)
        return filled.nanmedian(dim, keepdim).values
    ordered = _filled("median", input.long(), mask, math.inf).sort(dim).values
    counts = _kept("median", input, mask).sum(dim, keepdim=True)
    if not counts.all():
        raise ValueError("masked.median: integers have no NaN for a line that is all masked out")
    middle = ordered.gather(dim, (counts - 1) // 2).to(dtype or input.dtype)
    return middle if keepdim else middle.squeeze(dim)


@_published
def logsumexp(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Mask = None
) -> Tensor:
    """The logarithm of the sum of the kept elements' exponentials."""
    filled = _filled("logsumexp", input, mask, -math.inf)
    dims = _dims("logsumexp", input, dim) or (0,)
    return filled.logsumexp(dims, keepdim).to(dtype or input.dtype)


@_published
def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: Any = None,
    input_mask: Mask = None,
    other_mask: Mask = None,
) -> Tensor:
    """`log(exp(input) + exp(other))`, to which a masked-out element adds nothing."""
    first = _filled("logaddexp", input, input_mask, -math.inf)
    second = _filled("logaddexp", other, other_mask, -math.inf)
    return first.logaddexp(second).to(dtype or input.dtype)


@_published
def norm(
    input: Tensor,
    ord: float = 2.0,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: Any = None,
    mask: Mask = None,
) -> Tensor:
    """The vector norm of the kept elements.

    As in PyTorch, a finite order below zero takes the others for zeros, and then gives 0.
    """
    filled = _filled("norm", input, mask, math.inf if ord == -math.inf else 0)
    dims = _dims("norm", input, dim)
    return rushlight.linalg.vector_norm(filled, ord, dims, bool(keepdim), dtype=dtype)


@_published
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: Any = None,
    mask: Mask = None,
) -> Tensor:
    """The variance of the kept elements, with a `correction` of 1 unless told."""
    if unbiased is not None and correction is not None:
        raise AssertionError("masked.var and masked.std take unbiased or correction, not both")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    dtype = dtype or (input.dtype if input.dtype.differentiable else dtypes.float32)
    computed = dtypes.widened(dtype) if dtype.differentiable else dtypes.float32
    dims, values = _dims("var", input, dim), _filled("var", input, mask, 0).to(computed)
    center = mean(values, dims, keepdim=True, mask=mask)
    deviations = _filled("var", values - center, mask, 0)
    total = (deviations * deviations.conj()).sum(dims, bool(keepdim))
    count = _kept("var", input, mask).sum(dims, bool(keepdim)).to(computed.to_real())
    return (total / (count - correction).clamp(min=0)).to(dtype)


@_published
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: Any = None,
    mask: Mask = None,
) -> Tensor:
    """The square root of `var`."""
    return var(
        input, dim, unbiased, correction=correction, keepdim=keepdim, dtype=dtype, mask=mask
    ).sqrt()


@_published
def softmax(input: Tensor, dim: int, *, dtype: Any = None, mask: Mask = None) -> Tensor:
    """The softmax over the kept elements; the others get 0."""
    return _filled("softmax", input, mask, -math.inf).softmax(dim, dtype=dtype)


@_published
def log_softmax(input: Tensor, dim: int, *, dtype: Any = None, mask: Mask = None) -> Tensor:
    """The logarithm of `softmax`."""
    return _filled("log_softmax", input, mask, -math.inf).log_softmax(dim, dtype=dtype)


@_published
def softmin(input: Tensor, dim: int, *, dtype: Any = None, mask: Mask = None) -> Tensor:
    """The `softmax` of the negated input."""
    return (-_filled("softmin", input, mask, math.inf)).softmax(dim, dtype=dtype)


@_published
def normalize(
    input: Tensor, ord: float, dim: int, *, eps: float = 1e-12, dtype: Any = None, mask: Mask = None
) -> Tensor:
    """The kept elements over their `norm`, or over `eps` if that is larger; the others get 0."""
    length = norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask)
    return _filled("normalize", input, mask, 0) / length.maximum(length.new_full((), eps))
