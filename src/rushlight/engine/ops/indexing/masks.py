"""Ops on the true elements of a mask, whose number is known only when they run."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.registry import check_result, method, op
from rushlight.engine.graph.nodes import Needs, Rule, relabelled
from rushlight.engine.graph.recording import check_write, record, record_write
from rushlight.engine.ops.indexing.selection import packer
from rushlight.engine.ops.shape.copying import contiguous, copy_
from rushlight.engine.ops.shape.slicing import selected, zeros_for
from rushlight.engine.ops.shape.views import expand, reshape

Census = tuple[Tensor, Any, int]  # a contiguous mask, its backend's notes, its number of hits


def _plan(routine: str, *operands: Spec) -> Launch:
    return backend.plan(routine, Call("a selection by mask", [int], operands))


def _is_ready(mask: Spec) -> bool:
    return mask.dtype is dtypes.bool_ and mask.contiguous


def _counted(mask: Spec) -> Spec:
    """The spec of the mask in a census."""
    return mask if _is_ready(mask) else mask.fresh(dtypes.bool_)


@planner
def _counter(mask: Spec) -> Launch:
    count = _plan("mask.census", _counted(mask))
    if _is_ready(mask):
        return count
    convert = backend.plan("map.copy", Call("a selection by mask", [_counted(mask)], [mask]))
    return lambda mask: count(convert(mask))


def census(mask: Tensor) -> Census:
    """Count the non-zero elements."""
    counted: Census = _counter(mask._spec)(mask)
    return counted


@planner
def _pack_plan(whole: Spec, mask: Spec) -> tuple[Launch, Launch]:
    return _counter(mask), _plan("mask.pack", whole, _counted(mask))


def pack(whole: Tensor, mask: Tensor, rule: Rule, lead: Shape = ()) -> Tensor:
    """The rows of `whole` at which a mask over its leading dimensions is true.

    lead: the sizes, none of them 0, of dimensions that come before the mask's, and are kept.
    """
    if lead:
        mask = make(_repeated(mask._spec, lead), mask._storage, mask._offset)
    source = whole if whole._spec.contiguous else packer(whole._spec)(whole)
    count, launch = _pack_plan(source._spec, mask._spec)
    counted, notes, hits = count(mask)
    result: Tensor = launch(source, counted, notes, hits)
    if lead:
        result._spec = _regrouped(result._spec, lead)
    if whole._node is not None:
        record(result, rule, (whole,), whole._spec.shape, mask)
    return result


@planner
def _repeated(mask: Spec, lead: Shape) -> Spec:
    return mask.viewed(lead + mask.shape, (0,) * len(lead) + mask.strides)


@planner
def _unpacker(whole: Spec, mask: Spec) -> tuple[Launch, int]:
    """The launch, and the elements in a row."""
    call = Call("a write by mask", [whole], [mask], in_place=True)
    return backend.plan("mask.unpack", call), math.prod(whole.shape[mask.ndim :])


@planner
def _regrouped(rows: Spec, lead: Shape) -> Spec:
    return rows.viewed((*lead, rows.shape[0] // math.prod(lead), *rows.shape[1:]))


def unpack(
    name: str, whole: Tensor, counted: Census, values: Tensor, rule: Rule, repeats: bool = False
) -> Tensor:
    """Overwrite what `pack` would read with the first of `values`, or with one row that repeats."""
    spec, given, (mask, notes, hits) = whole._spec, values._spec, counted
    if given.dtype is not spec.dtype or given.device is not spec.device:
        raise RuntimeError(f"{name}: the values, {given}, need the dtype and device of {spec}")
    if not spec.contiguous:
        return copy_(whole, unpack(name, contiguous(whole), counted, values, rule, repeats))
    launch, row = _unpacker(spec, mask._spec)
    if given.numel < (needed := row if repeats else row * hits):
        raise RuntimeError(f"{name}: the mask takes {needed} elements, more than {given}")
    tracked = whole._node is not None or values._node is not None
    recorded = tracked and check_write(name, whole, values)
    launch(whole, mask, notes, hits, values if given.contiguous else contiguous(values), repeats)
    if recorded:
        record_write(whole, rule, (whole, values), mask, None if repeats else values._spec.shape)
    return whole


def _pack_backward(grad: Tensor, needs: Needs, shape: Shape, mask: Tensor) -> tuple[Tensor]:
    zeros, counted = zeros_for(grad, shape), census(mask)
    is_rows = grad._spec.ndim == len(shape) - mask._spec.ndim + 1
    if is_rows and grad._spec.numel and not grad._spec.strides[0]:  # as it comes from a sum
        return (unpack("backward", zeros, counted, grad[0], _masked_scatter_backward, True),)
    return (unpack("backward", zeros, counted, grad, _masked_scatter_backward),)


@planner
def over_rows(mask: Spec, ndim: int) -> Spec:
    """A mask over the first of so many dimensions, in a shape that broadcasts."""
    missing = (1,) * (ndim - mask.ndim)
    return mask.viewed(mask.shape + missing, mask.strides + missing)


def _unpack_backward(
    grad: Tensor, needs: Needs, mask: Tensor, shape: Shape | None
) -> tuple[Any, Any]:
    spread = make(over_rows(mask._spec, grad._spec.ndim), mask._storage, mask._offset)
    kept = needs[0] and grad.masked_fill(spread, 0)
    if not needs[1]:
        return kept, None
    taken = pack(grad, mask, _masked_select_backward)
    if shape is None or shape == taken._spec.shape:
        return kept, taken
    padded, numel = zeros_for(grad, (math.prod(shape),)), taken._spec.numel
    padded[:numel] = reshape(taken, numel)
    return kept, reshape(padded, shape)


_masked_select_backward, index_backward = relabelled(
    _pack_backward, "MaskedSelectBackward0", "IndexBackward0"
)
_masked_scatter_backward, index_put_backward = relabelled(
    _unpack_backward, "MaskedScatterBackward0", "IndexPutBackward0"
)


@planner
def _common_shape(name: str, input: Spec, mask: Spec) -> Shape:
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"{name}: the mask must be a bool tensor, not {mask}")
    return shapes.broadcast(name, input.shape, mask.shape)


def _in_shape(tensor: Tensor, shape: Shape) -> Tensor:
    return tensor if tensor._spec.shape == shape else expand(tensor, shape)


@op(out=True)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements at which the mask is true, as a vector. The two broadcast."""
    shape = _common_shape("masked_select", input._spec, mask._spec)
    return pack(_in_shape(input, shape), _in_shape(mask, shape), _masked_select_backward)


