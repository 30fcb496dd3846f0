"""The two ways to unpickle a checkpoint: with only weights and safe globals, or trusting it."""

from __future__ import annotations

import io
import math
import pickle
import pickletools
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from rushlight import _utils
from rushlight.core import devices, dtypes
from rushlight.core.devices import sparse_coo
from rushlight.core.tensor import Tensor
from rushlight.engine.ops.sparse.tensor import CompressedTensor, SparseTensor
from rushlight.engine.ops.tensor.storages import TYPE_NAMES
from rushlight.nn.parameter import Parameter
from rushlight.serialization import allowed, names
from rushlight.serialization.errors import Refused
from rushlight.serialization.guarded import Guarded
from rushlight.serialization.plain import PLAIN, expect

_ADVICE = (
    "load: {}. By default (weights_only=True) no code from a file is run. If you trust the file, "
    "allow the classes that it needs with torch.serialization.add_safe_globals or safe_globals, "
    "or pass weights_only=False, which lets it run anything"
)
_REBUILDERS = "tensor tensor_v2 tensor_v3 parameter meta_tensor_no_storage qtensor"
# These are given a tensor or an array, and the device that it came from.
_MOVERS = [
    f"torch._utils._rebuild_{name}"
    for name in ("device_tensor_from_cpu_tensor", "device_tensor_from_numpy", "xla_tensor")
]
_MARKS = ("_is_param",)  # Tensor has these only as defaults for its instances


@cache
def _constants() -> frozenset[str]:
    """What a file may name, but not call."""
    typed = [f"{name}{kind}" for name in TYPE_NAMES.values() for kind in ("Storage", "Tensor")]
    formats = [name for name, each in vars(devices).items() if isinstance(each, devices._Constant)]
    storages = ["storage.UntypedStorage", "storage.TypedStorage"]
    quantized = ["qint8", "QInt8Storage", "per_tensor_affine", "per_channel_affine"]
    everything = (*dtypes.BY_NAME, *typed, *formats, *storages, *quantized, "Tensor")
    return frozenset(f"torch.{name}" for name in everything)


def _moved(storage: Any, data: Any, dtype: Any, device: Any, requires_grad: Any) -> Tensor:
    where = storage.device_for(device)
    return _utils._rebuild_device_tensor_from_cpu_tensor(data, dtype, where, requires_grad)


