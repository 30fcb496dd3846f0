"""The distinct elements or slices of a tensor. Every NaN is distinct."""

from __future__ import annotations

from typing import Any

from rushlight.autograd.nodes import relabelled
from rushlight.autograd.recording import record
from rushlight.backends.arrays import from_array, to_array
from rushlight.core.dtypes import int64, widened
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor, alias
from rushlight.lazy import np
from rushlight.ops.binning import tally
from rushlight.ops.copying import convert
from rushlight.ops.elementwise import REALS
from rushlight.ops.reducing import flattened, no_backward, one_dim, require_kind
from rushlight.ops.registry import op
from rushlight.ops.sorting import argsort, sort

Parts = tuple[Tensor, Tensor | None, Tensor | None]  # the values, the inverse and the counts
_MANY = 2048  # elements, from which on kernels repay their extra calls
_RULES = relabelled(no_backward, "UniqueConsecutiveBackward0", "Unique2Backward0")


def _sorted_slices(slices: Tensor) -> tuple[Tensor, Tensor]:
    """The slices along the first dimension in lexicographic order, and their indices."""
    first, *columns = slices.reshape(len(slices), -1).unbind(1)[::-1]
    order = argsort(first)
    for column in columns:
        order = order[argsort(column[order])]
    return slices[order], order


def _by_runs(items: Tensor, arrange: bool, inverse: bool, counts: bool) -> Parts:
    """Merges equal neighbours along the first dimension, after sorting if told to `arrange`."""
    length, order = items._spec.shape[0], None
    if arrange and length and (inverse or items._spec.ndim > 1):
        items, order = sort(items) if items._spec.ndim == 1 else _sorted_slices(items)
    array = to_array(items)
    if arrange and order is None:
        array = array.copy()
        array.sort(0)
    starts = np.empty_like(array, bool, "C", shape=(length + 1,))  # of runs, and one past the end
    starts[0] = starts[length] = True
    if array.ndim > 1:
        starts[1:-1] = (array[1:] != array[:-1]).any(tuple(range(1, array.ndim)))
    elif length >= 16 * _MANY:
        starts[1:-1] = to_array(from_array(array[1:]) != from_array(array[:-1]))
    else:
        np.not_equal(array[1:], array[:-1], starts[1:-1])
    places = sizes = None
    if array.ndim == 1 and length >= _MANY:
        values = from_array(array).masked_select(from_array(starts[:-1]))
    else:
        values = from_array(array.compress(starts[:-1], 0), OWNED)
    if counts:
        many = length >= _MANY
        bounds = to_array(from_array(starts).nonzero())[:, 0] if many else starts.nonzero()[0]
        sizes = from_array(bounds[1:] - bounds[:-1], OWNED)
    if inverse:
        starts[0] = False
        places = runs = from_array(starts[:-1]).cumsum(0)
        if order is not None:
            places = runs.new_empty(length).scatter_(0, order, runs)
    return values, places, sizes


def _by_counting(items: Tensor, inverse: bool) -> Parts | None:
    """Many integers within a narrow range need no sort."""
    spec = items._spec
    if spec.numel < _MANY or spec.ndim > 1 or spec.dtype.kind == "f":
        return None
    low, high = map(int, items.aminmax())
    if high - low > spec.numel or high >> 63:
        return None
    low = 0 if 0 <= low <= high <= spec.numel else low
    offsets = convert(items, int64) - low if low else convert(items, int64).contiguous()
    counts = tally("unique", int64, high - low + 1, offsets)
    present = counts.nonzero().view(-1)
    places = ((counts > 0).cumsum(0) - 1).index_select(0, offsets) if inverse else None
    return present + low, places, counts.index_select(0, present)


def _distinct(name: str, input: Tensor, inverse: bool, counts: bool, dim: int | None) -> Any:
    spec, arrange = input._spec, name == "unique"
    require_kind(name, spec, REALS)
    items = input if input._node is None else alias(input)
    if spec.dtype.itemsize == 2:
        items = convert(items, widened(spec.dtype))
    if dim is None:
        items = flattened(items)
    elif not spec.ndim:
        raise IndexError(f"{name}: dim was given, but the tensor has no dimensions")
    else:
        items = items.movedim(one_dim(name, dim, spec.ndim), 0)
        if 0 in items._spec.shape[1:]:
            raise RuntimeError(f"{name}: the slices of {spec} along {dim} have no elements")
    counted = _by_counting(items, inverse) if arrange else None
    values, places, sizes = counted or _by_runs(items, arrange, inverse, counts)
    values = convert(values, spec.dtype)
    if dim is not None:
        values = alias(values.movedim(0, dim))
    elif places is not None:
        places = alias(places.view(spec.shape))
    if input._node is not None:
        record(values, _RULES[arrange], (input,), name)
    return (
        (values, *[places] * bool(inverse), *[sizes] * bool(counts))
        if inverse or counts
        else values
    )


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
