"""Python builtins around native functions. Nothing here needs LLVM."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar

KEYWORDS, NO_ARGUMENTS, FASTCALL = 0x02, 0x04, 0x80  # of CPython's calling conventions
_Instance = TypeVar("_Instance")

# Native code borrows references and shares tables, which only the GIL makes safe.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise RuntimeError("rushlight needs the GIL: set PYTHON_GIL=1 for this free-threaded Python")

# Given the address of a `definition` and the function's first argument.
new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def immortal(owner: Any) -> Any:
    """Keep an object through the interpreter's shutdown, when native threads may still use it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return owner


def definition(name: str, code: int, convention: int) -> int:
    """The address of a new `PyMethodDef`."""
    text = immortal(ctypes.create_string_buffer(name.encode()))
    words = (ctypes.c_size_t * 4)(ctypes.addressof(text), code, convention, 0)
    return ctypes.addressof(immortal(words))


def address_of_function(name: str) -> int:
    """Of a function of CPython's."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def blanks_of(cls: type[_Instance]) -> Callable[[], _Instance]:
    """`lambda: object.__new__(cls)` in under half the time, which each view and node would feel.

    A builtin without arguments is called as `code(cls, NULL)`, and that suits CPython's allocator.
    """
    code = address_of_function("PyType_GenericAlloc")
    maker: Callable[[], _Instance] = new_builtin(definition("blank", code, NO_ARGUMENTS), cls, None)
    return maker


def return_free_pages() -> None:
    """glibc keeps freed memory that lies between blocks in use, until it is asked for it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
