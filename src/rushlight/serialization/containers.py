"""Tells a file's format from its first bytes, and finds the pickle and the records in PyTorch's."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable
from struct import pack
from typing import Any, NamedTuple

from rushlight.serialization import zips
from rushlight.serialization.errors import DamagedFile, EmptyFile
from rushlight.serialization.outlines import Outliner
from rushlight.serialization.sources import Source
from rushlight.serialization.zips import Record

_LEGACY_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_LEGACY_MARKS = (_LEGACY_MAGIC.to_bytes(10, "little"), b"L%d" % _LEGACY_MAGIC)
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_MISTAKES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer; fetch the real file with `git annex get`",
    b"<": "HTML or XML, perhaps a download's error page",
    b"\x1f\x8b": "compressed with gzip; pass `gzip.open(path)` instead",
    b"\x93NUMPY": "a NumPy array; use `numpy.load`",
    b"\x80": "a plain pickle or a damaged file: the magic number that `save` writes is missing",
}


def format_of(source: Source) -> str:
    """One of "zip", "legacy", "safetensors" and "hdf5"."""
    head = source.read(0, min(source.size, 512))
    if not head:
        raise EmptyFile("the file is empty, or was already read to its end")
    if head.startswith(zips.MAGIC):
        return "zip"
    if any(mark in head[:32] for mark in _LEGACY_MARKS):
        return "legacy"
    if head[4:9] == b"\0\0\0\0{":
        return "safetensors"
    starts = [0, *(1 << power for power in range(9, 63))]  # HDF5 may follow a user block
    if any(source.read(at, 8) == _HDF5_MAGIC for at in starts if at + 8 <= source.size):
        return "hdf5"
    if head[257:262] == b"ustar":
        raise DamagedFile(
            "the file is a tar archive. Unpack it; or, if it is in the format of PyTorch's first "
            "releases, save it again with PyTorch"
        )
    known = (what for start, what in _MISTAKES.items() if head.startswith(start))
    what = next(known, f"in no known format: it starts with {head[:16]!r}")
    raise DamagedFile(f"the file is not a checkpoint. It is {what}")


class Checkpoint(NamedTuple):
    """A pickle, and the records that its storages name by key. `end` is where the file ends."""

    pickle: bytes
    record: Callable[[str], Record]
    sizes: dict[str, int]  # of the records, in the order in which they lie
    big_endian: bool
    end: int


def open_zip(source: Source) -> Checkpoint:
    archive = zips.Zip(source)
    if "constants.pkl" in archive:
        raise NotImplementedError(
            "the file is a TorchScript archive, which rushlight can't run; save its state_dict()"
        )
    order = archive.read("byteorder") if "byteorder" in archive else b"little"
    if order not in (b"little", b"big"):
        raise DamagedFile(f"the file is damaged: its byte order is {order[:20]!r}")
    data = archive.read("data.pkl")
    sizes, is_big = archive.sizes("data/"), order == b"big"
    return Checkpoint(data, lambda key: archive.record(f"data/{key}"), sizes, is_big, source.size)


def write_zip(
    write: Callable[[Any], Any], folder: str, data: bytes, storages: Iterable[Any], ordered: bool
) -> None:
    def records() -> Iterable[tuple[str, Any]]:
        yield "data.pkl", data
        if ordered:
            yield "byteorder", b"little"
        for key, storage in enumerate(storages):
            yield f"data/{key}", storage.contents()
        yield "version", b"3\n"

    zips.write_zip(write, folder, records())


class _Stream:
    """Reads a Source in order, and never more than it holds."""

    def __init__(self, source: Source) -> None:
        self.source, self.data, self.position = source, bytearray(), 0

    def _extend(self, stop: int) -> bool:
        had = len(self.data)
        self.data += self.source.read(had, min(stop + (1 << 16), self.source.size) - had)
        return len(self.data) > had

    def read(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self.data):
            self.source.check(start, count)
            self._extend(self.position)
        return bytes(self.data[start : self.position])

    def readline(self) -> bytes:
        searched = self.position
        while (end := self.data.find(b"\n", searched)) < 0:
            searched = len(self.data)
            if not self._extend(searched):
                raise DamagedFile("the file is truncated: its pickle stops in the middle of a line")
        return self.read(end + 1 - self.position)


def open_legacy(source: Source) -> Checkpoint:
    """Five pickles and then the storages, whose places follow from the fourth and the fifth."""
    stream = _Stream(source)

    def outliner() -> Outliner:
        return Outliner(stream, source.size)

    magic, version, _ = (outliner().load() for _ in range(3))
    if (magic, version) != (_LEGACY_MAGIC, _LEGACY_VERSION):
        raise DamagedFile("the file is damaged: its magic number or its version is wrong")
    start, contents = stream.position, outliner()
    contents.load()
    data = bytes(stream.data[start : stream.position])
    keys, records = outliner().load(), {}
    named = contents.storages
    if type(keys) is not list or not all(type(key) is str for key in keys) or {*keys} != {*named}:
        raise DamagedFile("the file is damaged: it lists other storages than its tensors use")
    position = stream.position
    for key in keys:
        count, nbytes = named[key].shape[0], named[key].nbytes
        source.check(position, 8 + nbytes)
        if source.read(position, 8) != pack("<q", count):
            raise DamagedFile(f"the file is damaged: storage {key!r} has not {count} elements")
        records[key] = Record(key, position + 8, nbytes)
        position += 8 + nbytes
    sizes = {key: record.size for key, record in records.items()}
    return Checkpoint(data, records.__getitem__, sizes, False, position)  # always little-endian


def write_legacy(write: Callable[[Any], Any], data: bytes, storages: list[Any]) -> None:
    sizes = {"short": 2, "int": 4, "long": 4}
    system = {"protocol_version": _LEGACY_VERSION, "little_endian": True, "type_sizes": sizes}
    write(b"".join(pickle.dumps(part, 2) for part in (_LEGACY_MAGIC, _LEGACY_VERSION, system)))
    write(data)
    write(pickle.dumps([str(key) for key in range(len(storages))], 2))
    for storage in storages:
        write(pack("<q", storage.count))
        write(storage.contents())


OPENERS = {"zip": open_zip, "legacy": open_legacy}
