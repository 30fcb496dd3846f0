"""`describe`: where the tensors are in a nest of containers."""

from __future__ import annotations

import json
import sys
from collections import deque
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from rushlight._quantized_tensor import QuantizedTensor
from rushlight.core import devices, dtypes
from rushlight.core.tensor import Tensor
from rushlight.serialization.outlines import Global, Header, Instance

_MAX_DEPTH, _MAX_TEXT, _FEW, _MAX_PADDING = 40, 60, 8, 72
_SCALARS = (type(None), int, float, complex, str, bytes, dtypes.dtype, devices.device)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_Children = list[tuple[str, Any]]


class _Line(NamedTuple):
    depth: int
    path: str
    what: Header | str


def _printable(text: str) -> str:
    """A file's strings must not reach the terminal as escape codes."""
    text = text if len(text) <= 200 else text[:199] + "…"
    return text if text.isprintable() else ascii(text)[1:-1]


def _is_numpy(value: Any, cls: str) -> bool:
    return "numpy" in sys.modules and isinstance(value, getattr(sys.modules["numpy"], cls))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, _SCALARS) or _is_numpy(value, "generic")


def _short(value: Any) -> str:
    """A value in a few characters, however large it is."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"int of {value.bit_length()} bits"
    if isinstance(value, (str, bytes)) and len(value) > _MAX_TEXT:
        return f"{value[:_MAX_TEXT]!r}…"
    if _is_scalar(value):
        return _printable(repr(value))
    if isinstance(value, (Global, Instance)):
        return _printable(value.path)
    if not isinstance(value, (Mapping, list, tuple, set, frozenset, deque, bytearray)):
        return type(value).__name__
    if type(value) in (list, tuple) and len(value) <= _FEW and all(map(_is_scalar, value)):
        items = ", ".join(map(_short, value))
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    return f"{type(value).__name__} of {len(value)}"


def _item(key: Any) -> str:
    if isinstance(key, str):
        return f"[{_printable(json.dumps(key[:200], ensure_ascii=False))}]"
    return f"[{_short(key)}]"


def _member(name: Any) -> str:
    if isinstance(name, str) and name.isdecimal():  # a Sequential's child
        return f"[{_printable(name)}]"
    return f".{_printable(name)}" if isinstance(name, str) and name.isidentifier() else _item(name)


def _attributes(state: Any) -> _Children:
    if not isinstance(state, dict):
        return []
    if "_data" in state and "_cpu_only" in state:  # mmcv's DataContainer
        return [(".data", state["_data"])]
    tables = [state.get(name) for name in _MODULE_TABLES]
    if all(isinstance(table, dict) for table in tables):
        own = {name: value for name, value in state.items() if isinstance(value, (Tensor, Header))}
        members = [pair for table in (*tables, own) for pair in table.items()]  # type: ignore[union-attr]
        return [(_member(name), value) for name, value in members if value is not None]
    return [(_member(name), value) for name, value in state.items()]


def _children(value: Any) -> _Children:
    if _is_scalar(value) or isinstance(value, (type, ModuleType, FunctionType, Global)):
        return []
    if isinstance(value, Instance):
        return _children(value.items) + _attributes(value.state)
    if isinstance(value, Mapping):
        return [(_item(key), item) for key, item in value.items()]
    if isinstance(value, (list, tuple, deque)):
        fields = getattr(value, "__match_args__", ())
        if len(fields) == len(value):
            return list(zip(map(_member, fields), value, strict=True))
        return [(f"[{at}]", item) for at, item in enumerate(value)]
    if any(cls.__name__ == "DataContainer" for cls in type(value).__mro__):
        return [(".data", value.data)]
    slots = [
        name
        for cls in type(value).__mro__
        for name, member in vars(cls).items()
        if type(member).__name__ == "member_descriptor" and not name.startswith("__")
    ]
    filled = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return _attributes(filled | dict(getattr(value, "__dict__", {})))


def _header(value: Any) -> Header | None:
    if isinstance(value, Tensor):
        return Header.of(value)
    if isinstance(value, QuantizedTensor):
        return Header(value.shape, "qint8", str(value.device))
    if _is_numpy(value, "ndarray"):
        return Header(value.shape, str(value.dtype), "numpy", value.nbytes)
    return value if isinstance(value, Header) else None


class _Tree:
    def __init__(self) -> None:
        self.lines: list[_Line] = []
        # By id: the container, which this keeps alive, its path, and whether it holds a tensor.
        self.seen: dict[int, tuple[Any, str, bool]] = {}

    def add(self, value: Any, path: str, depth: int) -> bool:
        """Add the lines for a value, and return whether it holds a tensor."""
        header = _header(value)
        self.lines.append(_Line(depth, path, header or _short(value)))
        if header or _is_scalar(value):
            return header is not None
        if id(value) in self.seen:
            _, first, holds = self.seen[id(value)]
            if holds:
                self.lines[-1] = _Line(depth, path, f"the same as {first}")
            return holds
        if depth == _MAX_DEPTH:
            self.lines[-1] = _Line(depth, path, f"{_short(value)}, too deep to show")
            return True
        self.seen[id(value)] = value, path, False
        start, children = len(self.lines), _children(value)
        found = [self.add(child, path + step, depth + 1) for step, child in children]
        holds = any(found)
        self.seen[id(value)] = value, path, holds
        is_wrapper = len(children) == 1 and not _is_scalar(children[0][1])
        if not (holds or is_wrapper or (depth == 0 and isinstance(value, Mapping))):
            del self.lines[start:]
        return holds


def _amount(nbytes: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if scale <= nbytes < 1 << 64:
            return f"{nbytes} bytes ({nbytes / scale:.1f} {unit})"
    return f"{nbytes} bytes"


def _cells(header: Header) -> list[str]:
    kind = f"{header.dtype} {header.note}".strip()
    return [str(list(header.shape)), _printable(kind), _printable(header.device)]


def describe(obj: Any, name: str = "data") -> str:
    """A tree of the tensors in `obj`: each one's access path, shape, dtype, device and bytes."""
    tree = _Tree()
    tree.add(obj, name, 0)
    headers = [line.what for line in tree.lines if isinstance(line.what, Header)]
    columns = zip(*map(_cells, headers), strict=True)
    widths = [min(max(map(len, column)), _MAX_PADDING) for column in columns]
    paths = ["  " * line.depth + line.path for line in tree.lines]
    width = min(max(map(len, paths)), _MAX_PADDING)
    text = []
    for path, (_, _, what) in zip(paths, tree.lines, strict=True):
        if isinstance(what, Header):
            what = "  ".join([*map(str.ljust, _cells(what), widths), f"{what.nbytes} bytes"])
        text.append(f"{path:{width}}  {what}")
    if len(text) > 1:
        total = _amount(sum(header.nbytes for header in headers))
        text.append(f"{len(headers)} tensor{'s' * (len(headers) != 1)}, {total}")
    return "\n".join(text)
