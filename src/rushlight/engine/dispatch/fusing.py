"""What the layers that have kernels of their own share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import rushlight
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import node_of


def plan_fused(path: str, call: Call, leading: Sequence[Spec], *options: Any) -> Launch | None:
    """A routine's launch, or None on a device that lacks it.

    The first operands are laid out as `leading` and the others contiguously, by copying if need be.
    """
    backend.device_of(call.name, call.operands)
    rest = [each.fresh() if isinstance(each, Spec) else each for each in call.operands]
    wanted = [*leading, *rest[len(leading) :]]
    copies = [at for at, each in enumerate(call.operands) if not _lies_as(each, wanted[at])]
    operands = [wanted[at] if at in copies else each for at, each in enumerate(call.operands)]
    try:
        launch = backend.plan(path, call._replace(operands=operands), *options)
    except NotImplementedError:
        return None

    def after_copying(*given: Any) -> Any:
        arguments = list(given)
        for at in copies:
            arguments[at] = backend.empty(wanted[at]).copy_(alias(given[at]))
        return launch(*arguments)

    return after_copying if copies else launch


def _lies_as(operand: Any, wanted: Any) -> bool:
    if not isinstance(operand, Spec):
        return True
    steps = zip(operand.shape, operand.strides, wanted.strides, strict=True)
    return operand.dtype is wanted.dtype and all(size < 2 or a == b for size, a, b in steps)


def through_ops(
    composed: Callable[..., Tensor], grad: Tensor, needs: Needs, *inputs: Tensor
) -> list[Tensor | None]:
    """Differentiable gradients for a fused op, from its twin that is made of other ops."""
    apart = [each.view_as(each) for each in inputs]  # the same tensor may come twice
    wanted = [each for each, need in zip(apart, needs, strict=True) if need]
    found = iter(rushlight.autograd.grad(composed(*apart), wanted, grad, create_graph=True))
    return [next(found) if need else None for need in needs]


def labelled(result: Tensor, label: str) -> Tensor:
    """A new result of several ops, with `label` as the name that its `grad_fn` shows."""
    if (node := node_of(result)) and node.rule:
        node.rule = rule(label)(partial(node.rule))
    return result
