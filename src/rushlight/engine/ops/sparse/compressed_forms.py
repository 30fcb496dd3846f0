"""The members of compressed tensors, and their ops other than products.

An op that keeps the pattern works on the values. The others go through the coordinate layout.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.core import devices
from rushlight.core.devices import sparse_csc, sparse_csr
from rushlight.core.shapes import as_shape, wrap_dim, wrap_dims
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.dispatch.registry import FUNCTIONS, METHODS, Function
from rushlight.engine.graph.recording import is_recorded, record
from rushlight.engine.ops.sparse import arithmetic, reductions, shaping
from rushlight.engine.ops.sparse.compressed import (
    as_coo,
    canonical,
    compress,
    values_of,
    with_values,
)
from rushlight.engine.ops.sparse.conversions import to_dense
from rushlight.engine.ops.sparse.entries import labelled, permuted_backward
from rushlight.engine.ops.sparse.members import shown_values, text_of
from rushlight.engine.ops.sparse.patterns import same
from rushlight.engine.ops.sparse.tensor import (
    CompressedTensor,
    SparseTensor,
    assemble_compressed,
    coo_form,
    handles,
    override,
    unsupported,
    with_entries,
    write,
    writer,
)
from rushlight.engine.ops.tensor.pickling import rebuild_compressed_tensor

_handles = partial(handles, cls=CompressedTensor)
_override = partial(override, cls=CompressedTensor)
_INDEX_NAMES = {
    sparse_csr: ("crow_indices", "col_indices"),
    sparse_csc: ("ccol_indices", "row_indices"),
}


def _named_indices(input: CompressedTensor) -> dict[str, Tensor]:
    return dict(zip(_INDEX_NAMES[input.layout], input._pattern, strict=True))


def _index_reader(name: str) -> Function:
    def read(input: CompressedTensor) -> Tensor:
        if name not in _INDEX_NAMES[input.layout]:
            raise RuntimeError(f"a tensor of layout {input.layout} has no {name}")
        return alias(_named_indices(input)[name])

    return read


for _name in (*_INDEX_NAMES[sparse_csr], *_INDEX_NAMES[sparse_csc]):
    _handles(_name)(_index_reader(_name))
_handles("values")(lambda input: shown_values(values_of(input)))
_handles("__repr__")(lambda input: text_of(input, _named_indices(input)))
_override("_nnz", lambda input: input._places._spec.shape[-1])
_override("sparse_dim", lambda input: 2)
_override("dense_dim", lambda input: input._entries._spec.ndim - input._places._spec.ndim)


@_handles("__reduce_ex__")
def _reduce(input: CompressedTensor, protocol: Any) -> tuple[Any, ...]:
    cls = None if input._public_class is Tensor else input._public_class
    parts = *input._pattern, input._entries, input._spec.shape
    arguments = cls, input.layout, *parts, input.requires_grad
    return rebuild_compressed_tensor, arguments, input.__getstate__()


@_handles("to_dense")
def _to_dense(input: CompressedTensor, dtype: Any = None, *, masked_grad: Any = None) -> Tensor:
    return to_dense(as_coo(input), dtype, masked_grad=masked_grad)


@_handles("permute")
def _permute(input: CompressedTensor, *dims: Any, label: str = "PermuteBackward0") -> Tensor:
    """Dimensions stay within the batch, the matrix or the dense ones. The parts are shared."""
    order, split = wrap_dims("permute", as_shape("permute", dims), input.ndim), input._batch_dim
    batch, matrix, dense = order[:split], order[split : split + 2], order[split + 2 :]
    if len(order) != input.ndim or {*matrix} != {split, split + 1} or max(batch, default=0) > split:
        raise unsupported(
            "transpose", f"mixing batch, sparse and dense dimensions of {input.layout}"
        )
    layout: devices.layout = input.layout
    if matrix[0] != split:
        layout = sparse_csc if layout is sparse_csr else sparse_csr
    starts, places = (indices.permute(*batch, split) for indices in input._pattern)
    entries = input._entries.permute(*batch, split, *(dim - 1 for dim in dense))
    shape = tuple(input._spec.shape[dim] for dim in order)
    result = assemble_compressed(layout, starts, places, entries, shape, input._coalesced)
    return record(result, labelled(permuted_backward, label), (input,), tuple(order))


@_handles("transpose swapaxes")
def _transpose(input: CompressedTensor, dim0: int, dim1: int) -> Tensor:
    a, b = wrap_dim("transpose", dim0, input.ndim), wrap_dim("transpose", dim1, input.ndim)
    order = [b if dim == a else a if dim == b else dim for dim in range(input.ndim)]
    return _permute(input, order, label="TransposeBackward0")


@_handles("t")
def _t(input: CompressedTensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, but got {input._spec}")
    return _permute(input, 1, 0, label="TBackward0")


_handles("T")(lambda input: _permute(input, *reversed(range(input.ndim))))
_handles("mT")(lambda input: _transpose(input, -2, -1))


def like(model: CompressedTensor, result: Tensor, label: str) -> Tensor:
    """A result in the coordinate layout, given the model's layout. Others pass through."""
    if not isinstance(result, SparseTensor):
        return result
    return compress(result, model.layout, model._places.dtype, label)


@_handles("select")
def _select(input: CompressedTensor, dim: int, index: int) -> Tensor:
    """A row or a column is no matrix, and so comes in the coordinate layout."""
    result = shaping.select(as_coo(input), dim, index)
    is_line = 0 <= dim % input.ndim - input._batch_dim < 2
    return result if is_line else like(input, result, "SelectBackward0")


