"""Makes Python builtins out of traced functions."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from rushlight.compiler import jit
from rushlight.core.plans import Launch
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor
from rushlight.kernels.cpu.objects import BYTES_HEADER, Slots

_FASTCALL = 0x80
_WORD = ctypes.sizeof(ctypes.c_void_p)
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def offset_of(owner: object, word: int) -> int:
    """Where in the object's own memory a 64-bit word lies. This is how layouts are verified."""
    words = (ctypes.c_size_t * (type(owner).__basicsize__ // _WORD)).from_address(id(owner))
    if word not in words:
        raise RuntimeError(f"this Python lays out {type(owner).__name__} in an unsupported way")
    return list(words).index(word) * _WORD


def slot_of(cls: type, name: str) -> int:
    instance: object = object.__new__(cls)
    marker = object()
    setattr(instance, name, marker)
    return offset_of(instance, id(marker))


@cache
def slots() -> Slots:
    probe = b"probe"
    if ctypes.string_at(id(probe) + BYTES_HEADER, len(probe)) != probe:
        raise RuntimeError("this Python lays out bytes in an unsupported way")
    offsets = (
        slot_of(Storage, name) if hasattr(Storage, name) else slot_of(Tensor, f"_{name}")
        for name in Slots._fields[1:]
    )
    return Slots(offset_of(object(), id(object)), *offsets)


class Table(bytes):
    """The words that a builtin reads; it keeps alive the objects whose addresses they hold."""

    kept: object


_COMMON = (id(Tensor), id(Storage), id(None), id(0))


def table(words: Iterable[int], kept: object, cls: type[Table] = Table) -> Any:
    made = cls(array("q", (*_COMMON, *words)))
    made.kept = kept
    return made


@cache
def _definition(function: Callable[..., None], *parameters: Any) -> int:
    name = jit.immortal(ctypes.create_string_buffer(function.__name__.encode()))
    code = jit.address_of(function, slots(), *parameters)
    definition = (ctypes.c_size_t * 4)(ctypes.addressof(name), code, _FASTCALL, 0)
    return ctypes.addressof(jit.immortal(definition))


def builtin(words: Table, function: Callable[..., None], *parameters: Any) -> Launch:
    """`function(slots, *parameters)`, which starts by making a `Builtin`, as a Python callable."""
    made: Launch = _new_builtin(_definition(function, *parameters), words, None)
    return made
