"""A product added to a tensor: `beta * input + alpha * product`."""

from __future__ import annotations

from typing import Any

from rushlight.core import shapes
from rushlight.core.devices import META
from rushlight.core.dtypes import widened
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, make
from rushlight.engine import backend
from rushlight.engine.dispatch.elementwise import Elementwise
from rushlight.engine.dispatch.fitting import check_fits, fitting
from rushlight.engine.dispatch.registry import METHODS, attach, dressed, op
from rushlight.engine.graph.nodes import Needs, relabelled
from rushlight.engine.graph.recording import is_recorded, record
from rushlight.engine.ops.linalg.matmul import (
    check_spec_ranks,
    matmul,
    plan_product,
    product_backward,
)
from rushlight.engine.ops.linalg.products import as_column, outer, plan_reshaped
from rushlight.engine.ops.shape.copying import convert, copier

_RANKS = {"addmm": (2, 2), "addmv": (2, 1), "baddbmm": (3, 3), "addbmm": (3, 3), "addr": (1, 1)}
_REALS = (float, int)

_SCALED = Elementwise(lambda product, alpha: product * alpha, weak=["alpha"])
_SUM = Elementwise(
    lambda product, addend, beta, alpha: product * alpha + addend * beta, weak=("beta", "alpha")
)
_OUTER_SUM = Elementwise(
    lambda addend, column, row, beta, alpha: column * row * alpha + addend * beta,
    name="addr",
    weak=("beta", "alpha"),
)


def _times(grad: Tensor | None, factor: Number) -> Tensor | None:
    return grad if grad is None or factor == 1 else grad * factor


def _backward(
    grad: Tensor, needs: Needs, a: Any, b: Any, beta: Number, alpha: Number, name: str
) -> tuple[Any, ...]:
    if name == "addr":
        of_a = needs[1] and matmul(grad, convert(b, grad._spec.dtype).conj())
        of_b = needs[2] and matmul(convert(a, grad._spec.dtype).conj(), grad)
    else:
        of_a, of_b = product_backward(grad, needs[1:], a, b, *_RANKS[name])
    return needs[0] and _times(grad, beta), _times(of_a, alpha), _times(of_b, alpha)


_RULES = {name: relabelled(_backward, f"{name.title()}Backward0")[0] for name in _RANKS}


def _check_addend(name: str, addend: Spec, shape: shapes.Shape) -> None:
    if shapes.broadcast(name, addend.shape, shape) != shape:
        raise RuntimeError(f"{name}: {addend} does not broadcast to the product's {list(shape)}")


def _plan_product(name: str, a: Spec, b: Spec, addend: Spec | None = None) -> tuple[Launch, Spec]:
    """The launch, which takes the addend last, and its result."""
    result = a.fresh(shape=a.shape[name == "addbmm" : -1] + b.shape[1:][-1:])
    if name != "addbmm":
        return plan_product(name, a, b, addend), result
    # The stacks are laid side by side, so that one deep product sums over them too.
    (count, height, depth), width = a.shape, b.shape[2]
    if depth != b.shape[1]:
        raise RuntimeError(f"addbmm: the matrices of {a} and {b} cannot be multiplied")
    wide, left = plan_reshaped(a, (1, 0, 2), (height, count * depth))
    tall, right = plan_reshaped(b, (0, 1, 2), (count * depth, width))
    launch = plan_product(name, wide, tall, addend)
    return lambda a, b, *addend: launch(left(a), right(b), *addend), result


def _plan_outer(addend: Spec, a: Spec, b: Spec, factor: type, in_place: bool) -> Launch:
    column = as_column(a)
    _check_addend("addr", addend, a.shape + b.shape)
    keys = addend, column, b, factor, factor
    if in_place:
        write = _OUTER_SUM.plan_into(addend, *keys)
        return lambda input, a, b, beta, alpha: write(
            input, input, make(column, a._storage, a._offset), b, beta, alpha
        )
    launch = _OUTER_SUM.plan(*keys)
    return lambda input, a, b, beta, alpha: launch(
        input, make(column, a._storage, a._offset), b, beta, alpha
    )


