"""Sorting and selection by rank. All of it is stable, and NaN counts as the largest value."""

from __future__ import annotations

import math
from operator import index
from typing import Any

from rushlight.core.dtypes import int64
from rushlight.core.plans import Launch, planner
from rushlight.core.results import NamedResult, result_type
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.strides import like
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import REAL_NUMBERS, REALS
from rushlight.engine.dispatch.reducing import (
    flattened,
    hashable,
    one_dim,
    placed_backward,
    reduced_shape,
    require_elements,
    require_kind,
)
from rushlight.engine.dispatch.registry import op
from rushlight.engine.graph.nodes import relabelled, saved_result
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.reductions.min_max import shared_backward

_LABELS = {
    "sort": "SortBackward0",
    "topk": "TopkBackward0",
    "kthvalue": "KthvalueBackward0",
    "median": "MedianBackward1",
    "nanmedian": "NanmedianBackward1",
    "mode": "ModeBackward0",
}
_RULES = dict(zip(_LABELS, relabelled(placed_backward, *_LABELS.values()), strict=True))
_RESULTS = {name: result_type(name, "values indices") for name in _LABELS}
_WHOLE_RULES = relabelled(shared_backward, "NanmedianBackward0", "MedianBackward0")


def _result(name: str, pair: Any, input: Tensor, dim: int) -> NamedResult:
    if input._node is not None:
        record(pair[0], _RULES[name], (input,), input._spec.shape, dim, pair[1])
    return _RESULTS[name](pair)


def _with_indices(values: Spec) -> list[Spec]:
    return [values, Spec(int64, values.shape, values.strides, values.device)]


def plan_ranks(
    name: str, spec: Spec, result: Spec, dim: int, descending: bool, first: int, count: int
) -> Launch:
    call = Call(name, _with_indices(result), [spec])
    return backend.plan(
        "sort.ranked", call, dim, bool(descending), first, count, name in ("median", "quantile")
    )


def _line(name: str, spec: Spec, dim: int) -> tuple[int, int]:
    """The dimension counted from the front, and its length."""
    dim = one_dim(name, dim, spec.ndim)
    return dim, spec.shape[dim] if spec.ndim else 1


@planner
def _plan_sort(spec: Spec, dim: int, descending: bool) -> Launch:
    require_kind("sort", spec.dtype, REALS)
    dim, length = _line("sort", spec, dim)
    result = like(spec, spec.dtype, spec.device, None) if spec.is_dense else spec.fresh()
    return plan_ranks("sort", spec, result, dim, descending, 0, length)


@op(out=True)
def sort(
    input: Tensor, dim: int | None = -1, descending: bool = False, *, stable: bool | None = None
) -> NamedResult:
    """The elements in order along `dim`, and where they came from. It is always stable."""
    dim = -1 if dim is None else hashable(dim)
    return _result("sort", _plan_sort(input._spec, dim, descending)(input), input, dim)


@op(out=True)
def argsort(
    input: Tensor, dim: int | None = -1, descending: bool = False, *, stable: bool | None = None
) -> Tensor:
    """The indices that `sort` gives."""
    return _plan_sort(input._spec, -1 if dim is None else hashable(dim), descending)(input)[1]


@op(out=True)
def msort(input: Tensor) -> Tensor:
    """The elements in order along the first dimension."""
    return sort(input, 0)[0]


@planner
def _plan_top(spec: Spec, k: int, dim: int, largest: bool) -> Launch:
    require_kind("topk", spec.dtype, REAL_NUMBERS)
    dim, length = _line("topk", spec, dim)
    if not 0 <= k <= length:
        raise RuntimeError(f"topk: k = {k} is out of range for dimension {dim} of {spec}")
    result = spec.fresh(shape=[k if at == dim else size for at, size in enumerate(spec.shape)])
    return plan_ranks("topk", spec, result, dim, largest, 0, k if spec.ndim else 1)


