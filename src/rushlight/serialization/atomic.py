"""Writes a file beside its destination, and renames it once it is whole."""

from __future__ import annotations

import ctypes
import errno
import io
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

from rushlight.serialization.errors import WriteError

if sys.platform == "win32":
    from rushlight.serialization.win32 import opener as opener
    from rushlight.serialization.win32 import replace, set_doomed
else:
    import fcntl

    opener, replace = None, os.replace

_UNFINISHED = ".rushlight-tmp"
_IDLE_SECONDS = 60


def writer(file: Any) -> Callable[[Any], Any]:
    if not isinstance(file, io.RawIOBase):
        return file.write

    def write(data: Any) -> None:  # an unbuffered file may take only a part
        rest = memoryview(data)
        while rest:
            rest = rest[file.write(rest) or 0 :]

    return write


def _nameless(folder: str) -> Any:
    """A file that vanishes if the process is killed, or None where there is no such thing."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    return None


def _claim(file: Any) -> None:
    """Lock an unfinished file for as long as it is open. Raises OSError if another holds it."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@lru_cache(64)  # listing a large folder would slow each save
def _remove_abandoned(folder: str) -> None:
    """Delete what killed saves left. Some mounts don't share locks, so a file must be idle too."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(_UNFINISHED) and entry.is_file(follow_symlinks=False):
                with suppress(OSError), open(entry, "r+b") as file:
                    if time.time() - entry.stat().st_mtime > _IDLE_SECONDS:
                        _claim(file)
                        os.unlink(entry)


def reserve(file: Any, nbytes: int) -> None:
    """Allocate the start of an empty file in one step, which makes writing it faster.

    `os.posix_fallocate` won't do: where a file system can't, it writes to every block instead.
    """
    if sys.platform == "linux" and nbytes >= 1 << 20:
        _c_library().fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(nbytes))


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _name(file: Any, path: str) -> None:
    # Only with a directory descriptor does `os.link` follow the link in /proc. The path is
    # absolute, so which descriptor it is doesn't matter.
    number = file.fileno()
    os.link(f"/proc/self/fd/{number}", path, src_dir_fd=number, follow_symlinks=True)


def _inherit(path: str, status: os.stat_result) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, status.st_uid):  # anyone may keep the group, but only root the owner
            with suppress(OSError):
                os.chown(path, owner, status.st_gid)
    with suppress(OSError):  # some file systems have no modes
        os.chmod(path, stat.S_IMODE(status.st_mode))


@contextmanager
def _beside(target: str, previous: os.stat_result | None) -> Iterator[Any]:
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}{_UNFINISHED}")
    nameless = _nameless(folder)
    if not nameless and sys.platform != "win32":
        _remove_abandoned(folder)
    try:
        with nameless or open(temporary, "x+b", opener=opener) as file:
            status = previous or os.fstat(file.fileno())
            if not nameless:
                _inherit(temporary, status)  # a private file is never readable by others
                with suppress(OSError):  # some file systems have no locks
                    _claim(file)
            if sys.platform == "win32":
                set_doomed(file, True)
            yield file
            file.flush()
            if sys.platform == "win32":
                set_doomed(file, False)
            if nameless:
                os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
                _name(file, temporary)
        _inherit(temporary, status)
        replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


@contextmanager
def _filling(path: str) -> Iterator[Any]:
    try:
        with open(path, "r+b", opener=opener) as file:
            yield file
    except BaseException:
        with suppress(OSError):
            os.truncate(path, 0)
        raise


def _opened(path: str) -> Any:
    if not os.path.basename(path):
        raise OSError(errno.EISDIR, "it lacks a file name")
    try:
        previous = os.stat(path)
    except FileNotFoundError:
        return _beside(os.path.realpath(path), None)
    if not stat.S_ISREG(previous.st_mode):  # a pipe or a device must stay one
        return open(path, "wb")
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    if not previous.st_size:  # nothing can be lost, and whoever made it may hold it open
        return _filling(path)
    target = os.path.realpath(path)
    if not os.path.exists(target):  # such as /proc/self/fd/N of a deleted file
        raise OSError(errno.EINVAL, "it has no name that a new file could take; pass it open")
    return _beside(target, previous)


@contextmanager
def replacing(path: str) -> Iterator[Any]:
    """A binary file that takes the place of `path` if the block ends without an error."""
    try:
        with _opened(path) as file:
            yield file
    except OSError as error:
        reason = "its folder does not exist" if error.errno == errno.ENOENT else error.strerror
        raise WriteError(error.errno, f"save: can't write {path!r}: {reason or error}") from error
