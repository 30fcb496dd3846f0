"""Views that read the same memory as another dtype, or as its conjugates."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.conjugated import Conjugated, underlying
from rushlight.core.devices import contiguous_format, strided
from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.dispatch.registry import attribute, function, op
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import view
from rushlight.engine.ops.shape.copying import clone


@planner
def _retyped(name: str, spec: Spec, dtype: dtypes.dtype) -> Spec:
    """The last dimension grows or shrinks, so that it covers the same bytes."""
    old, new = spec.dtype.itemsize, dtype.itemsize
    if old == new:
        return Spec(dtype, spec.shape, spec.strides, spec.device)
    if not spec.ndim or spec.strides[-1] != 1:
        raise RuntimeError(
            f"{name}: to be read as {dtype}, {spec} needs a last dimension of stride 1, "
            f"but its strides are {spec.strides}"
        )
    *outer, last = (count * old for count in (*spec.strides[:-1], spec.shape[-1]))
    if any(nbytes % new for nbytes in (*outer, last)):
        raise RuntimeError(
            f"{name}: to be read as {dtype}, the last size and the other strides of {spec} "
            f"(strides {spec.strides}) must be multiples of {new // old}"
        )
    strides = [nbytes // new for nbytes in outer]
    return Spec(dtype, (*spec.shape[:-1], last // new), (*strides, 1), spec.device)


def check_resolved(name: str, input: Tensor, error: type[Exception] = RuntimeError) -> None:
    """For what shows a tensor's memory as it is."""
    if type(input._storage) is Conjugated:
        remedy = "resolve_conj" if input._spec.dtype.is_complex else "resolve_neg"
        raise error(f"{name}: this view's signs differ from its memory's; call {remedy}() first")


def _offset_as(name: str, input: Tensor, dtype: dtypes.dtype) -> int:
    if dtype is not input._spec.dtype:
        check_resolved(name, input)
    offset, rest = divmod(input._offset * input._spec.dtype.itemsize, dtype.itemsize)
    if rest:
        raise RuntimeError(
            f"{name}: the storage offset of {input._spec}, {input._offset}, "
            f"does not fall on an element of {dtype}"
        )
    return offset


def reinterpreted(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    """The same bits as another dtype. No gradient passes."""
    spec = _retyped("view", input._spec, dtype)
    return make(spec, input._storage, _offset_as("view", input, dtype))


@planner
def _component(name: str, spec: Spec) -> Spec:
    if not spec.dtype.is_complex:
        raise RuntimeError(f"{name}: expected a complex tensor, but got {spec}")
    strides = [2 * stride for stride in spec.strides]
    return Spec(spec.dtype.to_real(), spec.shape, strides, spec.device)


@planner
def _components(spec: Spec) -> Spec:
    one = _component("view_as_real", spec)
    return one.viewed((*one.shape, 2), (*one.strides, 1))


@planner
def _paired(spec: Spec) -> Spec:
    if spec.dtype not in (dtypes.float32, dtypes.float64) or spec.shape[-1:] != (2,):
        raise RuntimeError(
            f"view_as_complex: expected float32 or float64 with a last size of 2, but got {spec}"
        )
    steps = zip(spec.shape[:-1], spec.strides, strict=False)
    if spec.strides[-1] != 1 or any(stride % 2 for size, stride in steps if size != 1):
        raise RuntimeError(
            f"view_as_complex: the last stride must be 1 and the others even, not {spec.strides}"
        )
    strides = [stride // 2 for stride in spec.strides[:-1]]
    return Spec(spec.dtype.to_complex(), spec.shape[:-1], strides, spec.device)


@rule("ViewAsRealBackward0")
def _as_real_backward(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    pairs = grad._spec.contiguous and not grad._offset % 2 and not grad._storage.address % 16
    pairs = pairs and not is_neg(grad)
    return (view_as_complex(grad if pairs else clone(grad, memory_format=contiguous_format)),)


@rule("ViewAsComplexBackward0")
def _as_complex_backward(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    return (view_as_real(resolve_conj(grad)),)


@function
def view_as_real(input: Tensor) -> Tensor:
    """A complex tensor as a real one, with a last dimension for the two components."""
    spec = _components(input._spec)
    check_resolved("view_as_real", input)
    return view(input, spec, 2 * input._offset, _as_real_backward)


@function
def view_as_complex(input: Tensor) -> Tensor:
    """A real tensor with a last dimension of size 2 as a complex one."""
    spec = _paired(input._spec)
    offset = _offset_as("view_as_complex", input, spec.dtype)
    return view(input, spec, offset, _as_complex_backward)


@rule("SelectBackward0")
def _component_backward(grad: Tensor, needs: Needs, part: int) -> tuple[Tensor]:
    whole = grad.to(grad._spec.dtype.to_complex())
    if part:  # multiplying by 1j would turn an infinity into NaN
        imag(whole.zero_()).copy_(grad)
    return (whole,)


@function
def real(input: Tensor) -> Tensor:
    """A view of the real parts; a real tensor is its own."""
    if not input._spec.dtype.is_complex:
        return input
    parts = view(input, _component("real", input._spec), 2 * input._offset, _component_backward, 0)
    parts._storage = underlying(parts._storage)
    return parts


@function
def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary parts."""
    spec = _component("imag", input._spec)
    parts = view(input, spec, 2 * input._offset + 1, _component_backward, 1)
    if type(parts._storage) is Conjugated:
        parts._storage = Conjugated(parts._storage.source, spec.dtype, backend.plan)
    return parts


def _set_real(input: Tensor, value: Any) -> None:
    real(input).copy_(value)


def _set_imag(input: Tensor, value: Any) -> None:
    imag(input).copy_(value)


attribute(real, _set_real)
attribute(imag, _set_imag)


@rule("ConjBackward0")
def _conj_backward(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    return (grad.conj_physical(),)


@op
def conj(input: Tensor) -> Tensor:
    """A view of the complex conjugates; a real tensor is its own."""
    if not input._spec.dtype.is_complex:
        return input
    result, storage = view(input, input._spec, input._offset, _conj_backward), input._storage
    if type(storage) is Conjugated:
        result._storage = storage.source
    else:
        result._storage = Conjugated(storage, input._spec.dtype, backend.plan)
    return result


def _is_conjugated(input: Tensor) -> bool:
    return input._spec.layout is strided and type(input._storage) is Conjugated


@op
def is_conj(input: Tensor) -> bool:
    """Whether this is a view that conjugates its memory."""
    return input._spec.dtype.is_complex and _is_conjugated(input)


@op
def is_neg(input: Tensor) -> bool:
    """Whether this is a view that negates its memory, as `conj().imag` does."""
    return not input._spec.dtype.is_complex and _is_conjugated(input)


@op
def resolve_conj(input: Tensor) -> Tensor:
    """A copy if `is_conj()`, otherwise the tensor itself."""
    return clone(input) if is_conj(input) else input


@op
def resolve_neg(input: Tensor) -> Tensor:
    """A copy if `is_neg()`, otherwise the tensor itself."""
    return clone(input) if is_neg(input) else input
