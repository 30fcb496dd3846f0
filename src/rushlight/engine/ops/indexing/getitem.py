"""Square brackets, and `index_put`. Ints and slices apply first, then index tensors and masks."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from operator import add
from operator import index as as_int
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.devices import CPU
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.strides import pointwise_strides, reshaped_strides
from rushlight.core.tensor import Tensor, alias, make, number_kind
from rushlight.engine.dispatch.fitting import check_fits, may_overflow
from rushlight.engine.dispatch.registry import method, op
from rushlight.engine.graph import recording
from rushlight.engine.graph.recording import check_write, is_recorded, node_of, record, record_write
from rushlight.engine.ops.creation.from_data import as_tensor
from rushlight.engine.ops.indexing import masks
from rushlight.engine.ops.indexing.selection import (
    INDEX_DTYPES,
    Combine,
    Selection,
    add_rule,
    read_rule,
    reading,
    replace_rule,
    scalar_for,
    write,
    writer,
)
from rushlight.engine.ops.shape.copying import clone, convert, copier, copy_, fill_, filler
from rushlight.engine.ops.shape.slicing import (
    BASIC,
    basic_view,
    out_of_range,
    select,
    select_backward,
    selected,
    slice_backward,
    sliced,
    stepped,
    too_many_indices,
)
from rushlight.engine.ops.shape.views import expand, reshape

_view = recording.view
_ALL, _INTS, _REALS = (slice(None),), {int}, (float, int, bool)
_MASKS = (dtypes.bool_, dtypes.uint8)
_HALVES, _LARGEST_HALF = {dtypes.float16, dtypes.bfloat16}, 65504
_MOST_PACKED = 1 << 18
_SHORT_SEQUENCE = 32  # PyTorch reads a shorter list of index-like things as a tuple

_index_backward = read_rule("IndexBackward0")
_put_backward, _put_sum_backward = replace_rule("IndexPutBackward0"), add_rule("IndexPutBackward0")

# What an entry of a key leaves to be done: an index's spec, None for a kept dimension, an ellipsis.
Mark = Any
Split = tuple[Tensor, Sequence[Mark], Sequence[Tensor]]  # a view, its marks, and the indices


@planner
def _is_sequence(cls: type) -> bool:
    return hasattr(cls, "__len__") and hasattr(cls, "__getitem__")


def as_tuple(key: Any) -> tuple[Any, ...]:
    if isinstance(key, tuple):
        return tuple(key)
    if isinstance(key, (list, Sequence)) and len(key) < _SHORT_SEQUENCE and type(key) is not str:
        for cls in set(map(type, key)):
            if cls is not int and (cls in BASIC or _is_sequence(cls)):
                return tuple(key)
    return (key,)


def read_entry(given: Any) -> Any:
    """One part of a key, as an int, a bool, or a tensor with at least one dimension."""
    if not isinstance(given, Tensor):
        cls = type(given)
        if not _is_sequence(cls):
            if number_kind(cls) is bool:
                return bool(given)
            if hasattr(cls, "__index__"):
                return as_int(given)
            raise IndexError(
                "an index is made of integers, slices, None, an ellipsis, and tensors, arrays or "
                f"lists of integers or bools, not of {cls.__name__}"
            )
        tensor = as_tensor(given, None, CPU)
        fits = tensor._spec.dtype is dtypes.int64 or tensor._spec.dtype in _MASKS
        given = tensor if fits else as_tensor(given, dtypes.int64, CPU)
    spec = given._spec
    if spec.ndim or spec.dtype.differentiable:
        return given
    return bool(given.item()) if spec.dtype in _MASKS else given.item()


def _covered(mark: Mark) -> int:
    """How many dimensions an entry takes up."""
    return mark.ndim if mark is not None and mark.dtype in _MASKS else 1


def _split(input: Tensor, key: Sequence[Any]) -> Split:
    """Apply the basic part of a key, and list the rest."""
    basic, marks, indices, changes, device = [], [], [], False, input._spec.device
    for entry in key:
        cls = type(entry)
        if cls is not Tensor or not entry._spec.ndim:
            if cls not in BASIC:
                entry = read_entry(entry)
                cls = type(entry)
            if cls in BASIC:
                basic.append(entry)
                if cls is not int:
                    marks.append(entry if entry is ... else None)
                if entry is not ... and not changes:
                    changes = (
                        cls is not slice or not entry.start is entry.stop is entry.step is None
                    )
                continue
        if cls is bool:  # a new dimension, with a mask over it
            basic.append(None)
            entry, changes = as_tensor([entry], None, CPU), True
        else:
            basic += _ALL * entry._spec.ndim if entry._spec.dtype in _MASKS else _ALL
        if entry._spec.device is not device:
            entry = convert(entry, entry._spec.dtype, device)
        marks.append(entry._spec)
        indices.append(entry)
    if changes or not indices:
        input = basic_view(input, basic)  # type: ignore[assignment]
    return input, marks, indices


@planner
def _starts(table: Spec, *marks: Mark) -> Shape:
    """The dimension at which each index starts."""
    skipped = table.ndim - sum(_covered(mark) for mark in marks if mark is not ...)
    dims, dim = [], 0
    for mark in marks:
        if type(mark) is Spec:
            dims.append(dim)
        dim += skipped if mark is ... else _covered(mark)
    if skipped < 0 or dim > table.ndim:
        raise too_many_indices(table)
    return tuple(dims)


def _integers(marks: Sequence[Mark]) -> list[Spec]:
    """The indices' specs, if none is a mask or 0-dim."""
    indices = [mark for mark in marks if type(mark) is Spec]
    return indices if all(index.ndim and index.dtype not in _MASKS for index in indices) else []


