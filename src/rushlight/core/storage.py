"""A block of memory, and the record of writes to it."""

from __future__ import annotations

from itertools import count
from typing import Any

from rushlight.compiler.natives import blanks_of

# One clock orders writes and graph nodes, so a node knows that a saved tensor was written after it.
clock = count(1)

OWNED, BORROWED, READ_ONLY = range(3)


class Storage:
    """Shared by a tensor and its views. `owner` is whatever keeps the memory alive."""

    __slots__ = ("access", "address", "nbytes", "owner", "version", "written_at")

    def __init__(self, owner: Any, address: int, nbytes: int, access: int = OWNED) -> None:
        self.owner = owner
        self.address = address
        self.nbytes = nbytes
        self.access = access
        self.version = 0
        self.written_at = 0

    def untracked(self) -> Storage:
        """The same memory with a record of its own, which is how `.data` hides writes."""
        twin = _blank()  # the constructor takes twice as long
        twin.owner, twin.address, twin.nbytes = self.owner, self.address, self.nbytes
        twin.access, twin.version, twin.written_at = self.access, 0, 0
        return twin

    def note_write(self) -> None:
        """For writes that no kernel makes; a launch keeps this record itself."""
        if self.access == READ_ONLY:
            raise read_only_error()
        self.version += 1
        self.written_at = next(clock)


_blank = blanks_of(Storage)


def read_only_error() -> RuntimeError:
    return RuntimeError("this tensor's memory is read-only; clone() it before writing to it")
