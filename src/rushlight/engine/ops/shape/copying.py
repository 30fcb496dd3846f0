"""Copies, fills and conversions."""

from __future__ import annotations

from typing import Any

from rushlight.core import devices, dtypes, shapes
from rushlight.core.devices import as_device, contiguous_format, memory_format, preserve_format
from rushlight.core.dtypes import as_dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.strides import has_format, like
from rushlight.core.tensor import Number, Tensor, number_kind
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fitting import fitting
from rushlight.engine.dispatch.registry import attach, check_result, method, op, sparse_form
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, pass_on, relabelled
from rushlight.engine.graph.recording import check_write, is_recorded, record, record_write


@planner
def copier(target: Spec, source: Spec) -> Launch:
    if shapes.broadcast("copy_", target.shape, source.shape) != target.shape:
        raise RuntimeError(f"copy_: {source} does not broadcast to the destination, {target}")
    check_result("copy_", target, target)
    if source.device is devices.META is not target.device:
        raise NotImplementedError("can't copy out of a meta tensor: it has no values")
    if target.device is devices.META:
        return lambda target, source: target
    return backend.plan_copy("copy_", target, source)


@planner
def _copy_as(
    source: Spec, dtype: dtypes.dtype, device: devices.device, memory_format: memory_format | None
) -> Launch:
    backend.device_of("clone", [source])
    target = like(source, dtype, device, memory_format)
    if device is source.device:
        return backend.plan("map.copy", Call("clone", [target], [source]))
    write = copier(target, source)
    return lambda tensor: write(backend.empty(target), tensor)


def _overwritten(grad: Tensor, needs: Needs) -> tuple[Tensor | None, Tensor]:
    spec = grad._spec
    return needs[0] and backend.empty(spec.fresh(shape=())).fill_(0).expand(spec.shape), grad


_overwrite_backward, _fill_backward = relabelled(_overwritten, "CopyBackwards", "FillBackward2")
_clone_backward, _to_backward = relabelled(pass_on, "CloneBackward0", "ToCopyBackward0")


@method
def copy_(input: Tensor, other: Tensor | Number, non_blocking: bool = False) -> Tensor:
    """Overwrite the elements with those of `other`, broadcast and converted."""
    if not isinstance(other, Tensor):
        return fill_(input, other)
    if non_blocking and input._spec.device is not other._spec.device:
        return backend.without_waiting(copy_, input, other)
    tracked = input._node is not None or other._node is not None
    recorded = tracked and mode.enabled and check_write("copy_", input, other)
    copier(input._spec, other._spec)(input, other)
    if recorded:
        record_write(input, _overwrite_backward, (input, other))
    return input


@planner
def filler(target: Spec, cls: type, in_place: bool) -> Launch:
    """The launch that fills an existing or a new tensor with a number of class `cls`."""
    kind = number_kind(cls)
    if kind is None:
        raise TypeError(f"a tensor can be filled with a number, not with {cls.__name__}")
    dtype = target.dtype
    passed = float if kind is int and dtype.differentiable else kind
    launch = backend.plan("map.copy", Call("fill_", [target], [passed], in_place))
    convert: Any = None if cls is kind else kind
    if dtype is dtypes.uint64 and passed is int:
        convert = lambda value: (int(value) + (1 << 63)) % (1 << 64) - (1 << 63)  # noqa: E731
    write = (lambda *args: launch(*args[:-1], convert(args[-1]))) if convert else launch
    # Python's integers have no limit, so here even int64 is checked, as if against floats.
    guard = fitting("fill_", dtype, float if passed is int and dtype is dtypes.int64 else passed)
    return guard(write) if guard else write


@op
def fill_(input: Tensor, value: Tensor | Number) -> Tensor:
    """Set every element to `value`."""
    if isinstance(value, Tensor):
        if value._spec.ndim:
            raise RuntimeError(
                f"fill_: the value must be a number or a 0-dim tensor, not {value._spec}"
            )
        recorded = check_write("fill_", input, value)
        _filler_from(input._spec, value._spec)(input, value)
    else:
        recorded = input._node is not None and mode.enabled and check_write("fill_", input)
        filler(input._spec, type(value), True)(input, value)
    if recorded:
        record_write(input, _fill_backward, (input, value))
    return input


@planner
def _filler_from(target: Spec, value: Spec) -> Launch:
    return backend.plan_copy("fill_", target, value)


@planner
def _clearer(target: Spec) -> Launch:
    if target.layout is not devices.strided:
        return lambda input, zero: sparse_form("zero_")(input)
    return filler(target, bool, True)


@op(direct=True)
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    if input._node is not None and input._spec.layout is devices.strided and is_recorded(input):
        return fill_(input, False)
    return _clearer(input._spec)(input, False)


