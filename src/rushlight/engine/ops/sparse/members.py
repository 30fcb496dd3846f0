"""A sparse tensor's parts, its copies, its pickle and its text."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.graph.nodes import AccumulateGrad
from rushlight.engine.graph.recording import record
from rushlight.engine.interception.records import OPS
from rushlight.engine.ops.sparse.entries import labelled, parts, passed_on
from rushlight.engine.ops.sparse.tensor import (
    SparseTensor,
    assemble,
    handles,
    override,
    take_over,
    unsupported,
)
from rushlight.engine.ops.tensor import formatting
from rushlight.engine.ops.tensor.pickling import rebuild_sparse_tensor


def _require_coalesced(name: str, input: SparseTensor) -> None:
    if not input._coalesced:
        raise RuntimeError(f"{name}: this sparse tensor is uncoalesced; call coalesce() first")


@handles("indices")
def _indices(input: SparseTensor) -> Tensor:
    _require_coalesced("indices", input)
    return alias(input._coords)


@handles("values")
def _values(input: SparseTensor) -> Tensor:
    _require_coalesced("values", input)
    values = parts(input)[1]
    if values is input._entries:
        return alias(values)
    assert values._node is not None
    # As a Function's view it refuses recorded writes, which the sparse tensor's history would miss.
    values._base, values._node.is_custom = alias(values), True
    return values


def _coalesced_(input: SparseTensor, coalesced: bool) -> SparseTensor:
    input._coalesced = coalesced
    return input


@handles("detach")
def _detach(input: SparseTensor) -> SparseTensor:
    return input._as_class(Tensor)


def _data(input: SparseTensor) -> SparseTensor:
    return assemble(input._coords, input._entries.data, input._spec.shape, input._coalesced)


def _set_data(input: SparseTensor, value: Tensor) -> None:
    if not isinstance(value, SparseTensor):
        raise RuntimeError("the data of a sparse tensor must be a sparse tensor")
    if input._node is not None and not value._spec.dtype.differentiable:
        raise RuntimeError(f"a tensor that requires gradients can't be given {value.dtype} data")
    take_over(input, value)
    if isinstance(input._node, AccumulateGrad):
        input._node.spec = value._spec


def _stride(input: SparseTensor, dim: int | None = None) -> Any:
    zeros = (0,) * input._spec.ndim
    return zeros if dim is None else zeros[dim]


def _single(name: str) -> None:
    def read(input: SparseTensor) -> Any:
        if input._spec.numel != 1:
            raise RuntimeError(f"{name}: {input._spec} has {input._spec.numel} elements, not one")
        return getattr(input.detach().to_dense(), name)()

    handles(name)(read)


for _name in ("item", "is_nonzero", "__bool__", "__float__", "__int__", "__complex__"):
    _single(_name)
handles("is_inference")(lambda input: input._entries.is_inference())
for _name, _member in {
    "_indices": lambda input: alias(input._coords),
    "_values": lambda input: alias(input._entries),
    "_nnz": lambda input: input._coords._spec.shape[1],
    "_version": lambda input: input._entries._version,
    "_coalesced_": _coalesced_,
    "is_coalesced": lambda input: input._coalesced,
    "sparse_dim": lambda input: input._coords._spec.shape[0],
    "dense_dim": lambda input: input._entries._spec.ndim - 1,
    "is_contiguous": lambda input, memory_format=None: False,
    "stride": _stride,
    "data": property(_data, _set_data),
    "__getstate__": lambda input: vars(input) or None,
}.items():
    override(_name, _member)


def _copied(
    input: SparseTensor, dtype: dtypes.dtype, device: devices.device, memory_format: Any, label: str
) -> Tensor:
    if memory_format not in (None, devices.preserve_format):
        raise unsupported("copying a sparse tensor", f"the memory_format {memory_format}")
    coords, entries = (
        input._coords.to(device, copy=True),
        input._entries.to(device, dtype, copy=True),
    )
    result = assemble(coords, entries, input._spec.shape, input._coalesced)
    return result if input._node is None else record(result, labelled(passed_on, label), (input,))


@handles("clone")
def _clone(input: SparseTensor, *, memory_format: Any = None) -> Tensor:
    return _copied(input, input.dtype, input.device, memory_format, "CloneBackward0")


def _convert(input: SparseTensor, dtype: Any, device: Any, memory_format: Any) -> Tensor:
    return _copied(input, dtype, device, memory_format, "ToCopyBackward0")


OPS["convert"].sparse = _convert


def _public_class(input: SparseTensor) -> type[Tensor]:
    cls = type(input)
    return Tensor if cls is SparseTensor else cls.__bases__[0]


@handles("__reduce_ex__")
def _reduce(input: SparseTensor, protocol: Any) -> tuple[Any, ...]:
    cls = _public_class(input)
    layout = input._coords, input._entries, input._spec.shape, input._coalesced
    arguments = None if cls is Tensor else cls, *layout, input.requires_grad
    return rebuild_sparse_tensor, arguments, input.__getstate__()


@handles("__copy__")
def _copy(input: SparseTensor) -> Tensor:
    copy = input._as_class(type(input))
    vars(copy).update(vars(input))
    return copy.requires_grad_(input.requires_grad)


@handles("__deepcopy__")
def _deepcopy(input: SparseTensor, memo: dict[Any, Any]) -> Tensor:
    if not input.is_leaf:
        raise RuntimeError("deepcopy: only graph leaves can be copied; detach() this tensor first")
    coords, entries = input._coords.clone(), input._entries.clone()
    copy = assemble(coords, entries, input._spec.shape, input._coalesced, type(input))
    memo[id(input)] = copy
    if not input._is_param:
        copy._grad = deepcopy(input._grad, memo)
    vars(copy).update(deepcopy(vars(input), memo))
    return copy.requires_grad_(input.requires_grad)


def _part_text(name: str, part: Tensor, indent: int) -> str:
    prefix = f"{name}=tensor("
    size = f", size={part._spec.shape}" if part.is_meta or not part._spec.numel else ""
    return f"{prefix}{formatting.elements(part, indent + len(prefix))}{size})"


@handles("__repr__")
def _text(input: SparseTensor) -> str:
    spec, prefix = input._spec, "tensor("
    suffixes = [f"device='{spec.device}'"] if spec.device is not devices.defaults.device else []
    suffixes.append(f"size={spec.shape}")
    if not input.is_meta:
        suffixes.append(f"nnz={input._nnz()}")
    if not formatting.is_implied(spec.dtype):
        suffixes.append(f"dtype={spec.dtype}")
    suffixes += [f"layout={spec.layout}", *formatting.history_of(input)]
    indent = len(prefix)
    indices = _part_text("indices", input._coords, indent)
    values = _part_text("values", input._entries, indent)
    text = f"{prefix}{indices},\n{' ' * indent}{values}"
    return formatting.closed(text, suffixes, indent, own_line=True)
