"""`load`."""

from __future__ import annotations

import io
import mmap as memory_maps
import os
from typing import Any

from rushlight import _utils
from rushlight.core import dtypes
from rushlight.core.devices import CPU, META
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.engine import backend
from rushlight.engine.backend.arrays import from_array, to_array
from rushlight.engine.ops.tensor.storages import StorageType, TypedStorage, UntypedStorage
from rushlight.lazy import np
from rushlight.serialization import unpicklers
from rushlight.serialization.containers import OPENERS, Checkpoint, format_of
from rushlight.serialization.errors import DamagedFile
from rushlight.serialization.exchange import FORMATS
from rushlight.serialization.locations import restorer, wants_no_data
from rushlight.serialization.outlines import Outliner
from rushlight.serialization.sources import Source, is_path, opened
from rushlight.serialization.zips import Record, Zip, read_records

_WIDEST_ELEMENT = 16
# Large records are shared among threads, a batch at a time, since a device's copies need memory.
_LARGE_RECORD, _BATCH_BYTES = 32 << 10, 64 << 20


class _Storages:
    """Reads each storage of a checkpoint when its pickle first names it."""

    def __init__(self, source: Source, checkpoint: Checkpoint, map_location: Any, mmap: bool):
        self.source, self.checkpoint = source, checkpoint
        self.restore, self.skips_data = restorer(map_location), wants_no_data(map_location)
        self.loaded: dict[str, TypedStorage] = {}
        self.ready: dict[str, Storage] = {}
        self.unread = {key: size for key, size in checkpoint.sizes.items() if size >= _LARGE_RECORD}
        self.mapping = None
        if mmap:
            mapping = memory_maps.mmap(source.file.fileno(), 0, access=memory_maps.ACCESS_COPY)
            self.mapping = from_array(np.frombuffer(mapping, np.uint8))._storage.privately_mapped()

    def __call__(self, identity: Any) -> Any:
        if type(identity) is tuple and len(identity) == 4 and identity[0] == "module":
            return identity[1]  # old files kept each module class's source beside it
        if type(identity) is not tuple or len(identity) not in (5, 6) or identity[0] != "storage":
            raise DamagedFile("the file is damaged: it refers to something that is not a storage")
        _, cls, key, location, count, *view = identity
        is_typed = type(cls) is StorageType
        if not (is_typed or cls is UntypedStorage) or not (
            type(key) is type(location) is str and type(count) is int and 0 <= count < 1 << 63
        ):
            raise DamagedFile("the file is damaged: a storage's class, key or size makes no sense")
        dtype = cls.dtype if is_typed else dtypes.uint8
        storage = self.loaded.get(key)
        if storage is None:
            storage = self.loaded[key] = self._load(key, dtype, count, location)
            if self.checkpoint.big_endian and not is_typed:
                vars(storage)[_utils.UNSWAPPED] = True
        elif storage.dtype is not dtype:
            if count:
                raise DamagedFile(f"the file is damaged: storage {key[:40]!r} has two dtypes")
            storage = TypedStorage.over(storage._storage, dtype, storage.device)
        return _part(storage, *view[0][1:]) if view and view[0] is not None else storage

    def device_for(self, location: Any) -> Any:
        """Where `map_location` sends a tensor that was saved apart from its device."""
        return self.restore(UntypedStorage(0, device=CPU), str(location)).device

    def _load(self, key: str, dtype: dtypes.dtype, count: int, location: str) -> TypedStorage:
        record = self.checkpoint.record(key)
        if record.size != count * dtype.itemsize:
            raise DamagedFile(
                f"the file is damaged: storage {key!r} claims {count} elements of {dtype}, "
                f"but its record holds {record.size} bytes"
            )
        if self.skips_data:
            return TypedStorage.over(Storage(None, 0, record.size), dtype, META)
        storage = UntypedStorage.over(self._memory(key, record), dtypes.uint8, CPU)
        if self.checkpoint.big_endian:
            _utils.swap_bytes(storage, dtype)
        moved = self.restore(storage, location)
        return TypedStorage.over(moved._storage, dtype, moved.device)

    def _memory(self, key: str, record: Record) -> Storage:
        offset, size = record.offset, record.size
        is_mappable = size and record.deflated_size is None and not offset % _WIDEST_ELEMENT
        if self.mapping is not None and is_mappable:
            if offset + size > self.mapping.nbytes:
                raise DamagedFile("the file was truncated while it was being read")
            return self.mapping.part(offset, size)
        if key not in self.ready:
            self._read_ahead(key, record)
        return self.ready.pop(key)

    def _read_ahead(self, key: str, record: Record) -> None:
        """Read a record with other large ones that are unread, so that threads can share the work."""
        batch, total = {key: record}, record.size
        if self.unread.pop(key, None) and self.mapping is None:
            for other, size in self.unread.items():
                if (total := total + size) > _BATCH_BYTES:
                    break
                batch[other] = self.checkpoint.record(other)
        targets = []
        for key, record in batch.items():
            self.unread.pop(key, None)
            memory = backend.empty(Spec(dtypes.uint8, (record.size,), (1,)))
            self.ready[key] = memory._storage
            targets.append((record, to_array(memory).data))
        read_records(self.source, targets)


