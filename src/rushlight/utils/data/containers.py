"""The batches of mmcv 1.x: containers that say how to collate and where to send their data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from rushlight.core.shapes import Size
from rushlight.core.tensor import Tensor
from rushlight.utils.data._utils.collate import (
    default_collate,
    empty_batch,
    fields_of,
    is_record,
    like_mapping,
    like_record,
)


class DataContainer:
    """Part of a sample. Collated, its `data` is a list with an entry for each device's group."""

    def __init__(
        self,
        data: Any,
        stack: bool = False,
        padding_value: float = 0,
        cpu_only: bool = False,
        pad_dims: int | None = 2,
    ) -> None:
        if pad_dims not in (None, 1, 2, 3):
            raise AssertionError(f"DataContainer: pad_dims is None, 1, 2 or 3, not {pad_dims!r}")
        self._data, self._stack, self._padding_value = data, stack, padding_value
        self._cpu_only, self._pad_dims = cpu_only, pad_dims

    data = property(attrgetter("_data"))
    stack = property(attrgetter("_stack"))
    padding_value = property(attrgetter("_padding_value"))
    cpu_only = property(attrgetter("_cpu_only"))
    pad_dims = property(attrgetter("_pad_dims"))

    @property
    def datatype(self) -> Any:
        return self.data.type() if isinstance(self.data, Tensor) else type(self.data)

    @property
    def shape(self) -> Size:
        """The tensor's shape. Collated groups count together, and unstacked ones as a vector."""
        if isinstance(self.data, Tensor):
            return self.data.shape
        sizes = group_sizes(self)
        if sizes is None:
            raise AttributeError(f"a DataContainer of {type(self.data).__name__} has no shape")
        rests = {tuple(getattr(group, "shape", ())[1:]) for group in self.data}
        if len(rests) > 1:
            raise AttributeError(
                f"this DataContainer's groups were padded to different sizes, {sorted(rests)}; "
                "ask for .data[i].shape"
            )
        return Size((sum(sizes), *rests.pop()))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        if group_sizes(self) and isinstance(self.data[0], Tensor):
            return self.data[0].ndim
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data!r})"


def group_sizes(container: DataContainer) -> list[int] | None:
    """The number of samples in each group, or None if the container is not a collated one."""
    groups, kind = container.data, Tensor if container.stack and not container.cpu_only else list
    if isinstance(groups, list) and groups and all(isinstance(group, kind) for group in groups):
        return [len(group) for group in groups]
    return None


def _stacked(group: Sequence[DataContainer]) -> Tensor:
    tensors, padded = [each.data for each in group], group[0].pad_dims
    if not all(isinstance(each, Tensor) for each in tensors):
        raise AssertionError("collate: a DataContainer with stack=True must hold a tensor")
    if padded is None:
        return default_collate(tensors)
    shapes = [tuple(each.shape) for each in tensors]
    if len(shapes[0]) <= padded:
        raise AssertionError(f"collate: pad_dims={padded} needs more dimensions than {shapes[0]}")
    if any(shape[:-padded] != shapes[0][:-padded] for shape in shapes):
        raise AssertionError(f"collate: {shapes} may differ only in their last {padded} sizes")
    if len(set(shapes)) == 1:
        return default_collate(tensors)
    dtype = default_collate([each.new_empty(0) for each in tensors]).dtype
    largest = map(max, zip(*shapes, strict=True))
    batch = empty_batch(tensors[0]._spec.fresh(dtype, (len(group), *largest)))
    for position, each in enumerate(group):
        inside = [slice(size) for size in shapes[position]]
        for dim in range(len(inside) - padded, len(inside)):
            batch[position, *inside[:dim], shapes[position][dim] :].fill_(each.padding_value)
        batch[position, *inside] = each.data
    return batch


