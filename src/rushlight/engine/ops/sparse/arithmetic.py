"""Arithmetic on sparse tensors, and the pointwise functions that map zero to zero."""

from __future__ import annotations

from typing import Any

from rushlight.core import shapes
from rushlight.core.promotion import common_dtype
from rushlight.core.tensor import Number, Tensor, number_kind
from rushlight.engine.dispatch.registry import FUNCTIONS, METHODS, Function, check_result
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.graph.recording import check_write, record
from rushlight.engine.ops.sparse.conversions import blank
from rushlight.engine.ops.sparse.entries import (
    build,
    check_alike,
    is_tracked,
    labelled,
    parts,
    values_at,
)
from rushlight.engine.ops.sparse.patterns import keys_of, matches, merged, merged_sum, same
from rushlight.engine.ops.sparse.tensor import (
    SparseTensor,
    assemble,
    handles,
    override,
    unsupported,
    with_entries,
    write,
    writer,
)


def _conj(factor: Any) -> Any:
    return factor.conj() if isinstance(factor, Tensor) else factor.conjugate()


def _sum_backward(grad: Tensor, needs: Needs, alpha: Number) -> tuple[Tensor, Tensor | None]:
    return grad, needs[1] and (grad if alpha == 1 else grad * _conj(alpha))


def _scatter_add(name: str, target: Tensor, other: SparseTensor, alpha: Number) -> Tensor:
    """Add to a strided tensor in place, unseen by autograd."""
    keys_of(name, other._coords, other._sparse_shape)  # which checks them before any is used
    entries = other._entries.to(target.dtype)
    if alpha != 1:
        entries = entries.new_zeros(()).add(entries, alpha=alpha)
    rows = other._coords.unbind()
    if len(rows) == 1:
        target.detach().index_add_(0, rows[0], entries)
    elif rows:
        target.detach().index_put_(rows, entries, accumulate=True)
    else:
        target.detach().add_(entries.sum(0))
    return target


def _sparse_sum(name: str, a: SparseTensor, b: SparseTensor, alpha: Number) -> SparseTensor:
    check_alike(name, b, a._spec.shape, len(a._sparse_shape))
    coalesced = a._coalesced and b._coalesced
    if same(a._coords, b._coords):
        return assemble(
            a._coords.clone(), a._entries.add(b._entries, alpha=alpha), a._spec.shape, coalesced
        )
    left, right = a._entries, b._entries
    if left._spec.dtype is not right._spec.dtype:
        dtype = common_dtype([a._spec, b._spec])
        left, right = left.to(dtype), right.to(dtype)
    if alpha == 1 and left._spec.ndim == 1 and left._spec.dtype.kind in "iuf":
        coords, entries = merged_sum(a._coords, b._coords, left.contiguous(), right.contiguous())
        return assemble(coords, entries, a._spec.shape, coalesced)
    coords, places, other_places = merged(a._coords, b._coords)
    entries = left.new_zeros(coords._spec.shape[1:] + left._spec.shape[1:])
    entries.index_copy_(0, places, left).index_add_(0, other_places, right, alpha=alpha)
    return assemble(coords, entries, a._spec.shape, coalesced)


def _add(name: str, a: Any, b: Any, alpha: Number) -> Tensor:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        raise unsupported(name, "a sparse tensor and a number, whose result would not be sparse")
    if name == "sub" and "b" in (a.dtype.kind, b.dtype.kind):
        raise RuntimeError("sub: can't subtract with a bool operand")
    if a._spec.shape != b._spec.shape:
        raise RuntimeError(f"{name}: sparse tensors don't broadcast, but got {a._spec}, {b._spec}")
    result: Tensor
    if not isinstance(b, SparseTensor):
        if not isinstance(a, SparseTensor):
            raise unsupported(name, "a sparse out= for strided operands")
        return a.to_dense(masked_grad=False).add(b, alpha=alpha)
    if isinstance(a, SparseTensor):
        result = _sparse_sum(name, a, b, alpha)
    else:
        result = a.detach().to(common_dtype([a._spec, b._spec]), copy=True)
        _scatter_add(name, result, b, alpha)
    if a._node is not None or b._node is not None:
        record(result, labelled(_sum_backward, f"{name.title()}Backward0"), (a, b), alpha)
    return result


