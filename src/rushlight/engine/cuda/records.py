"""Records of 64-bit words, which Python and native code both reach by name. Both need the GIL."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from rushlight.core.element_types import ADDRESS, I64
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, index


def words(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class Record(ctypes.Structure):
    @property
    def address(self) -> int:
        return ctypes.addressof(self)

    @classmethod
    def at(cls, address: Value) -> Any:
        """The record as traced code sees it."""
        return _Traced(cls, address)


class _Traced:
    """A field that is an array gives a Pointer, and `address` is the record's own, as a number."""

    def __init__(self, cls: type[Record], address: Value) -> None:
        vars(self).update(_cls=cls, address=address.to(I64))

    def place(self, name: str) -> Pointer:
        return Pointer(I64, self.address.to(ADDRESS)) + getattr(self._cls, name).offset // 8

    def __getattr__(self, name: str) -> Any:
        is_word = getattr(self._cls, name).size == 8
        return self.place(name).load() if is_word else self.place(name)

    def __setattr__(self, name: str, value: Value | int) -> None:
        self.place(name).store(index(value).to(I64))


def code_of(*recipe: Any) -> int:
    """The address of a traced function of the host's."""
    from rushlight.engine.language import jit  # asking whether there is a GPU loads no LLVM

    return jit.address_of(*recipe)


@cache
def in_python(function: Callable[[], None], count: int) -> Callable[..., int]:
    """A traced function of so many words that returns one. It keeps the GIL, and may raise."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(code_of(function))