@op
def clone(input: Tensor, *, memory_format: memory_format | None = None) -> Tensor:
    """A copy in memory of its own, through which gradients flow."""
    spec = input._spec
    result: Tensor = _copy_as(spec, spec.dtype, spec.device, memory_format)(input)
    return result if input._node is None else record(result, _clone_backward, (input,))


@method(direct=True)
def contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """The tensor itself if its elements lie in that order, otherwise such a copy."""
    if memory_format is contiguous_format and input._spec.contiguous:
        return input
    if memory_format is preserve_format and not input._spec.contiguous:
        raise RuntimeError("contiguous: preserve_format does not name an order of dimensions")
    spec = input._spec
    if _has_format(spec, memory_format):
        return input
    result: Tensor = _copy_as(spec, spec.dtype, spec.device, memory_format)(input)
    return result if input._node is None else record(result, _clone_backward, (input,))


_has_format = planner(has_format)


@planner
def _shows(spec: Spec, memory_format: memory_format) -> bool:
    """Where sizes of 1 let a tensor pass for channels last, its strides must still say so."""
    is_usual = memory_format is not contiguous_format and spec.strides == spec.fresh().strides
    return has_format(spec, memory_format) and not is_usual


def convert(
    input: Tensor,
    dtype: dtypes.dtype,
    device: devices.device | None = None,
    memory_format: memory_format | None = None,
    copy: bool = False,
) -> Tensor:
    """`Tensor.to` with its arguments already read."""
    spec = input._spec
    device = device or spec.device
    unchanged = dtype is spec.dtype and device is spec.device and not copy
    if unchanged and (memory_format in (None, preserve_format) or _shows(spec, memory_format)):
        return input
    try:
        result: Tensor = _copy_as(spec, dtype, device, memory_format)(input)
    except backend.LayoutError:
        return sparse_form("convert")(input, dtype, device, memory_format)
    return result if input._node is None else record(result, _to_backward, (input,))


def parse_to(
    args: tuple[Any, ...], device: Any = None, dtype: Any = None
) -> tuple[devices.device | None, dtypes.dtype | None, tuple[Any, ...]]:
    """The device and dtype among `to`'s arguments, and the flags that follow them."""
    if args and isinstance(args[0], Tensor):
        return args[0]._spec.device, args[0]._spec.dtype, args[1:]
    if args and not isinstance(args[0], (dtypes.dtype, type)):
        device, args = args[0], args[1:]
    if args and not isinstance(args[0], bool):
        dtype, args = args[0], args[1:]
    return (
        None if device is None else as_device(device),
        None if dtype is None else as_dtype(dtype),
        args,
    )


@method(direct=True)
def to(
    input: Tensor,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    """The tensor with another device, dtype or both, given in that order or by another tensor."""
    if len(args) < 2 and memory_format is None and not (copy or non_blocking):
        spec = input._spec
        if not args:
            return convert(input, as_dtype(dtype, spec.dtype), as_device(device, spec.device))
        if device is dtype is None:
            if args[0] is spec.device or args[0] is spec.dtype:
                return input
            if type(args[0]) is dtypes.dtype:
                return convert(input, args[0])
            if type(args[0]) is str:
                return convert(input, spec.dtype, as_device(args[0]))
    device, dtype, flags = parse_to(args, device, dtype)
    if len(flags) > 2 or (flags and not all(isinstance(flag, bool) for flag in flags)):
        raise TypeError(f"to: expected a device, a dtype, non_blocking and copy, but got {args}")
    wanted = input, dtype or input._spec.dtype, device, memory_format, copy or True in flags[1:]
    if (non_blocking or True in flags[:1]) and device not in (None, input._spec.device):
        return backend.without_waiting(convert, *wanted)
    return convert(*wanted)


@method
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor with the dtype and device of `other`."""
    return convert(input, other._spec.dtype, other._spec.device)


@method(direct=True)
def cpu(input: Tensor, memory_format: memory_format | None = None) -> Tensor:
    """The tensor in main memory."""
    return convert(input, input._spec.dtype, devices.CPU, memory_format)


def _attach_cast(name: str, dtype: dtypes.dtype) -> None:
    def cast(input: Tensor, memory_format: memory_format | None = None) -> Tensor:
        if input._spec.dtype is dtype and memory_format is None:
            return input
        return convert(input, dtype, None, memory_format)

    cast.__name__ = cast.__qualname__ = name
    cast.__doc__ = f"The tensor as {dtype}."
    attach(name, cast)


_CASTS = {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "bfloat16": dtypes.bfloat16,
}
for _name, _dtype in (_CASTS | dtypes.ALIASES).items():
    _attach_cast(_name, _dtype)