@handles("add __add__", mixed=True)
def add(input: Any, other: Any, *, alpha: Number = 1) -> Tensor:
    return _add("add", input, other, alpha)


@handles("sub __sub__", mixed=True)
def sub(input: Any, other: Any, *, alpha: Number = 1) -> Tensor:
    return _add("sub", input, other, -alpha)


def _sum_writer(name: str, compute: Function, sign: int) -> Function:
    def call(input: Tensor, other: Any, *, alpha: Number = 1) -> Tensor:
        if isinstance(input, SparseTensor):
            return write(name, input, compute, (other,), {"alpha": alpha})
        if (
            check_write(name, input, other)
            or input.dtype is not other.dtype
            or input.dtype.kind == "b"
        ):
            result = compute(input, other, alpha=alpha)
            check_result(name, result._spec, input._spec)
            return input.copy_(result)
        check_result(name, other._spec, input._spec)
        return _scatter_add(name, input, other, sign * alpha)

    return call


handles("add_ __iadd__", mixed=True)(_sum_writer("add_", add, 1))
handles("sub_ __isub__", mixed=True)(_sum_writer("sub_", sub, -1))


def is_scalar(name: str, operand: Any) -> bool:
    if isinstance(operand, Tensor):
        return not operand._spec.ndim and not operand.is_sparse
    if number_kind(type(operand)) is None:
        raise TypeError(f"{name}: expected a tensor or a number, not {type(operand).__name__}")
    return True


def _summed_to(sparse: SparseTensor, shape: shapes.Shape) -> Tensor:
    """A strided tensor that undoes the broadcasting of `shape`, at no cost for missing entries."""
    sizes = (1,) * (sparse.ndim - len(shape)) + shape
    dims = [dim for dim, size in enumerate(sizes) if size != sparse.shape[dim]]
    summed = sparse.sum(dims, keepdim=True) if dims else sparse
    return summed.to_dense().view(shape)


def _product_backward(grad: Tensor, needs: Needs, a: Any, b: Any) -> tuple[Any, Any]:
    grad_b = None
    if needs[1]:
        grad_b = mul(grad, _conj(a))
        if needs[1].spec.layout is not a.layout:
            grad_b = _summed_to(grad_b, needs[1].spec.shape)  # type: ignore[arg-type]
    return needs[0] and grad * _conj(b), grad_b


