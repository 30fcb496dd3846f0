"""Gives each sample its own gradient of a tensor that the samples share.

The graph is recorded on plain values, so by itself it would sum such a gradient over the batch.
Under a `func.grad` that is opened inside a `vmap`, a shared tensor that descends from the variables
is therefore repeated for each sample, with stride 0, where it first meets a Batched one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.graph import recording
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, Node, rule
from rushlight.engine.graph.recording import node_of
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    expanded,
    levels_of,
    union,
    value_of,
    wrap,
)
from rushlight.engine.transforms.batching.layer import Level, state


@contextmanager
def reopened(levels: Levels) -> Iterator[None]:
    """A block in which a program's own backward code can work on one sample of a finished `vmap`."""
    with ExitStack() as stack:
        for level in levels:
            if not level.is_open:
                stack.enter_context(level)
        yield


def with_levels(tensor: Tensor, added: Levels) -> Tensor:
    """Map levels of any age over the first dimensions of a plain or a Batched tensor."""
    if type(tensor) is not Batched:
        return wrap(tensor, added) if added else tensor
    return _in_order(tensor.value, tensor.levels + added) if added else tensor


def without_levels(grad: Tensor, own: Levels) -> Tensor:
    """Make these levels a gradient's first dimensions. It stays Batched in any others."""
    grad = for_each_sample(grad, own)
    others = tuple([level for level in levels_of(grad) if level not in own])
    levels = union(own, others)
    value = expanded(grad, levels)
    if not others:
        return value
    if levels != others + own:
        dims = [*map(levels.index, others + own), *range(len(levels), value._spec.ndim)]
        value = value.permute(dims)
    return wrap(value, others)


def _in_order(value: Tensor, levels: Levels) -> Tensor:
    if all(a.order < b.order for a, b in pairwise(levels)):
        return wrap(value, levels)
    ordered = union(levels[:1], levels[1:])
    if len(ordered) < len(levels):
        raise RuntimeError("vmap: a gradient can't be taken between one sample and the others")
    dims = [*map(levels.index, ordered), *range(len(levels), value._spec.ndim)]
    return wrap(value.permute(dims), ordered)


@rule("ExpandBackward0")
def sharing_backward(grad: Tensor, needs: Needs, level: Level) -> tuple[Tensor]:
    """Once the level is closed, the engine sums over its dimension."""
    return (with_levels(grad, (level,)) if level.is_open else grad,)


@planner
def _repeated(spec: Spec, count: int) -> Spec:
    return spec.viewed((count, *spec.shape), (0, *spec.strides))


class Expander:
    """The layer's expander, for the times at which the open differentiations began."""

    __slots__ = ("starts",)

    def __init__(self, starts: tuple[int, ...]) -> None:
        self.starts = starts

    def separates(self, node: Node, level: Level) -> bool:
        """Whether a differentiation began inside the level, and before the node."""
        for start in self.starts:  # noqa: SIM110 - a generator would triple the cost
            if level.order < start < node.order:
                return True
        return False

    def __call__(self, operand: Tensor, levels: Levels) -> Tensor:
        value, own = value_of(operand), levels_of(operand)
        if value._node is None or not mode.enabled or (node := node_of(value)) is None:
            return operand
        added: Levels = ()
        for level in levels:
            if level not in own and self.separates(node, level):
                spec = _repeated(value._spec, level.size)
                value = recording.view(value, spec, value._offset, sharing_backward, level)
                added = (level, *added)
        if not added:
            return operand
        return wrap(value, added) if len(added) == 1 and not own else _in_order(value, added + own)


def is_separate(given: Any, level: Level) -> bool:
    """Whether it is a tensor of which each of the level's samples gets its own gradient."""
    node = node_of(given) if isinstance(given, Tensor) else None
    expander = state.expander
    return node is not None and isinstance(expander, Expander) and expander.separates(node, level)


def for_each_sample(operand: Any, levels: Levels) -> Any:
    """What the layer would hand to a rule, for code that unwraps its operands itself."""
    if state.expander is None or not isinstance(operand, Tensor):
        return operand
    return state.expander(operand, levels)