class _WeightsOnly(Guarded):
    def __init__(self, data: bytes, size: int, storage: Any, **options: Any) -> None:
        super().__init__(io.BytesIO(data), len(data) + size, **options)
        self.persistent_load = storage
        self.allowed = allowed.by_path()
        self.trusted = set(map(id, self.allowed.values()))
        self.rebuilders: dict[str, Callable[..., Any] | None] = {
            **dict.fromkeys(f"torch._utils._rebuild_{name}" for name in _REBUILDERS.split()),
            **dict.fromkeys(_MOVERS, self._device_tensor),
            "torch._utils._rebuild_parameter_with_state": self._parameter_with_state,
            "torch._utils._rebuild_sparse_tensor": self._sparse,
            "torch._tensor._rebuild_from_type": partial(self._from_type, _utils._rebuild_from_type),
            "torch._tensor._rebuild_from_type_v2": partial(
                self._from_type, _utils._rebuild_from_type_v2
            ),
            "torch.nn.parameter.Parameter": self._parameter,
        }

    def find(self, path: str) -> Any:
        if path in self.rebuilders or path in _constants():
            module, _, name = path.rpartition(".")
            found = names.find(module, name)
            if path in self.rebuilders:
                self.callables[id(found)] = self.rebuilders[path] or found
            return found
        if path in self.allowed and path not in PLAIN:
            self.callables[id(self.allowed[path])] = self.allowed[path]
            return self.allowed[path]
        if path.startswith(
            ("torch.float", "torch.complex32", "torch.Q", "torch.qint", "torch.quint")
        ):
            raise NotImplementedError(f"load: the file needs {path[:99]!r}, which rushlight lacks")
        return super().find(path)

    def _sparse(self, layout: Any, parts: Any) -> Tensor:
        """Its indices will be checked, and strides of zero could make them any number."""
        for indices in expect(parts, tuple)[: 1 if layout is sparse_coo else 2]:
            if isinstance(indices, Tensor):
                self.builders.spend(len(parts) + math.prod(size or 1 for size in indices.shape))
        return _utils._rebuild_sparse_tensor(layout, parts)

    def _device_tensor(self, data: Any, *others: Any) -> Tensor:
        self.builders.spend(math.prod(data.shape))  # it is copied, and its strides may be zero
        return _moved(self.persistent_load, data, *others)

    def _parameter(self, data: Any, requires_grad: Any = True) -> Tensor:
        return _utils._rebuild_parameter(data, requires_grad, None)

    def _parameter_with_state(self, data: Any, requires_grad: Any, hooks: Any, state: Any) -> Any:
        state = self._tensor_state(Parameter, state)
        return _utils._rebuild_parameter_with_state(data, requires_grad, hooks, state)

    def _from_type(self, rebuild: Any, function: Any, cls: Any, args: Any, state: Any) -> Tensor:
        if id(cls) not in self.trusted and cls is not Tensor and cls is not Parameter:
            raise Refused(f"the file makes a tensor of {self.name_of(cls)}")
        self.builders.spend_on(expect(args, tuple))
        state = self._tensor_state(cls, state)
        return rebuild(self.call, cls, (function, args), state)

    def _tensor_state(self, cls: type, state: Any) -> Any:
        """A tensor's own slots say which memory it may touch, so no file may set them."""
        if not hasattr(cls, "__setstate__"):
            for part in state if type(state) is tuple else [state]:
                if part is not None:
                    added = {key: None for key in expect(part, dict) if key not in _MARKS}
                    self.attributes(SparseTensor, added)  # has a dense tensor's, and more
                    self.attributes(CompressedTensor, added)
        return state

    def create(self, cls: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if self.callables.get(id(cls)) is cls and isinstance(cls, type):
            return cls.__new__(cls, *args, **named)
        return super().create(cls, args, named)

    def is_open(self, target: Any) -> bool:
        cls = type(target)
        return self.callables.get(id(cls)) is cls and not isinstance(target, (type, Tensor))

    def build(self, target: Any, state: Any) -> None:
        if self.is_open(target):
            _utils._set_obj_state(target, state)
        else:
            super().build(target, state)


def unsafe_globals(data: bytes) -> list[str]:
    """The paths in a pickle that `weights_only` would refuse. It is read, and not run."""
    guard, paths = _WeightsOnly(data, 0, None), set()
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "STACK_GLOBAL":  # only running the pickle would tell what it names
            raise Refused("the file's globals can't be listed: its pickle protocol is over 3")
        if opcode.name in ("GLOBAL", "INST"):
            module, _, name = str(argument).partition(" ")
            paths.add(".".join(names.modern(module, name)))
    return sorted(paths.difference(guard.rebuilders, _constants(), guard.allowed, PLAIN))


def weights_only(data: bytes, size: int, storage: Any, options: dict[str, Any]) -> Any:
    """`size` is the whole file's, and bounds the work."""
    try:
        return _WeightsOnly(data, size, storage, **options).load()
    except Refused as refusal:
        raise Refused(_ADVICE.format(refusal)) from None


def trusting(data: bytes, storage: Any, options: dict[str, Any], pickle_module: Any) -> Any:
    base: Any = (pickle_module or pickle).Unpickler

    class Unpickler(base):  # type: ignore[misc]
        persistent_load = staticmethod(storage)

        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" in _MOVERS:
                return partial(_moved, storage)
            if module.partition(".")[0] == "torch":
                return names.find(module, name)
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(data), **{"encoding": "utf-8", **options}).load()
