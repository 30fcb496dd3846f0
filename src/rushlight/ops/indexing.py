"""Square brackets, and `index_put`. Ints and slices apply first, then index tensors and masks."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add
from operator import index as as_int
from typing import Any

from rushlight.autograd import recording
from rushlight.autograd.recording import check_write, node_of, record, record_write
from rushlight.core import dtypes, shapes
from rushlight.core.devices import CPU
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.strides import pointwise_strides, reshaped_strides
from rushlight.core.tensor import Tensor, alias, number_kind
from rushlight.ops import masks
from rushlight.ops.copying import clone, convert, copier, copy_, fill_, filler
from rushlight.ops.from_data import as_tensor
from rushlight.ops.registry import function, method
from rushlight.ops.scattering import with_copying_form
from rushlight.ops.selection import (
    INDEX_DTYPES,
    Selection,
    add_rule,
    read_rule,
    reading,
    replace_rule,
    scalar_for,
    write,
)
from rushlight.ops.slicing import (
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
from rushlight.ops.views import reshape

_view = recording.view
_ALL, _INTS, _REALS = slice(None), {int}, (float, int, bool)
_MASKS = (dtypes.bool_, dtypes.uint8)
_MOST_PACKED = 1 << 18
_SHORT_SEQUENCE = 32  # PyTorch reads a shorter list of index-like things as a tuple

_index_backward = read_rule("IndexBackward0")
_put_backward, _put_sum_backward = replace_rule("IndexPutBackward0"), add_rule("IndexPutBackward0")

Split = tuple[
    Tensor, Shape, Sequence[Tensor]
]  # a view, and the dimension at which each index starts


@planner
def _is_sequence(cls: type) -> bool:
    return hasattr(cls, "__len__") and hasattr(cls, "__getitem__")


def _as_tuple(key: Any) -> tuple[Any, ...]:
    if isinstance(key, tuple):
        return tuple(key)
    if isinstance(key, (list, Sequence)) and len(key) < _SHORT_SEQUENCE and type(key) is not str:
        for cls in set(map(type, key)):
            if cls is not int and (cls in BASIC or _is_sequence(cls)):
                return tuple(key)
    return (key,)


def _entry(given: Any) -> Any:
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


def _covered(index: Tensor) -> int:
    """How many dimensions an index tensor takes up."""
    return index._spec.ndim if index._spec.dtype in _MASKS else 1


def _split(input: Tensor, key: tuple[Any, ...]) -> Split:
    """Apply the basic part of a key, and list the rest."""
    entries = [entry if type(entry) in BASIC else _entry(entry) for entry in key]
    basic: list[Any] = []
    dims, indices, dim, changes = [], [], 0, False
    for entry in entries:
        if type(entry) is bool:  # a new dimension, with a mask over it
            basic.append(None)
            entry, changes = as_tensor([entry], None, CPU), True
        elif isinstance(entry, Tensor):
            basic += [_ALL] * _covered(entry)
        else:
            basic.append(entry)
            if entry is ...:
                dim += input._spec.ndim - sum(map(_consumed, entries))
            else:
                dim += type(entry) is not int
                changes = changes or entry != _ALL
            continue
        dims.append(dim)
        indices.append(convert(entry, entry._spec.dtype, input._spec.device))
        dim += _covered(entry)
    if changes or not indices or ... in basic:
        input = basic_view(input, tuple(basic))  # type: ignore[assignment]
    if dim > input._spec.ndim:
        raise too_many_indices(input._spec)
    return input, tuple(dims), indices


def _consumed(entry: Any) -> int:
    return _covered(entry) if isinstance(entry, Tensor) else type(entry) in (int, slice)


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
def _direct_plan(table: Spec, *entries: Spec | None) -> tuple[Selection, Launch] | None:
    """For keys of nothing but index tensors that need no preparation, and `:`, given as None."""
    dims = tuple(dim for dim, entry in enumerate(entries) if entry)
    indices = [entry for entry in entries if entry]
    for index in indices:
        if not index.ndim or index.dtype in _MASKS or index.device is not table.device:
            return None
    return _read_plan(table, dims, *indices) if indices and len(entries) <= table.ndim else None


def _read_key(input: Tensor, key: tuple[Any, ...]) -> Tensor:
    """For a key that is not basic."""
    entries: list[Spec | None] = []
    indices = []
    for entry in key:
        if type(entry) is Tensor:
            entries.append(entry._spec)
            indices.append(entry)
        elif type(entry) is slice and entry.start is entry.stop is entry.step is None:
            entries.append(None)
        else:
            break
    else:
        if plan := _direct_plan(input._spec, *entries):
            result: Tensor = plan[1](input, *indices)
            if input._node is not None:
                record(result, _index_backward, (input,), plan[0], *indices)
            return result
    return _read(*_split(input, key))


def _is_leading_mask(table: Spec, dims: Shape, indices: Sequence[Tensor]) -> bool:
    if dims != (0,) or (mask := indices[0]._spec).dtype is not dtypes.bool_:
        return False
    _check_mask(table, 0, mask)
    return True


@planner
def _packs(table: Spec, dim: int, index: Spec) -> bool:
    """Whether a lone index is a mask that can be applied without listing its coordinates."""
    if index.dtype is not dtypes.bool_:
        return False
    _check_mask(table, dim, index)
    if dim:  # the mask is repeated for every leading position, which pays while the table is small
        return table.contiguous and 0 < table.numel <= _MOST_PACKED and 1 not in table.shape
    return table.contiguous or table.ndim == index.ndim


def _read(table: Tensor, dims: Shape, indices: Sequence[Tensor]) -> Tensor:
    if not indices:
        return table
    spec = table._spec
    if len(dims) == 1 and _packs(spec, dims[0], indices[0]._spec):
        return masks.pack(table, indices[0], masks.index_backward, spec.shape[: dims[0]])
    dims, indices = _unmasked(spec, dims, indices)
    selection, launch = _read_plan(spec, dims, *[index._spec for index in indices])
    result: Tensor = launch(table, *indices)
    if table._node is not None:
        record(result, _index_backward, (table,), selection, *indices)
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
        return _read_key(input, key) if found is None else found
    if cls is slice and spec.ndim:
        start, stop, step = key.indices(spec.shape[0])
        if step != 1 or stop < start:
            return stepped(input, 0, max(start, 0), len(range(start, stop, step)), step)
        length, offset = stop - start, input._offset + start * spec.strides[0]
        part = sliced(spec, 0, length, 1)
        return _view(input, part, offset, slice_backward, spec.shape, stepped, 0, start, length)
    if cls is Tensor:
        if plan := _direct_plan(spec, key._spec):
            result: Tensor = plan[1](input, key)
            if input._node is not None:
                record(result, _index_backward, (input,), plan[0], key)
            return result
        if key._spec.ndim and key._spec.device is spec.device:
            return _read(input, (0,), (key,))
    elif cls is list and key and {*map(type, key)} == _INTS:
        return get_item(input, as_tensor(key, None, spec.device))
    elif key is None or key is ...:
        return basic_view(input, (key,))  # type: ignore[return-value]
    elif number_kind(cls) is int:
        return get_item(input, as_int(key))
    return get_item(input, _as_tuple(key))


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


def _write_by_mask(table: Tensor, mask: Tensor, values: Tensor) -> bool:
    """Write without listing the mask's coordinates, if the shapes allow; returns whether they did."""
    spec = table._spec
    row = spec.shape[mask._spec.ndim :]
    if values._spec.numel == 1:
        value = convert(_trimmed(values, 0), spec.dtype)
        tracked = table._node is not None or value._node is not None
        recorded = tracked and check_write("indexing", table, value)
        alias(table).masked_fill_(masks.over_rows(mask, spec.ndim), alias(value))
        if recorded:
            record_write(table, masks.index_put_backward, (table, value), mask, None)
        return True
    if not spec.contiguous:
        return False
    counted, shape = masks.census(mask), values._spec.shape
    if shape not in (row, (counted[2], *row)):
        return False
    masks.unpack("indexing", table, counted, values, masks.index_put_backward, shape == row)
    return True


