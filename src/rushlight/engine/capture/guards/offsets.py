"""Where the running CPython keeps the parts of its objects that a script reads."""

from __future__ import annotations

import ctypes
import struct
from contextlib import suppress
from functools import cache
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

from rushlight.engine.graph.nodes import Node
from rushlight.engine.runtime import native

UNKNOWN_VERSION = 1 << 40


class Offsets(NamedTuple):
    """In bytes, as measured in the running interpreter."""

    length: int
    number: int
    first_item: int
    cell: int
    code: int
    defaults: int
    named_defaults: int
    closure: int
    function_attributes: int
    method_function: int
    method_owner: int
    hooks: int
    class_version: int  # 0 if it was not found


def _class_version_offset() -> int:
    """A class's version is 0 after any change to it, and a new number after the next lookup."""
    offset, probe = 48 * 8, type("Probe", (), {})
    version, seen = ctypes.c_uint32.from_address(id(probe) + offset), []
    for number in range(2):
        getattr(probe, "name", None)
        seen.append(version.value)
        probe.name = number  # type: ignore[attr-defined]
        seen.append(version.value)
    return offset if 0 != seen[0] != seen[2] != 0 and seen[1] == seen[3] == 0 else 0


@cache
def offsets() -> Offsets:
    find, marker = native.offset_of, object()

    def probe(first: Any = marker, *, second: Any = None) -> Any:
        return marker

    lengths = {find(each, 77) for each in ([0] * 77, (0,) * 77, dict.fromkeys(range(77)))}
    first_item, method = tuple.__basicsize__, MethodType(probe, marker)
    single = (marker,)
    is_usual = ctypes.c_size_t.from_address(id(single) + first_item).value == id(marker)
    if len(lengths) != 1 or not is_usual:
        raise RuntimeError("this Python lays out containers in an unsupported way")
    assert isinstance(probe, FunctionType)
    parts = probe.__code__, probe.__defaults__, probe.__kwdefaults__, probe.__closure__, vars(probe)
    found = [
        lengths.pop(),
        find(0.1, bits_of(0.1)),
        first_item,
        find(CellType(marker), id(marker)),
        *[find(probe, id(each)) for each in parts],
        find(method, id(probe)),
        find(method, id(marker)),
        native.slot_of(Node, "hooks"),
        _class_version_offset(),
    ]
    return Offsets(*found)


def bits_of(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def version_of(cls: type) -> int:
    """A number that stays until the class or one of its bases changes."""
    offset = offsets().class_version
    with suppress(AttributeError):
        type.__getattribute__(cls, "no such name")  # a lookup gives it a version
    found = ctypes.c_int32.from_address(id(cls) + offset).value if offset else 0
    return found or UNKNOWN_VERSION
