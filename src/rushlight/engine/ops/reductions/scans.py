"""Running sums, products and extremes along a dimension; and `prod`, whose gradient needs them."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

from rushlight.core import dtypes
from rushlight.core.dtypes import as_dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.results import NamedResult, result_type
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.backend.arrays import from_array, quietly, to_array
from rushlight.engine.dispatch.elementwise import FLOATS, NUMBERS, REALS
from rushlight.engine.dispatch.fused import plan_copying
from rushlight.engine.dispatch.reducing import (
    fused,
    hashable,
    one_dim,
    plan_reduction,
    reduced_dims,
    reduced_shape,
    require_kind,
    spread,
)
from rushlight.engine.dispatch.registry import (
    FUNCTIONS,
    attach,
    check_result,
    dressed,
    in_place_form,
    op,
    public,
)
from rushlight.engine.formulas.maths import where
from rushlight.engine.formulas.reductions import PRODUCT, RUNNING_MAX, RUNNING_MIN, SUM
from rushlight.engine.formulas.statistics import COMPLEX_PRODUCT, LOG_ADD_EXP, PRODUCT_AND_ZEROS
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, relabelled, rule, saved_result
from rushlight.engine.graph.recording import is_recorded, record
from rushlight.engine.ops.shape.copying import convert
from rushlight.engine.planning.loops import as_pairs
from rushlight.lazy import np

_SMALLEST_NORMAL = 2.0**-1022
_SCANS = {  # the reduction, the kinds of result, and the cost
    "cumsum": (SUM, NUMBERS, 1),
    "cumprod": (PRODUCT, NUMBERS, 1),
    "cummax": (RUNNING_MAX, REALS, 2),
    "cummin": (RUNNING_MIN, REALS, 2),
    "logcumsumexp": (LOG_ADD_EXP, FLOATS, 20),
}


def _accumulated(spec: Spec, dtype: Any) -> dtypes.dtype:
    return as_dtype(dtype, spec.dtype if spec.dtype.differentiable else dtypes.int64)


def _complex(name: str, result: Spec, axis: int | None) -> Launch:
    """NumPy's function of that name, in double precision."""

    def run(input: Tensor) -> Tensor:
        values = to_array(convert(alias(input), result.dtype))
        answer = quietly(getattr(np, name), values, axis, np.complex128)
        return backend.empty(result).copy_(from_array(answer.reshape(result.shape)))

    return run


def _complex_sums(spec: Spec, dim: int) -> Launch:
    pairs, result = as_pairs(spec), spec.fresh()
    launch = _plan("cumsum", pairs, dim)
    return lambda x: make(result, launch(make(pairs, x._storage, 2 * x._offset))._storage)


@planner
def _plan(name: str, spec: Spec, dim: int, dtype: Any = None) -> Launch:
    reduction, kinds, cost = _SCANS[name]
    dim = one_dim(name, dim, spec.ndim)
    result = spec.fresh(_accumulated(spec, dtype) if kinds is NUMBERS else spec.dtype)
    require_kind(name, result.dtype, kinds)
    if result.dtype.is_complex:
        if spec.dtype is not result.dtype or not spec.ndim:
            return _complex(name, result, dim)
        if name == "cumsum":
            return _complex_sums(spec, dim)
        if not backend.offers(spec.device, "scans.complex_products"):
            return _complex(name, result, dim)
        return plan_copying("scans.complex_products", Call(name, [result], [spec]), dim)
    results = [result, spec.fresh(dtypes.int64)] if reduction.indexed else [result]
    return plan_copying("scans.scan", Call(name, results, [spec]), dim, reduction, cost)


def _sums_from_the_end(values: Tensor, dim: int) -> Tensor:
    return values.flip(dim).cumsum(dim).flip(dim)


@rule("CumsumBackward0")
def _cumsum_backward(grad: Tensor, needs: Needs, dim: int) -> tuple[Tensor]:
    return (_sums_from_the_end(grad, dim),)


