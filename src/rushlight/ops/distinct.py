"""The distinct elements or slices of a tensor. Every NaN is distinct."""

from __future__ import annotations

from typing import Any

from rushlight.autograd.nodes import Needs, rule
from rushlight.autograd.recording import record
from rushlight.backends.arrays import Array, from_array, to_array
from rushlight.core.dtypes import widened
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor, alias
from rushlight.lazy import np
from rushlight.ops.copying import convert
from rushlight.ops.elementwise import REALS
from rushlight.ops.reducing import one_dim, require_kind
from rushlight.ops.registry import op
from rushlight.ops.sorting import argsort, sort


@rule("UniqueBackward0")
def _no_backward(grad: Tensor, needs: Needs, name: str) -> tuple[Tensor]:
    raise NotImplementedError(f"{name} has no derivative; detach its input")


def _sorted_slices(slices: Tensor) -> tuple[Array, Array]:
    """The slices along the first dimension in lexicographic order, and their indices."""
    first, *columns = slices.reshape(len(slices), -1).unbind(1)[::-1]
    order = argsort(first)
    for column in columns:
        order = order[argsort(column[order])]
    return to_array(slices[order]), to_array(order)


def _arranged(items: Tensor, needs_order: bool) -> tuple[Array, Array]:
    """The items in order and, if need be, their indices."""
    if items._spec.ndim > 1:
        return _sorted_slices(items)
    if needs_order:
        values, order = sort(items)
        return to_array(values), to_array(order)
    narrow = items._spec.dtype.itemsize == 1  # NumPy's stable sort counts these
    return np.sort(to_array(items), kind="stable" if narrow else None), None


def _distinct(name: str, input: Tensor, inverse: bool, counts: bool, dim: int | None) -> Any:
    spec = input._spec
    require_kind(name, spec, REALS)
    items = convert(alias(input), widened(spec.dtype))
    if dim is None:
        items = items.reshape(-1)
    elif not spec.ndim:
        raise IndexError(f"{name}: dim was given, but the tensor has no dimensions")
    else:
        items = items.movedim(one_dim(name, dim, spec.ndim), 0)
        if 0 in items._spec.shape[1:]:
            raise RuntimeError(f"{name}: the slices of {spec} along {dim} have no elements")
    length = len(items)
    array, order = (
        _arranged(items, inverse) if name == "unique" and length else (to_array(items), None)
    )
    starts = np.ones(length + 1, bool)  # of runs of equal items, and one past the end
    differs = array[1:] != array[:-1]
    starts[1:-1] = differs if array.ndim == 1 else differs.any(tuple(range(1, array.ndim)))
    bounds = starts.nonzero()[0]
    values = convert(from_array(array.take(bounds[:-1], 0), OWNED), spec.dtype)
    if dim is not None and spec.ndim > 1:
        values = alias(values.movedim(0, dim))
    if input._node is not None:
        record(values, _no_backward, (input,), name)
    results = [values]
    if inverse:
        starts[0] = False
        places = runs = from_array(starts[:-1]).cumsum(0)
        if order is not None:
            places = runs.new_empty(length).scatter_(0, from_array(order), runs)
        results.append(alias(places.view(spec.shape)) if dim is None else places)
    if counts:
        results.append(from_array(bounds[1:] - bounds[:-1], OWNED))
    return tuple(results) if inverse or counts else values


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
    return _distinct("unique", input, return_inverse, return_counts, dim)


@op
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As `unique`, but merging only neighbours."""
    return _distinct("unique_consecutive", input, return_inverse, return_counts, dim)
