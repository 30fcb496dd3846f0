"""The zip container, as PyTorch lays it out: one folder of aligned, uncompressed records."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from functools import partial
from struct import Struct, pack, unpack_from
from struct import error as StructError
from typing import Any, NamedTuple

from rushlight.serialization.checksums import SHARED_BYTES, get_crc32_options, together
from rushlight.serialization.errors import DamagedFile
from rushlight.serialization.sources import Source

ALIGNMENT = 64
MAGIC = b"PK\3\4"
_ENTRY_MAGIC, _END_MAGIC, _END64_MAGIC, _LOCATOR_MAGIC = b"PK\1\2", b"PK\5\6", b"PK\6\6", b"PK\6\7"
_HEADER = Struct("<4s2xHH4xIIIHH")  # flags, method, CRC, both sizes, lengths of name and extras
_ENTRY = Struct("<4s4xHH4xIIIHHH8xI")  # the same, the comment's length and the header's offset
_END = Struct("<4s4xHHII2x")  # the directory's count (twice), size and offset
_END64 = Struct("<4sQHH8xQQQQ")
_LOCATOR = Struct("<4s4xQI")
_FLAGS = 0x808  # names are UTF-8, and the CRC follows the data
_ENCRYPTED, _STORED, _DEFLATED = 1, 0, 8
_ZIP64, _WIDE = 1, 0xFFFFFFFF  # a field of all ones has its value in the zip64 extra
_NARROW_LIMIT = _WIDE

# Deflated records may swell this many times, beyond an allowance for files that are mostly zeros.
_MAX_RATIO, _DATA_ALLOWANCE, _PICKLE_ALLOWANCE = 100, 256 << 20, 1 << 20
_INFLATED_CHUNK = 1 << 20


def _narrow(number: int) -> int:
    return number if number < _NARROW_LIMIT else _WIDE


def _zip64_extra(*numbers: int) -> bytes:
    wide = [number for number in numbers if number >= _NARROW_LIMIT]
    return pack(f"<HH{len(wide)}Q", _ZIP64, 8 * len(wide), *wide) if wide else b""


def write_zip(write: Callable[[Any], Any], folder: str, records: Iterable[tuple[str, Any]]) -> None:
    """Write named buffers of bytes, without seeking."""
    checksum = zlib.crc32 if get_crc32_options() else lambda data: 0
    entries, pending, position = [], bytearray(), 0
    for short_name, data in records:
        name, size = f"{folder}/{short_name}".encode(errors="replace"), len(data)
        wide = _zip64_extra(size, size)
        gap = -(position + _HEADER.size + len(name) + len(wide) + 4) % ALIGNMENT
        extras = wide + pack("<2sH", b"FB", gap) + b"Z" * gap
        header = _HEADER.pack(MAGIC, _FLAGS, _STORED, 0, 0, 0, len(name), len(extras))
        header += name + extras
        pending += header
        if size < SHARED_BYTES:
            pending += data
            crc = checksum(data)
        if size >= SHARED_BYTES or len(pending) >= SHARED_BYTES:
            write(pending)
            pending = bytearray()
        if size >= SHARED_BYTES:
            _, crc = together([partial(write, data), partial(checksum, data)])
        trailer = pack("<4sIQQ" if wide else "<4sIII", b"PK\7\10", crc, size, size)
        pending += trailer
        extras, sizes = _zip64_extra(size, size, position), (_narrow(size),) * 2
        lengths = len(name), len(extras), 0
        entry = _ENTRY.pack(_ENTRY_MAGIC, _FLAGS, _STORED, crc, *sizes, *lengths, _narrow(position))
        entries.append(entry + name + extras)
        position += len(header) + size + len(trailer)
    directory, count = b"".join(entries), len(entries)
    size = len(directory)
    pending += directory
    pending += _END64.pack(_END64_MAGIC, _END64.size - 12, 45, 45, count, count, size, position)
    pending += _LOCATOR.pack(_LOCATOR_MAGIC, position + size, 1)
    pending += _END.pack(_END_MAGIC, *[min(count, 0xFFFF)] * 2, _narrow(size), _narrow(position))
    write(pending)


class Record(NamedTuple):
    """A run of bytes in a file. A `crc` of zero means that none was computed."""

    name: str
    offset: int
    size: int
    crc: int = 0
    deflated_size: int | None = None

    def read_into(self, source: Source, memory: memoryview) -> None:
        summed = bool(self.crc) and get_crc32_options()
        if self.deflated_size is None:
            crc = source.read_into(self.offset, memory, summed)
        else:
            crc = self._inflate(source, memory, self.offset + self.deflated_size)
        if summed and crc != self.crc:
            raise DamagedFile(f"the file is damaged: record {self.name!r} fails its CRC check")

    def _inflate(self, source: Source, memory: memoryview, stop: int) -> int:
        inflater, position, done = zlib.decompressobj(-zlib.MAX_WBITS), self.offset, 0
        try:
            while not inflater.eof:
                packed = inflater.unconsumed_tail
                if not packed:
                    packed = source.read(position, min(stop - position, 1 << 16))
                    position += len(packed)
                piece = inflater.decompress(packed, _INFLATED_CHUNK)
                if not (piece or packed) or done + len(piece) > self.size:
                    break
                memory[done : done + len(piece)] = piece
                done += len(piece)
            else:
                if done == self.size:
                    return zlib.crc32(memory)
            problem = f"it does not hold the {self.size} bytes that it claims"
        except zlib.error as error:
            problem = str(error)
        raise DamagedFile(f"the file is damaged: can't inflate record {self.name!r}: {problem}")


class _Entry(NamedTuple):
    offset: int  # of its header
    size: int
    stored_size: int
    name: bytes
    crc: int
    method: int
    flags: int


def _broken(problem: str) -> DamagedFile:
    return DamagedFile(f"the zip file is damaged: {problem}")


def check_swelling(size: int, stored: int, allowance: int = _DATA_ALLOWANCE) -> None:
    if size > _MAX_RATIO * stored + allowance:
        raise DamagedFile(
            f"the file claims {size} bytes of memory for {stored} bytes of its own. It is damaged "
            "or a compression bomb; if you trust it, store it again without compression"
        )


def _find_directory(source: Source) -> tuple[int, int, int]:
    """Its number of entries, size and offset."""
    for length in (128, 1 << 17):  # the end record may have a comment after it
        tail = source.read(max(source.size - length, 0), min(source.size, length))
        at = tail.rfind(_END_MAGIC, 0, max(len(tail) - _END.size + 4, 0))
        if at >= _LOCATOR.size:
            break
    else:
        raise DamagedFile(
            "the file is truncated: it starts as a zip file, but the directory at its end is "
            "missing. Was a download or a copy cut short?"
        )
    magic, offset, _ = _LOCATOR.unpack_from(tail, at - _LOCATOR.size)
    if magic != _LOCATOR_MAGIC:
        return _END.unpack_from(tail, at)[-3:]
    fields = _END64.unpack(source.read(offset, _END64.size))
    if fields[0] != _END64_MAGIC:
        raise _broken("its zip64 end record is missing")
    return fields[-3:]


def _widened(fields: list[int], extras: bytes) -> list[int]:
    at = 0
    while (head := unpack_from("<HH", extras, at))[0] != _ZIP64:
        at += 4 + head[1]
    wide = iter(unpack_from(f"<{fields.count(_WIDE)}Q", extras, at + 4))
    return [next(wide) if field == _WIDE else field for field in fields]


def _entries(directory: bytes, count: int) -> Iterable[_Entry]:
    at = 0
    for _ in range(count):
        magic, flags, method, crc, stored, size, name_length, extra_length, comment, offset = (
            _ENTRY.unpack_from(directory, at)
        )
        if magic != _ENTRY_MAGIC:
            raise _broken("its directory holds something that is not an entry")
        at += _ENTRY.size + name_length
        if _WIDE in (size, stored, offset):
            extras = directory[at : at + extra_length]
            size, stored, offset = _widened([size, stored, offset], extras)
        yield _Entry(offset, size, stored, directory[at - name_length : at], crc, method, flags)
        at += extra_length + comment


class Zip:
    """A zip file's directory. No two of the records that it gives out overlap."""

    def __init__(self, source: Source) -> None:
        self.source = source
        count, size, offset = _find_directory(source)
        try:
            entries = sorted(_entries(source.read(offset, size), count))
        except StructError:
            raise _broken("its directory ends too early") from None
        limits = [*(entry.offset for entry in entries), offset][1:]
        self._entries = {each.name: (each, end) for each, end in zip(entries, limits, strict=True)}
        if len(self._entries) != len(entries):
            raise _broken("two records have one name")
        pickles = [name for name in self._entries if name.partition(b"/")[2] == b"data.pkl"]
        if not pickles:
            raise DamagedFile("this zip file is not a checkpoint: it has no record 'data.pkl'")
        self._folder = pickles[0].removesuffix(b"data.pkl")
        check_swelling(sum(entry.size for entry in entries), source.size)

    def __contains__(self, name: str) -> bool:
        return self._folder + name.encode() in self._entries

    def record(self, name: str) -> Record:
        found = self._entries.get(self._folder + name.encode(errors="replace"))
        if found is None:
            raise _broken(f"record {name[:100]!r} is missing")
        (offset, size, stored, _, crc, method, flags), limit = found
        if flags & _ENCRYPTED or method not in (_STORED, _DEFLATED):
            raise DamagedFile(f"record {name!r} is encrypted, or compressed other than by deflate")
        header = _HEADER.unpack(self.source.read(offset, _HEADER.size))
        start = offset + _HEADER.size + header[-2] + header[-1]
        if header[0] != MAGIC or (method == _STORED and size != stored):
            raise _broken(f"record {name!r} is not as the directory describes it")
        if start + stored > min(limit, self.source.size):
            raise _broken(f"record {name!r} overlaps what follows it")
        return Record(name, start, size, crc, stored if method == _DEFLATED else None)

    def read(self, name: str) -> bytes:
        record = self.record(name)
        if record.deflated_size is not None:
            check_swelling(record.size, record.deflated_size, _PICKLE_ALLOWANCE)
        data = bytearray(record.size)
        record.read_into(self.source, memoryview(data))
        return bytes(data)
