"""Statistics between every pair of rows."""

from __future__ import annotations

import math
import warnings
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import broadcast
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import to_float
from rushlight.engine.dispatch.fused import Fused, method_planner, plan_copying, plan_fused
from rushlight.engine.dispatch.registry import function, op
from rushlight.engine.graph import backward
from rushlight.engine.graph.nodes import Needs, saved_result
from rushlight.engine.graph.recording import snapshots
from rushlight.engine.ops.reductions.norms import vector_norm
from rushlight.engine.ops.shape.joining import cat

_FEW_ROWS = 25
_DIFFERENCES_AT_ONCE = 1 << 17  # few enough to stay in the cache
_USES_MATMUL = {
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}


def _checked_weights(name: str, weights: Tensor, observations: int, integral: bool) -> Tensor:
    if weights._spec.ndim > 1 or weights._spec.numel != observations:
        raise RuntimeError(f"cov: {name} needs {observations} elements, but is {weights._spec}")
    if weights.dtype.kind not in ("iu" if integral else "f"):
        raise RuntimeError(f"cov: {name} can't have dtype {weights.dtype}")
    if (weights < 0).any():
        raise RuntimeError(f"cov: {name} can't be negative")
    return weights


@op
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of the rows, which are variables."""
    if input._spec.ndim > 2 or input.dtype is dtypes.bool_:
        raise RuntimeError(f"cov: expected a vector or a matrix of numbers, but got {input._spec}")
    rows = (input if input.ndim == 2 else input.reshape(1, input.numel())).to(to_float(input.dtype))
    count = rows.size(1)
    if fweights is None:
        weights = rows.new_ones((), dtype=dtypes.int64).expand(count)
    else:
        weights = _checked_weights("fweights", fweights, count, True).long()
    if aweights is not None:
        weights = weights * _checked_weights("aweights", aweights, count, False)
    total = weights.sum()
    total = total if aweights is not None else total.to(rows.dtype.to_real())
    if count and total == 0:
        raise RuntimeError("cov: the weights sum to zero")
    freedom = total - (
        correction if aweights is None else correction * (weights * aweights).sum() / total
    )
    if freedom <= 0:
        warnings.warn("cov: there are no degrees of freedom", stacklevel=3)
        freedom = freedom.detach().zero_()
    if fweights is None and aweights is None:
        centred = rows - rows.mean(1, True)
        return (centred @ centred.mH / freedom).squeeze()
    if aweights is None:  # once, rather than in each product
        weights = weights.to(rows.dtype.to_real())
    centred = rows - (rows * weights).sum(1, True) / total
    return (centred @ (centred * weights).mH / freedom).squeeze()


@op
def corrcoef(input: Tensor) -> Tensor:
    """The Pearson correlation matrix of the rows, which are variables."""
    covariance = input.cov()
    if not covariance.ndim:
        return covariance / covariance
    deviation = covariance.diagonal().real.sqrt()
    scaled = covariance / deviation.unsqueeze(1) / deviation
    if scaled.is_complex():
        return scaled.real.clamp(-1, 1) + scaled.imag.clamp(-1, 1) * 1j
    return scaled.clamp(-1, 1)


def _euclidean_by_matmul(a: Tensor, b: Tensor) -> Tensor:
    a_squares, b_squares = ((each * each).sum(-1, True) for each in snapshots(a, b))
    left = cat([a * -2, a_squares, a_squares.new_ones(a_squares.shape)], -1)
    right = cat([b, b_squares.new_ones(b_squares.shape), b_squares], -1)
    return (left @ right.mT).relu_().sqrt()


def special_order(p: float) -> float | None:
    """`p`, if its norm has a formula of its own."""
    return p if p in (2, 1, 0, math.inf) else None


@planner
class _Between(Fused):
    label, inputs = "CdistBackward0", slice(2)

    def __init__(self, a: Spec, b: Spec, order: float | None) -> None:
        self.order, self.batch = order, broadcast("cdist", a.shape[:-2], b.shape[:-2])
        result = a.fresh(shape=(*self.batch, a.shape[-2], b.shape[-2]))
        self.launch = plan_fused("distances.between", Call("cdist", [result], [a, b, float]), order)

    def composed(self, a: Tensor, b: Tensor, p: float) -> Tensor:
        per_row = math.prod(self.batch + b.shape[-2:])
        pieces = a.unsqueeze(-2).split(max(_DIFFERENCES_AT_ONCE // max(per_row, 1), 1), -3)
        return cat([vector_norm(piece - b.unsqueeze(-3), p, -1) for piece in pieces], -2)

    def saved(self, result: Tensor, *values: Any) -> tuple[Any, ...]:
        return *values, saved_result(result)

    @method_planner
    def _plan_backward(self, a: Spec, b: Spec, *pairs: Spec) -> Launch:
        """The gradient of `a`, given that of the distances and themselves."""
        call = Call("cdist", [a.fresh(shape=self.batch + a.shape[-2:])], [a, b, *pairs, float])
        layouts = a.fresh(), b.fresh(), *pairs
        return plan_copying("distances.between", call, self.order, layouts=layouts)

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Any, Any]:
        a, b, p, lengths = saved

        def of_first(*tensors: Tensor) -> Tensor:
            return self._plan_backward(*[each._spec for each in tensors])(*tensors, p)

        of_a = needs[0] and of_first(a, b, grad, lengths)
        return of_a, needs[1] and of_first(b, a, grad.mT, lengths.mT)

    def differentiable_gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> tuple[Any, Any]:
        a, b, p, _ = saved
        if not p:
            return self.gradients(grad, needs, *saved)
        gaps = a.unsqueeze(-2) - b.unsqueeze(-3)
        (pulls,) = backward.grad(vector_norm(gaps, p, -1), gaps, grad, create_graph=True)
        return pulls.sum(-2), -pulls.sum(-3)


@function
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The `p`-norm distance between each row of `x1` and each row of `x2`."""
    a, b = x1._spec, x2._spec
    if compute_mode not in _USES_MATMUL:
        raise ValueError(
            f"cdist: compute_mode is one of {list(_USES_MATMUL)}, not {compute_mode!r}"
        )
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise RuntimeError(f"cdist: {a} and {b} must be matrices with equally long rows")
    if not a.dtype.is_floating_point or a.dtype is not b.dtype or p < 0:
        raise RuntimeError(
            f"cdist: needs one floating-point dtype and p >= 0, not {a}, {b} and {p}"
        )
    if not a.shape[-1]:
        return x1 @ x2.mT
    uses_matmul = _USES_MATMUL[compute_mode]
    if p == 2 and (
        max(a.shape[-2], b.shape[-2]) > _FEW_ROWS if uses_matmul is None else uses_matmul
    ):
        return _euclidean_by_matmul(x1, x2)
    return _Between(a, b, special_order(float(p))).apply(x1, x2, float(p))
