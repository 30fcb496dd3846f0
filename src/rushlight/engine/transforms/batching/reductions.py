"""Batching rules for reductions, scans and sorts."""

from __future__ import annotations

from operator import index as as_int
from typing import Any

from rushlight.core.shapes import Dims, as_shape
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.transforms.batching.batched import Batched
from rushlight.engine.transforms.batching.declaring import (
    Call,
    composed,
    leading,
    nested_rule,
    refused,
)
from rushlight.engine.transforms.batching.layer import watching
from rushlight.engine.transforms.batching.loop import LOOP
from rushlight.engine.transforms.batching.shape import reshaped, shifted

refused("unique unique_consecutive", "the result's shape would depend on the samples")


def _each(result: Any, change: Any) -> Any:
    return type(result)(map(change, result)) if isinstance(result, tuple) else change(result)


def _over(call: Call, input: Batched, dim: Dims, keepdim: bool) -> tuple[Tensor, Any, bool]:
    """The value, the dimensions and `keepdim` that reduce each sample as asked."""
    ndim, count = input._spec.ndim, call.count
    if type(dim) is int and -ndim <= dim < ndim:
        return input.value, dim + count if dim >= 0 else dim, keepdim
    dims = () if dim is None else shifted(call, dim, ndim)
    if not ndim:
        return input.value.unsqueeze(-1), count, False
    dims = dims or tuple(range(count, count + ndim))
    return input.value, dims[0] if len(dims) == 1 else dims, keepdim


@nested_rule("sum mean nansum nanmean amax amin logsumexp special.logsumexp hash_tensor")
def _reduce(
    call: Call, input: Batched, dim: Dims = None, keepdim: bool = False, **options: Any
) -> Any:
    value, dims, keepdim = _over(call, input, dim, keepdim)
    return call(value, dims, keepdim=keepdim, **options)


@nested_rule("all any")
def _all_or_any(call: Call, input: Batched, dim: Dims = None, keepdim: bool = False) -> Any:
    if isinstance(dim, (tuple, list)) and not dim:  # for these two, no dimension at all
        return call(input.value, dim, keepdim)
    return call(*_over(call, input, dim, keepdim))


@nested_rule("count_nonzero")
def _count_nonzero(call: Call, input: Batched, dim: Dims = None) -> Any:
    return call(*_over(call, input, dim, False)[:2])


@nested_rule("var std var_mean std_mean")
def _dispersion(
    call: Call,
    input: Batched,
    dim: Any = None,
    unbiased: Any = None,
    keepdim: bool = False,
    **options: Any,
) -> Any:
    if type(dim) is bool and unbiased is None:
        dim, unbiased = None, dim
    value, dims, keepdim = _over(call, input, dim, keepdim)
    return call(value, dims, unbiased, keepdim, **options)


@nested_rule("linalg.vector_norm")
def _vector_norm(
    call: Call, x: Batched, ord: Any = 2, dim: Dims = None, keepdim: bool = False, **options: Any
) -> Any:
    value, dims, keepdim = _over(call, x, dim, keepdim)
    return call(value, ord, dims, keepdim, **options)


