"""Reads what a pickle holds without building it: any class is accepted, and none is imported."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine.ops.sparse.tensor import SparseBase
from rushlight.engine.ops.tensor.storages import TYPE_NAMES
from rushlight.serialization.errors import Refused
from rushlight.serialization.guarded import Guarded
from rushlight.serialization.plain import PLAIN, expect, sizes

_ELEMENTS = {
    **{f"torch.{name}Storage": dtype.name for dtype, name in TYPE_NAMES.items()},
    **{f"torch.Q{name}Storage": f"q{name.lower()}" for name in ("Int8", "UInt8", "Int32")},
    "torch.storage.UntypedStorage": "uint8",
}
_WIDE_FOREIGNERS = {"complex32": 4, "qint32": 4}  # the other dtypes that we lack take one byte


class Header:
    """What is known of a tensor, an array or a storage without its elements."""

    __slots__ = ("device", "dtype", "nbytes", "note", "shape")

    def __init__(self, shape: Any, dtype: str, device: str, nbytes: int | None = None) -> None:
        self.shape, self.dtype, self.device, self.note = sizes(shape), dtype, device, ""
        known = dtypes.BY_NAME.get(dtype)
        itemsize = known.itemsize if known else _WIDE_FOREIGNERS.get(dtype, 1)
        self.nbytes = math.prod(self.shape) * itemsize if nbytes is None else nbytes

    def noted(self, note: str) -> Header:
        self.note = note
        return self

    @staticmethod
    def of(tensor: Tensor) -> Header:
        spec = tensor._spec
        header = Header(spec.shape, spec.dtype.name, str(spec.device))
        if isinstance(tensor, SparseBase):
            header.nbytes = sum(part.nbytes for part in (*tensor._pattern, tensor._entries))
            header.note = "sparse"
        return header


class Global:
    """A class, function or constant, by its path."""

    def __init__(self, path: str) -> None:
        self.path = path


class Instance:
    """An object that was not built, with whatever the pickle would have put into it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.state: Any = None
        self.items: dict[Any, Any] = {}

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, item: Any) -> None:
        self.items[len(self.items)] = item

    def extend(self, items: list[Any]) -> None:
        for item in items:
            self.append(item)


def _dtype(named: Any) -> str:
    return expect(named, Global).path.removeprefix("torch.")


class Outliner(Guarded):
    """Gives a Header for each tensor and an Instance for each object. `storages` is by key."""

    def __init__(self, file: Any, size: int) -> None:
        super().__init__(file, size, encoding="latin1")
        self.storages: dict[str, Header] = {}

    def find(self, path: str) -> Any:
        return super().find(path) if path in PLAIN and "_get_layout" not in path else Global(path)

    def persistent_load(self, identity: Any) -> Any:
        if expect(identity, tuple)[0] == "module":
            return identity[1]
        _, cls, key, location, count = identity[:5]
        dtype = _ELEMENTS[expect(cls, Global).path.replace(".cuda.", ".")]
        header = Header([count], dtype, expect(location, str)).noted("storage")
        self.storages.setdefault(expect(key, str), header)
        return header

    def _tensor(self, kind: str, args: tuple[Any, ...]) -> Any:
        if kind in ("tensor", "tensor_v2", "tensor_v3", "qtensor"):
            storage = expect(args[0], Header)
            dtype = _dtype(args[6]) if kind == "tensor_v3" else storage.dtype
            return Header(args[2], dtype, storage.device)
        if kind in ("parameter", "parameter_with_state"):
            return args[0]
        if kind in ("from_type", "from_type_v2"):
            return self.call(args[0], expect(args[2], tuple))
        if kind in ("device_tensor_from_cpu_tensor", "device_tensor_from_numpy", "xla_tensor"):
            return Header(args[0].shape, _dtype(args[1]), expect(args[2], str))
        if kind == "meta_tensor_no_storage":
            return Header(args[1], _dtype(args[0]), "meta")
        if kind == "sparse_tensor":
            parts = [part for part in expect(args[1], tuple)[:3] if type(part) is Header]
            values, nbytes = parts[-1], sum(part.nbytes for part in parts)
            return Header(args[1][len(parts)], values.dtype, values.device, nbytes).noted("sparse")
        return None

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        if type(function) not in (Global, Instance):
            try:
                return super().call(function, args)
            except Refused:
                return Instance(self.name_of(function))
        module, _, kind = function.path[:200].partition("._rebuild_")
        if module in ("torch._utils", "torch._tensor") and (tensor := self._tensor(kind, args)):
            return tensor
        made = Instance(function.path)
        made.extend([each for each in args if type(each) is Header])  # a named tuple's, say
        return made

    def create(self, cls: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return self.call(cls, args)

    def is_open(self, target: Any) -> bool:
        return type(target) is Instance

    def build(self, target: Any, state: Any) -> None:
        if type(target) is Instance:
            target.state = state
            return
        try:
            super().build(target, state)
        except Refused:
            self.stack[-1] = Instance(type(target).__name__)
