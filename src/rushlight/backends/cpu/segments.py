"""Memory that processes share. It has no name, so it goes when its last user does."""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import Self
from weakref import WeakValueDictionary

# The mmap module would hold a descriptor of its own for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def anonymous_file(nbytes: int) -> int:
    """The descriptor of a new file of zeros that is in no folder."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("rushlight")
    else:
        from tempfile import TemporaryFile

        with TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    try:
        os.ftruncate(descriptor, nbytes)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


class Mapped:
    """All of a file, in memory. It stays valid after the descriptor is closed."""

    nbytes = 0
    _unmap = _libc.munmap  # module globals may be gone before the last instance

    def __init__(self, descriptor: int, prefault: bool = False) -> None:
        nbytes = os.fstat(descriptor).st_size
        flags = mmap.MAP_SHARED | (getattr(mmap, "MAP_POPULATE", 0) if prefault else 0)
        address = _libc.mmap(None, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)
        if address == -1:
            reason = os.strerror(ctypes.get_errno())
            raise RuntimeError(f"can't map {nbytes} bytes of shared memory: {reason}")
        self.address, self.nbytes = int(address), nbytes

    def __del__(self) -> None:
        if self.nbytes:
            self._unmap(self.address, self.nbytes)


class Segment(Mapped):
    """A mapping that owns its descriptor, so that it can be passed on."""

    _close = staticmethod(os.close)
    _known: WeakValueDictionary[tuple[int, int], Self] = WeakValueDictionary()

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        super().__init__(descriptor)

    @classmethod
    def adopt(cls, descriptor: int) -> Self:
        """Each file is mapped once, so that tensors which overlap have addresses that show it."""
        status = os.fstat(descriptor)
        return cls._known.setdefault((status.st_dev, status.st_ino), cls(descriptor))

    def __del__(self) -> None:
        super().__del__()
        self._close(self.descriptor)