@op(out="dtype")
def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running sums along `dim`. Integers and bools add up as int64."""
    input = input if dtype is None else convert(input, as_dtype(dtype))
    result: Tensor = _plan("cumsum", input._spec, hashable(dim), dtype)(input)
    return result if input._node is None else record(result, _cumsum_backward, (input,), dim)


def _products_before(values: Tensor) -> Tensor:
    """For each element, the product of those before it in the last dimension."""
    length = values._spec.shape[-1]
    padded = values.new_ones(values._spec.shape)
    padded[..., 1:] = values[..., : length - 1]
    return cumprod(padded, -1)


@rule("CumprodBackward0")
def _cumprod_backward(
    grad: Tensor, needs: Needs, input: Tensor, result: Tensor, dim: int
) -> tuple[Tensor]:
    if input._spec.numel <= 1:
        return (grad,)
    input = input.conj()
    if input.all():
        return (_sums_from_the_end(grad * result.conj(), dim) / input,)
    # With no division: solve tail[i] = grad[i] + x[i + 1] * tail[i + 1] by doubling the reach.
    values, tail = input.transpose(dim, -1), grad.transpose(dim, -1)
    links, reach = values[..., 1:], 1
    while reach < values._spec.shape[-1]:
        further = links * tail[..., reach:]
        tail = tail.clone()
        tail[..., :-reach] += further
        links, reach = links[..., :-reach] * links[..., reach:], 2 * reach
    return ((_products_before(values) * tail).transpose(dim, -1),)


@op(out="dtype")
def cumprod(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running products along `dim`. Integers and bools multiply as int64."""
    input = input if dtype is None else convert(input, as_dtype(dtype))
    result: Tensor = _plan("cumprod", input._spec, hashable(dim), dtype)(input)
    if input._node is not None:
        record(result, _cumprod_backward, (input,), input, saved_result(result), dim)
    return result


@planner
def _plan_in_place(name: str, spec: Spec, dim: int) -> Launch:
    launch = _plan(name, spec, dim, spec.dtype)
    check_result(f"{name}_", spec, spec)
    copy = backend.plan_copy(f"{name}_", spec, spec.fresh())
    return lambda input: copy(input, launch(input))


