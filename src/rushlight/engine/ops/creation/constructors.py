"""The class-style constructors: `Tensor(2, 3)`, `FloatTensor(data)`, `new` and `type`."""

from __future__ import annotations

from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.devices import CPU, as_device, strided
from rushlight.core.shapes import Size, as_shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.dispatch.registry import attach, function, method
from rushlight.engine.graph.nodes import PLAIN, pass_on, relabelled
from rushlight.engine.graph.recording import view
from rushlight.engine.interception.overrides import new_leaf
from rushlight.engine.ops.creation.from_data import as_tensor
from rushlight.engine.ops.creation.sequences import is_sequence
from rushlight.engine.ops.shape.copying import convert
from rushlight.engine.ops.tensor.storages import TYPE_NAMES, StorageBase, set_

(_alias_backward,) = relabelled(pass_on, "AliasBackward0")


@method
def as_subclass(input: Tensor, cls: Any) -> Tensor:
    """A view that is an instance of `cls`, with this tensor's history."""
    result = make(input._spec, input._storage, input._offset, _checked(cls))
    if input._node is None and input._base is None:  # most results of ops on a subclass
        result._node, result._base = PLAIN, input
        return result
    plain = view(input, input._spec, input._offset, _alias_backward)
    result._node, result._base, result._base_node = plain._node, plain._base, plain._base_node
    return result


def _checked(cls: Any) -> type[Tensor]:
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"expected a subclass of Tensor, but got {cls!r}")
    return cls


def _make_subclass(cls: Any, data: Tensor, require_grad: bool = False) -> Any:
    """A leaf that is an instance of `cls`, over the memory of `data`."""
    return new_leaf(make(data._spec, data._storage, data._offset, _checked(cls)), require_grad)


def _construct(
    name: str,
    dtype: dtypes.dtype,
    where: devices.device,
    args: tuple[Any, ...],
    size: Any = None,
    device: Any = None,
) -> Tensor:
    """Integers and a Size give a shape; any other sequence is data."""
    if device is not None and as_device(device).type != where.type:
        raise RuntimeError(f"{name}: makes tensors on {where}, but device={device} was given")
    where = as_device(device, where)
    if size is not None:
        args = (*args, Size(size))
    first = args[0] if len(args) == 1 else None
    if isinstance(first, Tensor):
        if first.dtype is not dtype or first.device is not where:
            raise TypeError(
                f"{name}: expected a {dtype} tensor on {where}, not {first.dtype} on {first.device}"
            )
        return as_subclass(first, Tensor)
    if isinstance(first, StorageBase):
        return set_(backend.empty(Spec(dtype, [0], None, where)), first)
    if is_sequence(type(first)) and not isinstance(first, Size):
        return as_tensor(first, dtype, where)
    return backend.empty(Spec(dtype, as_shape(name, args or (0,)), None, where))


def __new__(cls: Any, *args: Any, size: Any = None, device: Any = None) -> Any:
    """Uninitialised elements of the given sizes, or the given data, in the default dtype."""
    if len(args) == 1 and isinstance(args[0], Tensor):
        return as_subclass(args[0], cls)
    made = _construct("Tensor", dtypes.get_default_dtype(), CPU, args, size, device)
    return made if cls is Tensor else _make_subclass(cls, made)


attach("__new__", __new__)
Tensor._make_subclass = staticmethod(_make_subclass)  # type: ignore[attr-defined]


@method
def new(input: Tensor, *args: Any, size: Any = None, device: Any = None) -> Tensor:
    """As `Tensor(...)`, with this tensor's dtype and device."""
    return _construct("new", input._spec.dtype, input._spec.device, args, size, device)


def _type_name(dtype: dtypes.dtype, place: str) -> str:
    kind = TYPE_NAMES.get(dtype) or dtype.name.replace("uint", "UInt")
    return f"torch.{place}.{kind}Tensor".replace(".cpu", "")


class TensorType(type):
    """The class of `FloatTensor` and its kin, which make and recognise plain tensors."""

    dtype: dtypes.dtype
    is_cuda: bool
    is_sparse = False
    layout = strided
    _name: str

    def __call__(cls, *args: Any, size: Any = None, device: Any = None) -> Tensor:
        return _construct(cls.__name__, cls.dtype, cls._device(), args, size, device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and type_(instance) == cls._name

    def __repr__(cls) -> str:
        return f"<class '{cls._name}'>"

    def _device(cls) -> devices.device:
        if cls.is_cuda and not backend.routine("cuda", "runtime.device_count")():
            raise TypeError(f"{cls._name} is not available, because there is no CUDA device")
        return devices.defaults.gpu if cls.is_cuda else CPU


_TYPES: dict[str, TensorType] = {}


def tensor_type(dtype: dtypes.dtype, place: str = "cpu") -> TensorType:
    """The one class for a dtype on a type of device."""
    name = _type_name(dtype, place)
    module, _, short = name.replace("torch", "rushlight").rpartition(".")
    members = {"dtype": dtype, "is_cuda": place == "cuda", "_name": name, "__module__": module}
    return _TYPES.get(name) or _TYPES.setdefault(name, TensorType(short, (), members))


def _as_type(name: str, given: Any) -> TensorType:
    if given is Tensor or given == "torch.Tensor":
        return tensor_type(dtypes.get_default_dtype())
    if isinstance(given, TensorType):
        return given
    if not isinstance(given, str):
        raise TypeError(f"{name}: expected a tensor type or its name, but got {given!r}")
    for dtype in dtypes.BY_NAME.values():
        for place in ("cpu", "cuda"):
            if _type_name(dtype, place) == given:
                return tensor_type(dtype, place)
    raise ValueError(f"{name}: {given!r} names no tensor type")


@method(name="type")
def type_(
    input: Tensor, dtype: Any = None, non_blocking: bool = False, *, memory_format: Any = None
) -> Any:
    """The name of the tensor's type; or the tensor converted to a dtype, a type or its name."""
    spec = input._spec
    if dtype is None:
        return _type_name(spec.dtype, spec.device.type + ".sparse" * (spec.layout is not strided))
    if isinstance(dtype, dtypes.dtype):
        return convert(input, dtype, None, memory_format)
    wanted = _as_type("type", dtype)
    where = wanted._device()
    where = spec.device if where.type == spec.device.type else where
    return input.to(where, wanted.dtype, non_blocking, memory_format=memory_format)


@function
def set_default_tensor_type(t: Any, /) -> None:
    """Choose the default dtype by a tensor type, such as `DoubleTensor`, or by its name."""
    wanted = _as_type("set_default_tensor_type", t)
    if (where := wanted._device()) is not CPU or devices.defaults.device.type == "cuda":
        devices.defaults.device = where
    dtypes.set_default_dtype(wanted.dtype)
