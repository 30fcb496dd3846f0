"""The largest and smallest elements, and where they are. NaN beats any number."""

from __future__ import annotations

from typing import Any

from rushlight.core.dtypes import int64
from rushlight.core.plans import Launch, planner
from rushlight.core.results import NamedResult, result_type
from rushlight.core.shapes import Dims, Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.dispatch.elementwise import REAL_NUMBERS, REALS
from rushlight.engine.dispatch.reducing import (
    hashable,
    one_dim,
    placed_backward,
    plan_reduction,
    reduced_dims,
    require_elements,
    require_kind,
    spread,
)
from rushlight.engine.dispatch.registry import op
from rushlight.engine.formulas import reductions
from rushlight.engine.graph.nodes import Gradients, Needs, relabelled, rule, saved_result
from rushlight.engine.graph.recording import record, record_several

_Max, _Min = result_type("max", "values indices"), result_type("min", "values indices")
_MinAndMax = result_type("aminmax", "min max")
_VALUES = {
    "max": reductions.MAX,
    "amax": reductions.MAX,
    "min": reductions.MIN,
    "amin": reductions.MIN,
    "aminmax": reductions.MIN_AND_MAX,
}
_POSITIONS = {
    "max": reductions.MAX_AT,
    "argmax": reductions.ARGMAX,
    "min": reductions.MIN_AT,
    "argmin": reductions.ARGMIN,
}


@planner
def _plan_values(name: str, spec: Spec, dim: Dims, keepdim: bool) -> tuple[Launch, Shape]:
    require_kind(name, spec.dtype, REALS)
    dims = reduced_dims(name, dim, spec.ndim)
    require_elements(name, spec, dims, dim in (None, ()))
    results = [spec.dtype] * (2 if name == "aminmax" else 1)
    return plan_reduction(name, _VALUES[name], [spec], dims, keepdim, spec.dtype, results), dims


@planner
def _plan_positions(name: str, spec: Spec, dim: int | None, keepdim: bool) -> Launch:
    alone = name.startswith("arg")
    require_kind(name, spec.dtype, REAL_NUMBERS if alone else REALS)
    dims = reduced_dims(name, dim if dim is None else one_dim(name, dim, spec.ndim), spec.ndim)
    require_elements(name, spec, dims)
    results = [int64] if alone else [spec.dtype, int64]
    return plan_reduction(
        name, _POSITIONS[name], [spec], dims, keepdim, spec.dtype, results, routine="scans.locate"
    )


def shared_backward(
    grad: Tensor, needs: Needs, input: Tensor, result: Tensor, dims: Shape | None
) -> tuple[Tensor]:
    """Elements that equal the result share its gradient. With no `dims`, NaN equals NaN."""
    input, result, shape = alias(input), alias(result), input._spec.shape
    if dims is None:
        chosen = (input == result) | ((input != input) & (result != result))
        return (chosen * (grad / chosen.sum()),)
    chosen = input == spread(result, shape, dims)
    return (chosen * spread(grad / chosen.sum(dims).view(grad._spec.shape), shape, dims),)


_LABELS = "MaxBackward1", "MinBackward1", "AmaxBackward0", "AminBackward0"
_SHARED_RULES = dict(
    zip(("max", "min", "amax", "amin"), relabelled(shared_backward, *_LABELS), strict=True)
)
_MAX_RULE, _MIN_RULE = relabelled(placed_backward, "MaxBackward0", "MinBackward0")


def _extreme(name: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    launch, dims = _plan_values(name, input._spec, dim, keepdim)
    result: Tensor = launch(input)
    if input._node is not None:
        over = None if name in ("max", "min") else dims
        record(result, _SHARED_RULES[name], (input,), input, saved_result(result), over)
    return result


def _any_spelling(name: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    if type(dim) is not int and other is None and isinstance(dim, Tensor) and not keepdim:
        dim, other = None, dim
    if other is not None:
        if dim is not None or keepdim:
            raise TypeError(f"{name}: takes another tensor, or dim and keepdim, but not both")
        return input.maximum(other) if name == "max" else input.minimum(other)
    if dim is None:
        return _extreme(name, input, None, keepdim)
    dim = hashable(dim)
    pair = _plan_positions(name, input._spec, dim, keepdim)(input)
    if input._node is not None:
        backward = _MAX_RULE if name == "max" else _MIN_RULE
        record(pair[0], backward, (input,), input._spec.shape, dim, pair[1])
    return _Max(pair) if name == "max" else _Min(pair)


@op(name="max", out=True)
def largest(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The largest element; along `dim`, the values and indices; of two tensors, `maximum`."""
    return _any_spelling("max", input, dim, keepdim, other)


@op(name="min", out=True)
def smallest(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The smallest element; along `dim`, the values and indices; of two tensors, `minimum`."""
    return _any_spelling("min", input, dim, keepdim, other)


@op(out=True)
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest values over the given dimensions, or over all."""
    return _extreme("amax", input, hashable(dim), keepdim)


@op(out=True)
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest values over the given dimensions, or over all."""
    return _extreme("amin", input, hashable(dim), keepdim)


@rule("AminmaxBackward0")
def _aminmax_backward(
    grads: Gradients, needs: Needs, input: Tensor, dims: Shape | None, *results: Tensor
) -> tuple[Any]:
    parts = (shared_backward(grads[at], needs, input, results[at], dims)[0] for at in grads)
    return (sum(parts),)


@op(out=True)
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> NamedResult:
    """The smallest and the largest values along a dimension, or of all."""
    launch, dims = _plan_values("aminmax", input._spec, hashable(dim), keepdim)
    pair = launch(input)
    if input._node is not None:
        over = None if dim is None else dims
        record_several(
            pair, _aminmax_backward, (input,), input, over, alias(pair[0]), alias(pair[1])
        )
    return _MinAndMax(pair)


@op(out=True)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
    dim = dim if type(dim) is int else hashable(dim)
    return _plan_positions("argmax", input._spec, dim, keepdim)(input)


@op(out=True)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
    return _plan_positions("argmin", input._spec, hashable(dim), keepdim)(input)
