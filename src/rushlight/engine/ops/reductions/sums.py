"""Sums and means."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.dtypes import as_dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import can_cast
from rushlight.core.shapes import Dims, Shape, as_shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.dispatch.reducing import (
    hashable,
    plan_reduction,
    reduced_dims,
    reduced_shape,
    spread,
)
from rushlight.engine.dispatch.registry import deliver, dtype_for_out, method, op
from rushlight.engine.formulas.reductions import MEAN, SUM
from rushlight.engine.formulas.statistics import SUM_OF_NUMBERS
from rushlight.engine.graph.nodes import Needs, relabelled, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.shape.copying import convert
from rushlight.engine.planning.loops import as_pairs


def _by_components(
    name: str, spec: Spec, dims: Shape, keepdim: bool, dtype: dtypes.dtype
) -> Launch:
    if spec.dtype is not dtype:
        return lambda tensor: _launch(name, convert(alias(tensor), dtype), dims, keepdim)
    pairs, real = as_pairs(spec), dtype.to_real()
    launch = plan_reduction(
        name, SUM if name == "sum" else MEAN, [pairs], dims, keepdim, real, [real]
    )

    joined = spec.fresh(shape=reduced_shape(spec.shape, dims, keepdim))

    def run(tensor: Tensor) -> Tensor:
        return make(joined, launch(make(pairs, tensor._storage, 2 * tensor._offset))._storage)

    return run


def _launch(name: str, input: Tensor, dims: Shape, keepdim: bool) -> Any:
    return plan_sum(name, input._spec, dims, keepdim, None)[0](input)


@planner
def plan_sum(name: str, spec: Spec, dim: Dims, keepdim: bool, given: Any) -> tuple[Launch, Shape]:
    dims = reduced_dims(name, dim, spec.ndim)
    dtype = as_dtype(given, spec.dtype if spec.dtype.differentiable else dtypes.int64)
    if name == "mean" and not dtype.differentiable:
        raise RuntimeError(
            f"mean: expected a floating point or complex dtype, not {given or spec.dtype}"
        )
    if dtype.is_complex:
        return _by_components(name, spec, dims, keepdim, dtype), dims
    if spec.dtype.is_complex:
        return lambda tensor: _launch(name, convert(alias(tensor), dtype), dims, keepdim), dims
    # Integers need not be widened one by one: their sum is.
    computed = spec.dtype if dtype is dtypes.int64 and spec.dtype.kind in "biu" else dtype
    reduction = SUM if name == "sum" else MEAN
    return plan_reduction(name, reduction, [spec], dims, keepdim, computed, [dtype]), dims


def _sum_backward(grad: Tensor, needs: Needs, shape: Shape, dims: Shape) -> tuple[Tensor]:
    return (spread(grad, shape, dims),)


def _mean_backward(grad: Tensor, needs: Needs, shape: Shape, dims: Shape) -> tuple[Tensor]:
    count = math.prod(shape if len(dims) == len(shape) else [shape[dim] for dim in dims])
    return (spread(grad / count, shape, dims),)


_SUM_RULES = relabelled(_sum_backward, "SumBackward0", "SumBackward1")
_MEAN_RULES = relabelled(_mean_backward, "MeanBackward0", "MeanBackward1")


@op(name="sum", out="dtype")
def total(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over the given dimensions, or over all. Integers and bools add up as int64."""
    launch, dims = plan_sum(
        "sum", input._spec, dim if dim is None else hashable(dim), keepdim, dtype
    )
    result: Tensor = launch(input)
    if input._node is not None:
        record(result, _SUM_RULES[dim is not None], (input,), input._spec.shape, dims)
    return result


@op
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
    out: Tensor | None = None,
) -> Tensor:
    """The average over the given dimensions, or over all."""
    if out is not None:
        own, wanted = input._spec.dtype, dtype_for_out("mean", dtype, out)
        if dtype is None and not (own.differentiable and can_cast(own, wanted)):
            raise RuntimeError(f"mean: pass dtype= to average {own} into a tensor of {wanted}")
        return deliver("mean", mean(input, dim, keepdim, dtype=wanted), out)
    launch, dims = plan_sum(
        "mean", input._spec, dim if dim is None else hashable(dim), keepdim, dtype
    )
    result: Tensor = launch(input)
    if input._node is not None:
        record(result, _MEAN_RULES[dim is not None], (input,), input._spec.shape, dims)
    return result


@planner
def _plan_nansum(spec: Spec, dim: Dims, keepdim: bool, given: Any) -> tuple[Launch, Shape]:
    dims, dtype = reduced_dims("nansum", dim, spec.ndim), as_dtype(given, spec.dtype)
    launch = plan_reduction("nansum", SUM_OF_NUMBERS, [spec], dims, keepdim, dtype, [dtype])
    return launch, dims


@rule("NansumBackward0")
def _nansum_backward(grad: Tensor, needs: Needs, input: Tensor, dims: Shape) -> tuple[Tensor]:
    return (spread(grad, input._spec.shape, dims) * (input == input),)


@op(out="dtype")
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """As `sum`, with NaN counted as zero."""
    own = input._spec.dtype
    if not (own.is_floating_point and as_dtype(dtype, own).is_floating_point):
        numbers = input.masked_fill(input != input, 0) if own.differentiable else input
        return total(numbers, dim, keepdim, dtype=dtype)
    launch, dims = _plan_nansum(input._spec, hashable(dim), keepdim, dtype)
    result: Tensor = launch(input)
    return (
        result if input._node is None else record(result, _nansum_backward, (input,), input, dims)
    )


@op(out="dtype")
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The average of the elements that are not NaN."""
    own = input._spec.dtype
    dtype = as_dtype(dtype, own)
    if not (own.differentiable and dtype.differentiable):
        raise RuntimeError(f"nanmean: expected floating point or complex, not {own} and {dtype}")
    added = nansum(input, dim, keepdim, dtype=dtypes.widened(dtype))
    return convert(added / total(input == input, dim, keepdim), dtype)


@planner
def _plan_unbroadcast(spec: Spec, shape: Shape) -> tuple[Launch | None, Shape]:
    source = spec.shape
    if shapes.broadcast("sum_to_size", source, shape) != source:
        raise RuntimeError(f"sum_to_size: {list(shape)} does not expand to {list(source)}")
    added = len(source) - len(shape)
    dims = tuple(
        dim for dim, size in enumerate(source) if dim < added or size != shape[dim - added]
    )
    if shape and not dims:
        return None, dims
    return plan_sum("sum", spec, dims, len(dims) > added, None)


@method
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """Undo a broadcast from `size`, by summing."""
    shape = as_shape("sum_to_size", size)
    launch, dims = _plan_unbroadcast(input._spec, shape)
    if launch is None:
        return input
    result: Tensor = launch(input)
    if input._node is not None:
        record(result, _SUM_RULES[1], (input,), input._spec.shape, dims)
    return result if result._spec.shape == shape else result.view(shape)
