"""Questions about a tensor, and its value as a Python object."""

from __future__ import annotations

from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.devices import contiguous_format, memory_format
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import wrap_dim
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.strides import agreed_order, has_format, suggested_order
from rushlight.core.tensor import Tensor, address_of, number_kind
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.backend.arrays import to_array, viewer
from rushlight.engine.dispatch.registry import attribute, function, method, op, sparse_form
from rushlight.engine.interception.layers import register
from rushlight.engine.ops.shape.copying import convert
from rushlight.engine.runtime import tracing

for _name in ("shape", "dtype", "device", "layout", "ndim"):
    register(f"Tensor.{_name}", vars(Tensor)[_name])


def _entry(name: str, values: tuple[int, ...], dim: int) -> int:
    if not values:
        raise IndexError(f"{name}: dimension {dim} was given, but the tensor has no dimensions")
    return values[wrap_dim(name, dim, len(values))]


@method(direct=True)
def size(input: Tensor, dim: int | None = None) -> Any:
    """The shape, or the size of one dimension."""
    if dim is None:
        return input._spec.size
    try:
        return input._spec.shape[dim]
    except IndexError:
        return _entry("size", input._spec.shape, dim)


@method(direct=True)
def stride(input: Tensor, dim: int | None = None) -> Any:
    """How many elements apart neighbours lie in memory, in every dimension or in one."""
    return input._spec.strides if dim is None else _entry("stride", input._spec.strides, dim)


@method(direct=True, aliases="ndimension")
def dim(input: Tensor) -> int:
    """The number of dimensions."""
    return input._spec.ndim


@op(direct=True)
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input._spec.numel


method(name="nelement", direct=True)(numel)


@method(direct=True)
def __len__(input: Tensor) -> int:
    if not input._spec.ndim:
        raise TypeError("len() of a 0-d tensor")
    return input._spec.shape[0]


@method(direct=True)
def storage_offset(input: Tensor) -> int:
    """How many elements of its storage precede the tensor's first."""
    return tracing.offset_of(input)


@method
def data_ptr(input: Tensor) -> int:
    """The address of the first element."""
    tracing.refuse("it asks for a tensor's address")
    backend.expose(input._storage, input._spec.device)
    return address_of(input) if input._spec.numel else 0


@method(direct=True)
def element_size(input: Tensor) -> int:
    """The number of bytes in an element."""
    return input._spec.dtype.itemsize


@attribute
def itemsize(input: Tensor) -> int:
    """The number of bytes in an element."""
    return input._spec.dtype.itemsize


@attribute
def nbytes(input: Tensor) -> int:
    """The number of bytes in all the elements."""
    return input._spec.numel * input._spec.dtype.itemsize


@method(direct=True)
def is_contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> bool:
    """Whether the elements lie without gaps, in that order."""
    if memory_format is contiguous_format:
        return input._spec.contiguous
    return has_format(input._spec, memory_format)


