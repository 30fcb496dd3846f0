"""The zip container, as PyTorch lays it out: one folder of aligned, uncompressed records."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from struct import Struct, pack, unpack_from
from struct import error as StructError
from typing import Any, NamedTuple

from rushlight.serialization.checksums import crc32, get_crc32_options
from rushlight.serialization.errors import DamagedFile
from rushlight.serialization.sources import Source

ALIGNMENT = 64
_PIECE, _SMALL_PIECE = 2 << 20, 32 << 10  # what is written at a time, and what waits for more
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
    if max(numbers) < _NARROW_LIMIT:
        return b""
    wide = [number for number in numbers if number >= _NARROW_LIMIT]
    return pack(f"<HH{len(wide)}Q", _ZIP64, 8 * len(wide), *wide)


class _Writer:
    def __init__(self, write: Callable[[Any], Any], folder: str) -> None:
        self.write, self.folder = write, folder
        self.is_summed = get_crc32_options()
        self.entries: list[bytes] = []
        self.pending, self.position = bytearray(), 0

    def add(self, short_name: str, data: Any) -> None:
        name = f"{self.folder}/{short_name}".encode(errors="replace")
        size, position = len(data), self.position
        wide = _zip64_extra(size, size)
        gap = -(position + _HEADER.size + len(name) + len(wide) + 4) % ALIGNMENT
        extras = wide + pack("<2sH", b"FB", gap) + b"Z" * gap
        header = _HEADER.pack(MAGIC, _FLAGS, _STORED, 0, 0, 0, len(name), len(extras))
        self._put(header + name + extras)
        crc = 0
        for at in range(0, size, _PIECE):
            piece = data[at : at + _PIECE]
            if self.is_summed:
                piece = bytes(piece)  # a copy, which a thread that trains meanwhile can't change
                crc = crc32(piece, crc)
            self._put(piece)
        self._put(pack("<4sIQQ" if wide else "<4sIII", b"PK\7\10", crc, size, size))
        extras, sizes = _zip64_extra(size, size, position), (_narrow(size),) * 2
        lengths = len(name), len(extras), 0
        entry = _ENTRY.pack(_ENTRY_MAGIC, _FLAGS, _STORED, crc, *sizes, *lengths, _narrow(position))
        self.entries.append(entry + name + extras)

    def _put(self, data: Any) -> None:
        self.position += len(data)
        if len(data) >= _SMALL_PIECE or len(self.pending) >= 8 * _SMALL_PIECE:
            self.write(self.pending)
            self.write(data)
            self.pending = bytearray()
        else:
            self.pending += data

    def finish(self) -> None:
        directory, count, offset = b"".join(self.entries), len(self.entries), self.position
        size = len(directory)
        self._put(directory)
        self._put(_END64.pack(_END64_MAGIC, _END64.size - 12, 45, 45, count, count, size, offset))
        self._put(_LOCATOR.pack(_LOCATOR_MAGIC, offset + size, 1))
        self._put(_END.pack(_END_MAGIC, *[min(count, 0xFFFF)] * 2, _narrow(size), _narrow(offset)))
        self.write(self.pending)


def write_zip(write: Callable[[Any], Any], folder: str, records: Iterable[tuple[str, Any]]) -> None:
    """Write named buffers of bytes, without seeking."""
    writer = _Writer(write, folder)
    for name, data in records:
        writer.add(name, data)
    writer.finish()


class Record(NamedTuple):
    """A run of bytes in a file. A `crc` of zero means that none was computed."""

    name: str
    offset: int
    size: int
    crc: int = 0
    deflated_size: int | None = None

    def check(self, crc: int) -> None:
        if self.crc not in (0, crc):
            raise DamagedFile(f"the file is damaged: record {self.name!r} fails its CRC check")

    def inflate(self, source: Source, memory: memoryview) -> int:
        """Fill `memory`, and return its CRC."""
        stop = self.offset + (self.deflated_size or 0)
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
                    return crc32(memory)
            problem = f"it does not hold the {self.size} bytes that it claims"
        except zlib.error as error:
            problem = str(error)
        raise DamagedFile(f"the file is damaged: can't inflate record {self.name!r}: {problem}")


def read_records(source: Source, targets: Sequence[tuple[Record, memoryview]]) -> None:
    """Fill each memory from its record, and check the CRCs."""
    stored = [pair for pair in targets if pair[0].deflated_size is None]
    summed = get_crc32_options() and any(record.crc for record, _ in targets)
    crcs = iter(source.read_into([(record.offset, memory) for record, memory in stored], summed))
    for record, memory in targets:
        crc = next(crcs) if record.deflated_size is None else record.inflate(source, memory)
        if summed:
            record.check(crc)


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

    def sizes(self, prefix: str) -> dict[str, int]:
        """Of the records whose names start so, by the rest of their names, in the file's order."""
        start = self._folder + prefix.encode()
        return {
            name[len(start) :].decode(): entry.size
            for name, (entry, _) in self._entries.items()
            if name.startswith(start) and name[len(start) :].isascii()
        }

    def record(self, name: str) -> Record:
        return self._record(name, self._folder + name.encode(errors="replace"))

    def _record(self, name: str, path: bytes) -> Record:
        found = self._entries.get(path)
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

    def verify(self) -> tuple[int, int]:
        """Check every CRC. Returns how many records passed, and how many were saved without one."""
        unsummed = 0
        for path in self._entries:
            record, crc = self._record(path.decode(errors="replace"), path), 0
            if record.deflated_size is not None:
                crc = record.inflate(self.source, memoryview(bytearray(record.size)))
            else:
                for at in range(0, record.size, _PIECE):
                    piece = self.source.read(record.offset + at, min(_PIECE, record.size - at))
                    crc = crc32(piece, crc)
            record.check(crc)
            unsummed += record.crc != crc
        return len(self._entries) - unsummed, unsummed

    def read(self, name: str) -> bytes:
        record = self.record(name)
        if record.deflated_size is not None:
            check_swelling(record.size, record.deflated_size, _PICKLE_ALLOWANCE)
        data = bytearray(record.size)
        read_records(self.source, [(record, memoryview(data))])
        return bytes(data)
