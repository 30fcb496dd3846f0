"""The tensors by which a transform such as `func.grad` differentiates.

All differentiations share the one graph. Each has variables of its own in it, so nested ones can't
be confused, and gives up the history of any result that nobody outside it could differentiate.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rushlight.core.devices import strided
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import inference_mode, mode
from rushlight.engine.graph.nodes import AccumulateGrad, Node, make_node, pass_on, relabelled
from rushlight.engine.graph.recording import node_of
from rushlight.engine.interception import layers
from rushlight.engine.transforms.batching import layer as batching
from rushlight.engine.transforms.batching.batched import Batched, value_of
from rushlight.engine.transforms.batching.per_sample import Expander
from rushlight.engine.transforms.forward.tangents import open_levels, share_tangents, tangents_of

(_alias_backward,) = relabelled(pass_on, "AliasBackward0")


class _State(threading.local):
    opened: tuple[Differentiation, ...] = ()


state = _State()


def _bare(tensor: Tensor) -> Tensor:
    """The same values with no history."""
    if type(tensor) is Batched:
        return tensor.with_value(_bare(tensor.value))
    is_plain = type(tensor) in layers.plain and tensor._spec.layout is strided
    return alias(tensor) if is_plain else tensor.detach()


class Differentiation:
    """Its `with` block records, whatever the mode, and ordinary tensors go in through `variable`."""

    __slots__ = ("_expander", "_outer", "_recording", "horizon", "nodes", "start", "was_recording")

    def __enter__(self) -> Differentiation:
        self.was_recording, self._expander = mode.enabled, batching.state.expander
        self.start = next(clock)
        self.horizon = self.start  # an earlier node belongs to the program outside
        self.nodes: list[Node] = []
        self._recording = None if self.was_recording else inference_mode(False)
        if self._recording:
            self._recording.__enter__()
        if batching.state.levels:
            earlier = getattr(self._expander, "starts", ())
            batching.state.expander = Expander((*earlier, self.start))
        state.opened = (*state.opened, self)
        self._outer, mode.differentiation = mode.differentiation, self
        return self

    def __exit__(self, *exception: Any) -> None:
        state.opened, batching.state.expander = state.opened[:-1], self._expander
        mode.differentiation = self._outer
        if self._recording:
            self._recording.__exit__(*exception)

    def confined(self, hook: Callable[..., Any], tensor: Tensor) -> Callable[..., Any]:
        """A hook on a tensor of the block is for this gradient, and not for those taken of it."""
        start = self.start
        if node_of(tensor).order < start:  # type: ignore[union-attr]
            return hook

        def if_own(grad: Any) -> Any:
            running = mode.differentiation
            return hook(grad) if running is not None and running.start == start else None

        return if_own

    def variable(self, primal: Any) -> Tensor:
        """The primal's values under a node of their own, which keeps their history if they have one."""
        if not isinstance(primal, Tensor):
            raise ValueError(f"only tensors can be differentiated, not {type(primal).__name__}")
        if not primal._spec.dtype.differentiable:
            raise RuntimeError(
                f"only floating point and complex tensors can require gradients, not {primal._spec}"
            )
        own = _bare(primal)
        value, source = value_of(own), node_of(primal) if self.was_recording else None
        if source is None:
            node: Node = AccumulateGrad(value)
        else:
            node = make_node(_alias_backward, (source,), (), value._spec)
        node.is_variable, value._node = True, node
        self.nodes.append(node)
        return share_tangents(primal, own)

    def check_unwritten(self, variables: Sequence[Tensor]) -> None:
        if [each._node for each in variables] != self.nodes:
            raise RuntimeError(
                "a tensor that is being differentiated was used in an in-place operation; write to "
                "a clone"
            )

    def _leads_outside(self, root: Node, inside: set[Node | None]) -> bool:
        """`inside` has nodes that are known not to, and gains those that this search finds."""
        seen, waiting = {root}, [root]
        while waiting:
            node = waiting.pop()
            if node.order < self.horizon:
                return True
            if node.rule is None and (not node.is_variable or _is_open(node)):
                return True
            for edge in node.edges:
                if edge not in seen and edge not in inside:
                    seen.add(edge)  # type: ignore[arg-type]
                    waiting.append(edge)  # type: ignore[arg-type]
        inside |= seen
        return False

    def is_watched(self, values: Iterable[Any]) -> bool:
        """After the block: whether someone outside may want to differentiate any of these."""
        inside: set[Node | None] = {None}
        if open_levels():
            tensors = [each for each in values if isinstance(each, Tensor)]
            values = [*tensors, *(tangent for each in tensors for tangent in tangents_of(each))]
        for each in values:
            node = node_of(each) if isinstance(each, Tensor) else None
            if node not in inside and self._leads_outside(node, inside):  # type: ignore[arg-type]
                return True
        return False

    def released(self, values: Iterable[Any], is_watched: bool) -> list[Any]:
        """The values as the program outside gets them: with history only where that leads to it."""
        inside: set[Node | None] = {None}
        results, levels = [], open_levels()
        for given in values:
            each = given
            node = node_of(each) if isinstance(each, Tensor) else None
            if node is not None and not (is_watched and self._leads_outside(node, inside)):
                each = _bare(each)
            for level in levels if isinstance(each, Tensor) else ():
                if (tangent := level.read(given)) is not None:
                    (kept,) = level.beneath(self.released, [tangent], is_watched)
                    if each is not given or kept is not tangent:
                        level.give(each, kept)
            results.append(each)
        return results

    def gradients(
        self,
        outputs: Sequence[Tensor],
        variables: Sequence[Tensor],
        seeds: Sequence[Any],
        retain_graph: bool,
        create_graph: bool,
    ) -> list[Tensor]:
        """After the block: the variables' gradients, which are zeros for an unused one."""
        for outer in state.opened:  # their graphs are about to lead into this one's
            outer.horizon = min(outer.horizon, self.horizon)
        live = [at for at, output in enumerate(outputs) if node_of(output) is not None]
        if len(live) < len(outputs):
            outputs, seeds = [outputs[at] for at in live], [seeds[at] for at in live]
        grads: Sequence[Any] = [None] * len(variables)
        if live and variables:
            running, mode.differentiation = mode.differentiation, self
            try:
                options = retain_graph, create_graph, True, True
                grads = backward.grad(outputs, variables, seeds, *options)
            finally:
                mode.differentiation = running
        if create_graph:
            grads = self.released(grads, True)
        return [
            variable.new_zeros(variable._spec.shape) if grad is None else grad
            for variable, grad in zip(variables, grads, strict=True)
        ]


def _is_open(variable: Node) -> bool:
    return any(variable in each.nodes for each in state.opened)
