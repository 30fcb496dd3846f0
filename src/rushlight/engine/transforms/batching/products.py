"""Batching rules for matrix products, and for the products that are made of them."""

from __future__ import annotations

from math import prod
from string import ascii_letters
from typing import Any

from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape, broadcast, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine.graph import nodes
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.recording import new_node, node_of
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.linalg import einsum
from rushlight.engine.ops.linalg.matmul import (
    RANKS,
    check_spec_ranks,
    linear,
    matmul,
    plan_product,
)
from rushlight.engine.ops.linalg.products import contracted
from rushlight.engine.ops.shape.views import reshaped
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    aligned,
    levels_of,
    sizes_of,
    value_of,
    wrap,
)
from rushlight.engine.transforms.batching.declaring import Call, composed, nested_rule, raw_rule
from rushlight.engine.transforms.batching.kinds import level_order, permuted, twin, unpermuted
from rushlight.engine.transforms.batching.layer import Args, Kwargs, watching
from rushlight.engine.transforms.batching.loop import LOOP


@planner
def _plan_stacked(rows: Spec, weight: Spec, bias: Spec | None) -> tuple[Launch, Spec | None]:
    """The launch, and the bias as a row of each matrix."""
    if bias:
        *leading, step = bias.strides
        bias = bias.viewed((*bias.shape[:-1], 1, bias.shape[-1]), (*leading, 0, step))
    return plan_product("linear", rows, weight, bias, False, True), bias


@nodes.rule("BaddbmmBackward0")
def _stacked_backward(grad: Tensor, needs: nodes.Needs, rows: Any, weight: Any) -> tuple[Any, ...]:
    if grad._spec.dtype.is_complex:
        rows, weight = (None if each is None else each.conj() for each in (rows, weight))
    return needs[0] and grad @ weight, needs[1] and grad.mT @ rows, needs[2] and grad.sum(-2)


