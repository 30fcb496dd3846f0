"""Functions of pairs of vectors."""

from __future__ import annotations

import math
from operator import index
from typing import Any

from rushlight.core import dtypes, shapes
from rushlight.core.element_types import F64
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import common_dtype
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import PASS, TO_FLOAT, Elementwise
from rushlight.engine.dispatch.fused import (
    Fused,
    labelled,
    method_planner,
    plan_copying,
    plan_fused,
)
from rushlight.engine.dispatch.reducing import (
    fused,
    one_dim,
    plan_reduction,
    reduced_dims,
    reduced_shape,
)
from rushlight.engine.dispatch.registry import FUNCTIONS, functional
from rushlight.engine.formulas.maths import sqrt, where
from rushlight.engine.formulas.reductions import Reduction
from rushlight.engine.formulas.statistics import exact_product, sums_of_products
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, rule, saved_result
from rushlight.engine.graph.recording import pinned, record, snapshots
from rushlight.engine.language.values import Value
from rushlight.engine.ops.losses.pointwise import require_tensors
from rushlight.engine.ops.reductions.cdist_cov import cdist, special_order
from rushlight.engine.ops.reductions.norms import vector_norm

_nudged = Elementwise(
    lambda x, other, eps: x - other + eps,
    name="pairwise_distance",
    promote=TO_FLOAT,
    gradient=[PASS, lambda grad: -grad, None],
)


def _products(x: Value, other: Value) -> tuple[Value, Value, Value]:
    return exact_product(x, other), exact_product(x, x), exact_product(other, other)


def _cosine_and_lengths(count: Value, dot: Value, a: Value, b: Value) -> tuple[Value, ...]:
    both = sqrt(a) * sqrt(b)
    return where(both == 0, 0, dot / both), sqrt(a), sqrt(b)


_ANGLE = Reduction(
    lambda type: ((F64, 0),) * 3,
    sums_of_products,
    _products,
    _cosine_and_lengths,
)


def _floored(length: Any, eps: Any) -> Any:
    """Autograd doesn't see the floor."""
    if isinstance(length, Value):
        return where(length < eps, eps, length)
    return length + (eps - length.detach()).clamp_min(0)


def _shortened(cosine: Any, a: Any, b: Any, eps: Any) -> Any:
    return cosine * (a / _floored(a, eps)) * (b / _floored(b, eps))


@fused
def _share_of_other(grad: Any, a: Any, b: Any, eps: Any) -> Any:
    return grad / _floored(a, eps) / _floored(b, eps)


@fused
def _share_of_own(grad: Any, cosine: Any, own: Any, other: Any, eps: Any) -> Any:
    return grad * _shortened(cosine, own, other, eps) / _floored(own, eps) / where(own == 0, 1, own)


_combined = fused(lambda across, other, along, own: across * other - along * own)


@planner
def _plan_cosine(x1: Spec, x2: Spec, dim: int) -> tuple[Launch, Launch, Shape]:
    name, dtype = "cosine_similarity", common_dtype([x1, x2])
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected floating tensors, but got {x1} and {x2}")
    shape, wide = shapes.broadcast(name, x1.shape, x2.shape), dtypes.widened(dtype)
    dims = reduced_dims(name, one_dim(name, dim, len(shape)), len(shape))
    measure = plan_reduction(name, _ANGLE, [x1, x2], dims, False, wide, [wide] * 3, 0.4)
    part = Spec(wide, reduced_shape(shape, dims, False), None, backend.device_of(name, [x1, x2]))
    call = Call(name, [part.fresh(dtype)], [part, part, part, float])
    return measure, backend.plan("map.elementwise", call, _shortened, [wide] * 4), dims


@rule("SumBackward1")
def _cosine_backward(
    grad: Tensor, needs: Needs, x1: Tensor, x2: Tensor, dims: Shape, eps: float, *parts: Tensor
) -> list[Tensor | None]:
    if mode.enabled:
        x1, x2 = FUNCTIONS["broadcast_tensors"](x1, x2)
        a, b = (vector_norm(each, 2, dims) for each in (x1, x2))
        parts = (x1 * x2).sum(dims) / (a * b).masked_fill(a * b == 0, 1), a, b
    grad, cosine, a, b = (each.unsqueeze(dims[0]) if dims else each for each in (grad, *parts))
    across = _share_of_other(grad, a, b, eps)
    return [
        need and _combined(across, other, _share_of_own(grad, cosine, *lengths, eps), own)
        for need, own, other, lengths in ((needs[0], x1, x2, (a, b)), (needs[1], x2, x1, (b, a)))
    ]


