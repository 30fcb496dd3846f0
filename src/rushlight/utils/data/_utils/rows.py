"""Fetches in-memory tensors a batch at a time, with no Python object for each sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine.backend.arrays import list_reader, to_array
from rushlight.engine.ops.creation.from_data import as_tensor
from rushlight.engine.ops.indexing.gathering import index_select
from rushlight.engine.ops.shape.joining import cat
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
    if isinstance(indices, np.ndarray) and indices.dtype.kind == "i":
        return as_index(as_tensor(indices, dtypes.int64, CPU))
    return None


def _methods(dataset: Any) -> tuple[Any, Any]:
    many = getattr(dataset, "__getitems__", None)  # unlike an operator, an instance may replace it
    return getattr(type(dataset), "__getitem__", None), getattr(many, "__func__", many)


def _is_plain(table: Any) -> bool:
    dense = type(table) is Tensor and table._spec.layout is strided
    return dense and (table._node is None or not table.requires_grad)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    device = table._spec.device
    if device is not CPU:
        if index.min() < 0 or index.max() >= len(table):  # a GPU would say so too late
            raise IndexError("a sample's index is negative or too large")
        index = index.to(device)
    return index_select(table, 0, index)


def _picked(choices: Any, positions: Tensor) -> Any:
    if type(choices) is np.ndarray:
        return choices[to_array(positions)]
    if type(choices) is Tensor and as_index(choices) is not None:
        return index_select(choices, 0, positions)
    return [choices[position] for position in to_array(positions).tolist()]


def read_rows(dataset: Any, index: Tensor) -> Any:
    """The batch, or None if code of the user's would be skipped. Any batch may find a change."""
    methods = _methods(dataset)
    if methods == _READS_ROWS and all(map(_is_plain, dataset.tensors)):
        return [_rows(table, index) for table in dataset.tensors]
    if methods == _READS_SUBSET:
        chosen = as_index(_picked(dataset.indices, index))
        return None if chosen is None else read_rows(dataset.dataset, chosen)
    return _rows(dataset, index) if _is_plain(dataset) else None


def has_rows(dataset: Any, collate_fn: Any) -> bool:
    """Whether `read_rows` is worth trying."""
    while _methods(dataset) == _READS_SUBSET:
        dataset = dataset.dataset
    table = collate.default_collate_fn_map
    stock = table.get(Tensor) is collate.collate_tensor_fn and tuple not in table
    suits = _is_plain(dataset) or _methods(dataset) == _READS_ROWS
    return stock and suits and collate_fn is collate.default_collate


def _cut(runs: Iterator[Tensor], batches: Any) -> Iterator[Tensor]:
    """As in BatchSampler, a new `batch_size` applies at once unless batches must all be full."""
    spec, drop_last = Spec(dtypes.int64, [batches.batch_size]), batches.drop_last
    rest = None
    for run in runs:
        if rest is not None:
            run = cat([rest, run])
        start, stop = run._offset, run._offset + len(run)
        while start + spec.numel <= stop:
            yield make(spec, run._storage, start)
            start += spec.numel
            if batches.batch_size != spec.numel and not drop_last:
                spec = Spec(dtypes.int64, [batches.batch_size])
        rest = run[start - stop :] if start < stop else None
    if rest is not None and not drop_last:
        yield rest


def _stock_batches(batches: Any) -> Iterator[Any]:
    sampler = batches.sampler
    order = getattr(type(sampler), "__iter__", None)
    if order in _RUNS:
        yield from _cut(_RUNS[order](sampler), batches)
    elif order is _SHUFFLES:
        shuffle = samplers.permutation(len(sampler.indices), sampler.generator)
        for positions in _cut(iter([shuffle]), batches):
            yield _picked(sampler.indices, positions)
    else:
        yield from batches


def index_batches(batches: Any) -> Iterator[Any]:
    """A batch sampler's batches: as vectors if it and its sampler are the stock ones."""
    is_stock = getattr(type(batches), "__iter__", None) is _BATCHES
    return _stock_batches(batches) if is_stock else iter(batches)