@_handles("sum")
def _sum(
    input: CompressedTensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if dim is not None and wrap_dims("sum", dim, input.ndim) and not keepdim:
        raise unsupported("sum", f"a dim of a {input.layout} tensor without keepdim=True")
    total = reductions.tensor_sum(as_coo(input), dim, keepdim, dtype=dtype)
    return like(input, total, "SumBackward1")


def _through_coo(name: str) -> Function:
    """A sparse result takes the layout of the first compressed operand."""
    form, label = coo_form(name), f"{name.title().replace('_', '')}Backward0"

    def apply(*args: Any, **kwargs: Any) -> Tensor:
        operands = (*args, *kwargs.values())
        model = next((each for each in operands if isinstance(each, CompressedTensor)), None)
        if model is None:
            raise unsupported(name, "a compressed out= for operands of other layouts")
        result = form(*map(as_coo, args), **{key: as_coo(each) for key, each in kwargs.items()})
        return like(model, result, label)

    return apply


def _of_values(name: str) -> Function:
    function, label = FUNCTIONS[name], f"{name.title().replace('_', '')}Backward0"

    def apply(input: CompressedTensor, *args: Any, **kwargs: Any) -> Tensor:
        input = canonical(input)
        values = function(values_of(input), *args, **kwargs)
        return with_values(with_entries(input, input._entries), values, label)

    return apply


def _scaling(name: str) -> Function:
    general = _through_coo(name)

    def apply(input: Any, other: Any, **options: Any) -> Tensor:
        plain = isinstance(input, CompressedTensor) and not (options or is_recorded(input, other))
        if plain and arithmetic.is_scalar(name, other):
            return with_entries(input, FUNCTIONS[name](input._entries, other))
        return general(input, other, **options)

    return apply


def _adding(name: str) -> Function:
    general = _through_coo(name)

    def apply(input: Any, other: Any, **options: Any) -> Tensor:
        if _share_pattern(input, other) and not is_recorded(input, other):
            return with_entries(input, FUNCTIONS[name](input._entries, other._entries, **options))
        return general(input, other, **options)

    return apply


def _share_pattern(a: Any, b: Any) -> bool:
    if not (isinstance(a, CompressedTensor) and isinstance(b, CompressedTensor)):
        return False
    alike = a.layout is b.layout and a.shape == b.shape and a._places.dtype is b._places.dtype
    return alike and all(map(same, a._pattern, b._pattern))


def _in_place(name: str, compute: Function) -> Function:
    """Of an op whose first operand may be strided."""

    def call(input: Tensor, other: Any, **options: Any) -> Tensor:
        if isinstance(input, CompressedTensor):
            return write(name, input, compute, (other,), options)
        return coo_form(name)(input, as_coo(other), **options)

    return call


def _overwritten(input: CompressedTensor, other: Any, non_blocking: bool = False) -> Tensor:
    if getattr(other, "layout", None) is not input.layout:
        raise unsupported("copy_", "copying between layouts")
    return other.to(input.device, input.dtype, copy=True)


@_handles("empty_like")
def _empty_like(input: CompressedTensor, **options: Any) -> Tensor:
    """It keeps the pattern, unless it is to have another layout."""
    zeros = FUNCTIONS["zeros_like"](input, **options)
    if zeros.layout is not input.layout:
        return zeros
    return input.detach().to(zeros, copy=True).requires_grad_(zeros.requires_grad)


def _filled(input: CompressedTensor, value: Any) -> Tensor:
    """The stored entries, not the whole matrix."""
    input = canonical(input)
    values = values_of(input).clone().fill_(value)
    return with_values(with_entries(input, input._entries), values, "FillBackward2")


def _zeroed(input: CompressedTensor) -> Tensor:
    return like(input, arithmetic.zeroed(as_coo(input)), "ZeroBackward0")


for _name, _form in {
    "add": _adding("add"),
    "sub": _adding("sub"),
    "mul": _scaling("mul"),
}.items():
    _handles(f"{_name} __{_name}__", mixed=True)(_form)
    _handles(f"{_name}_ __i{_name}__", mixed=True)(_in_place(f"{_name}_", _form))
_handles("sparse_mask", mixed=True)(_through_coo("sparse_mask"))

_FORMS = {name: _of_values(name) for name in arithmetic.KEEPING_ZERO.split()}
_FORMS |= {"div": _scaling("div"), "neg": _through_coo("neg"), "pow": _through_coo("pow")}
_FORMS |= {"true_divide": _FORMS["div"], "conj": _FORMS["conj_physical"]}
for _name, _form in _FORMS.items():
    _handles(_name)(_form)
    if f"{_name}_" in METHODS:
        _handles(f"{_name}_")(writer(f"{_name}_", _form))
_handles("fill_")(writer("fill_", _filled))
_handles("zero_")(writer("zero_", _zeroed))
_handles("copy_")(writer("copy_", _overwritten))
for _operator, _name in {
    "abs": "abs",
    "neg": "neg",
    "rmul": "mul",
    "pow": "pow",
    "ipow": "pow_",
    "truediv": "div",
    "itruediv": "div_",
}.items():
    _override(f"__{_operator}__", getattr(CompressedTensor, _name))
_override("__radd__", lambda input, other: CompressedTensor.add(other, input))
_override("__rsub__", lambda input, other: CompressedTensor.sub(other, input))
