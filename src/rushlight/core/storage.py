"""A block of memory, and the record of writes to it."""

from __future__ import annotations

from contextvars import ContextVar
from itertools import count
from operator import attrgetter
from sys import getrefcount
from typing import TYPE_CHECKING, Any

from rushlight.core.natives import blanks_of
from rushlight.core.shares import Share

# One clock orders writes and graph nodes, so a node knows that a saved tensor was written after it.
clock = count(1)

OWNED, BORROWED, READ_ONLY = range(3)

# Under `inference_mode` a new storage's version starts far below zero, which marks it for good.
INFERENCE = -(1 << 62)
first_version = ContextVar("first_version", default=0)


class Storage:
    """Shared by a tensor and its views. `owner` is whatever keeps the memory alive.

    Most never fill the slots `seal` and `is_exposed`, which matter only in an origin; see `sealed`.
    """

    __slots__ = (
        "access",
        "address",
        "is_exposed",
        "nbytes",
        "owner",
        "seal",
        "version",
        "written_at",
    )

    seal: object
    is_exposed: bool

    def __init__(self, owner: Any, address: int, nbytes: int, access: int = OWNED) -> None:
        self.owner = owner
        self.address = address
        self.nbytes = nbytes
        self.access = access
        self.version = first_version.get()
        self.written_at = 0

    @property
    def origin(self) -> Storage:
        """The storage that says where the memory is, and that changes when it moves."""
        return self

    def twin(self) -> Storage:
        """The same memory with a record of its own, which is how `.data` hides writes."""
        twin = _blank_twin()
        twin.origin = self if type(self) is Storage else self.origin  # spares the property's call
        twin.version, twin.written_at = 0 if self.version >= 0 else INFERENCE, 0
        return twin

    def current_memory(self) -> Storage:
        """The memory that is here now. It stays valid, and in place, if this storage moves."""
        return Storage(self.owner, self.address, self.nbytes, self.access)

    def move(self, owner: Any, address: int, nbytes: int, access: int) -> None:
        """Take other memory, for every tensor over this storage or its twins."""
        home = self.origin
        previous = home.owner  # freeing it may run code, so that must come last
        home.owner, home.address, home.nbytes, home.access = owner, address, nbytes, access
        home.seal = None
        del previous

    def note_write(self) -> None:
        """For writes that no kernel makes; a launch keeps this record itself."""
        if self.access == READ_ONLY:
            raise read_only_error()
        self.version += 1
        self.written_at = next(clock)
        self.origin.seal = None

    def expose(self) -> None:
        """From now on the memory may change unseen, as someone else has its address."""
        home = self.origin
        home.is_exposed, home.seal = True, None
        if type(home.owner) is Share:
            home.owner.expose()

    def privately_mapped(self) -> Storage:
        """Notes that this new storage is the only way to a file's copy in memory."""
        self.owner = Share.of(self.owner, self.address, self.nbytes)
        return self

    def part(self, start: int, nbytes: int) -> Storage:
        """A storage of its own over some of these bytes. Neither sees the other's writes."""
        owner, address = self.owner, self.address + start
        if type(owner) is Share:
            owner, self.origin.seal = owner.part(address, nbytes), None
        else:
            self.expose()
        return Storage(owner, address, nbytes, self.access or BORROWED)

    @property
    def can_be_sealed(self) -> bool:
        home = self.origin
        if type(home.owner) is Share:
            return home.owner.is_alone
        return home.access == OWNED and not getattr(home, "is_exposed", False)

    def sealed(self) -> object:
        """An object that stands for the memory's present contents, even against writes to `.data`.

        It stays the origin's `seal` until a launch writes there, or an array is made over it.
        """
        home = self.origin
        seal = getattr(home, "seal", None)
        if seal is None:
            home.seal = seal = object()
            # An array that is still alive, or a launch on another thread, holds the owner too.
            if not self.can_be_sealed or getrefcount(home.owner) > 2:
                home.seal, seal = None, object()
        return seal


class Twin(Storage):
    """Records its own writes, and borrows whatever memory its origin has at the moment."""

    __slots__ = ("origin",)

    origin: Storage

    if not TYPE_CHECKING:
        owner = property(attrgetter("origin.owner"))
        address = property(attrgetter("origin.address"))
        nbytes = property(attrgetter("origin.nbytes"))
        access = property(lambda self: self.origin.access or BORROWED)


_blank_twin = blanks_of(Twin)


def read_only_error() -> RuntimeError:
    return RuntimeError("this tensor's memory is read-only; clone() it before writing to it")