def _part(whole: TypedStorage, offset: Any, count: Any) -> TypedStorage:
    """The oldest files could hold a storage that is a piece of another."""
    if not (type(offset) is type(count) is int and 0 <= offset <= offset + count <= len(whole)):
        raise DamagedFile("the file is damaged: a storage reaches outside the one it is part of")
    width = whole.dtype.itemsize
    part = whole.untyped()[offset * width : (offset + count) * width]
    return TypedStorage.over(part._storage, whole.dtype, whole.device)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "y", "yes", "true")


def _is_guarded(weights_only: bool | None, pickle_module: Any) -> bool:
    if _is_set("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        weights_only = True
    elif weights_only is None:
        weights_only = pickle_module is None and not _is_set("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    if weights_only and pickle_module is not None:
        raise RuntimeError("load: pickle_module can't be used with weights_only=True")
    return bool(weights_only)


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save` or PyTorch wrote, or a safetensors or HDF5 file, from a path or a file.

    No code from the file runs unless `weights_only` is False or a `pickle_module` is given.
    """
    is_guarded = _is_guarded(weights_only, pickle_module)
    if mmap and not is_path(f):
        raise ValueError(f"load: mmap=True needs a path, not {type(f).__name__}")
    with opened(f) as source:
        format = format_of(source)
        if format in FORMATS:
            if mmap or pickle_load_args:
                option = "mmap" if mmap else next(iter(pickle_load_args))
                raise ValueError(f"load: {option} does not apply to a file in {format} format")
            return FORMATS[format].load(source, restorer(map_location))
        checkpoint = OPENERS[format](source)
        storages = _Storages(source, checkpoint, map_location, bool(mmap and source.path))
        try:
            if is_guarded:
                return unpicklers.weights_only(
                    checkpoint.pickle, source.size, storages, pickle_load_args
                )
            return unpicklers.trusting(checkpoint.pickle, storages, pickle_load_args, pickle_module)
        finally:
            # The unpickler is in a cycle, which must keep neither the tensors nor the file alive.
            vars(storages).clear()
            source.leave_at(checkpoint.end)


def outline(f: Any) -> Any:
    """What a file holds, with a Header for each tensor. Reads no elements and runs no code."""
    with opened(f) as source:
        format = format_of(source)
        if format in FORMATS:
            return FORMATS[format].outline(source)
        data = OPENERS[format](source).pickle
    return Outliner(io.BytesIO(data), len(data)).load()


def verify(f: Any) -> tuple[int, int] | None:
    """As `Zip.verify`, or None if the file's format has no CRCs."""
    with opened(f) as source:
        return Zip(source).verify() if format_of(source) == "zip" else None


def get_unsafe_globals_in_checkpoint(f: Any) -> list[str]:
    """The classes and functions that a file names, but that `load` would not let it use."""
    with opened(f) as source:
        if format_of(source) != "zip":
            raise ValueError("get_unsafe_globals_in_checkpoint: the file is not a zip from `save`")
        return unpicklers.unsafe_globals(OPENERS["zip"](source).pickle)