@planner
def _scatter_plan(target: Spec, mask: Spec) -> Launch:
    """The census of the mask, once it is broadcast."""
    name = "masked_scatter"
    check_result(name, target.fresh(shape=_common_shape(name, target, mask)), target)
    if mask.shape == target.shape:
        return _counter(mask)
    return lambda mask: census(expand(mask, target.shape))


@method
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Overwrite the elements at which the mask is true with the first ones of `source`."""
    counted = _scatter_plan(input._spec, mask._spec)(mask)
    return unpack("masked_scatter", input, counted, source, _masked_scatter_backward)


@op
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the elements where the mask is true are the first ones of `source`."""
    if input._spec.shape != mask._spec.shape:
        input = _in_shape(input, _common_shape("masked_scatter", input._spec, mask._spec))
    result: Tensor = packer(input._spec)(input)
    masked_scatter_(result, mask, source if source._node is None else alias(source))
    if input._node is not None or source._node is not None:
        saved = _in_shape(mask, input._spec.shape), source._spec.shape
        record(result, _masked_scatter_backward, (input, source), *saved)
    return result


@planner
def _locator(input: Spec) -> tuple[Launch, Launch]:
    return _counter(input), _plan("mask.coordinates", _counted(input))


@op
def argwhere(input: Tensor) -> Tensor:
    """The coordinates of the non-zero elements, a row for each."""
    count, locate = _locator(input._spec)
    mask, notes, hits = count(input)
    result: Tensor = locate(mask, notes, hits)
    return result


def coordinates(mask: Tensor) -> tuple[Tensor, ...]:
    """An index tensor for each dimension, which together name the non-zero elements."""
    table = argwhere(mask if mask._spec.ndim else reshape(mask, 1))
    table._spec, count, stride = selected(table._spec, 1)
    columns = (table,)
    for dim in range(1, count):
        columns += (make(table._spec, table._storage, dim * stride),)  # type: ignore[assignment]
    return columns


@op(out=True)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The coordinates of the non-zero elements: a row for each, or a tensor for each dimension."""
    return coordinates(input) if as_tuple else argwhere(input)


@op(out=True)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, with rows of `fill_value` if there are fewer."""
    if size < 0:
        raise RuntimeError(f"nonzero_static: size must not be negative, but is {size}")
    found = argwhere(input)[:size]
    result = found.new_full((size, input._spec.ndim), fill_value)
    result[: len(found)] = found
    return result