def _check_mask(table: Spec, dim: int, mask: Spec) -> None:
    if table.shape[dim : dim + mask.ndim] != mask.shape:
        raise IndexError(
            f"indexing: the mask's shape {list(mask.shape)} does not match {table} "
            f"from dimension {dim}"
        )


def _unmasked(
    table: Spec, dims: Shape, indices: Sequence[Tensor]
) -> tuple[Shape, Sequence[Tensor]]:
    """The same indices, with each mask replaced by the coordinates of its true elements."""
    places: list[int] = []
    columns: list[Tensor] = []
    for dim, index in zip(dims, indices, strict=True):
        if index._spec.dtype in _MASKS:
            _check_mask(table, dim, index._spec)
            places += range(dim, dim + index._spec.ndim)
            columns += masks.coordinates(index)
        else:
            places.append(dim)
            columns.append(index)
    return tuple(places), columns


@planner
def _selection(table: Spec, dims: Shape, *indices: Spec) -> Selection:
    for index in indices:
        if index.dtype not in INDEX_DTYPES:
            raise IndexError(f"indexing: an index tensor is int64, int32 or bool, not {index}")
    if dims[-1] >= table.ndim:
        raise too_many_indices(table)
    try:
        chosen = shapes.broadcast("indexing", *(index.shape for index in indices))
    except RuntimeError as error:
        raise IndexError(error) from None
    if 0 not in chosen and 0 in (table.shape[dim] for dim in dims):
        raise IndexError(f"indexing: no index is within bounds for an empty dimension of {table}")
    kept = [axis for axis in range(table.ndim) if axis not in dims]
    before = dims[0] if dims[-1] - dims[0] < len(dims) else 0  # separated indices come first
    sizes = [table.shape[axis] for axis in kept]
    shape = (*sizes[:before], *chosen, *sizes[before:])
    axes = (*kept[:before], *[None] * len(chosen), *kept[before:])
    return Selection("indexing", table.shape, shape, axes, dims, len(kept) - before, wraps=True)