def collate(batch: Sequence[Any], samples_per_gpu: int = 1) -> Any:
    """As `default_collate`, but containers are cut into groups, each padded on its own."""
    if not isinstance(batch, Sequence):
        raise TypeError(f"collate: expected a sequence of samples, not {type(batch).__name__}")
    if samples_per_gpu < 1:
        raise ValueError(f"collate: samples_per_gpu must be positive, not {samples_per_gpu}")
    first = batch[0]
    if isinstance(first, DataContainer):
        starts = range(0, len(batch), samples_per_gpu)
        groups = [batch[start : start + samples_per_gpu] for start in starts]
        stacks = first.stack and not first.cpu_only
        data = [_stacked(group) if stacks else [each.data for each in group] for group in groups]
        return DataContainer(data, first.stack, first.padding_value, first.cpu_only)
    if isinstance(first, Mapping):
        return {key: collate([each[key] for each in batch], samples_per_gpu) for key in first}
    if isinstance(first, Sequence) and not isinstance(first, (str, bytes)):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"collate: the samples' lengths differ: {sorted(lengths)}")
        return [collate(column, samples_per_gpu) for column in zip(*batch, strict=True)]
    if is_record(first):
        return like_record(first, collate(list(map(fields_of, batch)), samples_per_gpu))
    return default_collate(batch)


def parts_of(value: Any) -> dict[Any, Any] | None:
    """What a mapping, list, tuple or dataclass holds, by key; None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    return fields_of(value) if is_record(value) else None


def leaves_of(value: Any) -> list[Any]:
    parts = parts_of(value)
    return [value] if parts is None else [a for part in parts.values() for a in leaves_of(part)]


def _mapped(function: Any, value: Any) -> Any:
    parts = parts_of(value)
    if parts is None:
        return function(value)
    parts = {key: _mapped(function, part) for key, part in parts.items()}
    if isinstance(value, Mapping):
        return like_mapping(value, parts)
    if not isinstance(value, (list, tuple)):
        return like_record(value, parts)
    if hasattr(value, "_fields"):
        return type(value)(*parts.values())
    return list(parts.values()) if isinstance(value, list) else type(value)(parts.values())


def common_groups(inputs: Any) -> list[int] | None:
    """The sizes of the groups that a batch's containers hold, or None if it has no containers."""
    found = [group_sizes(leaf) for leaf in leaves_of(inputs) if isinstance(leaf, DataContainer)]
    if None in found:
        raise ValueError("a DataContainer must be collated before it is scattered")
    if any(sizes != found[0] for sizes in found):
        raise ValueError(f"the batch's containers hold groups of different sizes: {found}")
    return found[0] if found else None


def scatter(inputs: Any, target_gpus: Sequence[Any], dim: int = 0) -> list[Any]:
    """A copy of the structure for each device, with containers unwrapped. Device -1 is the CPU.

    A batch with too few groups or rows to go round gives fewer copies.
    """
    devices = [f"cuda:{to}" if isinstance(to, int) and to >= 0 else to for to in target_gpus]
    sizes = common_groups(inputs)
    if len(sizes or [0]) > len(devices):
        raise ValueError(f"scatter: {len(sizes or [0])} groups can't go to {len(devices)} devices")

    def pieces(leaf: Any) -> Sequence[Any]:
        if isinstance(leaf, DataContainer):
            return leaf.data
        if not isinstance(leaf, Tensor) or not leaf.ndim or len(devices) == 1:
            return [leaf] * len(devices)
        if sizes and leaf.size(dim) == sum(sizes):  # each row stays with the rest of its sample
            return leaf.split(sizes, dim)
        return leaf.chunk(len(sizes or devices), dim)

    def share(position: int) -> Any:
        device = "cpu" if devices[position] == -1 else devices[position]

        def moved(leaf: Any) -> Any:
            return leaf.to(device) if isinstance(leaf, Tensor) and device is not None else leaf

        def piece(leaf: Any) -> Any:
            part = pieces(leaf)[position]
            stays = isinstance(leaf, DataContainer) and leaf.cpu_only
            return part if stays else _mapped(moved, part)

        return _mapped(piece, inputs)

    divided = [
        leaf
        for leaf in leaves_of(inputs)
        if isinstance(leaf, DataContainer) or (isinstance(leaf, Tensor) and leaf.ndim)
    ]
    counts = {len(pieces(leaf)) for leaf in divided}
    if len(counts) > 1:
        raise ValueError(
            f"scatter: the batch's parts split unequally, into {sorted(counts)} pieces"
        )
    return [share(position) for position in range(min(counts, default=len(devices)))]
