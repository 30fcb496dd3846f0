"""Windows won't replace a file that is open or mapped, and has no nameless files."""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
from contextlib import suppress
from typing import Any

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_READ, _WRITE, _DELETE = 1 << 31, 1 << 30, 1 << 16
_SHARE_ALL, _CREATE_NEW, _OPEN_EXISTING, _DISPOSITION = 7, 1, 3, 4
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = ctypes.c_ssize_t


def opener(path: Any, flags: int) -> int:
    """For `open`: a file that may be renamed and deleted meanwhile, as on other systems."""
    access = _READ | _WRITE * bool(flags & os.O_RDWR) | _DELETE * bool(flags & os.O_EXCL)
    creation, name = _CREATE_NEW if flags & os.O_EXCL else _OPEN_EXISTING, os.fsdecode(path)
    if "\0" in name:
        raise ValueError("embedded null character")
    handle = _kernel.CreateFileW(name, ctypes.c_uint32(access), _SHARE_ALL, None, creation, 0, None)
    if handle == -1:
        number = ctypes.WinError(ctypes.get_last_error()).errno or 0
        raise OSError(number, os.strerror(number), name)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def set_doomed(file: Any, doomed: bool) -> None:
    """Choose whether a new file is deleted when it is closed, as it is when the process dies."""
    handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
    _kernel.SetFileInformationByHandle(handle, _DISPOSITION, bytes([doomed]), 1)


def replace(temporary: str, target: str) -> None:
    """`os.replace`, for a target that may be in use."""
    with suppress(PermissionError):
        return os.replace(temporary, target)
    aside = f"{temporary}.old"
    try:
        open(target, "rb").close()  # refused if its holder means to delete it, under any name
        os.rename(target, aside)  # refused if its holder used Python's `open`
    except PermissionError:
        return _overwrite(temporary, target)
    try:
        os.replace(temporary, target)
    except BaseException:
        os.rename(aside, target)
        raise
    with suppress(OSError):  # unlike `os.unlink`, this waits for the last mapping to go
        os.close(os.open(aside, os.O_RDONLY | os.O_TEMPORARY))


def _overwrite(temporary: str, target: str) -> None:
    with open(target, "r+b", opener=opener) as old:
        old.truncate()  # refused if it is mapped, so no tensor sees its values change
        os.rename(temporary, spare := f"{temporary}.new")  # stays if the copy is cut short
        with open(spare, "rb") as new:
            shutil.copyfileobj(new, old)
    os.unlink(spare)