@planner
def _read_plan(table: Spec, dims: Shape, *indices: Spec) -> tuple[Selection, Launch]:
    selection = _selection(table, dims, *indices)
    shape = selection.shape
    if table.contiguous and 1 not in shape and all(index.contiguous for index in indices):
        return selection, reading(selection, table.fresh(shape=shape), table, *indices)
    # The result lies in memory as would a pointwise one of the table and the indices.
    end = len(shape) - selection.after
    chosen = shape[selection.axes.index(None) : end]
    padded = (1,) * (end - len(chosen)) + chosen + (1,) * selection.after
    operands = [table.viewed(shape, selection.table_strides(table))]
    for index in indices:
        expanded = index.viewed(chosen, index.strides_for(chosen))
        operands.append(index.viewed(padded, reshaped_strides(expanded, padded)))
    strides = pointwise_strides(shape, operands)
    return selection, reading(selection, table.viewed(shape, strides), table, *indices)


@planner
def _direct_read(table: Spec, *marks: Mark) -> tuple[Selection, Launch] | None:
    """For indices that need no preparation."""
    indices = _integers(marks)
    if indices and indices[0].device is table.device:
        return _read_plan(table, _starts(table, *marks), *indices)
    return None


@planner
def _packs(table: Spec, dim: int, index: Spec) -> bool:
    """Whether a lone index is a mask that can be applied without listing its coordinates."""
    if index.dtype is not dtypes.bool_:
        return False
    _check_mask(table, dim, index)
    if dim:  # the mask is repeated for every leading position, which pays while the table is small
        return table.contiguous and 0 < table.numel <= _MOST_PACKED and 1 not in table.shape
    return table.contiguous or table.ndim == index.ndim


def _read(table: Tensor, marks: Sequence[Mark], indices: Sequence[Tensor]) -> Tensor:
    if not indices:
        return table
    spec = table._spec
    if not (plan := _direct_read(spec, *marks)):
        dims = _starts(spec, *marks)
        if len(dims) == 1 and _packs(spec, dims[0], indices[0]._spec):
            return masks.pack(table, indices[0], masks.index_backward, spec.shape[: dims[0]])
        dims, indices = _unmasked(spec, dims, indices)
        plan = _read_plan(spec, dims, *[index._spec for index in indices])
    result: Tensor = plan[1](table, *indices)
    if table._node is not None:
        record(result, _index_backward, (table,), plan[0], *indices)
    return result


@method(name="__getitem__", direct=True)
def get_item(input: Tensor, key: Any) -> Tensor:
    """A view for ints, slices, None and an ellipsis; a copy once tensors or lists take part."""
    cls, spec = type(key), input._spec
    if cls is int:
        part, size, stride = selected(spec)
        if not -size <= key < size:
            raise IndexError(out_of_range("indexing", key, 0, size))
        offset = input._offset + key % size * stride
        return _view(input, part, offset, select_backward, spec.shape, select, 0, key)
    if cls is tuple:
        found = basic_view(input, key)
        if found is not None:
            return found
        table, marks, indices = _split(input, key)
        return _read(table, marks, indices)
    if cls is slice and spec.ndim:
        start, stop, step = key.indices(spec.shape[0])
        if step != 1 or stop < start:
            return stepped(input, 0, max(start, 0), len(range(start, stop, step)), step)
        length, offset = stop - start, input._offset + start * spec.strides[0]
        part = sliced(spec, 0, length, 1)
        return _view(input, part, offset, slice_backward, spec.shape, stepped, 0, start, length)
    if cls is Tensor:
        if key._spec.dtype is dtypes.int64 and not key._spec.ndim:
            return get_item(input, key.item())
        if plan := _direct_read(spec, key._spec):
            result: Tensor = plan[1](input, key)
            if input._node is not None:
                record(result, _index_backward, (input,), plan[0], key)
            return result
        if key._spec.ndim and key._spec.device is spec.device:
            if _packs(spec, 0, key._spec):
                return masks.pack(input, key, masks.index_backward)
            return _read(input, (key._spec,), (key,))
    elif cls is list and key and {*map(type, key)} == _INTS:
        return get_item(input, as_tensor(key, None, spec.device))
    elif key is None or key is ...:
        return basic_view(input, (key,))  # type: ignore[return-value]
    elif number_kind(cls) is int:
        return get_item(input, as_int(key))
    return get_item(input, as_tuple(key))