@nested_rule("norm")
def _norm(
    call: Call,
    input: Batched,
    p: Any = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Any:
    value, dims, keepdim = _over(call, input, dim, keepdim)
    return call(value, p, dims, keepdim, dtype)


@nested_rule("dist")
def _dist(call: Call, input: Tensor, other: Tensor, p: Any = 2) -> Any:
    return watching(lambda: (input - other).norm(p))


def _whole(call: Call, input: Batched, keepdim: bool, reduce: Any) -> Any:
    """For an op that takes one dimension, or else all the elements as one line."""
    result = reduce(reshaped(call, input, (input._spec.numel,)))
    kept = call.sizes + (1,) * input._spec.ndim
    return _each(result, lambda part: part.view(kept)) if keepdim else result


@nested_rule("argmax argmin prod aminmax")
def _one_or_all(
    call: Call, input: Batched, dim: int | None = None, keepdim: bool = False, **options: Any
) -> Any:
    if dim is None and input._spec.numel == 0:
        return LOOP  # whose errors are those of a whole tensor
    if dim is None:
        return _whole(call, input, keepdim, lambda lines: call(lines, dim=-1, **options))
    value, own, keepdim = _over(call, input, as_int(dim), keepdim)
    return call(value, dim=own, keepdim=keepdim, **options)


@nested_rule("max min")
def _extreme(
    call: Call, input: Any, dim: Any = None, keepdim: bool = False, other: Any = None
) -> Any:
    name = call.entry.op.name
    if other is not None or isinstance(dim, Tensor):
        return watching(FUNCTIONS[f"{name}imum"], input, dim if other is None else other)
    if dim is not None:
        return call(*_over(call, input, as_int(dim), keepdim))
    if keepdim or not input._spec.numel:
        return LOOP
    return FUNCTIONS[f"a{name}"](*_over(call, input, None, False))  # ties share the gradient


@nested_rule("median nanmedian")
def _median(call: Call, input: Batched, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is not None:
        return call(*_over(call, input, as_int(dim), keepdim))
    if keepdim or not input._spec.numel or input._node is not None:  # ties share the gradient
        return LOOP
    return _whole(call, input, False, lambda lines: call(lines, -1)[0])


@nested_rule("mode")
def _mode(call: Call, input: Batched, dim: int = -1, keepdim: bool = False) -> Any:
    return call(*_over(call, input, as_int(dim), keepdim))


@nested_rule("kthvalue")
def _kthvalue(call: Call, input: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if type(k) is Batched:
        return LOOP
    value, own, keepdim = _over(call, input, as_int(dim), keepdim)
    return call(value, k, own, keepdim)


@nested_rule("quantile nanquantile")
def _quantile(
    call: Call, input: Any, q: Any, dim: int | None = None, keepdim: bool = False, **options: Any
) -> Any:
    if type(q) is Batched or not (input._spec.ndim and call.size):
        return LOOP

    def reduce(value: Tensor, dim: int, keepdim: bool) -> Tensor:
        result = call(value, q, dim, keepdim, **options)
        return result.movedim(0, call.count) if isinstance(q, Tensor) and q._spec.ndim else result

    if dim is not None:
        return reduce(input.value, call.dim(dim, input._spec.ndim), keepdim)
    result = reduce(reshaped(call, input, (input._spec.numel,)), -1, False)
    return result.view(result._spec.shape + (1,) * input._spec.ndim) if keepdim else result


def _along(call: Call, input: Batched, dim: int, run: Any) -> Any:
    """For an op that keeps the dimension on which it works."""
    own = call.dim(dim, input._spec.ndim)
    if input._spec.ndim:
        return run(input.value, own)
    return _each(run(input.value.unsqueeze(-1), own), lambda part: part.squeeze(-1))


@nested_rule("cumsum cumprod cummax cummin logcumsumexp")
def _scan(call: Call, input: Batched, dim: int, **options: Any) -> Any:
    return _along(call, input, dim, lambda value, own: call(value, own, **options))


@nested_rule("cumsum_ cumprod_")
def _scan_in_place(call: Call, input: Batched, dim: int, **options: Any) -> Any:
    _scan(call, input, dim, **options)
    return input


@nested_rule("sort argsort")
def _sort(call: Call, input: Batched, dim: int = -1, *args: Any, **options: Any) -> Any:
    return _along(call, input, dim, lambda value, own: call(value, own, *args, **options))


@nested_rule("msort")
def _msort(call: Call, input: Batched) -> Any:
    return _along(call, input, 0, lambda value, own: value.sort(own)[0])


@nested_rule("topk")
def _topk(call: Call, input: Any, k: int, dim: int = -1, *args: Any, **options: Any) -> Any:
    if type(k) is Batched or not input._spec.ndim:
        return LOOP
    return call(input.value, k, call.dim(dim, input._spec.ndim), *args, **options)


@nested_rule("sum_to_size")
def _sum_to_size(call: Call, input: Batched, *size: Any) -> Any:
    shape = as_shape("sum_to_size", size)
    extra = input._spec.ndim - len(shape)
    if extra < 0:
        return LOOP
    if shape == input._spec.shape:
        return input
    return call(input.value, call.sizes + (1,) * extra + shape).view(call.sizes + shape)


@nested_rule("searchsorted", expands=False)
def _searchsorted(
    call: Call, sorted_sequence: Tensor, input: Any, sorter: Any = None, **options: Any
) -> Any:
    if not isinstance(input, Tensor) or not sorted_sequence._spec.ndim:
        return LOOP
    is_line = sorted_sequence._spec.ndim == 1
    if is_line and Batched not in (type(sorted_sequence), type(sorter)):
        return call(sorted_sequence, input.value, sorter=sorter, **options)  # type: ignore[attr-defined]
    if not (is_line or input._spec.ndim):
        return LOOP
    values = call.full(input)
    wanted = values.reshape(*call.sizes, input._spec.numel) if is_line else values
    order = None if sorter is None else call.full(sorter)
    return call(call.full(sorted_sequence), wanted, sorter=order, **options).view(
        values._spec.shape
    )


@nested_rule("bucketize", expands=False)
def _bucketize(call: Call, input: Any, boundaries: Tensor, **options: Any) -> Any:
    if boundaries._spec.ndim != 1:
        return LOOP
    return watching(FUNCTIONS["searchsorted"], boundaries, input, **options)


leading("isin")
composed("trapezoid cumulative_trapezoid")
composed("""
    masked.amax masked.amin masked.argmax masked.argmin masked.cumprod masked.cumsum masked.log_softmax
    masked.logaddexp masked.logsumexp masked.mean masked.median masked.norm masked.normalize
    masked.prod masked.softmax masked.softmin masked.std masked.sum masked.var
""")
