"""Makes ops out of Reductions: reads `dim` and `keepdim`, and plans the launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from rushlight.core import shapes
from rushlight.core.dtypes import dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Dims, Shape, wrap_dim, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import Elementwise
from rushlight.engine.formulas.reductions import Reduction
from rushlight.engine.graph import recording
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, rule


def hashable(dim: Any) -> Any:
    """A `dim` argument in a form that may key a plan."""
    if dim is None or type(dim) is int:
        return dim
    return tuple(map(index, dim)) if isinstance(dim, (tuple, list, Sequence)) else index(dim)


def reduced_dims(name: str, dim: Dims, ndim: int) -> Shape:
    """The dimensions to reduce, in order. None and an empty list mean all."""
    dims = wrap_dims(name, None if dim == () else dim, ndim)
    return tuple(sorted(dims)) if ndim else ()


def one_dim(name: str, dim: Any, ndim: int) -> int:
    """A `dim` argument that must name a single dimension, counted from the front."""
    if not hasattr(dim, "__index__"):
        raise TypeError(f"{name}: dim must be an integer, not {dim!r}")
    return wrap_dim(name, dim, ndim)


def require_kind(name: str, given: dtype, kinds: str) -> None:
    """Raise unless the dtype's kind is among `kinds`."""
    if given.kind not in kinds:
        raise NotImplementedError(f"{name} is not implemented for {given}")


def require_elements(name: str, spec: Spec, dims: Shape, whole: bool = False) -> None:
    """For reductions that have no answer over nothing. `whole` says that no `dim` was given."""
    if any(not spec.shape[dim] for dim in dims):
        if whole:
            raise RuntimeError(f"{name}: {spec} has no elements; name a dim that has some")
        raise IndexError(f"{name}: can't reduce {spec} over {list(dims)}, where it has no elements")


def reduced_shape(shape: Shape, dims: Shape, keepdim: bool) -> Shape:
    return tuple(
        1 if dim in dims else size for dim, size in enumerate(shape) if keepdim or dim not in dims
    )


def plan_reduction(
    name: str,
    reduction: Reduction,
    operands: Sequence[Any],
    dims: Shape,
    keepdim: bool,
    computed: dtype,
    results: Sequence[dtype],
    cost: float = 1,
    routine: str = "reduce.reduce",
) -> Launch:
    """Reduce `dims` of real operands (specs, or `float` or `int` for numbers), which broadcast."""
    device = backend.device_of(name, operands)
    shape = shapes.broadcast(name, *(each.shape for each in operands if isinstance(each, Spec)))
    specs = [Spec(each, reduced_shape(shape, dims, keepdim), None, device) for each in results]
    conversions = [computed] * len(operands)
    return backend.plan(
        routine, Call(name, specs, operands), reduction, shape, dims, conversions, cost
    )


@planner
def _spread(grad: Spec, shape: Shape, dims: Shape) -> Spec:
    kept = [dim for dim in range(len(shape)) if grad.ndim == len(shape) or dim not in dims]
    strides = dict(zip(kept, grad.strides, strict=True))
    return grad.viewed(shape, [0 if dim in dims else strides[dim] for dim in range(len(shape))])


@rule("ExpandBackward0")
def _spread_backward(grad: Tensor, needs: Needs, dims: Shape, shape: Shape) -> tuple[Tensor]:
    return (grad.sum(dims, keepdim=True).reshape(shape) if dims else grad,)


def spread(reduced: Tensor, shape: Shape, dims: Shape) -> Tensor:
    """A view that repeats a reduction's result, with or without `keepdim`, over the input's shape."""
    if reduced._is_batched:
        return reduced.reshape(reduced_shape(shape, dims, True)).expand(shape)
    spec = reduced._spec
    return recording.view(
        reduced, _spread(spec, shape, dims), reduced._offset, _spread_backward, dims, spec.shape
    )


@planner
def _flat(spec: Spec) -> Spec:
    return spec.fresh(shape=[spec.numel])


def flattened(input: Tensor) -> Tensor:
    """The elements as a contiguous vector, with no history."""
    if not input._spec.contiguous:
        input = alias(input).contiguous()
    return make(_flat(input._spec), input._storage, input._offset)


def fused(formula: Callable[..., Any], cost: float = 1) -> Callable[..., Tensor]:
    """A step of a backward rule: one launch, or op by op where it must be differentiable."""
    kernel = Elementwise(formula, cost=cost)

    def step(grad: Tensor, *others: Any) -> Tensor:
        composed = mode.enabled or grad._spec.dtype.is_complex
        return formula(grad, *others) if composed else kernel(grad, *others)

    return step


def placed_backward(
    grad: Tensor, needs: Needs, shape: Shape, dim: int, indices: Tensor
) -> tuple[Tensor]:
    """The rule of an op that picks distinct elements along `dim`, which it may have dropped."""
    if not shape:
        return (grad,)
    if grad._spec.ndim < len(shape):
        grad, indices = grad.unsqueeze(dim), indices.unsqueeze(dim)
    return (grad.new_zeros(shape).scatter_(dim, indices, grad),)


@rule("NotImplemented")
def no_backward(grad: Tensor, needs: Needs, name: str) -> tuple[Tensor]:
    """The rule of an op that has no derivative, so that its gradient is never silently missing."""
    raise NotImplementedError(f"{name} has no derivative; detach its input")