def _trimmed(values: Tensor, ndim: int) -> Tensor:
    """Without the leading dimensions of size 1 that it has beyond `ndim`."""
    shape = values._spec.shape
    extra = len(shape) - ndim
    return reshape(values, shape[extra:]) if extra > 0 and set(shape[:extra]) == {1} else values


@planner
def _check_values(shape: Shape, values: Shape) -> None:
    if len(values) > len(shape) or any(
        size not in (1, wanted) for size, wanted in zip(values[::-1], shape[::-1], strict=False)
    ):
        raise RuntimeError(
            f"indexing: values of shape {list(values)} do not broadcast to the indexed "
            f"shape {list(shape)}"
        )


@planner
def _lone_mask(table: Spec, *marks: Mark) -> tuple[int, Spec] | None:
    """Where a mask that is the only index starts, and its spec as it broadcasts to the table."""
    (dim, *others), mask = _starts(table, *marks), next(m for m in marks if type(m) is Spec)
    if others or mask.dtype is not dtypes.bool_ or table.overlaps:
        return None
    _check_mask(table, dim, mask)
    return dim, masks.over_rows(mask, table.ndim - dim)


def _write_by_mask(table: Tensor, dim: int, spread: Spec, mask: Tensor, values: Tensor) -> bool:
    """Write without listing the mask's coordinates, if the shapes allow; returns whether they did."""
    spec = table._spec
    if values._spec.numel == 1:
        value = values
        if value._spec.ndim or value._spec.dtype is not spec.dtype:
            if may_overflow(value._spec, spec.dtype):
                check_fits("indexing", value, spec.dtype)
            value = convert(_trimmed(values, 0), spec.dtype)
        wide = mask if spread is mask._spec else make(spread, mask._storage, mask._offset)
        if table._node is None and value._node is None:
            table.masked_fill_(wide, value)
            return True
        recorded = check_write("indexing", table, value)
        alias(table).masked_fill_(wide, alias(value))
        if recorded:
            leading = expand(mask, spec.shape[:dim] + mask._spec.shape) if dim else mask
            record_write(table, masks.index_put_backward, (table, value), leading, None)
        return True
    if dim or not spec.contiguous:
        return False
    counted, shape, row = masks.census(mask), values._spec.shape, spec.shape[mask._spec.ndim :]
    if shape not in (row, (counted[2], *row)):
        return False
    masks.unpack("indexing", table, counted, values, masks.index_put_backward, shape == row)
    return True


@planner
def _direct_write(
    table: Spec, values: Spec, combine: Combine, *marks: Mark
) -> tuple[Selection, Launch] | None:
    """For indices and values that need no preparation."""
    if not (indices := _integers(marks)):
        return None
    selection = _selection(table, _starts(table, *marks), *indices)
    if values.ndim > len(selection.shape):
        return None
    _check_values(selection.shape, values.shape)
    return selection, writer(selection, combine, True, table, values, *indices)


def _write(
    table: Tensor,
    marks: Sequence[Mark],
    indices: Sequence[Tensor],
    values: Tensor,
    combine: Combine,
) -> None:
    spec, rule = table._spec, _put_sum_backward if combine else _put_backward
    if plan := _direct_write(spec, values._spec, combine, *marks):
        tracked = table._node is not None or values._node is not None
        recorded = tracked and check_write("indexing", table, values)
        plan[1](table, values, *indices)
        if recorded:
            record_write(table, rule, (table, values), plan[0], *indices)
        return
    lone = None if combine else _lone_mask(spec, *marks)
    if lone and _write_by_mask(table, *lone, indices[0], values):
        return
    if len(indices) == 1 == values._spec.numel and indices[0]._spec.dtype in _MASKS:
        values = convert(values, spec.dtype)
    dims, indices = _unmasked(spec, _starts(spec, *marks), indices)
    selection = _selection(spec, dims, *[index._spec for index in indices])
    if values._spec.ndim:
        values = _trimmed(values, len(selection.shape))
        _check_values(selection.shape, values._spec.shape)
    write(table, values, selection, combine, rule, *indices)


