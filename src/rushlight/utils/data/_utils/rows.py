"""Fetches in-memory tensors a batch at a time, with no Python object for each sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rushlight.backends.arrays import list_reader
from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.ops.from_data import as_tensor
from rushlight.ops.gathering import index_select
from rushlight.ops.joining import cat
from rushlight.utils.data import sampler as samplers
from rushlight.utils.data._utils import collate
from rushlight.utils.data.dataset import Subset, TensorDataset
from rushlight.utils.data.distributed import DistributedSampler

_RUNS: dict[Any, Callable[[Any], Iterator[Tensor]]] = {
    cls.__iter__: cls._runs
    for cls in (
        samplers.SequentialSampler,
        samplers.RandomSampler,
        samplers.WeightedRandomSampler,
        DistributedSampler,
    )
}
# Taken now, so that a method patched onto a class counts as an override.
_BATCHES, _SHUFFLES = samplers.BatchSampler.__iter__, samplers.SubsetRandomSampler.__iter__
_READS_ROWS = TensorDataset.__getitem__, None
_READS_SUBSET = Subset.__getitem__, Subset.__getitems__


def as_index(indices: Any) -> Tensor | None:
    """The indices as an int64 vector, or None if they are anything but plain integers."""
    if isinstance(indices, Tensor):
        spec = indices._spec
        is_vector = spec.dtype is dtypes.int64 and spec.ndim == 1 and spec.device is CPU
        return indices if is_vector else None
    if isinstance(indices, (list, tuple)):
        return as_index(list_reader(None)(indices))
    if isinstance(indices, range):
        return as_index(np.arange(indices.start, indices.stop, indices.step))
    if isinstance(indices, np.ndarray) and indices.dtype.kind == "i":
        return as_index(as_tensor(indices, dtypes.int64, CPU))
    return None


def _methods(dataset: Any) -> tuple[Any, Any]:
    return getattr(type(dataset), "__getitem__", None), getattr(type(dataset), "__getitems__", None)


def _is_plain(table: Any) -> bool:
    return type(table) is Tensor and table.layout is strided and not table.requires_grad


def _rows(table: Tensor, index: Tensor) -> Tensor:
    device = table._spec.device
    return index_select(table, 0, index if device is CPU else index.to(device))


def _reader(dataset: Any) -> Callable[[Tensor], Any] | None:
    if _is_plain(dataset):
        return lambda index: _rows(dataset, index)
    if _methods(dataset) == _READS_ROWS and all(map(_is_plain, dataset.tensors)):
        return lambda index: [_rows(table, index) for table in dataset.tensors]
    if _methods(dataset) == _READS_SUBSET and (read := _reader(dataset.dataset)):
        chosen = as_index(dataset.indices)
        return None if chosen is None else lambda index: read(index_select(chosen, 0, index))
    return None


def row_reader(dataset: Any, collate_fn: Any) -> Callable[[Tensor], Any] | None:
    """A function from an index vector to its batch, if no code of the user's would be skipped."""
    table = collate.default_collate_fn_map
    stock = table.get(Tensor) is collate.collate_tensor_fn and tuple not in table
    return _reader(dataset) if stock and collate_fn is collate.default_collate else None


def _shuffled(chosen: Tensor, generator: Any) -> Iterator[Tensor]:
    yield index_select(chosen, 0, samplers.permutation(len(chosen), generator))


def _cut(runs: Iterator[Tensor], size: int, drop_last: bool) -> Iterator[Tensor]:
    spec, rest = Spec(dtypes.int64, [size]), None
    for run in runs:
        if rest is not None:
            run = cat([rest, run])
        whole = len(run) // size * size
        for offset in range(run._offset, run._offset + whole, size):
            yield make(spec, run._storage, offset)
        rest = run[whole:] if whole < len(run) else None
    if rest is not None and not drop_last:
        yield rest


def index_batches(batches: Any) -> Iterator[Any]:
    """A batch sampler's batches: as vectors if it and its sampler are the stock ones."""
    if getattr(type(batches), "__iter__", None) is not _BATCHES:
        return iter(batches)
    sampler = batches.sampler
    order = getattr(type(sampler), "__iter__", None)
    if order in _RUNS:
        runs = _RUNS[order](sampler)
    elif order is _SHUFFLES and (chosen := as_index(sampler.indices)) is not None:
        runs = _shuffled(chosen, sampler.generator)
    else:
        return iter(batches)
    return _cut(runs, batches.batch_size, batches.drop_last)
