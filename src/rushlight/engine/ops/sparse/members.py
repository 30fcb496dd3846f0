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
    SparseBase,
    SparseTensor,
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
    return shown_values(parts(input)[1])


def shown_values(values: Tensor) -> Tensor:
    """A sparse tensor's values as users get them."""
    if not values.requires_grad:
        return alias(values)
    assert values._node is not None
    # As a Function's view it refuses recorded writes, which the sparse tensor's history would miss.
    values._base, values._node.is_custom = alias(values), True
    return values


def _coalesced_(input: SparseTensor, coalesced: bool) -> SparseTensor:
    input._coalesced = coalesced
    return input


@handles("detach", cls=SparseBase)
def _detach(input: SparseBase) -> SparseBase:
    return input._as_class(Tensor)


def _data(input: SparseBase) -> SparseBase:
    return input._over(input._pattern, input._entries.data)


def _set_data(input: SparseBase, value: Tensor) -> None:
    if not isinstance(value, SparseBase) or value.layout is not input.layout:
        raise RuntimeError("the data of a sparse tensor must be a sparse tensor of its layout")
    if input._node is not None and not value._spec.dtype.differentiable:
        raise RuntimeError(f"a tensor that requires gradients can't be given {value.dtype} data")
    take_over(input, value)
    if isinstance(input._node, AccumulateGrad):
        input._node.spec = value._spec


def _stride(input: SparseTensor, dim: int | None = None) -> Any:
    zeros = (0,) * input._spec.ndim
    return zeros if dim is None else zeros[dim]


def _single(name: str) -> None:
    def read(input: SparseBase) -> Any:
        if input._spec.numel != 1:
            raise RuntimeError(f"{name}: {input._spec} has {input._spec.numel} elements, not one")
        return getattr(input.detach().to_dense(), name)()

    handles(name, cls=SparseBase)(read)


for _name in ("item", "is_nonzero", "__bool__", "__float__", "__int__", "__complex__"):
    _single(_name)
handles("is_inference", cls=SparseBase)(lambda input: input._entries.is_inference())
override("_version", lambda input: input._entries._version, SparseBase)
override("data", property(_data, _set_data), SparseBase)
override("__getstate__", lambda input: vars(input) or None, SparseBase)
for _name, _member in {
    "_indices": lambda input: alias(input._coords),
    "_values": lambda input: alias(input._entries),
    "_nnz": lambda input: input._coords._spec.shape[1],
    "_coalesced_": _coalesced_,
    "is_coalesced": lambda input: input._coalesced,
    "sparse_dim": lambda input: input._coords._spec.shape[0],
    "dense_dim": lambda input: input._entries._spec.ndim - 1,
    "is_contiguous": lambda input, memory_format=None: False,
    "stride": _stride,
}.items():
    override(_name, _member)


def _copied(
    input: SparseBase, dtype: dtypes.dtype, device: devices.device, memory_format: Any, label: str
) -> Tensor:
    if memory_format not in (None, devices.preserve_format):
        raise unsupported("copying a sparse tensor", f"the memory_format {memory_format}")
    pattern = [indices.to(device, copy=True) for indices in input._pattern]
    result = input._over(pattern, input._entries.to(device, dtype, copy=True))
    return result if input._node is None else record(result, labelled(passed_on, label), (input,))


@handles("clone", cls=SparseBase)
def _clone(input: SparseBase, *, memory_format: Any = None) -> Tensor:
    return _copied(input, input.dtype, input.device, memory_format, "CloneBackward0")


def _convert(input: SparseBase, dtype: Any, device: Any, memory_format: Any) -> Tensor:
    return _copied(input, dtype, device, memory_format, "ToCopyBackward0")


OPS["convert"].sparse = _convert


@handles("__reduce_ex__")
def _reduce(input: SparseTensor, protocol: Any) -> tuple[Any, ...]:
    cls = input._public_class
    layout = input._coords, input._entries, input._spec.shape, input._coalesced
    arguments = None if cls is Tensor else cls, *layout, input.requires_grad
    return rebuild_sparse_tensor, arguments, input.__getstate__()


@handles("__copy__", cls=SparseBase)
def _copy(input: SparseBase) -> Tensor:
    copy = input._as_class(type(input))
    vars(copy).update(vars(input))
    return copy.requires_grad_(input.requires_grad)


@handles("__deepcopy__", cls=SparseBase)
def _deepcopy(input: SparseBase, memo: dict[Any, Any]) -> Tensor:
    if not input.is_leaf:
        raise RuntimeError("deepcopy: only graph leaves can be copied; detach() this tensor first")
    pattern = [indices.clone() for indices in input._pattern]
    copy = input._over(pattern, input._entries.clone(), type(input))
    memo[id(input)] = copy
    if not input._is_param:
        copy._grad = deepcopy(input._grad, memo)
    vars(copy).update(deepcopy(vars(input), memo))
    return copy.requires_grad_(input.requires_grad)


def _part_text(name: str, part: Tensor, indent: int) -> str:
    prefix = f"{name}=tensor("
    size = f", size={part._spec.shape}" if part.is_meta or not part._spec.numel else ""
    return f"{prefix}{formatting.elements(part, indent + len(prefix))}{size})"


def text_of(input: SparseBase, indices: dict[str, Tensor]) -> str:
    spec, prefix = input._spec, "tensor("
    suffixes = [f"device='{spec.device}'"] if spec.device is not devices.defaults.device else []
    suffixes.append(f"size={spec.shape}")
    if not input.is_meta:
        suffixes.append(f"nnz={input._nnz()}")
    if not formatting.is_implied(spec.dtype):
        suffixes.append(f"dtype={spec.dtype}")
    suffixes += [f"layout={spec.layout}", *formatting.history_of(input)]
    indent = len(prefix)
    shown = indices | {"values": input._entries}
    text = f",\n{' ' * indent}".join(_part_text(name, part, indent) for name, part in shown.items())
    return formatting.closed(prefix + text, suffixes, indent, own_line=input.is_sparse)


handles("__repr__")(lambda input: text_of(input, {"indices": input._coords}))
