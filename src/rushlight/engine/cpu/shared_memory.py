"""Memory that processes share. It has no name, so it goes when its last user does."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from weakref import WeakValueDictionary

if sys.platform == "win32":
    import _winapi

    close_handle, _unmap = _winapi.CloseHandle, _winapi.UnmapViewOfFile

    def new_handle(nbytes: int) -> int:
        """A handle on new zeros."""
        paged, writable = _winapi.INVALID_HANDLE_VALUE, _winapi.PAGE_READWRITE
        return _winapi.CreateFileMapping(paged, 0, writable, *divmod(nbytes, 1 << 32), "")

    def _map(handle: int, nbytes: int, prefault: bool) -> tuple[int]:
        return (_winapi.MapViewOfFile(handle, _winapi.FILE_MAP_WRITE, 0, 0, nbytes),)

    def _most_handles() -> int:
        return 1 << 24

else:
    import resource

    # The mmap module would hold a descriptor of its own for each mapping.
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    _libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    close_handle, _unmap = os.close, _libc.munmap

    def new_handle(nbytes: int) -> int:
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

    def _map(handle: int, nbytes: int, prefault: bool) -> tuple[int, int]:
        flags = mmap.MAP_SHARED | (getattr(mmap, "MAP_POPULATE", 0) if prefault else 0)
        address = _libc.mmap(None, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, handle, 0)
        if address == -1:
            raise OSError(os.strerror(ctypes.get_errno()))
        return address, nbytes

    def _most_handles() -> int:
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        # macOS grants no more than the first, and Linux allows about as many mappings as the second.
        return 10240 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)

    def _make_room(handle: int) -> None:
        """Lift the soft limit on descriptors, once half of them are in use."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < min(2 * handle, _most_handles()):
            resource.setrlimit(resource.RLIMIT_NOFILE, (_most_handles(), hard))


_ALIGNMENT, _SMALL = 64, 1 << 16  # bytes


class Mapped:
    """A handle's memory. It stays valid after the handle is closed."""

    _view: tuple[int, ...] = ()
    _unmap = staticmethod(_unmap)  # module globals may be gone before the last instance

    def __init__(self, handle: int, nbytes: int, prefault: bool = False) -> None:
        try:
            self._view = _map(handle, nbytes, prefault)
        except OSError as error:
            raise RuntimeError(f"can't map {nbytes} bytes of shared memory: {error}") from None
        self.address, self.nbytes = self._view[0], nbytes

    def __del__(self) -> None:
        if self._view:
            self._unmap(*self._view)


class Segment(Mapped):
    """A mapping that owns its handle, so that it can be passed on."""

    _close = staticmethod(close_handle)
    _known: WeakValueDictionary[bytes, Segment] = WeakValueDictionary()

    def __init__(self, handle: int, nbytes: int, identity: bytes, size_class: int) -> None:
        self.handle, self.identity, self.size_class, self.used = handle, identity, size_class, 0
        super().__init__(handle, nbytes)
        if sys.platform != "win32":
            _make_room(handle)

    @classmethod
    def adopt(cls, handle: int, nbytes: int, identity: bytes, size_class: int) -> Segment:
        """Each is mapped once, so that tensors which overlap have addresses that show it."""
        return cls._known.setdefault(identity, cls(handle, nbytes, identity, size_class))

    def __del__(self) -> None:
        super().__del__()
        self._close(self.handle)


_filling: WeakValueDictionary[tuple[int, int], Segment] = WeakValueDictionary()


def allocate(nbytes: int) -> tuple[Segment, int]:
    """Shared memory, and its address.

    A segment lasts until all of its blocks have died, so each gets its own while handles are plenty.
    After that, blocks of like size fill ever larger segments, and a million take some thirty handles.
    """
    nbytes = -(-max(nbytes, 1) // _ALIGNMENT) * _ALIGNMENT
    size_class = nbytes.bit_length() // 4
    key = os.getpid(), size_class  # a forked child must not fill what its parent does
    segment = _filling.pop(key, None)  # nor may two threads
    if segment is None or segment.used + nbytes > segment.nbytes:
        size = nbytes
        if len(Segment._known) >= (64 if nbytes < _SMALL else _most_handles() // 4):
            held = [reference() for reference in Segment._known.valuerefs()]
            alike = sum(each.nbytes for each in held if each and each.size_class == size_class)
            size = max(nbytes, alike // 2, _SMALL)
        segment = Segment.adopt(new_handle(size), size, os.urandom(16), size_class)
    address = segment.address + segment.used
    segment.used += nbytes
    _filling[key] = segment
    return segment, address
