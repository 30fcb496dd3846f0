"""Fused layers: a forward routine, a backward routine, and a twin that is composed of other ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

from rushlight.core.devices import META
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Gradients, Needs, Rule, relabelled
from rushlight.engine.graph.recording import is_recorded, new_node, node_of
from rushlight.engine.runtime.tracing import composed


class Fused:
    """A layer for operands of one set of specs, so a subclass is made through `planner`.

    The subclass's constructor checks the specs and sets `launch`, usually from `plan_fused`.
    """

    label: str  # what `grad_fn` shows
    inputs = slice(1)  # the operands that have gradients
    launch: Launch | None = None  # None leaves the work to `composed`
    extras = 0  # how many values are saved after the operands, such as the launch's further results

    arguments: tuple[Any, ...]  # the constructor's

    def __new__(cls, *arguments: Any) -> Self:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    composed: Callable[..., Any]  # the twin, which takes the same operands
    gradients: Rule  # the backward routine: `(grad, needs, *saved)` gives one for each input

    def apply(self, *operands: Any) -> Any:
        if self.launch is None:
            return labelled(self.composed(*operands), self.label)
        result = self.launch(*operands)
        inputs = operands[self.inputs]
        for each in inputs:
            if getattr(each, "_node", None) is not None:
                break
        else:
            return result[0] if type(result) is tuple else result
        if type(result) is tuple:
            result, operands = result[0], operands + result[1:]
        if is_recorded(*inputs):
            result._node = new_node(result._spec, self.rule, inputs, self.saved(result, *operands))
        return result

    def saved(self, result: Tensor, *values: Any) -> tuple[Any, ...]:
        """What the gradients are given, out of the operands and the launch's further results."""
        return values

    def differentiable_gradients(self, grad: Any, needs: Needs, *saved: Any) -> Sequence[Any]:
        """In place of `gradients` under `create_graph`. By default they are the twin's."""
        operands = [*saved[: len(saved) - self.extras]]
        places = range(len(operands))[self.inputs]
        wanted = [at for at, need in zip(places, needs, strict=True) if need]
        # Under `vmap` the twin also serves a pass that records nothing, and gets bare operands.
        create_graph = is_recorded(
            *operands, *(grad.values() if type(grad) is Gradients else [grad])
        )
        for at in wanted:  # views tell them apart, even if one is passed twice or came from another
            own = operands[at]
            operands[at] = own.view(own.shape) if node_of(own) else own.detach().requires_grad_()
        results = self.composed(*operands)
        if not isinstance(grad, Gradients):
            results, grad = [results], {0: grad}
        live = [at for at in grad if results[at].requires_grad]
        if not live:
            return [None] * len(places)
        outputs, seeds = [results[at] for at in live], [grad[at] for at in live]
        sources = {at: operands[at] for at in wanted}
        found = backward.grad(outputs, sources, seeds, create_graph=create_graph, allow_unused=True)
        return [found.get(at) for at in places]

    def _backward(self, *arguments: Any) -> Sequence[Any]:
        return (self.differentiable_gradients if mode.enabled else self.gradients)(*arguments)

    @cached_property
    def rule(self) -> Rule:
        return relabelled(self._backward, self.label)[0]


def method_planner(method: Callable[..., Any]) -> Any:
    """`planner` for a Fused layer's method. The key has the layer's specs, as templates need."""

    def plan(cls: Any, count: int, *key: Any) -> Any:
        return method(cls(*key[:count]), *key[count:])

    recall = planner(plan)
    return cached_property(
        lambda self: partial(recall, type(self), len(self.arguments), *self.arguments)
    )


def plan_fused(path: str, call: Call, *options: Any, layouts: Sequence[Any] = ()) -> Launch | None:
    """`plan_copying`, or None on a device that lacks the routine."""
    offered = backend.offers(backend.device_of(call.name, call.operands), path)
    return plan_copying(path, call, *options, layouts=layouts) if offered else None


def plan_copying(path: str, call: Call, *options: Any, layouts: Sequence[Any] = ()) -> Launch:
    """A routine whose first operands lie as `layouts`, and the others contiguously.

    Any that does not is copied first.
    """
    backend.device_of(call.name, call.operands)
    operands = [*call.operands]
    for at, given in enumerate(operands):
        if isinstance(given, Spec):
            wanted = layouts[at] if at < len(layouts) else given.fresh()
            operands[at] = given if _lies_as(given, wanted) else wanted
    launch = backend.plan(path, call._replace(operands=operands), *options)
    return after_copying(launch, call.operands, operands)


@planner  # for templates of its own, where the routine after it can have none
def _copier(wanted: Spec, given: Spec) -> Launch:
    return backend.plan("map.copy", Call("copy", [wanted], [given]))


def after_copying(launch: Launch, given: Sequence[Any], wanted: Sequence[Any]) -> Launch:
    """From a launch for the `wanted` operands, one for those `given`."""
    copies = {
        at: _copier(spec, given[at])
        for at, spec in enumerate(wanted)
        if spec is not given[at] and spec.device is not META
    }

    def run(*operands: Any) -> Any:
        return launch(*[copies[at](x) if at in copies else x for at, x in enumerate(operands)])

    return composed(Call("copy", (), given), run) if copies else launch


def _lies_as(operand: Spec, wanted: Spec) -> bool:
    steps = zip(operand.shape, operand.strides, wanted.strides, strict=True)
    return operand.dtype is wanted.dtype and all(size < 2 or a == b for size, a, b in steps)


def labelled(result: Tensor, label: str) -> Tensor:
    """A new result of several ops, with `label` as the name that its `grad_fn` shows."""
    if (node := node_of(result)) and node.rule:
        (node.rule,) = relabelled(node.rule, label)
    return result