def _attach_in_place(scan: Any) -> None:
    name = f"{scan.__name__}_"

    def in_own_dtype(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
        own = input._spec.dtype
        if as_dtype(dtype, own) is not own:
            raise RuntimeError(f"{name}: dtype must be the tensor's own, {own}, not {dtype}")
        return scan(input, dim, dtype=own)

    general = in_place_form(in_own_dtype, name)

    def write(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
        if input._node is None and dtype is None and type(dim) is int:
            return _plan_in_place(scan.__name__, input._spec, dim)(input)
        return general(input, dim, dtype=dtype)

    attach(name, public(dressed(write, scan, name)))


_attach_in_place(cumsum)
_attach_in_place(cumprod)


def _publish_running(name: str, extreme: str) -> None:
    named = result_type(name, "values indices")

    @rule(f"{name.title()}Backward0")
    def backward(grad: Tensor, needs: Needs, dim: int, indices: Tensor) -> tuple[Tensor]:
        return (grad.new_zeros(grad._spec.shape).scatter_add_(dim, indices, grad),)

    def running(input: Tensor, dim: int) -> NamedResult:
        pair = _plan(name, input._spec, hashable(dim))(input)
        if input._node is not None:
            record(pair[0], backward, (input,), dim, pair[1])
        return named(pair)

    running.__doc__ = f"The {extreme} value so far along `dim`, and where it last occurred."
    op(name=name, out=True)(running)


_publish_running("cummax", "largest")
_publish_running("cummin", "smallest")


@rule("LogcumsumexpBackward0")
def _logcumsumexp_backward(
    grad: Tensor, needs: Needs, input: Tensor, result: Tensor, dim: int
) -> tuple[Tensor]:
    """Stays among logarithms, so the gradient's positive and negative parts go separately."""
    if not input._spec.ndim:
        return (grad,)
    lowest = -1e300 if grad._spec.dtype is dtypes.float64 else -1e30

    def part(signed: Tensor) -> Tensor:
        absent = signed <= 0
        logs = signed.masked_fill(absent, 1).log().masked_fill(absent, lowest) - result
        return (logs.flip(dim).logcumsumexp(dim).flip(dim) + input).exp()

    grad = convert(grad, dtypes.widened(grad._spec.dtype))
    found = part(grad) - part(-grad)
    if is_recorded(grad):  # this adds nothing, except a derivative where the gradient is zero
        ones = grad.masked_fill(grad != 0, 0) + 1
        found = found + (part(ones) - part(alias(ones)))
    return (found,)


@op(out=True)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """The logarithms of the running sums of the exponentials, without overflow."""
    if input._spec.dtype.is_complex:  # strictly in order, on which the phases' branches depend
        dim = one_dim("logcumsumexp", hashable(dim), input._spec.ndim)
        if input._spec.numel < 2:
            return input.clone()
        return FUNCTIONS["stack"]([*accumulate(input.unbind(dim), Tensor.logaddexp)], dim)
    result: Tensor = _plan("logcumsumexp", input._spec, hashable(dim))(input)
    if input._node is not None:
        record(result, _logcumsumexp_backward, (input,), input, saved_result(result), dim)
    return result


def _complex_product(spec: Spec, result: Spec, dims: Shape) -> Launch:
    real = spec.dtype.to_real()
    part = Spec(real, spec.shape, [2 * stride for stride in spec.strides], spec.device)
    keepdim = result.ndim == spec.ndim
    launch = plan_reduction("prod", COMPLEX_PRODUCT, [part, part], dims, keepdim, real, [real] * 2)
    join = FUNCTIONS["complex"]
    return lambda x: join(
        *launch(make(part, x._storage, 2 * x._offset), make(part, x._storage, 2 * x._offset + 1))
    )


@planner
def _plan_product(spec: Spec, dim: int | None, keepdim: bool, given: Any) -> tuple[Launch, Shape]:
    dtype, dim = _accumulated(spec, given), dim if dim is None else one_dim("prod", dim, spec.ndim)
    dims = reduced_dims("prod", dim, spec.ndim)
    if dtype.is_complex:
        result = spec.fresh(dtype, reduced_shape(spec.shape, dims, keepdim))
        by_parts = spec.dtype is dtype and spec.numel
        launch = _complex_product(spec, result, dims) if by_parts else _complex("prod", result, dim)
        return launch, dims
    return plan_reduction("prod", PRODUCT, [spec], dims, keepdim, dtype, [dtype]), dims


@planner
def _plan_apart_from_zeros(spec: Spec, dims: Shape) -> Launch:
    results = [dtypes.float64] * 2
    return plan_reduction("prod", PRODUCT_AND_ZEROS, [spec], dims, True, spec.dtype, results)


@fused
def _is_normal(product: Any) -> Any:
    """Only then can a factor be divided out again."""
    return (abs(product) >= _SMALLEST_NORMAL) & (abs(product) < math.inf)


@fused
def _times_the_others(grad: Any, x: Any, product: Any, zeros: Any) -> Any:
    others = where(x == 0, product, product / x)
    return grad * where(where(x == 0, zeros - 1, zeros) > 0, product * 0, others)


def _prod_backward(
    grad: Tensor, needs: Needs, input: Tensor, result: Tensor, dims: Shape
) -> tuple[Tensor]:
    shape = input._spec.shape
    if math.prod(shape[dim] for dim in dims) <= 1:
        return (spread(grad, shape, dims),)
    if not mode.enabled and result.all() and input.all():  # zero times infinity is not zero
        return (spread(grad * result.conj(), shape, dims) / input.conj(),)
    if not mode.enabled and not input._spec.dtype.is_complex:
        product, zeros = _plan_apart_from_zeros(input._spec, dims)(input)
        if _is_normal(product).all():
            return (_times_the_others(spread(grad, shape, dims), input, product, zeros),)
    rows = input.transpose(dims[0], -1) if len(dims) == 1 else input.reshape(-1)
    others = _products_before(rows) * _products_before(rows.flip(-1)).flip(-1)
    others = others.transpose(dims[0], -1) if len(dims) == 1 else others.reshape(shape)
    return (spread(grad, shape, dims) * others.conj(),)


_PROD_RULES = relabelled(_prod_backward, "ProdBackward0", "ProdBackward1")


@op(out="dtype")
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The product along `dim`, or of all elements. Integers and bools multiply as int64."""
    input = input if dtype is None else convert(input, as_dtype(dtype))
    launch, dims = _plan_product(input._spec, hashable(dim), keepdim, dtype)
    result: Tensor = launch(input)
    if input._node is not None:
        record(result, _PROD_RULES[dim is not None], (input,), input, saved_result(result), dims)
    return result