@op(out=True)
def topk(
    input: Tensor, k: int, dim: int | None = -1, largest: bool = True, sorted: bool = True
) -> NamedResult:
    """The `k` largest or smallest elements along `dim` and their indices, always in order."""
    dim = -1 if dim is None else hashable(dim)
    return _result("topk", _plan_top(input._spec, index(k), dim, largest)(input), input, dim)


def _one_of_each_line(name: str, spec: Spec, dim: int, keepdim: bool) -> tuple[int, int, Spec]:
    """As `_line`, and the spec of a result that has one element for each line."""
    require_kind(name, spec.dtype, REALS if name == "mode" else REAL_NUMBERS)
    dim, length = _line(name, spec, dim)
    require_elements(name, spec, (dim,) if spec.ndim else ())
    return dim, length, spec.fresh(shape=reduced_shape(spec.shape, (dim,), keepdim))


@planner
def _plan_kth(name: str, spec: Spec, k: int | None, dim: int, keepdim: bool) -> Launch:
    """With no `k`, the lower median."""
    dim, length, result = _one_of_each_line(name, spec, dim, keepdim)
    k = (length + 1) // 2 if k is None else k
    if not 1 <= k <= length:
        raise RuntimeError(f"{name}: k = {k} is out of range for dimension {dim} of {spec}")
    return plan_ranks(name, spec, result, dim, False, k - 1, 1)


@op(out=True)
def kthvalue(input: Tensor, k: int, dim: int | None = -1, keepdim: bool = False) -> NamedResult:
    """The `k`-th smallest element along `dim`, counted from 1, and its index."""
    dim = -1 if dim is None else hashable(dim)
    pair = _plan_kth("kthvalue", input._spec, index(k), dim, keepdim)(input)
    return _result("kthvalue", pair, input, dim)


@planner
def _plan_median(name: str, spec: Spec, dim: int, keepdim: bool) -> Launch:
    if name == "median" or not spec.dtype.is_floating_point:
        return _plan_kth(name, spec, None, dim, keepdim)
    if not backend.offers(spec.device, "sort.middle"):
        return _plan_pick(name, spec, dim, keepdim)
    dim, _, result = _one_of_each_line(name, spec, dim, keepdim)
    return backend.plan("sort.middle", Call(name, _with_indices(result), [spec]), dim)


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Any:
    if dim is not None:
        pair = _plan_median(name, input._spec, hashable(dim), keepdim)(input)
        return _result(name, pair, input, dim)
    spec = input._spec
    if spec.numel:
        flat = flattened(input)
        result: Tensor = _plan_median(name, flat._spec, 0, False)(flat)[0]
    else:
        result = input.new_full((), math.nan, dtype=float).to(spec.dtype)
    if input._node is not None:
        record(result, _WHOLE_RULES[name == "median"], (input,), input, saved_result(result), None)
    return result


@op(out=True)
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower middle element, or NaN if there is one; along `dim`, the values and indices."""
    return _median("median", input, dim, keepdim)


@planner
def _plan_pick(name: str, spec: Spec, dim: int, keepdim: bool) -> Launch:
    """Sort into contiguous lines, and take from each the rank that its values decide."""
    dim, length, result = _one_of_each_line(name, spec, dim, keepdim)
    order = sorted(range(spec.ndim), key=lambda each: each == dim)
    lines = spec.viewed(spec.shape, dense_strides(spec.shape, order))
    arrange = plan_ranks(name, spec, lines, dim, False, 0, length)
    call = Call(name, _with_indices(result), _with_indices(lines))
    pick = backend.plan("sort.pick", call, name == "mode")
    return lambda input: pick(*arrange(input))


@op(out=True)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """As `median`, among the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


@op(out=True)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> NamedResult:
    """The smallest of the most frequent values along `dim`, and where it last occurs."""
    pair = _plan_pick("mode", input._spec, hashable(dim), keepdim)(input)
    return _result("mode", pair, input, dim)