def _plan_wide_sum(
    name: str, addend: Spec, a: Spec, b: Spec, result: Spec, in_place: bool
) -> Launch:
    """Keeps a 16-bit product in float32, since the addend may cancel most of it."""
    wide_a, wide_b = (each.fresh(widened(each.dtype)) for each in (a, b))
    widen_a, widen_b = copier(wide_a, a), copier(wide_b, b)
    product, wide = _plan_product(name, wide_a, wide_b)
    blend = _SUM.plan_into(wide, wide, addend, float, float)
    narrow = copier(addend if in_place else result, wide)

    def launch(input: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Any:
        found = product(widen_a(backend.empty(wide_a), a), widen_b(backend.empty(wide_b), b))
        target = input if in_place else backend.empty(result)
        return narrow(target, blend(found, found, input, beta, alpha))

    return launch


def _plan_sum(
    name: str, addend: Spec, a: Spec, b: Spec, factor: type, plain: bool, adds: bool, in_place: bool
) -> Launch | None:
    biased, result = _plan_product(name, a, b, addend)
    if in_place and (result.shape != addend.shape or addend.overlaps):
        return None
    # The matmul adds adjacent columns as it goes, and so rounds 16-bit sums only once. Scaling a
    # complex infinity by 1 would make a NaN.
    adjacent = result.ndim == 1 or addend.strides_for(result.shape)[-1] == 1
    if plain and (adjacent or a.dtype.element.kind == "h" or a.dtype.is_complex):
        if not in_place:
            return lambda input, a, b, beta, alpha: biased(a, b, input)
        copy = copier(addend, result)
        return lambda input, a, b, beta, alpha: copy(input, biased(a, b, input))
    if adds and widened(a.dtype) is not a.dtype and backend.traits(a.device).multiplies_in_float32:
        return _plan_wide_sum(name, addend, a, b, result, in_place)
    product, _ = _plan_product(name, a, b)
    formula, keys = (_SUM, (addend, factor, factor)) if adds else (_SCALED, (factor,))
    blend = formula.plan_into(addend if in_place else result, result, *keys)

    def launch(input: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Any:
        found = product(a, b)
        target = input if in_place else found
        return blend(target, found, input, beta, alpha) if adds else blend(target, found, alpha)

    return launch


@planner
def _plan(
    name: str, addend: Spec, a: Spec, b: Spec, plain: bool, adds: bool, in_place: bool
) -> Launch | None:
    """A function of the op's five arguments, where the factors are real; None for `_composed`.

    plain: whether both factors are 1, and will be passed as that integer.
    adds: whether `beta` is not 0. If it is, the addend is ignored, even where it is NaN.
    """
    backend.device_of(name, [addend, a, b])
    check_spec_ranks(name, a, b, _RANKS[name])
    dtype = common_dtype([addend, a, b])
    factor = float if dtype.differentiable else int
    if name != "addr":
        launch = _plan_sum(name, addend, a, b, factor, plain, adds, in_place)
    elif adds and dtype.kind != "b":
        launch = _plan_outer(addend, a, b, factor, in_place)
    else:
        return None
    if launch is None or plain:
        return launch
    whole: Launch = lambda input, a, b, beta, alpha: launch(input, a, b, int(beta), int(alpha))  # noqa: E731
    scaled = launch if factor is float else whole
    guard = fitting(name, widened(dtype), factor, factor)
    return guard(scaled) if guard else scaled


def _composed(name: str, input: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    """For what is rare: above all, factors that are complex or tensors."""
    if name == "addbmm":
        a, b = a.transpose(0, 1).flatten(1), b.flatten(0, 1)
    product = outer(a, b) if name == "addr" else matmul(a, b)
    _check_addend(name, input._spec, product._spec.shape)
    for factor in (beta, alpha):
        if not (isinstance(factor, Tensor) and factor._spec.device is META):
            check_fits(name, factor, widened(product._spec.dtype))
    if not product._spec.dtype.differentiable:
        beta, alpha = (type(product.new_ones(()).item())(each.real) for each in (beta, alpha))
    if beta == 0:
        input = input.masked_fill(input.new_ones((), dtype=bool), 0)
    return (product if alpha == 1 else product * alpha) + (input if beta == 1 else input * beta)


def _factors_in_line(name: str, given: tuple[Any, ...], beta: Number, alpha: Number) -> Tensor:
    """Reads the older orders: `addmm(beta, c, alpha, a, b)` and `c.addmm(beta, alpha, a, b)`."""
    first, second, *rest, a, b = given
    input, factor = (first, second) if isinstance(first, Tensor) else (second, first)
    factors = [factor, *rest]
    if len(factors) > 2 or (beta, alpha) != (1, 1) or any(getattr(f, "ndim", 0) for f in factors):
        raise TypeError(f"{name}: too many positional arguments; pass beta= and alpha=")
    return _add(name, input, a, b, factor, rest[0] if rest else 1, ())


def _add(
    name: str, input: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any, older: Any
) -> Tensor:
    if older:
        return _factors_in_line(name, (input, a, b, *older), beta, alpha)
    plain = bool(beta == 1 == alpha)
    launch = _plan(name, input._spec, a._spec, b._spec, plain, plain or bool(beta), False)
    if launch is None or not (plain or (type(beta) in _REALS and type(alpha) in _REALS)):
        return _composed(name, input, a, b, beta, alpha)
    if plain:  # whatever their class
        beta = alpha = 1
    result: Tensor = launch(input, a, b, beta, alpha)
    if input._node is not None or a._node is not None or b._node is not None:
        saved = a if b.requires_grad else None, b if a.requires_grad else None
        record(result, _RULES[name], (input, a, b), *saved, beta, alpha, name)
    return result


@op(out=True, in_place=True)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, for two matrices."""
    return _add("addmm", input, mat1, mat2, beta, alpha, older)


@op(out=True, in_place=True)
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`, for a matrix and a vector."""
    return _add("addmv", input, mat, vec, beta, alpha, older)


@op(out=True, in_place=True)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2)`, for two stacks of matrices."""
    return _add("baddbmm", input, batch1, batch2, beta, alpha, older)


@op(out=True, in_place=True)
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input`, plus `alpha` times the sum of the products of two stacks of matrices."""
    return _add("addbmm", input, batch1, batch2, beta, alpha, older)


def _build_addr(
    out: Tensor,
    input: Tensor,
    vec1: Tensor,
    vec2: Tensor,
    *older: Any,
    beta: Any = 1,
    alpha: Any = 1,
) -> Tensor | None:
    if older or not (type(beta) in _REALS and type(alpha) in _REALS and beta):
        return None
    specs = input._spec, vec1._spec, vec2._spec
    _plan("addr", *specs, False, True, False)  # for its checks
    dtype = common_dtype(specs)
    if out._spec.shape != specs[1].shape + specs[2].shape or dtype.kind == "b":
        return None
    factor = float if dtype.differentiable else int
    return _OUTER_SUM.run((input, vec1.unsqueeze(1), vec2, factor(beta), factor(alpha)), out)


@op(out=_build_addr, in_place=True)
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *older: Any, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    return _add("addr", input, vec1, vec2, beta, alpha, older)


def _write_directly(name: str) -> None:
    """Put a shortcut before the derived in-place form, which still raises every error."""
    derived = METHODS[f"{name}_"]

    def write(input: Tensor, *args: Any, beta: Any = 1, alpha: Any = 1, **named: Any) -> Any:
        try:
            a, b = args
            untracked = input._node is a._node is b._node is None or not is_recorded(input, a, b)
            launch = None
            if untracked and type(beta) in _REALS and type(alpha) in _REALS and not named:
                plain = beta == 1 == alpha
                launch = _plan(name, input._spec, a._spec, b._spec, plain, beta != 0, True)
        except (ValueError, AttributeError, RuntimeError):
            launch = None
        if launch is None:
            return derived(input, *args, beta=beta, alpha=alpha, **named)
        return launch(input, a, b, 1, 1) if plain else launch(input, a, b, beta, alpha)

    attach(f"{name}_", dressed(write, derived.__wrapped__, f"{name}_"))


for _name in _RANKS:
    _write_directly(_name)