@op(direct=True)
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating-point type."""
    return input._spec.dtype.is_floating_point


@op(direct=True)
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return input._spec.dtype.is_complex


@function
def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


@attribute
def is_cpu(input: Tensor) -> bool:
    """Whether the tensor is in main memory."""
    return input._spec.device is devices.CPU


@attribute
def is_cuda(input: Tensor) -> bool:
    """Whether the tensor is on a CUDA device."""
    return input._spec.device.type == "cuda"


@attribute
def is_meta(input: Tensor) -> bool:
    """Whether the tensor has a shape and a dtype, but no elements."""
    return input._spec.device is devices.META


@attribute
def is_sparse(input: Tensor) -> bool:
    """Whether the layout is `sparse_coo`."""
    return input._spec.layout is devices.sparse_coo


@planner
def _reader(spec: Spec) -> Launch:
    if spec.numel != 1:
        raise RuntimeError(f"a tensor with {spec.numel} elements can't be converted to a number")
    if spec.dtype in (dtypes.complex64, dtypes.complex128, dtypes.uint64):
        return lambda tensor: to_array(tensor).item()
    number = {"b": bool, "f": float}.get(spec.dtype.kind, int)
    return backend.plan("map.item", Call("item", [number], [spec]))


@method(direct=True)
def item(input: Tensor) -> Any:
    """The one element as a Python number."""
    return _reader(input._spec)(input)


@planner
def _lister(spec: Spec) -> Launch:
    """A function from a tensor to an array of its values."""
    if spec.dtype is dtypes.bfloat16 or spec.device is not devices.CPU:
        wide = dtypes.widened(spec.dtype)
        return lambda input: to_array(convert(input.detach(), wide, devices.CPU))
    return viewer(spec)


@method(direct=True)
def tolist(input: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    try:
        return _lister(input._spec)(input).tolist()
    except backend.LayoutError:
        return sparse_form("tolist")(input)


def _number(input: Tensor) -> Any:
    if input._spec.numel != 1:
        raise ValueError(f"only one element tensors convert to Python numbers, not {input._spec}")
    value = _reader(input._spec)(input)
    return value.real if type(value) is complex and not value.imag else value


@planner
def _truth_reader(spec: Spec) -> Launch:
    if spec.numel != 1:
        raise RuntimeError(f"the truth value of a tensor with {spec.numel} elements is ambiguous")
    return _reader(spec)


@planner
def _float_reader(spec: Spec) -> Launch:
    is_plain = spec.numel == 1 and spec.dtype.is_floating_point
    return _reader(spec) if is_plain else lambda input: float(_number(input))


@planner
def _int_reader(spec: Spec) -> Launch:
    is_plain = spec.numel == 1 and spec.dtype.kind in "iu"
    return _reader(spec) if is_plain else lambda input: int(_number(input))


@method(direct=True)
def __bool__(input: Tensor) -> bool:
    return True if _truth_reader(input._spec)(input) else False  # noqa: SIM210 (`bool` is a call)


@method(direct=True)
def __float__(input: Tensor) -> float:
    return _float_reader(input._spec)(input)


@method(direct=True)
def __int__(input: Tensor) -> int:
    return _int_reader(input._spec)(input)


@method(direct=True)
def __complex__(input: Tensor) -> complex:
    return complex(_number(input))


@method(direct=True)
def __index__(input: Tensor) -> int:
    if input._spec.numel != 1 or input._spec.dtype.differentiable:
        raise TypeError(f"only integer tensors of one element can be an index, not {input._spec}")
    return int(item(input))


@op
def is_nonzero(input: Tensor) -> bool:
    """Whether the one element is not zero."""
    return __bool__(input)


@op(direct=True)
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative values."""
    return input._spec.dtype.is_signed


@op
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have one shape."""
    return input._spec.shape == other._spec.shape


@op(direct=True)
def get_device(input: Tensor) -> int:
    """The index of the tensor's device, or -1 if that has none."""
    number = input._spec.device._index
    return -1 if number is None else number


@method
def dim_order(input: Tensor, *, ambiguity_check: Any = False) -> tuple[int, ...]:
    """The dimensions as they lie in memory, outermost first."""
    spec = input._spec
    if ambiguity_check is not False:
        formats = (contiguous_format, devices.channels_last, devices.channels_last_3d)
        listed = () if ambiguity_check is True else tuple(ambiguity_check)
        is_tied = 1 in spec.shape or len(set(spec.strides)) < spec.ndim
        is_settled = not is_tied or any(has_format(spec, each) for each in listed)
        if not is_settled or sum(has_format(spec, each) for each in formats) > 1:
            raise RuntimeError(f"dim_order: {spec} with strides {spec.strides} fits several orders")
    last = suggested_order(spec)
    if spec.strides == dense_strides(spec.shape, last) != dense_strides(spec.shape):
        return tuple(last)
    return tuple(agreed_order(spec.shape, [spec.strides]))


@method
def __reversed__(input: Tensor) -> Tensor:
    return input.flip(0) if input._spec.ndim else input


@method
def __contains__(input: Tensor, element: Any) -> bool:
    if not isinstance(element, Tensor) and number_kind(type(element)) is None:
        raise RuntimeError(f"a tensor holds numbers; can't look for a {type(element).__name__}")
    return bool((input == element).any())


@method
def apply_(input: Tensor, callable: Any) -> Tensor:
    """Replace each element by a Python function of it. This is slow."""
    if input.requires_grad:
        raise RuntimeError("apply_: the tensor requires gradients; call it on detach()")
    spec = input._spec
    results = [callable(number) for number in tolist(input.reshape(-1))]
    if not all(isinstance(each, Tensor) or number_kind(type(each)) for each in results):
        raise TypeError("apply_: the function must return numbers")
    return input.copy_(input.new_tensor(results).view(spec.shape))
