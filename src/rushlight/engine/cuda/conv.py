"""Plans convolutions as one matrix product a group, with the windows laid out as columns."""

from __future__ import annotations

import math
from operator import add
from typing import Any

from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor
from rushlight.engine.cuda import map as maps
from rushlight.engine.cuda import matmul
from rushlight.engine.cuda import resampling as kernels
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.matmul import as_view
from rushlight.engine.cuda.memory import new_tensor
from rushlight.engine.cuda.reduce import reduce
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.runtime.program import Call


def _flipped(spec: Spec) -> Spec:
    return spec.permuted([0, 2, 1])


class _Matrices:
    """For each group, `outputs = weights @ columns`. A column is one window of one image."""

    def __init__(
        self, name: str, image: Spec, weight: Spec, output: Spec, sliding: Sliding
    ) -> None:
        self.name, self.image, self.rank = name, image, image.ndim - 2
        groups, windows = sliding.groups, output.numel // output.shape[1]
        self.weights = weight.fresh(
            shape=(groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))
        )
        self.columns = image.fresh(shape=(groups, self.weights.shape[2], windows))
        self.outputs = output.fresh(shape=(*self.weights.shape[:2], windows))
        # The memory of `outputs`, in the output's shape.
        order = 1, 0, *range(2, output.ndim)
        self.by_channel = output.viewed(output.shape, dense_strides(output.shape, order))
        self.sizes = [*image.shape[:2], *image.strides[:2], *image.shape[2:], *image.strides[2:]]
        self.sizes += *weight.shape[2:], *output.shape[2:]
        self.sizes += *sliding.stride, *sliding.padding, *sliding.dilation

    def slide(self, kernel: Any, result: Spec, operand: Spec) -> Launch:
        recipe = kernel, result.dtype.element, self.rank
        return bind(Call(self.name, [result], [operand]), recipe, self.sizes, items=result.numel)

    def unfolder(self) -> Launch:
        return self.slide(kernels.unfold, self.columns, self.image)

    def arranger(self, wanted: Spec, given: Spec) -> Launch:
        if wanted is given:
            return lambda tensor: tensor
        return maps.copy(Call(self.name, [wanted], [given]))

    def multiplier(self, result: Spec, left: Spec, right: Spec) -> Launch:
        launch = matmul.product(Call(self.name, [result], [left, right]), left, right)
        return lambda a, b: launch(as_view(left, a), as_view(right, b))

    def finisher(self, result: Spec, found: Spec, *bias: Spec) -> Launch:
        """From memory that lies as `found`, and perhaps a bias, to the result."""
        if not bias:
            arrange = self.arranger(result, found)
            return lambda tensor: arrange(as_view(found, tensor))
        upright = result.viewed(
            (*bias[0].shape, *[1] * self.rank), bias[0].strides * (self.rank + 1)
        )
        call = Call(self.name, [result], [found, upright])
        launch = maps.elementwise(call, add, [result.dtype] * 2)
        return lambda tensor, bias: launch(as_view(found, tensor), as_view(upright, bias))


def forward(call: Call, sliding: Sliding) -> Launch:
    """The output, from the input, the weight and perhaps a bias."""
    (output,), (image, weight, *bias) = call.results, call.operands
    plan = _Matrices(call.name, image, weight, output, sliding)
    unfold, arrange = plan.unfolder(), plan.arranger(weight.fresh(), weight)
    multiply = plan.multiplier(plan.outputs, plan.weights, plan.columns)
    finish = plan.finisher(output, plan.by_channel, *bias)
    return lambda image, weight, *bias: finish(multiply(arrange(weight), unfold(image)), *bias)


def input_gradient(call: Call, sliding: Sliding) -> Launch:
    """A tensor like the input, from one like the output, the weight and perhaps a bias."""
    (image,), (output, weight, *bias) = call.results, call.operands
    plan = _Matrices(call.name, image, weight, output, sliding)
    by_channel = plan.arranger(plan.by_channel, output)
    arrange = plan.arranger(weight.fresh(), weight)
    multiply = plan.multiplier(plan.columns, _flipped(plan.weights), plan.outputs)
    fold, finish = plan.slide(kernels.fold, image, plan.columns), plan.finisher(image, image, *bias)

    def launch(output: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        return finish(fold(multiply(arrange(weight), by_channel(output))), *bias)

    return launch


def weight_gradient(call: Call, sliding: Sliding) -> Launch:
    """Tensors like the weight and the bias, from the input and one like the output.

    The bias is empty if it isn't wanted.
    """
    (weight, bias), (image, output) = call.results, call.operands
    plan = _Matrices(call.name, image, weight, output, sliding)
    unfold, by_channel = plan.unfolder(), plan.arranger(plan.by_channel, output)
    multiply = plan.multiplier(plan.weights, plan.outputs, _flipped(plan.columns))
    finish, others = plan.finisher(weight, weight.fresh()), (0, *range(2, output.ndim))
    total = reduce(Call(call.name, [bias], [output]), SUM, output.shape, others, [bias.dtype])

    def launch(image: Tensor, output: Tensor) -> Any:
        of_weight = finish(multiply(by_channel(output), unfold(image)))
        return of_weight, total(output) if bias.numel else new_tensor(bias)

    return launch
