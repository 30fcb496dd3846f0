"""Makes a loss out of a pointwise formula, with the reduction in the same launch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.tensor import Tensor, key_of
from rushlight.engine.dispatch.elementwise import FLOATS, TO_FLOAT, Elementwise, Formula
from rushlight.engine.dispatch.reducing import plan_reduction
from rushlight.engine.formulas.reductions import MEAN, SUM
from rushlight.engine.graph.nodes import Needs, Rule, relabelled
from rushlight.engine.graph.recording import record, snapshots
from rushlight.engine.ops.losses.reduction import get_enum


class Loss:
    """See `Elementwise` for the gradients and the options. Number operands are floats.

    label, reduced_label: what `grad_fn` shows; a reduced loss is otherwise named for its reduction.
    copies: whether its operands may be overwritten before backward, as PyTorch allows for some.
    """

    def __init__(
        self,
        name: str,
        formula: Formula,
        gradients: Sequence[Formula | None],
        label: str,
        reduced_label: str = "",
        *,
        copies: bool = False,
        **options: Any,
    ) -> None:
        self.copies = copies
        options |= {"gradient": gradients, "promote": TO_FLOAT, "accepts": FLOATS}
        self.each = Elementwise(formula, name=name, label=label, **options)
        self.folds = {"mean": MEAN._replace(term=formula), "sum": SUM._replace(term=formula)}
        self.reduced_label, self.plan = reduced_label, planner(self._plan)

    def _plan(self, reduction: str, *keys: Any) -> tuple[Launch, Rule, Shape, int]:
        get_enum(reduction)
        each = self.each
        losses, operands, _ = each._describe(keys)
        dims, wide = tuple(range(losses.ndim)), dtypes.widened(losses.dtype)
        fold = self.folds[reduction]
        launch = plan_reduction(
            each.name, fold, operands, dims, False, wide, [losses.dtype], each.cost
        )
        (rule,) = relabelled(self._backward, self.reduced_label or f"{reduction.title()}Backward0")
        return launch, rule, losses.shape, math.prod(losses.shape) if reduction == "mean" else 1

    def apply(self, reduction: str, *operands: Any) -> Tensor:
        require_tensors(self.each.name, operands[0], operands[1])
        if self.copies:
            operands = tuple(snapshots(*operands))
        if reduction == "none":
            return self.each.apply(*operands)
        launch, rule, shape, count = self.plan(reduction, *map(key_of, operands))
        return record(launch(*operands), rule, operands, shape, count, *operands)

    def _backward(
        self, grad: Tensor, needs: Needs, shape: Shape, count: int, *operands: Any
    ) -> Sequence[Any]:
        return self.each.backward(
            (grad / count if count > 1 else grad).expand(shape), needs, *operands
        )


def require_tensors(name: str, *operands: Any) -> None:
    for operand in operands:
        if not isinstance(operand, Tensor):
            raise TypeError(f"{name}: expected a tensor, but got {type(operand).__name__}")
