"""Normalisation over any grouping of elements: fused launches, and their composed twins."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, key_of
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fusing import labelled, plan_fused
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, Rule, relabelled
from rushlight.engine.graph.recording import copied, is_recorded, pinned, record

_ROWS_PER_SHARE = range(16, 257)  # of a parameter's gradient, summed in single precision
_SHARES = 8


class Grouping(NamedTuple):
    """The input is seen as [batches, depth, groups, width, area].

    Each group of each batch has its own statistics. Parameters run along the channels, which are
    groups × width; or if `by_rows`, along the area.
    """

    batches: int
    depth: int
    groups: int
    width: int
    area: int
    by_rows: bool = False
    centred: bool = True

    @property
    def parameters(self) -> Shape:
        return (self.area,) if self.by_rows else (self.groups, self.width, 1)


_WITHIN = (1, 3, 4)


class Norm:
    """One layer on inputs of one spec. An absent weight is passed as 1.0, an absent bias as 0.0.

    operands: the input, the weight, the bias, and then a mean and a variance if those are fixed.
    """

    def __init__(
        self, name: str, label: str, grouping: Grouping, out: Spec, *operands: Any
    ) -> None:
        self.name, self.label, self.grouping, self.out = name, label, grouping, out
        self.fixed = len(operands) > 3
        self.rule: Rule = relabelled(self._backward, label)[0]
        self.statistics = out.fresh(dtypes.float64, (grouping.batches, grouping.groups))
        self.launch: Launch | None = None
        # What PyTorch saves of the input and the weight, if not those tensors themselves.
        is_laid_out = operands[0].follows(out.memory_order())
        self.keepers = None
        if name == "instance_norm" or (name == "group_norm" and not is_laid_out):
            self.keepers = pinned if is_laid_out else copied, copied
        if out.numel and out.dtype.is_floating_point:
            call = Call(name, [out, self.statistics, self.statistics], [*operands, float])
            path, *options = ("rows", grouping.centred) if grouping.by_rows else ("channels",)
            self.launch = plan_fused(f"normalization.{path}", call, [out], *options)

    def apply(
        self, input: Tensor, weight: Any, bias: Any, *rest: Any, then: Launch | None = None
    ) -> tuple[Tensor, Any, Any]:
        """The result, and the mean and variance of each group. The last argument is eps.

        then: is given those statistics before they are saved, at which a checkpoint's rerun may end.
        """
        results: tuple[Tensor, Any, Any] = (self.launch or self.composed)(
            input, weight, bias, *rest
        )
        result, means, variances = results
        if then:
            then(means, variances)
        if mode.enabled and self.launch:
            inputs = input, weight, bias
            if self.keepers and is_recorded(*inputs):
                input, weight = self.keepers[0](input), self.keepers[1](weight)
            record(
                result, self.rule, inputs, input, weight, key_of(bias), means, variances, rest[-1]
            )
        return results

    def _wide(self, tensor: Any, shape: Shape) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        return tensor.to(dtypes.widened(self.out.dtype)).reshape(shape)

    def _standardised(self, input: Tensor, eps: float, *given: Tensor) -> tuple[Tensor, ...]:
        """The input with zero mean and unit variance, the scale that gave it, and the statistics."""
        grouping = self.grouping
        x = self._wide(input, grouping[:5])
        if given:
            mean, variance = (self._wide(each, (grouping.groups, 1, 1)) for each in given)
            x = x - mean
        else:
            mean = x.mean(_WITHIN, True)
            if grouping.centred:
                x = x - mean
                x = x - x.mean(_WITHIN, True)  # what rounding the mean left over
            variance = (x * x).mean(_WITHIN, True)
        scale = (variance + eps).rsqrt()
        return x * scale, scale, mean, variance

    def composed(
        self, input: Tensor, weight: Any, bias: Any, *rest: Any
    ) -> tuple[Tensor, Any, Any]:
        """`apply`, op by op."""
        unit, _, *moments = self._standardised(input, rest[-1], *rest[:-1])
        shape = self.grouping.parameters
        values = (unit * self._wide(weight, shape) + self._wide(bias, shape)).reshape(input.shape)
        result = input.new_empty_strided(self.out.shape, self.out.strides).copy_(values)
        mean, variance = (alias(each).double().reshape(self.statistics.shape) for each in moments)
        return labelled(result, self.label), mean, variance

    def _backward(
        self, grad: Tensor, needs: Needs, input: Tensor, weight: Any, bias: Any, *rest: Any
    ) -> list[Tensor | None]:
        key: Any = key_of(weight)
        if mode.enabled:
            grads = self._composed_backward(grad, input, weight, *rest)
        else:
            launch = _plan_backward(self, grad._spec, input._spec, key, bias)
            grads = launch(grad, input, weight, *rest)
        result = [grads[0] if needs[0] else None, None, None]
        for at, spec in ((1, key), (2, bias)):
            if needs[at]:  # the engine adds up the shares
                shares = grads[at]
                fits = shares._spec.shape[-spec.ndim :] == spec.shape
                result[at] = shares if fits else shares.reshape(-1, *spec.shape)
        return result

    def _composed_backward(
        self, grad: Tensor, input: Tensor, weight: Any, mean: Tensor, variance: Tensor, eps: float
    ) -> tuple[Tensor, ...]:
        grouping = self.grouping
        unit, scale, _, _ = self._standardised(input, eps, *(mean, variance)[: 2 * self.fixed])
        grad = self._wide(grad, grouping[:5])
        pull = grad * self._wide(weight, grouping.parameters)
        if not self.fixed:
            along = unit * (pull * unit).mean(_WITHIN, True)
            pull = (pull - pull.mean(_WITHIN, True) if grouping.centred else pull) - along
        others = (0, 1, 2, 3) if grouping.by_rows else (0, 1, 4)
        of_weight, of_bias = (each.sum(others).reshape(-1) for each in (grad * unit, grad))
        return (pull * scale).reshape(input.shape), of_weight, of_bias


@planner
def _plan_backward(norm: Norm, grad: Spec, input: Spec, weight: Any, bias: Any) -> Launch:
    grouping, out = norm.grouping, norm.out
    count = grouping.batches
    if grouping.by_rows:
        fewest = _ROWS_PER_SHARE.start if grouping.area < 4096 else 4
        count = -(-count // min(max(count // _SHARES, fewest), _ROWS_PER_SHARE[-1]))
    shapes = [each.shape for each in (weight, bias) if isinstance(each, Spec) and each.ndim]
    shape = shapes[0] if shapes else (math.prod(grouping.parameters),)
    shares = out.fresh(dtypes.widened(out.dtype), (count, *shape) if count > 1 else shape)
    operands = [grad, input, weight, norm.statistics, norm.statistics, float]
    call = Call(f"{norm.name} backward", [out, shares, shares], operands)
    path, option = ("rows", grouping.centred) if grouping.by_rows else ("channels", norm.fixed)
    launch = plan_fused(f"normalization.{path}_backward", call, [out, out], option)
    assert launch is not None
    return launch