def _stacked_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` for stacks. A weight of stride 0 makes it one product, with a gradient for each."""
    launch, seen = _plan_stacked(rows._spec, weight._spec, None if bias is None else bias._spec)
    if seen is None or bias is None:
        result: Tensor = launch(rows, weight)
    else:
        result = launch(rows, weight, make(seen, bias._storage, bias._offset))
    if mode.enabled:
        saved = node_of(weight) and rows, node_of(rows) and weight
        result._node = new_node(result._spec, _stacked_backward, (rows, weight, bias), saved)
    return result


def _by_own_weights(levels: Levels, input: Tensor, weight: Batched, bias: Any) -> Tensor:
    """The levels that the weight lacks join the rows, so that its gradient is not made for each."""
    shape, count = input._spec.shape, len(weight.levels)
    rows = aligned(input, levels)
    if count == len(levels) and len(shape) == 2:
        return _stacked_linear(rows, weight.value, bias)
    own, others = level_order(levels, weight)
    rows = permuted(rows, own + others)
    stacks, inner = rows._spec.shape[:count], rows._spec.shape[count:-1]
    result = _stacked_linear(reshaped(rows, (*stacks, prod(inner), shape[-1])), weight.value, bias)
    result = reshaped(result, (*sizes_of(weight.levels), *inner, weight._spec.shape[0]))
    return unpermuted(result, own + others)


@nested_rule("linear")
def _linear_rule(call: Call, input: Tensor, weight: Tensor, bias: Any = None) -> Any:
    spec = weight._spec
    if not (input._spec.ndim and spec.ndim) or input._spec.shape[-1] != spec.shape[-1]:
        return LOOP
    if spec.ndim == 2 and type(weight) is not Batched and type(bias) is not Batched:
        if bias is None or bias._spec.ndim <= input._spec.ndim:
            return call(input.value, weight, bias)  # type: ignore[attr-defined]
    elif spec.ndim == 2 and type(weight) is Batched:
        is_row = bias is not None and bias._spec.shape == spec.shape[:1]
        if bias is None or (is_row and levels_of(bias) in ((), weight.levels)):
            return _by_own_weights(call.levels, input, weight, value_of(bias))
    if bias is not None and bias._spec.dtype is not spec.dtype:
        return LOOP
    return watching(_product_then_bias, input, weight, bias)


def _product_then_bias(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = linear(input, weight) if weight._spec.ndim == 2 else input @ weight.t()
    return product if bias is None else product + bias


def _as_matrices(operand: Tensor, levels: Levels, shape: Shape) -> Tensor:
    """`aligned`, with samples of the given shape."""
    own = levels_of(operand)
    leading = (*[level.size if level in own else 1 for level in levels],) if own else ()
    value, shape = value_of(operand), leading + shape
    return value if value._spec.shape == shape else reshaped(value, shape)


def multiply(name: str, levels: Levels, a: Tensor, b: Tensor) -> Any:
    """`matmul` of operands that have these levels between them, as a plain tensor, or else LOOP."""
    left, right = a._spec.shape, b._spec.shape
    if ranks := RANKS.get(name):
        check_spec_ranks(name, a._spec, b._spec, ranks)
    if not (left and right) or left[-1] != right[-2:][0]:
        return LOOP
    if type(b) is not Batched and len(right) <= 2:
        return matmul(value_of(a), b)
    if type(a) is not Batched and len(right) == 1 and len(left) <= 2:
        return matmul(value_of(b), a if len(left) == 1 else a.t())
    if len(right) == 2 and levels_of(b) != levels:
        return _by_own_weights(levels, a, wrap(value_of(b).mT, levels_of(b)), None)
    rows, columns = left[-2:-1], right[1:][-1:]  # empty for a vector
    ndim = max(len(left), len(right), 2)
    right = right if columns else (*right, 1)
    left, right = ((1,) * (ndim - len(shape)) + shape for shape in (left, right))
    result = matmul(_as_matrices(a, levels, left), _as_matrices(b, levels, right))
    return (
        result if rows and columns else reshaped(result, result._spec.shape[:-2] + rows + columns)
    )


@raw_rule("matmul linalg.matmul __matmul__ __rmatmul__ mm bmm mv dot")
def _matmul(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    operands, name = args, entry.op.name
    if kwargs:
        operands = (*args, *[kwargs[key] for key in sorted(kwargs, key="input".__ne__)])
    if len(operands) != 2 or not isinstance(operands[0], Tensor):
        return LOOP
    a, b = operands
    if not isinstance(b, Tensor):
        return NotImplemented if entry.path.endswith("__") else LOOP
    result = multiply(name, levels, b, a) if name == "__rmatmul__" else multiply(name, levels, a, b)
    return result if result is LOOP else wrap(result, levels)


def _declare_sum(name: str, product: Any) -> None:
    """`addmm` and its kin, from their product."""

    def add(input: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Any:
        found, spec = product(a, b), input._spec
        fits = broadcast(name, spec.shape, found._spec.shape) == found._spec.shape
        if not (fits and spec.dtype is found._spec.dtype and spec.dtype.differentiable):
            return LOOP
        found = found if alpha == 1 else found * alpha
        if beta == 0:  # the addend is then ignored, even where it is NaN
            input = input.masked_fill(input.new_ones((), dtype=bool), 0)
        result = found + (input if beta == 1 else input * beta)
        return result if result._spec.dtype is spec.dtype else LOOP

    @raw_rule(f"{name} {name}_")
    def apply(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
        if len(args) != 3 or not kwargs.keys() <= {"beta", "alpha"}:
            return LOOP
        result = watching(add, *args, kwargs.get("beta", 1), kwargs.get("alpha", 1))
        if entry.op.name == name or result is LOOP:
            return result
        if result._spec.shape != args[0]._spec.shape or args[0]._node or result._node:
            return LOOP
        return watching(args[0].copy_, result)


_declare_sum("addmm", lambda a, b: a.mm(b))
_declare_sum("addmv", lambda a, b: a.mv(b))
_declare_sum("baddbmm", lambda a, b: a.bmm(b))
_declare_sum("addbmm", lambda a, b: a.bmm(b).sum(0, dtype=a.dtype))
_declare_sum("addr", lambda a, b: a.outer(b))


@planner
def _with_levels(equation: str, shapes: tuple[Shape, ...], *places: tuple[int, ...]) -> str | None:
    """The equation with a subscript for each level, if there are enough letters.

    places: those of each operand's levels, among the call's.
    """
    inputs, output, sizes = einsum.parse(equation, shapes)
    levels = [f"level {at}" for at in sorted({at for own in places for at in own})]
    letters = dict(zip([*levels, *sizes], ascii_letters, strict=False))
    if len(letters) < len(levels) + len(sizes):
        return None
    terms = [[levels[at] for at in own] + term for own, term in zip(places, inputs, strict=True)]
    *given, wanted = (
        "".join(letters[label] for label in term) for term in (*terms, levels + output)
    )
    return f"{','.join(given)}->{wanted}"


@nested_rule("einsum")
def _einsum(call: Call, *args: Any) -> Any:
    equation, operands = einsum.read(args)
    places = [(*map(call.levels.index, levels_of(each)),) for each in operands]
    whole = _with_levels(equation, (*[each._spec.shape for each in operands],), *places)
    return LOOP if whole is None else call(whole, *map(value_of, operands))


@twin("tensordot")
def _tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Any:
    of_a, of_b = contracted(dims, min(a.ndim, b.ndim))
    of_a, of_b = wrap_dims("tensordot", of_a, a.ndim), wrap_dims("tensordot", of_b, b.ndim)
    depth = [a.shape[dim] for dim in of_a]
    if depth != [b.shape[dim] for dim in of_b]:
        return LOOP
    rows = [dim for dim in range(a.ndim) if dim not in of_a]
    columns = [dim for dim in range(b.ndim) if dim not in of_b]
    height, width = [a.shape[dim] for dim in rows], [b.shape[dim] for dim in columns]
    left = a.permute((*rows, *of_a)).reshape(prod(height), prod(depth))
    right = b.permute((*of_b, *columns)).reshape(prod(depth), prod(width))
    return (left @ right).reshape((*height, *width))


@twin("inner")
def _inner(input: Tensor, other: Tensor) -> Any:
    return _tensordot(input, other, ([-1], [-1])) if input.ndim and other.ndim else input * other


@twin("outer")
def _outer(input: Tensor, vec2: Tensor) -> Any:
    return input.unsqueeze(1) * vec2 if input.ndim == vec2.ndim == 1 else LOOP


@twin("vdot")
def _vdot(input: Tensor, other: Tensor) -> Tensor:
    return input.conj().dot(other)


@twin("trace")
def _trace(input: Tensor) -> Any:
    return input.diagonal().sum() if input.ndim == 2 else LOOP


@twin("kron")
def _kron(input: Tensor, other: Tensor) -> Tensor:
    ndim = max(input.ndim, other.ndim)
    coarse, fine = ((1,) * (ndim - each.ndim) + (*each.shape,) for each in (input, other))
    blocks = input.reshape([size for each in coarse for size in (each, 1)])
    within = other.reshape([size for each in fine for size in (1, each)])
    return (blocks * within).reshape([a * b for a, b in zip(coarse, fine, strict=True)])


@nested_rule("cross linalg.cross")
def _cross(call: Call, input: Tensor, other: Tensor, dim: int | None = None) -> Any:
    shape = input._spec.shape
    if dim is None and call.entry.op.name == "cross":
        dim = shape.index(3) if 3 in shape else None
    elif dim is None:
        dim = -1
    if dim is None or not shape or len(shape) != other._spec.ndim:
        return LOOP
    operands = aligned(input, call.levels), aligned(other, call.levels)
    return call(*operands, dim=call.dim(dim, len(shape)))


composed("bilinear chain_matmul vander linalg.multi_dot linalg.vander linalg.vecdot")