@functional
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`, each taken as at least `eps` long."""
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps can't be negative, but is {eps}")
    measure, finish, dims = _plan_cosine(x1._spec, x2._spec, index(dim))
    parts = measure(x1, x2)
    saved = (x1, x2) if x1._spec.shape == x2._spec.shape else snapshots(x1, x2, keep=pinned)
    return record(finish(*parts, eps), _cosine_backward, (x1, x2), *saved, dims, eps, *parts)


@functional
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    require_tensors("pairwise_distance", x1, x2)
    gaps = _nudged(x1, x2, float(eps)) if x1._spec.dtype.differentiable else x1 - x2 + float(eps)
    return labelled(vector_norm(gaps, p, -1, keepdim), "NormBackward1")


def _above_diagonal(input: Tensor) -> Tensor:
    return alias(input).new_ones((len(input),) * 2, dtype=dtypes.bool_).triu_(1)


_over_distance = fused(
    lambda grad, length: where(length == 0, 0, grad / where(length == 0, 1, length))
)


@planner
class _Pairs(Fused):
    label, extras = "PdistBackward0", 1

    def __init__(self, input: Spec, order: float | None) -> None:
        self.order, pairs = order, input.fresh(shape=[input.shape[0] * (input.shape[0] - 1) // 2])
        self.launch = plan_fused(
            "distances.distances", Call("pdist", [pairs], [input, float]), order
        )

    def composed(self, input: Tensor, p: float) -> Tensor:
        square = cdist(input, input, p, "donot_use_mm_for_euclid_dist")
        return square.masked_select(_above_diagonal(input))

    def saved(self, result: Tensor, *values: Any) -> tuple[Any, ...]:
        return *values, saved_result(result)

    @method_planner
    def _plan_backward(self, input: Spec, ratios: Spec, pairs: Spec) -> Launch:
        call = Call("pdist", [input.fresh()], [input, ratios, pairs, float])
        return plan_copying("distances.distances", call, self.order)

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Tensor]:
        input, p, result = saved
        ratios = _over_distance(grad, result) if p == 2 else grad
        launch = self._plan_backward(input._spec, ratios._spec, result._spec)
        return (launch(input, ratios, result, p),)

    def differentiable_gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> Any:
        input, p, result = saved
        if p != 2:
            return super().differentiable_gradients(grad, needs, *saved)
        ratios = _over_distance(grad, result)
        square = ratios.new_zeros((len(input),) * 2).masked_scatter(_above_diagonal(input), ratios)
        return (((square + square.t())[:, :, None] * (input[:, None] - input)).sum(1),)


@functional
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance between each row and each later row."""
    require_tensors("pdist", input)
    spec = input._spec
    if spec.ndim != 2 or not spec.dtype.is_floating_point or p < 0:
        raise RuntimeError(f"pdist: expected a matrix of floats and p >= 0, not {spec} and {p}")
    p, input = float(p), input.contiguous()
    return _Pairs(input._spec, special_order(p)).apply(input, p)


@functional
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output k, over the last dimensions."""
    a, b, w = input1._spec, input2._spec, weight._spec
    fits = (
        w.ndim == 3 and a.shape[:-1] == b.shape[:-1] and a.shape[-1:] + b.shape[-1:] == w.shape[1:]
    )
    if a.dtype is not w.dtype:
        raise RuntimeError(f"bilinear: expected one dtype, but got {a} and a weight of {w}")
    if not fits or (bias is not None and bias.shape != w.shape[:1]):
        listed = f"{a} and {b} don't go with a weight of {w}"
        raise RuntimeError(f"bilinear: {listed}" + ("" if bias is None else f" and {bias._spec}"))
    count, (outputs, left, right) = math.prod(a.shape[:-1]), w.shape
    halves = input2.reshape(count, right) @ weight.reshape(outputs * left, right).t()
    result = (halves.view(count, outputs, left) * input1.reshape(count, 1, left)).sum(
        2, dtype=a.dtype
    )
    result = result.view(*a.shape[:-1], outputs)
    return result if bias is None else result + bias
