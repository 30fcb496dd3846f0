"""safetensors and HDF5, for a tensor or a dict of them."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from itertools import accumulate
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend.arrays import to_array
from rushlight.engine.ops.tensor.storages import UntypedStorage
from rushlight.serialization.atomic import replacing, writer
from rushlight.serialization.errors import DamagedFile, Refused
from rushlight.serialization.locations import Restore
from rushlight.serialization.outlines import Header
from rushlight.serialization.plain import expect, sizes
from rushlight.serialization.sources import Source
from rushlight.serialization.zips import check_swelling

# A lone tensor is stored under this name, in a file that has this mark.
_LONE, _MARK = "tensor", "rushlight"
_CODES = {
    **{f"{d.kind.upper()}{8 * d.itemsize}": d for d in dtypes.BY_NAME.values() if d.kind != "b"},
    **{"F16": dtypes.float16, "BF16": dtypes.bfloat16, "BOOL": dtypes.bool_},
}
_CODE_OF = {dtype: code for code, dtype in _CODES.items()}
_MAX_DEPTH, _MAX_HEADER = 100, 100_000_000


def _h5py() -> Any:
    try:
        return import_module("h5py")
    except ImportError as error:
        advice = "the hdf5 format needs h5py: pip install 'rushlight[hdf5]'"
        raise ModuleNotFoundError(advice, name="h5py") from error


def _named(obj: Any, format: str, nests: bool, path: str = "obj") -> dict[str, Any]:
    """The tensors by name, all checked before anything is written."""
    if not isinstance(obj, Mapping):
        kinds = "tensors and dicts" if nests else "a tensor or a flat dict of tensors"
        raise TypeError(f"save: {format} holds only {kinds}, but {path} is {type(obj).__name__}")
    named: dict[str, Any] = {}
    for key, value in obj.items():
        where = f"{path}[{key!r}]"
        if not isinstance(key, str):
            raise TypeError(f"save: {format} needs strings for keys, unlike {where}")
        if (key in ("", ".") or {"/", "\0"} & {*key}) if nests else key == "__metadata__":
            raise ValueError(f"save: {format} does not allow the key of {where}")
        if not isinstance(value, Tensor):
            if isinstance(value, Mapping) and not nests:
                raise TypeError(f"save: {format} can't nest dicts, and {where} is one")
            named[key] = _named(value, format, nests, where)
        elif value.layout is not strided or value.is_meta:
            raise ValueError(f"save: {format} can't hold {where}, a sparse or meta tensor")
        else:
            named[key] = alias(value).resolve_conj().resolve_neg()
    return named


def _placed(tensor: Tensor, restore: Restore) -> Tensor:
    moved = restore(UntypedStorage.over(tensor._storage, dtypes.uint8, CPU), "cpu")
    if moved.nbytes() < tensor._storage.nbytes:
        raise RuntimeError("map_location returned a storage that is too small")
    return make(Spec(tensor.dtype, tensor.shape, None, moved.device), moved._storage)


def _save_safetensors(obj: Any, f: Any) -> None:
    """The library would write through a temporary file of its own, which a kill leaves behind."""
    is_lone = isinstance(obj, Tensor)
    named = _named({_LONE: obj} if is_lone else obj, "safetensors", nests=False)
    order = sorted(named, key=lambda name: -named[name].itemsize)  # which aligns every tensor
    ends = dict(zip(order, accumulate(named[name].nbytes for name in order), strict=True))
    entries: dict[str, Any] = {
        "__metadata__": {"format": "pt"} | ({_MARK: _LONE} if is_lone else {})
    }
    for name, tensor in named.items():
        if tensor.dtype is dtypes.complex128:
            raise ValueError(f"save: safetensors has no complex128, the dtype of {name!r}")
        span = ends[name] - tensor.nbytes, ends[name]
        entries[name] = {
            "dtype": _CODE_OF[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": span,
        }
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with replacing(f) if isinstance(f, str) else nullcontext(f) as file:
        write = writer(file)
        write(len(header).to_bytes(8, "little") + header)
        for name in order:
            write(to_array(named[name].cpu().contiguous()).reshape(-1).view("u1").data)


def _safetensors_entries(source: Source) -> tuple[dict[str, tuple[int, str, Any]], Any]:
    """Each tensor's offset, dtype and shape, and the metadata. The tensors must fill the file."""
    length = int.from_bytes(source.read(0, 8), "little")
    if length > _MAX_HEADER:
        raise ValueError(f"its header claims {length} bytes")
    entries = expect(json.loads(source.read(8, length)), dict)
    metadata = expect(entries.pop("__metadata__", None) or {}, dict)
    position, found = 0, {}
    for name, entry in sorted(entries.items(), key=lambda pair: pair[1]["data_offsets"]):
        (start, stop), shape = sizes(entry["data_offsets"]), sizes(entry["shape"])
        dtype = _CODES.get(expect(entry["dtype"], str))
        if not position == start <= stop or (
            dtype and stop - start != math.prod(shape) * dtype.itemsize
        ):
            raise ValueError(f"the offsets of {name[:100]!r} don't fit its size or its neighbours")
        position, found[name] = stop, (8 + length + start, entry["dtype"], shape)
    if 8 + length + position != source.size:
        raise ValueError(f"it has {source.size} bytes, not {8 + length + position}")
    return {name: found[name] for name in entries}, metadata


def _read_safetensors(source: Source, read: Callable[[int, str, Any], Any]) -> Any:
    try:
        entries, metadata = _safetensors_entries(source)
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise DamagedFile(f"the safetensors file is truncated or damaged: {error}") from None
    named = {name: read(*entry) for name, entry in entries.items()}
    return named[_LONE] if metadata.get(_MARK) == _LONE and [*named] == [_LONE] else named


