"""Searching in sorted sequences, membership, and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from rushlight.core.dtypes import bool_, dtype, float32, float64, int32, int64
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.results import result_type
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, alias, key_of, make, number_kind
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import FLOATS, REAL_NUMBERS
from rushlight.engine.dispatch.reducing import no_backward, plan_reduction, require_kind
from rushlight.engine.dispatch.registry import FUNCTIONS, function, op
from rushlight.engine.formulas.reductions import ANY_EQUAL
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.reductions.min_max import aminmax
from rushlight.engine.ops.shape.copying import convert, filler
from rushlight.engine.ops.tensor.attributes import item

_FEW_TESTS = 16  # comparing with each of so few is quicker than searching
_ELEMENTS_PER_PART = 32768
_MOST_PARTS = 16
_Histogram = result_type("histogram", "hist bin_edges")
_Histogramdd = result_type("histogramdd", "hist bin_edges")


def _dense(input: Tensor, to: dtype) -> Tensor:
    if input._spec.contiguous and input._spec.dtype is to:
        return input
    return convert(alias(input), to).contiguous()


def _conversion(key: Any, like: Spec) -> tuple[Spec, Launch | None]:
    """An operand as a contiguous tensor of `like`'s dtype, and how to make it one if it is not."""
    if not isinstance(key, Spec):
        return like.fresh(shape=()), filler(like.fresh(shape=()), key, False)
    if key.contiguous and key.dtype is like.dtype:
        return key, None
    dense = key.fresh(like.dtype)
    return dense, backend.plan("map.copy", Call("to", [dense], [key]))


def _in_one_dtype(name: str, plan: Callable[[Spec, Spec], Launch], *keys: Any) -> Launch:
    """The plan for two contiguous tensors of one dtype, made to take any two, or a number for one."""
    operands = [key if isinstance(key, Spec) else number_kind(key) for key in keys]
    specs = [key for key in keys if isinstance(key, Spec)]
    if None in operands or not specs:
        raise TypeError(f"{name}: expected two tensors, or a tensor and a number")
    backend.device_of(name, specs)
    common = common_dtype(operands)  # type: ignore[arg-type]
    require_kind(name, common, REAL_NUMBERS)
    if len(specs) == 1 and common.category == 1 and common.itemsize < 8:
        common = int64  # the number may not fit
    (a, first), (b, second) = (_conversion(key, specs[0].fresh(common, ())) for key in keys)
    launch = plan(a, b)
    if not (first or second):
        return launch
    return lambda x, y: launch(first(x) if first else x, second(y) if second else y)


@planner
def _plan_search(name: str, sorted_key: Any, key: Any, narrow: bool, right: bool) -> Launch:
    if not isinstance(sorted_key, Spec):
        raise TypeError(f"{name}: the sorted sequence must be a tensor, not {sorted_key}")

    def plan(sequences: Spec, values: Spec) -> Launch:
        batched = sequences.ndim > 1 and name == "searchsorted"
        if not (sequences.shape[:-1] == values.shape[:-1] if batched else sequences.ndim == 1):
            raise RuntimeError(f"{name}: can't look for {values} in the sorted {sequences}")
        if narrow and sequences.shape[-1] >> 31:
            raise RuntimeError(f"{name}: the indices of {sequences} don't fit in int32")
        call = Call(name, [values.fresh(int32 if narrow else int64)], [sequences, values])
        return backend.plan("histograms.search", call, bool(right))

    return _in_one_dtype(name, plan, sorted_key, key)


def _search(name: str, sequences: Tensor, values: Any, narrow: bool, right: bool) -> Tensor:
    return _plan_search(name, key_of(sequences), key_of(values), narrow, right)(sequences, values)


@function(out=True)
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would be inserted in the last dimension to keep it in order."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side can't be {side!r} when right is {right}")
    if sorter is not None:
        spec = sorted_sequence._spec
        if sorter._spec.shape != spec.shape or sorter._spec.dtype is not int64:
            raise RuntimeError(f"searchsorted: {sorter._spec} can't be the sorter of {spec}")
        sorted_sequence = alias(sorted_sequence).gather(-1, sorter)
    return _search("searchsorted", sorted_sequence, input, out_int32, right or side == "right")


