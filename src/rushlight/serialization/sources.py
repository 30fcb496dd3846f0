"""Bounded reads, at any position, from a path or a file object."""

from __future__ import annotations

import io
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

from rushlight.serialization.atomic import opener
from rushlight.serialization.checksums import SHARED_BYTES, crc32, joined, together
from rushlight.serialization.errors import DamagedFile
from rushlight.settings import get_num_threads

_CHUNK = 1 << 19  # still in the cache when its CRC is taken
_PART = 1 << 22  # what a thread takes at a time
_MAX_THREADS = 8


def is_path(f: Any) -> bool:
    return isinstance(f, (str, bytes, os.PathLike))


class Source:
    """A seekable file, from where it stood when it was handed over to its end."""

    def __init__(self, file: Any, path: str | None = None) -> None:
        self.file, self.path = file, path
        self.start = file.tell()
        file.seek(0, os.SEEK_END)
        self.size: int = max(file.tell() - self.start, 0)
        # Wrappers such as gzip's have a `fileno` too, but other bytes lie behind it.
        is_plain = type(file.raw if type(file) is io.BufferedReader else file) is io.FileIO
        self._descriptor = file.fileno() if is_plain and hasattr(os, "preadv") else None
        self._is_plain = is_plain
        self._lock = Lock()

    def check(self, offset: int, count: int) -> None:
        if not 0 <= offset <= offset + count <= self.size:
            raise DamagedFile(
                f"the file is truncated or damaged: it has {self.size} bytes, "
                f"but refers to {count} at offset {offset}"
            )

    def _read_some(self, offset: int, memory: Any) -> int:
        if self._descriptor is not None:
            return os.preadv(self._descriptor, [memory], self.start + offset)
        with self._lock:
            self.file.seek(self.start + offset)
            if hasattr(self.file, "readinto"):
                return self.file.readinto(memory)
            data = self.file.read(len(memory))
        memory[: len(data)] = data
        return len(data)

    def _fill(self, offset: int, memory: memoryview) -> None:
        while memory:
            count = self._read_some(offset, memory)
            if not count:
                raise DamagedFile("the file was truncated while it was being read")
            offset, memory = offset + count, memory[count:]

    def read(self, offset: int, count: int) -> bytes:
        self.check(offset, count)
        data = bytearray(count)
        self._fill(offset, memoryview(data))
        return bytes(data)

    def _read_part(self, offset: int, memory: memoryview, summed: bool) -> int:
        crc = 0
        for at in range(0, len(memory), _CHUNK):
            chunk = memory[at : at + _CHUNK]
            self._fill(offset + at, chunk)
            if summed:
                crc = crc32(chunk, crc)
        return crc

    def read_into(self, targets: Sequence[tuple[int, memoryview]], summed: bool) -> list[int]:
        """Fill each memory from its offset, and return their CRCs if `summed`."""
        total = 0
        for offset, memory in targets:
            self.check(offset, len(memory))
            total += len(memory)
        # Other files may seek slowly, or like BytesIO hold the interpreter's lock as they copy.
        if total < 2 * SHARED_BYTES or not self._is_plain:
            return [self._read_part(offset, memory, summed) for offset, memory in targets]
        threads = min(total // SHARED_BYTES, get_num_threads(), _MAX_THREADS)
        step = _PART if total > 4 * _PART else SHARED_BYTES
        parts = [
            (target, offset + at, memory[at : at + step])
            for target, (offset, memory) in enumerate(targets)
            for at in range(0, len(memory), step)
        ]
        sums, waiting = [0] * len(parts), deque(enumerate(parts))

        def work() -> None:
            while True:
                try:
                    at, (_, offset, memory) = waiting.popleft()
                except IndexError:
                    return
                sums[at] = self._read_part(offset, memory, summed)

        together([work] * threads)
        crcs = [0] * len(targets)
        for (target, _, memory), own in zip(parts, sums, strict=True):
            crcs[target] = joined(crcs[target], own, len(memory))
        return crcs

    def leave_at(self, offset: int) -> None:
        self.file.seek(self.start + offset)


@contextmanager
def opened(f: Any) -> Iterator[Source]:
    """The Source for a path or a binary file object. A pipe is read to its end first."""
    if is_path(f):
        with open(f, "rb", opener=opener) as file:
            yield Source(file, os.fsdecode(f)) if file.seekable() else _drained(file)
    elif not hasattr(f, "read") or isinstance(f, io.TextIOBase):
        raise _NotAFile(f"load: expected a path or a binary file, but got {type(f).__name__}")
    else:
        seekable = f.seekable() if hasattr(f, "seekable") else hasattr(f, "seek")
        yield Source(f) if seekable else _drained(f)


def _drained(file: Any) -> Source:
    return Source(io.BytesIO(file.read()))


class _NotAFile(TypeError, AttributeError):
    """PyTorch raises AttributeError."""
