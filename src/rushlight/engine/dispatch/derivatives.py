"""How an elementwise op enters the graph, and the rule that takes its gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.formulas.maths import conj
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import (
    Needs,
    Node,
    Rule,
    make_node,
    rule,
    saved_result,
)
from rushlight.engine.graph.recording import node_of

if TYPE_CHECKING:
    from rushlight.engine.dispatch.elementwise import Elementwise

Formula = Callable[..., Any]


def PASS(grad: Any) -> Any:
    """The gradient of an operand that is simply added; it costs no launch."""
    return grad


def parameters_of(formula: Formula) -> tuple[str, ...]:
    return formula.__code__.co_varnames[: formula.__code__.co_argcount]


def _conjugated(gradient: Formula) -> Formula:
    return lambda grad, *values: conj(gradient(conj(grad), *values))


class Derivative:
    """Its tables are indexed by the operands that need a gradient, each being one bit.

    They are made when the op is first recorded, which most never are.
    """

    __slots__ = ("kept", "op", "pickers", "rules", "saved_operands", "uses")

    uses: list[list[int]]  # for each operand, which values its gradient takes
    kept: list[tuple[bool, ...]]  # whether each operand is saved, then whether the result is
    saved_operands: list[set[int]]  # their positions
    pickers: list[Any]  # from the operands, the result and None to what a node saves
    rules: list[Rule]  # for a last operand that is a number, and for one that is a tensor

    def __init__(self, op: Elementwise) -> None:
        self.op, self.rules = op, []

    def prepare(self) -> bool:
        """Whether the op has a gradient."""
        op = self.op
        if self.rules or not op.gradients:
            return bool(self.rules)
        names = (*op.parameters, "out")
        self.uses = [
            [*map(names.index, parameters_of(each)[1:])] if each else [] for each in op.gradients
        ]
        wanted = [
            {value for at, used in enumerate(self.uses) if live >> at & 1 for value in used}
            for live in range(1 << len(op.parameters))
        ]
        self.kept = [tuple(value in each for value in range(len(names))) for each in wanted]
        self.saved_operands = [each - {len(op.parameters)} for each in wanted]
        self.pickers = [
            itemgetter(*(at if keep else -1 for at, keep in enumerate(kept))) for kept in self.kept
        ]
        label = op.label or f"{op.name.title().replace('_', '')}Backward0"
        if isinstance(label, str):
            self.rules = [rule(label)(self._backward())] * 2
        else:
            self.rules = [rule(each)(self._backward()) for each in label]
        return True

    def node(self, result: Tensor, operands: Sequence[Any]) -> Node | None:
        spec = result._spec
        if not (mode.enabled and spec.dtype.differentiable and (self.rules or self.prepare())):
            return None
        edges: list[Node | None] = []
        live, bit = 0, 1
        for each in operands:
            edge = getattr(each, "_node", None)
            if edge is not None and (each._base is None or (edge := node_of(each))):
                live += bit
            edges.append(edge)
            bit += bit
        if not live:
            return None
        own = saved_result(result) if self.kept[live][-1] else None
        backward = self.rules[isinstance(each, Tensor)]
        return make_node(backward, edges, self.pickers[live]((*operands, own, None)), spec)

    def unary_node(self, result: Tensor, x: Tensor) -> Node | None:
        """`node` for one tensor. This and `binary_node` are most of a small model's recording."""
        spec, edge = result._spec, x._node if x._base is None else node_of(x)
        if edge is None or not (mode.enabled and spec.dtype.differentiable):
            return None
        if not (self.rules or self.prepare()):
            return None
        keeps_x, keeps_own = self.kept[1]
        saved = x if keeps_x else None, saved_result(result) if keeps_own else None
        return make_node(self.rules[0], (edge,), saved, spec)

    def binary_node(self, result: Tensor, x: Tensor, y: Any, is_tensor: bool) -> Node | None:
        """`node` for a tensor, then a tensor or a number."""
        spec = result._spec
        if not (mode.enabled and spec.dtype.differentiable and (self.rules or self.prepare())):
            return None
        first, second = x._node if x._base is None else node_of(x), None
        if is_tensor:
            second = y._node if y._base is None else node_of(y)
        if second is not None:
            keeps_x, keeps_y, keeps_own = self.kept[2 if first is None else 3]
        elif first is not None:
            keeps_x, keeps_y, keeps_own = self.kept[1]
        else:
            return None
        saved = (
            x if keeps_x else None,
            y if keeps_y else None,
            saved_result(result) if keeps_own else None,
        )
        return make_node(self.rules[is_tensor], (first, second), saved, spec)

    def spared(self, target: Tensor, operands: Sequence[Any]) -> tuple[Any, ...]:
        """The operands, with copies of those that the gradient needs and a write would destroy."""
        live, bit = 0, 1
        for each in operands:
            if getattr(each, "_node", None) is not None and node_of(each):
                live += bit
            bit += bit
        spared = [*operands]
        for at in self.saved_operands[live]:
            if getattr(spared[at], "_storage", None) is target._storage:
                spared[at] = spared[at].clone()
        return tuple(spared)

    def _backward(self) -> Rule:
        op = self.op
        options: dict[str, Any] = {"name": f"{op.name} backward", "masks": op.masks}
        kernels = {
            at: None if formula is PASS else type(op)(formula, cost=op.cost, **options)
            for at, formula in enumerate(op.gradients)
            if formula is not None
        }
        real_steps = [(at, kernel, self.uses[at]) for at, kernel in kernels.items()]
        complex_steps = [
            (at, kernel and kernel.variant(formula=_conjugated(kernel.formula)), used)
            for at, kernel, used in real_steps
            if op.holomorphic
        ]
        nothing: list[Tensor | None] = [None] * len(op.gradients)

        def backward(grad: Tensor, needs: Needs, *saved: Any) -> list[Tensor | None]:
            grads, spec = nothing.copy(), grad._spec
            steps, composes = real_steps, mode.enabled
            if spec.dtype.is_complex:
                steps, composes = complex_steps or real_steps, composes or not complex_steps
            for at, kernel, used in steps:
                if needs[at] is None:
                    continue
                if kernel is None:
                    grads[at] = grad
                elif composes:
                    grads[at] = composed_gradient(kernel, grad, map(saved.__getitem__, used))
                elif not used:
                    grads[at] = kernel.plan(spec)(grad)
                elif len(used) == 1:
                    value = saved[used[0]]
                    key = value._spec if isinstance(value, Tensor) else type(value)
                    grads[at] = kernel.plan(spec, key)(grad, value)
                else:
                    grads[at] = kernel.run((grad, *map(saved.__getitem__, used)))
            return grads

        vars(backward)["saves"] = ("self", *op.parameters[1:], "result")
        return backward


def composed_gradient(gradient: Elementwise, grad: Tensor, values: Iterable[Any]) -> Tensor:
    """A gradient computed op by op, which makes it differentiable."""
    spec = grad._spec

    def operand(parameter: str, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return backend.empty(spec.fresh(dtypes.widened(spec.dtype), ())).fill_(value)
        keeps = parameter in gradient.masks or value._spec.dtype.is_complex
        return value if keeps else value.to(spec.dtype)

    return gradient.formula(grad, *map(operand, gradient.parameters[1:], values))