@function(out=True)
def bucketize(
    input: Tensor | Number, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """How many of the sorted boundaries lie below each value; with `right`, also those equal."""
    return _search("bucketize", boundaries, input, out_int32, right)


def _among_many(values: Tensor, tests: Tensor) -> Tensor:
    tests = FUNCTIONS["unique"](alias(tests))
    tests = tests[: max(int((tests == tests).count_nonzero()), 1)]  # NaN would mislead
    return tests.take(_search("isin", tests[:-1], values, False, False)) == values


def _membership(values: Spec, tests: Spec) -> Launch:
    if tests.numel > _FEW_TESTS:
        return _among_many
    column = tests.fresh(shape=(tests.numel,) + (1,) * values.ndim)
    launch = plan_reduction("isin", ANY_EQUAL, [values, column], (0,), False, values.dtype, [bool_])
    return lambda input, other: launch(input, make(column, other._storage, other._offset))


@planner
def _plan_isin(values: Any, tests: Any) -> Launch:
    return _in_one_dtype("isin", _membership, values, tests)


@function(out=True)
def isin(
    elements: Tensor | Number,
    test_elements: Tensor | Number,
    *,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    """Whether each element occurs among `test_elements`. `assume_unique` is a hint, not needed."""
    found: Tensor = _plan_isin(key_of(elements), key_of(test_elements))(elements, test_elements)
    return ~found if invert else found


@planner
def _plan_tally(name: str, total: dtype, bins: int, *operands: Any) -> Launch:
    values = operands[0]
    parts = max(min(values.numel // max(_ELEMENTS_PER_PART, 16 * bins), _MOST_PARTS), 1)
    call = Call(name, [values.fresh(total, (parts, bins) if parts > 1 else (bins,))], operands)
    launch = backend.plan("histograms.tally", call)
    return launch if parts == 1 else lambda *operands: launch(*operands).sum(0)


def tally(name: str, total: dtype, bins: int, *operands: Any) -> Tensor:
    """The histogram of contiguous integers, perhaps with weights, or of floats within a range."""
    return _plan_tally(name, total, bins, *map(key_of, operands))(*operands)


@op
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, … occurs, or the sum of the weights of its occurrences."""
    spec = input._spec
    require_kind("bincount", spec.dtype, "iu")
    low, high = map(item, aminmax(input)) if spec.numel else (0, -1)
    if spec.ndim != 1 or low < 0 or minlength < 0:
        raise RuntimeError(
            "bincount: expected a vector of non-negative integers and minlength >= 0, but got "
            f"{spec} with a minimum of {low}, and {minlength}"
        )
    bins = max(high + 1, index(minlength))
    if weights is not None and weights._spec.shape != spec.shape:
        raise RuntimeError(f"bincount: the weights, {weights._spec}, don't match {spec}")
    if weights is None or not spec.numel:
        dense = input.contiguous()
        return _plan_tally("bincount", int64, bins, dense._spec)(dense)
    kept = float32 if weights._spec.dtype is float32 else float64
    sums = tally("bincount", float64, bins, input.contiguous(), _dense(weights, kept))
    return record(convert(sums, kept), no_backward, (weights,), "bincount")


def _around(value: float, dtype: dtype) -> tuple[float, float]:
    """A range of 1 to either side, or more where rounding would lose that."""
    margin = max(1, abs(value) * (2**-7 if dtype.itemsize == 2 else 2**-23))
    return value - margin, value + margin


@op(out=True)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`; if those are equal, over the data's range."""
    spec = input._spec
    require_kind("histc", spec.dtype, FLOATS)
    values = _dense(input, spec.dtype)
    low, high = map(float, alias(values).aminmax() if min == max and spec.numel else (min, max))
    if low == high:
        low, high = _around(low, spec.dtype)
    if bins <= 0 or not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise RuntimeError(f"histc: can't divide the range [{low}, {high}] into {bins} bins")
    return convert(tally("histc", int64, index(bins), values, low, high), spec.dtype)


def _equal_bins(values: Tensor, bins: int, range: Any) -> Tensor:
    low, high = map(float, range or (values.aminmax() if values._spec.numel else (0, 1)))
    if low == high:
        low, high = low - 0.5, high + 0.5
    if bins <= 0 or not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise RuntimeError(f"histogram: can't divide the range [{low}, {high}] into {bins} bins")
    return FUNCTIONS["linspace"](low, high, bins + 1, dtype=values.dtype, device=values.device)


@op(out=True)
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: tuple[float, float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """The count or weight in each bin, and the edges. `bins` is a number of equal bins, or the edges."""
    spec = input._spec
    require_kind("histogram", spec.dtype, FLOATS)
    values = alias(input).reshape(-1)
    if not isinstance(bins, Tensor):
        edges = _equal_bins(values, index(bins), range)
    elif range is not None:
        raise TypeError("histogram: range can't be given together with the bins' edges")
    elif bins.ndim != 1 or len(bins) < 2 or bins.dtype is not spec.dtype:
        raise RuntimeError(f"histogram: {bins._spec} can't be the edges of bins for {spec}")
    else:
        edges = alias(bins).clone()
    if weight is not None:
        if weight.shape != input.shape or weight.dtype is not spec.dtype:
            raise RuntimeError(f"histogram: the weights, {weight._spec}, don't match {spec}")
        weight = alias(weight).reshape(-1)
    # The first and last places take what is out of range. The last bin includes its upper edge.
    places = bucketize(values, edges, right=True).masked_fill(values == edges[-1], len(edges) - 1)
    counts = bincount(places, weight, len(edges) + 1)[1:-1].to(spec.dtype)
    return _Histogram((counts / counts.sum() / edges.diff() if density else counts, edges))


def _edges_of(values: Tensor, bins: int | Tensor, limits: Any) -> Tensor:
    if not isinstance(bins, Tensor):
        return _equal_bins(values, index(bins), limits)
    if limits is not None:
        raise TypeError("histogramdd: range can't be given together with the bins' edges")
    if bins.ndim != 1 or len(bins) < 2 or bins.dtype is not values.dtype:
        raise RuntimeError(f"histogramdd: {bins._spec} can't be the edges of {values.dtype} bins")
    return alias(bins).clone()


@function
def histogramdd(
    input: Tensor,
    bins: Any,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """`histogram` of points whose coordinates are the last dimension. `range` has two numbers each."""
    spec = input._spec
    require_kind("histogramdd", spec.dtype, FLOATS)
    if spec.ndim < 2:
        raise RuntimeError(f"histogramdd: expected 2 or more dimensions, but got {spec}")
    columns = alias(input).flatten(0, -2).unbind(1)
    bins = bins if isinstance(bins, (tuple, list)) else [bins] * len(columns)
    if len(bins) != len(columns) or (range is not None and len(range) != 2 * len(columns)):
        raise RuntimeError(f"histogramdd: bins and range must cover {len(columns)} coordinates")
    if weight is not None and (weight.shape != spec.shape[:-1] or weight.dtype is not spec.dtype):
        raise RuntimeError(f"histogramdd: the weights, {weight._spec}, don't match {spec}")
    cells = input.new_zeros(math.prod(spec.shape[:-1]), dtype=int64)
    inside, volumes, all_edges = cells == 0, input.new_ones(()), []
    for at, values in enumerate(columns):
        edges = _edges_of(values, bins[at], None if range is None else range[2 * at : 2 * at + 2])
        count = len(edges) - 1
        cells = cells * count + (bucketize(values, edges, right=True) - 1).clamp(0, count - 1)
        inside = inside & (edges[0] <= values) & (values <= edges[-1])
        volumes = volumes.unsqueeze(-1) * edges.diff()
        all_edges.append(edges)
    weights = None if weight is None else alias(weight).flatten()[inside]
    counts = bincount(cells[inside], weights, volumes.numel()).to(spec.dtype).view(volumes.shape)
    return _Histogramdd((counts / counts.sum() / volumes if density else counts, tuple(all_edges)))