def _load_safetensors(source: Source, restore: Restore) -> Any:
    def read(offset: int, code: str, shape: Any) -> Tensor:
        if code not in _CODES:
            raise NotImplementedError(
                f"load: the file needs the dtype {code}, which rushlight lacks"
            )
        spec = Spec(_CODES[code], shape)
        memory = backend.empty(Spec(dtypes.uint8, [spec.nbytes]))
        source.read_into([(offset, to_array(memory).data)], summed=False)
        return _placed(make(spec, memory._storage), restore)

    return _read_safetensors(source, read)


def _outline_safetensors(source: Source) -> Any:
    def read(offset: int, code: str, shape: Any) -> Header:
        return Header(shape, _CODES[code].name if code in _CODES else code, "cpu")

    return _read_safetensors(source, read)


def _write_group(group: Any, named: dict[str, Any]) -> None:
    for name, value in named.items():
        if isinstance(value, dict):
            _write_group(group.create_group(name, track_order=True), value)
            continue
        dataset = group.create_dataset(name, data=to_array(value.cpu()))
        if value.dtype is dtypes.bfloat16:  # stored as its 16-bit words
            dataset.attrs[_MARK] = value.dtype.name


def _save_hdf5(obj: Any, f: Any) -> None:
    h5py, is_lone = _h5py(), isinstance(obj, Tensor)
    named = _named({_LONE: obj} if is_lone else obj, "hdf5", nests=True)
    if isinstance(f, str) and os.path.exists(f) and not os.path.isfile(f):
        raise ValueError(f"save: hdf5 needs a regular file, and {f!r} is not one")
    if not isinstance(f, str) and not (f.seekable() and f.tell() == 0):
        raise ValueError("save: hdf5 needs a path, or a seekable file that is at its start")
    try:
        with (
            replacing(f) if isinstance(f, str) else nullcontext(f) as file,
            h5py.File(file, "w", track_order=True) as root,
        ):
            _write_group(root, named)
            if is_lone:
                root.attrs[_MARK] = _LONE
    except SystemError as error:  # how h5py reports a failed write on Python 3.14
        raise OSError("save: writing the HDF5 file failed") from error


@contextmanager
def _hdf5_root(source: Source) -> Iterator[Any]:
    h5py = _h5py()
    if source.start:
        raise ValueError("load: an HDF5 file must be read from the start of its file object")
    try:
        with h5py.File(source.file, "r") as root:
            yield root
    except (OSError, LookupError, ValueError, OverflowError) as error:
        raise DamagedFile(f"the HDF5 file is truncated or damaged: {error}") from None


def _is_marked(node: Any, mark: str) -> bool:
    found = node.attrs.get(_MARK)
    return isinstance(found, str) and found == mark


def _read_hdf5(source: Source, read: Callable[[Any, dtypes.dtype | None], Any]) -> Any:
    h5py, seen = _h5py(), {}

    def member(group: Any, name: str, depth: int) -> Any:
        is_link = isinstance(group.get(name, getlink=True), h5py.ExternalLink)
        node = None if is_link else group[name]
        if node is None or (isinstance(node, h5py.Dataset) and (node.external or node.is_virtual)):
            raise Refused(f"load: {name!r} in the HDF5 file refers to another file")
        if node.id not in seen:  # one object may have many names
            seen[node.id] = contents(node, depth + 1)
        return seen[node.id]

    def contents(node: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise DamagedFile("the HDF5 file's groups contain themselves, or nest too deeply")
        if isinstance(node, h5py.Group):
            return {name: member(node, name, depth) for name in node}
        if isinstance(node, h5py.Datatype):
            return node.dtype
        if node.shape is None:
            return None
        dtype = dtypes.BY_NAME.get(node.dtype.name)
        is_words = dtype is dtypes.uint16 and _is_marked(node, "bfloat16")
        return read(node, dtypes.bfloat16 if is_words else dtype)

    with _hdf5_root(source) as root:
        named = contents(root, 0)
        return named[_LONE] if _is_marked(root, _LONE) and [*named] == [_LONE] else named


def _load_hdf5(source: Source, restore: Restore) -> Any:
    claimed = 0

    def read(dataset: Any, dtype: dtypes.dtype | None) -> Any:
        nonlocal claimed
        claimed += dataset.nbytes
        check_swelling(claimed, source.size)
        if _h5py().check_string_dtype(dataset.dtype):
            text = dataset.asstr("utf-8", "surrogateescape")[()]
            return text.tolist() if dataset.shape else text
        if dtype is None:
            return dataset[()]
        tensor = backend.empty(Spec(dtype, dataset.shape))
        if tensor.numel():
            array = to_array(tensor)
            array.fill(0)  # HDF5 may leave unwritten chunks as they are
            dataset.read_direct(array)
        return _placed(tensor, restore)

    return _read_hdf5(source, read)


def _outline_hdf5(source: Source) -> Any:
    def read(dataset: Any, dtype: dtypes.dtype | None) -> Header:
        kind = "str" if _h5py().check_string_dtype(dataset.dtype) else (dtype or dataset.dtype).name
        return Header(dataset.shape, kind, "cpu", dataset.nbytes)

    return _read_hdf5(source, read)


class Format(NamedTuple):
    save: Callable[[Any, Any], None]
    load: Callable[[Source, Restore], Any]
    outline: Callable[[Source], Any]


FORMATS = {
    "safetensors": Format(_save_safetensors, _load_safetensors, _outline_safetensors),
    "hdf5": Format(_save_hdf5, _load_hdf5, _outline_hdf5),
}
