"""Ops on the true elements of a mask, whose number is known only when they run."""

from __future__ import annotations

import math
from typing import Any

from rushlight import backends
from rushlight.autograd.nodes import Needs, Rule, relabelled
from rushlight.autograd.recording import check_write, record, record_write
from rushlight.backends import Call
from rushlight.core import dtypes, shapes
from rushlight.core.devices import contiguous_format
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.ops.copying import contiguous, convert, copy_
from rushlight.ops.registry import check_result, method, op
from rushlight.ops.selection import packed_copy
from rushlight.ops.slicing import selected, zeros_for
from rushlight.ops.views import expand, reshape

Census = tuple[Tensor, Tensor, int]  # a contiguous mask, its backend's notes, its number of hits


@planner
def _planned(routine: str, *operands: Spec) -> Launch:
    return backends.plan(routine, Call("a selection by mask", [int], operands))


@planner
def _unpacker(whole: Spec, mask: Spec) -> Launch:
    return backends.plan("mask.unpack", Call("a write by mask", [whole], [mask], in_place=True))


def census(mask: Tensor) -> Census:
    """Count the non-zero elements."""
    if mask._spec.dtype is not dtypes.bool_ or not mask._spec.contiguous:
        mask = convert(alias(mask), dtypes.bool_, None, contiguous_format)
    counts, hits = _planned("mask.census", mask._spec)(mask)
    return mask, counts, hits


def pack(whole: Tensor, mask: Tensor, rule: Rule, lead: Shape = ()) -> Tensor:
    """The rows of `whole` at which a mask over its leading dimensions is true.

    lead: the sizes, none of them 0, of dimensions that come before the mask's, and are kept.
    """
    if lead:
        mask = expand(mask, lead + mask._spec.shape)
    counted, source = census(mask), whole if whole._spec.contiguous else packed_copy(alias(whole))
    result: Tensor = _planned("mask.pack", source._spec, counted[0]._spec)(source, *counted)
    if lead:
        result._spec = _regrouped(result._spec, lead)
    if whole._node is not None:
        record(result, rule, (whole,), whole._spec.shape, mask)
    return result


@planner
def _regrouped(rows: Spec, lead: Shape) -> Spec:
    return rows.viewed((*lead, rows.shape[0] // math.prod(lead), *rows.shape[1:]))


def unpack(
    name: str, whole: Tensor, counted: Census, values: Tensor, rule: Rule, repeats: bool = False
) -> Tensor:
    """Overwrite what `pack` would read with the first of `values`, or with one row that repeats."""
    spec, (mask, notes, hits) = whole._spec, counted
    needed = 1 if repeats else hits
    if mask._spec.ndim < spec.ndim:
        needed *= math.prod(spec.shape[mask._spec.ndim :])
    if values._spec.dtype is not spec.dtype or values._spec.device is not spec.device:
        raise RuntimeError(
            f"{name}: the values, {values._spec}, need the dtype and device of {spec}"
        )
    if values._spec.numel < needed:
        raise RuntimeError(f"{name}: the mask takes {needed} elements, more than {values._spec}")
    if not spec.contiguous:
        return copy_(whole, unpack(name, packed_copy(whole), counted, values, rule, repeats))
    tracked = whole._node is not None or values._node is not None
    recorded = tracked and check_write(name, whole, values)
    _unpacker(spec, mask._spec)(whole, mask, notes, hits, contiguous(values), repeats)
    if recorded:
        record_write(whole, rule, (whole, values), mask, None if repeats else values._spec.shape)
    return whole


def _pack_backward(grad: Tensor, needs: Needs, shape: Shape, mask: Tensor) -> tuple[Tensor]:
    zeros, counted = zeros_for(grad, shape), census(mask)
    is_rows = grad._spec.ndim == len(shape) - mask._spec.ndim + 1
    if is_rows and grad._spec.numel and not grad._spec.strides[0]:  # as it comes from a sum
        return (unpack("backward", zeros, counted, grad[0], _masked_scatter_backward, True),)
    return (unpack("backward", zeros, counted, grad, _masked_scatter_backward),)


def over_rows(mask: Tensor, ndim: int) -> Tensor:
    """A mask over leading dimensions, in a shape that broadcasts."""
    missing = ndim - mask._spec.ndim
    return mask[(..., *[None] * missing)] if missing else mask


def _unpack_backward(
    grad: Tensor, needs: Needs, mask: Tensor, shape: Shape | None
) -> tuple[Any, Any]:
    kept = needs[0] and grad.masked_fill(over_rows(mask, grad._spec.ndim), 0)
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
def _check_scatter(target: Spec, mask: Spec) -> None:
    name = "masked_scatter"
    check_result(name, target.fresh(shape=_common_shape(name, target, mask)), target)


@method
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Overwrite the elements at which the mask is true with the first ones of `source`."""
    _check_scatter(input._spec, mask._spec)
    counted = census(_in_shape(mask, input._spec.shape))
    return unpack("masked_scatter", input, counted, source, _masked_scatter_backward)


@op
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the elements where the mask is true are the first ones of `source`."""
    shape = _common_shape("masked_scatter", input._spec, mask._spec)
    if input._spec.shape != mask._spec.shape:
        input, mask = _in_shape(input, shape), _in_shape(mask, shape)
    result, counted = packed_copy(input), census(mask)
    return unpack("masked_scatter", result, counted, source, _masked_scatter_backward)


@op
def argwhere(input: Tensor) -> Tensor:
    """The coordinates of the non-zero elements, a row for each."""
    mask, notes, hits = census(input)
    result: Tensor = _planned("mask.coordinates", mask._spec)(mask, notes, hits)
    return result


def coordinates(mask: Tensor) -> tuple[Tensor, ...]:
    """An index tensor for each dimension, which together name the non-zero elements."""
    table = argwhere(mask if mask._spec.ndim else reshape(mask, 1))
    column, count, stride = selected(table._spec, 1)
    return tuple([make(column, table._storage, dim * stride) for dim in range(count)])


@op(out=True)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The coordinates of the non-zero elements: a row for each, or a tensor for each dimension."""
    return coordinates(input) if as_tuple else argwhere(input)