def _write_number(
    table: Tensor, marks: Sequence[Mark], indices: Sequence[Tensor], number: Any
) -> None:
    index, spec = indices[0], table._spec
    if (
        index._spec.dtype is dtypes.bool_
        and type(number) in _REALS
        and (table._node is None or not is_recorded(table))
    ):
        if index._spec.shape == spec.shape and len(marks) == 1:
            table.masked_fill_(index, number)
            return
        if lone := _lone_mask(spec, *marks):
            table.masked_fill_(make(lone[1], index._storage, index._offset), number)
            return
    _write(table, marks, indices, scalar_for(table, number), None)


def _rounded(number: Any, dtype: dtypes.dtype) -> Any:
    """An assignment lets a 16-bit float overflow to infinity, where `fill_` would refuse."""
    return number if number.imag else as_tensor(float(number.real), dtype, CPU).item()


@method(name="__setitem__", direct=True)
def set_item(input: Tensor, key: Any, value: Any) -> None:
    """Write a number, or a tensor, array or list that broadcasts, over what `input[key]` shows."""
    cls = type(key)
    indices: Sequence[Tensor] = ()
    if cls is int or cls is slice:
        target: Any = get_item(input, key)
    elif cls is Tensor and key._spec.ndim and key._spec.device is input._spec.device:
        marks: Sequence[Mark] = (key._spec,)
        target, indices = input, (key,)
    else:
        key = key if cls is tuple else as_tuple(key)
        if (target := basic_view(input, key)) is None:
            target, marks, indices = _split(input, key)
    if not isinstance(value, Tensor):
        if type(value) not in _REALS and not number_kind(type(value)):
            value = as_tensor(value, input._spec.dtype, input._spec.device)
        else:
            if input._spec.dtype in _HALVES and _LARGEST_HALF < abs(value) < inf:
                value = _rounded(value, input._spec.dtype)
            if indices:
                if input._node is None:  # nobody else has this view, and it needs no history
                    target._node = target._base = None
                _write_number(target, marks, indices, value)
            elif input._node is None:
                filler(target._spec, type(value), True)(target, value)
            else:
                fill_(target, value)
            return
    if indices:
        if input._node is None and value._node is None:
            target._node = target._base = None
        _write(target, marks, indices, value, None)
        return
    if value._spec.ndim > target._spec.ndim:
        value = _trimmed(value, target._spec.ndim)
    if input._node is None and (value._node is None or node_of(value) is None):
        copier(target._spec, value._spec)(target, value)
    else:
        copy_(target, value)


@method(name="__delitem__", direct=True)
def delete_item(input: Tensor, key: Any) -> None:
    raise TypeError("a tensor's elements can't be deleted")


@op
def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`input[indices] = values`; with `accumulate` they are added, duplicates included."""
    if not isinstance(indices, (tuple, list)) or not indices:
        raise TypeError("index_put: indices must be a tuple of one or more tensors")
    key = []
    for index in indices:  # a 0-dim integer stays a tensor, so that there is always an index
        spec = index._spec
        key.append(index if spec.ndim or spec.dtype in _MASKS else index[None])
    table, marks, indices = _split(input, key)
    _write(table, marks, indices, values, add if accumulate else None)
    return input


@op
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """As `index_put_`, on a copy."""
    return index_put_(clone(input), indices, values, accumulate)
