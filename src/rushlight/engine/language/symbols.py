"""Finds the C functions that machine code calls, among them those that LLVM added to it."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from struct import iter_unpack, unpack_from

import llvmlite.binding as llvm

_ELF_SYMBOLS = _MACH_SYMBOLS = 2  # the kind of a section, and of a load command
_MACH_UNDEFINED = 1


def _elf_names(code: bytes) -> Iterator[int]:
    start, count = unpack_from("<Q12xH", code, 40)
    sections = list(iter_unpack("<4xI16xQQI20x", code[start : start + 64 * count]))
    for kind, at, size, names in sections:
        if kind == _ELF_SYMBOLS:
            for name, section in iter_unpack("<I2xH16x", code[at : at + size]):
                if name and not section:
                    yield sections[names][1] + name


def _mach_names(code: bytes) -> Iterator[int]:
    command = 32
    while unpack_from("<I", code, command)[0] != _MACH_SYMBOLS:
        command += unpack_from("<I", code, command + 4)[0]
    at, count, names = unpack_from("<3I", code, command + 8)
    for name, kind in iter_unpack("<IB11x", code[at : at + 16 * count]):
        if kind == _MACH_UNDEFINED:
            yield names + name + 1  # after the underscore that C's names get


def undefined(code: bytes) -> list[str]:
    """What an object file needs from outside. It is Mach-O on macOS, and ELF even on Windows."""
    names = _elf_names(code) if code.startswith(b"\x7fELF") else _mach_names(code)
    return [code[at : code.index(0, at)].decode() for at in names]


def resolve(code: bytes) -> None:
    """Raise unless all of them exist: LLVM would leave a call to address zero."""
    for name in undefined(code):
        if sys.platform == "win32":  # LLVM would take whichever C library was loaded last
            library = ctypes.cdll.ucrtbase
            if found := getattr(library, name, None) or getattr(library, f"_{name}", None):
                llvm.add_symbol(name, ctypes.cast(found, ctypes.c_void_p).value)
        if not llvm.address_of_symbol(name):
            raise RuntimeError(f"this process has no C function named {name}")
