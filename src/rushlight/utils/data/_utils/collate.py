"""Turns a list of samples into a batch."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend.arrays import from_array, to_array
from rushlight.engine.ops.creation.from_data import as_tensor, tensor
from rushlight.engine.ops.shape.joining import stack

Collators = dict[Any, Callable[..., Any]]

# Other libraries' collate functions import these two.
np_str_obj_array_pattern = re.compile("[OSU]")
default_collate_err_msg_format = (
    "default_collate: can't make a batch of {}; it takes tensors, numeric arrays, numbers and "
    "strings, and mappings, sequences and dataclasses of them"
)

_LARGE_SAMPLE = 1 << 13  # bytes; from here on, a call for each sample costs less than a second copy

# A worker replaces this, so that batches are built where the loader's process will read them.
new_batch: Callable[[Spec], Tensor] | None = None


def empty_batch(spec: Spec) -> Tensor:
    return new_batch(spec) if new_batch and spec.device is CPU else backend.empty(spec)


def collate_tensor_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    spec = batch[0]._spec
    if spec.layout is not strided:
        raise RuntimeError("default_collate: can't batch sparse tensors; pass a collate_fn")
    if (
        new_batch
        and spec.nbytes >= _LARGE_SAMPLE
        and all(getattr(each, "_spec", None) is spec and not each.requires_grad for each in batch)
    ):
        result = empty_batch(spec.fresh(shape=(len(batch), *spec.shape)))
        for row, sample in zip(result.unbind(0), batch, strict=True):
            row.copy_(sample)
        return result
    return stack(batch)


def collate_numpy_array_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    first = batch[0]
    dtype, shape = first.dtype, first.shape
    if dtype.kind in "OSU":
        raise TypeError(default_collate_err_msg_format.format(f"arrays of dtype {dtype}"))
    for each in batch:
        if type(each) is not np.ndarray or each.dtype is not dtype or each.shape != shape:
            return collate([as_tensor(sample) for sample in batch], collate_fn_map=collate_fn_map)
    if first.nbytes < _LARGE_SAMPLE:
        return from_array(np.array(batch, dtype.newbyteorder("="), order="C"), OWNED)
    result = empty_batch(Spec(dtypes.from_numpy(dtype), (len(batch), *shape)))
    np.stack(batch, out=to_array(result))
    return result


def collate_numpy_scalar_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    if len(set(map(type, batch))) == 1 and isinstance(batch[0], (np.number, np.bool_)):
        return as_tensor(from_array(np.array(batch), OWNED))
    return tensor(batch)


def collate_float_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    return tensor(batch, dtype=dtypes.float64)


def collate_int_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    return tensor(batch)


def collate_str_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Any:
    return batch


default_collate_fn_map: Collators = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    (np.bool_, np.number, np.object_): collate_numpy_scalar_fn,
    float: collate_float_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}


def is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def like_record(model: Any, values: dict[str, Any]) -> Any:
    """A dataclass with other values. Its constructor, written for one sample, is not called."""
    record = copy.copy(model)
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record


def like_mapping(model: Any, values: dict[Any, Any]) -> Any:
    """The values in the model's class of mapping, where that can be done."""
    if type(model) is not dict:
        with suppress(TypeError):
            if not isinstance(model, MutableMapping):
                return type(model)(values)
            twin = copy.copy(model)
            twin.update(values)
            return twin
    return values


def like_sequence(model: Any, values: list[Any]) -> Any:
    """The values in the model's class of sequence, but a plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*values) if hasattr(model, "_fields") else values
    if type(model) is not list:
        with suppress(TypeError):
            if not isinstance(model, MutableSequence):
                return type(model)(values)
            twin = copy.copy(model)
            for position, value in enumerate(values):
                twin[position] = value
            return twin
    return values


def collate(batch: Any, *, collate_fn_map: Collators | None = None) -> Any:
    """Collate with the function that the map gives for each leaf's class."""
    first, table = batch[0], collate_fn_map
    cls = type(first)
    if table is not None:
        if cls in table:
            return table[cls](batch, collate_fn_map=table)
        for kind in table:
            if isinstance(first, kind):
                return table[kind](batch, collate_fn_map=table)
    if cls is not tuple and isinstance(first, Mapping):
        merged = {
            key: collate([each[key] for each in batch], collate_fn_map=table) for key in first
        }
        return like_mapping(first, merged)
    if cls is tuple or isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: the samples' lengths differ: {sorted(lengths)}")
        columns = zip(*batch, strict=True)
        return like_sequence(first, [collate(column, collate_fn_map=table) for column in columns])
    if is_record(first):
        return like_record(first, collate(list(map(fields_of, batch)), collate_fn_map=table))
    if all(each is None for each in batch):
        return list(batch)
    raise TypeError(default_collate_err_msg_format.format(cls))


def default_collate(batch: Any) -> Any:
    """The samples' common structure, with each leaf stacked along a new first dimension."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(data: Any) -> Any:
    """The same structure, with tensors in place of NumPy's numeric arrays and scalars."""
    if isinstance(data, (Tensor, str, bytes)):
        return data
    if isinstance(data, (np.ndarray, np.generic)):
        return data if data.dtype.kind in "OSU" else as_tensor(data)
    if isinstance(data, Mapping):
        return like_mapping(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence):
        return like_sequence(data, [default_convert(each) for each in data])
    return data