def _sparse_product(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    check_alike("mul", b, a._spec.shape, len(a._sparse_shape))
    if not (a._coalesced and b._coalesced):
        # Sorting one is enough, as the product is linear in the other, whose indices it takes.
        if b._coalesced or (not a._coalesced and a._nnz() < b._nnz()):
            a, b = b, a
        return with_entries(b, b._entries * values_at(a.detach(), b._coords, a._spec.shape))
    if same(a._coords, b._coords):
        return with_entries(a, a._entries * b._entries)
    found, places = matches("mul", a._coords, b._coords, a._sparse_shape)
    entries = a._entries.index_select(0, found) * b._entries.index_select(0, places)
    return assemble(a._coords.index_select(1, found), entries, a._spec.shape, True)


@handles("mul __mul__ __rmul__", mixed=True)
def mul(input: Any, other: Any) -> Tensor:
    a, b = (input, other) if isinstance(input, SparseTensor) else (other, input)
    if not isinstance(a, SparseTensor):
        raise unsupported("mul", "a sparse out= for strided operands")
    shape = a._spec.shape
    if isinstance(b, SparseTensor):
        result = _sparse_product(a, b)
    elif is_scalar("mul", b):
        result = with_entries(a, a._entries * (b.detach() if isinstance(b, Tensor) else b))
    elif shapes.broadcast("mul", shape, b._spec.shape) == shape:
        result = with_entries(a, a._entries * values_at(b.detach(), a._coords, shape))
    else:
        raise unsupported("mul", f"broadcasting the sparse {a._spec} against {b._spec}")
    wants_b = isinstance(b, Tensor) and is_tracked(b)
    if wants_b or a._node is not None:
        saved = a if wants_b else None, b if a._node is not None else None
        record(result, labelled(_product_backward, "MulBackward0"), (a, b), *saved)
    return result


@handles("mul_ __imul__", mixed=True)
def _mul_(input: Tensor, other: Any) -> Tensor:
    if isinstance(input, SparseTensor):
        return write("mul_", input, mul, (other,), {})
    return input.mul_(other.to_dense(masked_grad=False))


def _quotient_backward(grad: Tensor, needs: Needs, divisor: Any) -> tuple[Tensor]:
    return (grad / _conj(divisor),)


def div(input: SparseTensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if not is_scalar("div", other):
        raise unsupported("div", f"dividing a sparse tensor by {other._spec}; only by a number")
    if rounding_mode is not None or (isinstance(other, Tensor) and is_tracked(other)):
        coords, values, _ = parts(input, distinct=True)
        quotients = values.div(other, rounding_mode=rounding_mode)
        return build(coords, quotients, input._spec.shape, True, "DivBackward0")
    divisor = other.detach() if isinstance(other, Tensor) else other
    result = with_entries(input, input._entries / divisor)
    return record(result, labelled(_quotient_backward, "DivBackward0"), (input,), divisor)


def floor_divide(input: SparseTensor, other: Any) -> Tensor:
    return div(input, other, rounding_mode="floor")


def _negated_backward(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    return (-grad,)


def neg(input: SparseTensor) -> Tensor:
    result = with_entries(input, -input._entries)
    return record(result, labelled(_negated_backward, "NegBackward0"), (input,))


def power(input: SparseTensor, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor) or not is_scalar("pow", exponent) or not exponent.real > 0:
        raise unsupported("pow", "raising a sparse tensor to anything but a positive number")
    coords, values, _ = parts(input, distinct=True)
    return build(coords, values**exponent, input._spec.shape, True, "PowBackward0")


def zeroed(input: SparseTensor) -> Tensor:
    result = blank(input._spec.shape, input._entries, input.sparse_dim())
    return record(result, labelled(_product_backward, "ZeroBackward0"), (input, 0), None, 0)


def _overwritten(input: SparseTensor, other: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(other, SparseTensor):
        raise unsupported("copy_", "copying between a sparse and a strided tensor")
    return other.to(input.device, input.dtype, copy=True)


def _of_values(name: str) -> Function:
    function, label = FUNCTIONS[name], f"{name.title().replace('_', '')}Backward0"

    def apply(input: SparseTensor, *args: Any, **kwargs: Any) -> Tensor:
        coords, values, _ = parts(input, distinct=True)
        return build(coords, function(values, *args, **kwargs), input._spec.shape, True, label)

    return apply


KEEPING_ZERO = """
    abs asin asinh atan atanh ceil conj_physical deg2rad erf erfinv expm1 floor frac imag isinf
    isnan isneginf isposinf log1p nan_to_num rad2deg real relu round sgn sign signbit sin sinh sqrt
    square tan tanh trunc
"""
_FORMS = {name: _of_values(name) for name in KEEPING_ZERO.split()}
_FORMS |= {"div": div, "true_divide": div, "floor_divide": floor_divide, "neg": neg, "pow": power}
_FORMS["conj"] = _FORMS["conj_physical"]
for _name, _form in _FORMS.items():
    handles(_name)(_form)
    if f"{_name}_" in METHODS:
        handles(f"{_name}_")(writer(f"{_name}_", _form))
handles("zero_")(writer("zero_", zeroed))
handles("copy_")(writer("copy_", _overwritten))
for _operator, _name in {"truediv": "div", "floordiv": "floor_divide", "pow": "pow"}.items():
    override(f"__{_operator}__", getattr(SparseTensor, _name))
    override(f"__i{_operator}__", getattr(SparseTensor, f"{_name}_"))
override("__neg__", neg)
override("__abs__", _FORMS["abs"])
override("__radd__", lambda input, other: add(other, input))
override("__rsub__", lambda input, other: sub(other, input))
