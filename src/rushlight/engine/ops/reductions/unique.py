"""The distinct elements or slices of a tensor. Every NaN is distinct."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.devices import META
from rushlight.core.dtypes import dtype, float32, int64, widened
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.backend.arrays import from_array, to_array
from rushlight.engine.dispatch.elementwise import REALS
from rushlight.engine.dispatch.reducing import flattened, no_backward, one_dim, require_kind
from rushlight.engine.dispatch.registry import op
from rushlight.engine.graph.nodes import relabelled
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.reductions.histograms import tally
from rushlight.engine.ops.reductions.sorting import argsort, sort
from rushlight.engine.ops.shape.copying import convert
from rushlight.lazy import np

Parts = list[Tensor]  # the values; then the inverse and the counts, if they are asked for
_FEW = 48  # elements, which a kernel sorts before NumPy would start
_LEADING_COLUMNS = 8
_MANY = 2048  # elements, from which on kernels repay their extra calls
_RULES = relabelled(no_backward, "UniqueConsecutiveBackward0", "Unique2Backward0")


def _lexicographic_order(rows: Tensor) -> Tensor:
    leading = _LEADING_COLUMNS
    while True:  # the first few columns mostly decide
        first, *columns = rows[:, :leading].unbind(1)[::-1]
        order = argsort(first)
        for column in columns:
            order = order[argsort(column[order])]
        if leading >= rows._spec.shape[1]:
            return order
        ordered = rows.index_select(0, order)
        a, b = ordered[1:], ordered[:-1]
        decided = ((a[:, :leading] < b[:, :leading]) | (a[:, :leading] > b[:, :leading])).any(1)
        if (decided | (a == b).all(1)).all():
            return order
        leading *= 4


def _by_runs(items: Tensor, arrange: bool, inverse: bool, counts: bool) -> Parts:
    """Merges equal neighbours along the first dimension, after sorting if told to `arrange`."""
    spec = items._spec
    length = spec.shape[0]
    rows = convert(items, widened(spec.dtype)).reshape(length, math.prod(spec.shape[1:]))
    order = _lexicographic_order(rows) if arrange and length else None
    array = to_array(rows if order is None else rows.index_select(0, order))
    starts = np.ones_like(array, bool, "C", shape=(length + 1,))  # of runs, and one past the end
    starts[1:-1] = (array[1:] != array[:-1]).any(1)
    bounds = starts.nonzero()[0]
    firsts = from_array(bounds[:-1])
    parts = [items.index_select(0, firsts if order is None else order.index_select(0, firsts))]
    if inverse:
        runs = from_array(starts[:-1]).cumsum(0) - 1
        parts.append(runs if order is None else runs.new_empty(length).scatter_(0, order, runs))
    return [*parts, from_array(bounds[1:] - bounds[:-1], OWNED)] if counts else parts


@planner
def _vector(dtype: dtype, length: int) -> Spec:
    return Spec(dtype, [length])


def _cut(buffer: Tensor, length: int) -> Tensor:
    """The start of a new vector, in memory of its own if the rest is much to keep."""
    spec, storage = _vector(buffer._spec.dtype, length), buffer._storage
    storage.nbytes = spec.nbytes
    start = make(spec, storage)
    return start.clone() if buffer._spec.numel > _MANY + 2 * length else start


@planner
def _plan_rows(spec: Spec, arrange: bool) -> Launch | None:
    """For a contiguous tensor's slices. Many narrow ones sort faster a column at a time."""
    height, routine = spec.shape[0], "histograms.distinct_rows"
    if not spec.numel or spec.device is META or not backend.offers(spec.device, routine):
        return None
    if arrange and (width := spec.numel // height) <= 2 * _LEADING_COLUMNS and height > 64 * width:
        return None
    results = [spec.fresh(int64, ()), *[_vector(int64, height)] * 3]
    return backend.plan(routine, Call("unique", results, [spec]), arrange)


def _by_slices(items: Tensor, arrange: bool, inverse: bool, counts: bool) -> Parts:
    """As `_by_runs`, in one kernel where that is quicker."""
    items = items.contiguous()
    if (launch := _plan_rows(items._spec, arrange)) is None:
        return _by_runs(items, arrange, inverse, counts)
    found, firsts, runs, lengths = launch(items)
    length = found.item()
    parts = [items.index_select(0, _cut(firsts, length)), *[runs] * inverse]
    return [*parts, _cut(lengths, length)] if counts else parts


@planner
def _plan_merge(spec: Spec, arrange: bool, inverse: bool, counts: bool) -> Launch | None:
    """`_distinct` of all the elements of a contiguous tensor, where a kernel can merge them."""
    require_kind("unique" if arrange else "unique_consecutive", spec.dtype, REALS)
    merges = spec.device is not META and backend.offers(spec.device, "histograms.merge_runs")
    if not (merges and spec.numel):
        return None
    if arrange and widened(spec.dtype) is not spec.dtype:  # NumPy sorts these slowly or not at all

        def in_float32(input: Tensor) -> Parts:
            wide = convert(alias(input), float32)
            values, *others = _plan_merge(wide._spec, True, inverse, counts)(wide)  # type: ignore[misc]
            return [convert(values, spec.dtype), *others]

        return in_float32
    flat, roomy = spec.fresh(shape=[spec.numel]), spec.fresh(shape=[spec.numel + 16])
    results = [spec.fresh(int64, ()), roomy]
    results += [spec.fresh(int64)] * inverse + [roomy.fresh(int64)] * counts
    operands = [flat, flat.fresh(int64)] if arrange and inverse else [flat if arrange else spec]
    merge = backend.plan(
        "histograms.merge_runs", Call("unique", results, operands), inverse, counts
    )
    read = backend.plan("map.item", Call("item", [int], results[:1]))
    by_numpy = not inverse and spec.numel > _FEW

    def run(input: Tensor) -> Parts:
        if not arrange:
            found, *parts = merge(input)
        elif by_numpy:  # which has no indices to carry along
            array = to_array(input).flatten()
            array.sort()
            found, *parts = merge(from_array(array))
        else:
            found, *parts = merge(*sort(make(flat, input._storage, input._offset))[: 1 + inverse])
        length = read(found)
        parts[0] = _cut(parts[0], length)
        if counts:
            parts[-1] = _cut(parts[-1], length)
        return parts

    return run


def _by_counting(items: Tensor, inverse: bool, counts: bool) -> Parts | None:
    """Many integers within a narrow range need no sort."""
    spec = items._spec
    if spec.dtype.kind not in "biu":
        return None
    low, high = map(int, items.aminmax())
    if high - low > spec.numel or high >> 63:
        return None
    low = 0 if 0 <= low <= high <= spec.numel else low
    offsets = convert(flattened(items), int64)
    offsets = offsets - low if low else offsets
    sizes = tally("unique", int64, high - low + 1, offsets)
    present = sizes.nonzero().view(-1)
    parts = [convert(present + low, spec.dtype)]
    if inverse:
        parts.append(alias(((sizes > 0).cumsum(0) - 1).index_select(0, offsets).view(spec.shape)))
    return [*parts, sizes.index_select(0, present)] if counts else parts


def _composed(name: str, input: Tensor, inverse: bool, counts: bool, dim: int | None) -> Parts:
    spec = input._spec
    require_kind(name, spec.dtype, REALS)
    if dim is None:
        items = flattened(input)
    elif not spec.ndim:
        raise IndexError(f"{name}: dim was given, but the tensor has no dimensions")
    else:
        items = alias(input).movedim(one_dim(name, dim, spec.ndim), 0)
        if 0 in items._spec.shape[1:]:
            raise RuntimeError(f"{name}: the slices of {spec} along {dim} have no elements")
    parts = _by_slices(items, name == "unique", inverse, counts)
    if dim is not None:
        parts[0] = alias(parts[0].movedim(0, dim))
    elif inverse:
        parts[1] = alias(parts[1].view(spec.shape))
    return parts


def _distinct(name: str, input: Tensor, inverse: bool, counts: bool, dim: int | None) -> Any:
    arrange, parts = name == "unique", None
    if dim is None or (input._spec.ndim == 1 and not one_dim(name, dim, 1)):
        items = input if input._spec.contiguous else alias(input).contiguous()
        if arrange and items._spec.numel >= _MANY:
            parts = _by_counting(items, inverse, counts)
        if parts is None and (merge := _plan_merge(items._spec, arrange, inverse, counts)):
            parts = merge(items)
    if parts is None:
        parts = _composed(name, input, inverse, counts, dim)
    if input._node is not None:
        record(parts[0], _RULES[arrange], (input,), name)
    return tuple(parts) if inverse or counts else parts[0]


@op
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order.

    If asked, also where each of the input's is among them, and how often each occurs.
    """
    return _distinct("unique", input, bool(return_inverse), bool(return_counts), dim)


@op
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As `unique`, but merging only neighbours."""
    return _distinct("unique_consecutive", input, bool(return_inverse), bool(return_counts), dim)