@planner
def _lone_selection(table: Spec, dims: Shape, index: Spec, values: Spec) -> Selection | None:
    """For a write through one tensor of integers, if the values need no trimming."""
    if index.dtype in _MASKS:
        return None
    selection = _selection(table, dims, index)
    if values.ndim > len(selection.shape):
        return None
    _check_values(selection.shape, values.shape)
    return selection


def _write(
    table: Tensor, dims: Shape, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> None:
    spec = table._spec
    how = (add, _put_sum_backward) if accumulate else (None, _put_backward)
    if len(indices) == 1 and (ready := _lone_selection(spec, dims, indices[0]._spec, values._spec)):
        write(table, values, ready, how[0], how[1], indices[0])
        return
    by_mask = _is_leading_mask(spec, dims, indices) and not (accumulate or spec.repeats_elements)
    if by_mask and _write_by_mask(table, indices[0], values):
        return
    if len(indices) == 1 == values._spec.numel and indices[0]._spec.dtype in _MASKS:
        values = convert(values, spec.dtype)
    dims, indices = _unmasked(spec, dims, indices)
    selection = _selection(spec, dims, *[index._spec for index in indices])
    if values._spec.ndim:
        values = _trimmed(values, len(selection.shape))
        _check_values(selection.shape, values._spec.shape)
    write(table, values, selection, *how, *indices)


def _write_number(table: Tensor, index: Tensor, number: Any) -> bool:
    """A short way for the commonest writes through one tensor; returns whether it applied."""
    spec, key = table._spec, index._spec
    if key.dtype is dtypes.int64:
        selection = _selection(spec, (0,), key)
        write(table, scalar_for(table, number), selection, None, _put_backward, index)
        return True
    if key.dtype is dtypes.bool_ and key.shape == spec.shape and table._node is None:
        table.masked_fill_(index, number)
        return True
    return False


@method(name="__setitem__", direct=True)
def set_item(input: Tensor, key: Any, value: Any) -> None:
    """Write a number, or a tensor, array or list that broadcasts, over what `input[key]` shows."""
    cls = type(key)
    dims: Shape = ()
    if cls is int or cls is slice:
        target: Any = get_item(input, key)
    elif cls is Tensor and key._spec.ndim and key._spec.device is input._spec.device:
        if type(value) in _REALS and _write_number(input, key, value):
            return
        target, dims, indices = input, (0,), [key]
    else:
        key = key if cls is tuple else _as_tuple(key)
        if (target := basic_view(input, key)) is None:
            target, dims, indices = _split(input, key)  # type: ignore[assignment]
    if not isinstance(value, Tensor):
        if type(value) not in _REALS and not number_kind(type(value)):
            value = as_tensor(value, input._spec.dtype, input._spec.device)
        elif dims:
            value = scalar_for(input, value)
        elif input._node is None:
            filler(target._spec, type(value), True)(target, value)
            return
        else:
            fill_(target, value)
            return
    if dims:
        _write(target, dims, indices, value)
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


@function
@with_copying_form(clone)
def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`input[indices] = values`; with `accumulate` they are added, duplicates included."""
    if not isinstance(indices, (tuple, list)) or not indices:
        raise TypeError("index_put: indices must be a tuple of one or more tensors")
    for each in (*indices, values):
        if not isinstance(each, Tensor):
            raise TypeError(f"index_put: expected tensors, but got {type(each).__name__}")
    first = indices[0]._spec
    if len(indices) == 1 == first.ndim and first.device is input._spec.device and input._spec.ndim:
        _write(input, (0,), indices, values, accumulate)
        return input
    # A 0-dim integer stays a tensor here, so that there is always an index to write through.
    key = [
        index if index._spec.ndim or index._spec.dtype in _MASKS else index[None]
        for index in indices
    ]
    _write(*_split(input, tuple(key)), values, accumulate)
    return input
