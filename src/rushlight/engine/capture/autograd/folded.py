"""A replayed call's stretch of the graph, folded into one node whose backward pass is replayed too.

Anything but a plain `backward` first unfolds it, in place, into the nodes that an eager call makes.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple
from weakref import ref

from rushlight.core.forking import new_lock
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.capture.recording.record import NotRepeatable, is_recording, record
from rushlight.engine.capture.replaying.replay import EAGER, bind
from rushlight.engine.graph import backward
from rushlight.engine.graph.nodes import Gradients, Mark, Needs, Node, Rule, join, make_node

_MOST_RECORDINGS = 8  # of one stretch's backward pass, for gradients of different layouts
_unfolding = new_lock()


class Saved(NamedTuple):
    """In a template, where one of the call's tensors or varying floats goes."""

    at: int
    node: int | Mark | None  # its history
    is_input: bool  # if so it is the caller's own tensor, and has its history already


class Template(NamedTuple):
    """A node of the recorded call. Nodes are numbered: a stretch's sources first, then its own."""

    rule: Rule
    edges: tuple[int | None, ...]
    saved: tuple[Any, ...] | None
    spec: Spec | None
    attributes: dict[str, Any]
    is_freed_by_use: bool


class Stretch:
    """Nodes that the same results lead to, so that a backward pass runs all of them or none."""

    label = "CompiledFunctionBackward"

    def __init__(self, templates: Sequence[Template], entries: Sequence[int]) -> None:
        self.templates = templates  # earliest first
        self.entries = entries  # those that a result or another stretch leads to
        self._replays: dict[Any, tuple[Launch, list[bool]]] = {}  # by the gradients' specs
        self._recordings = 0
        backward.meets_folded_nodes = True

    def fold(self, sources: Sequence[Node | None], tensors: tuple[Tensor, ...]) -> list[Node]:
        """The entries' nodes for one call. Times on the clock are kept free for the others."""
        node = Folded()
        node.rule, node.edges, node.saved, node.hooks = self, sources, tensors, None
        node.order = next(islice(clock, len(self.templates), None))
        if len(self.entries) == 1:
            node.spec = self.templates[self.entries[0]].spec
            return [node]
        node.spec = None
        outlets = [
            make_node(join, (node,), (at,), self.templates[entry].spec, Folded())
            for at, entry in enumerate(self.entries)
        ]
        node.outlets = [*map(ref, outlets)]
        return outlets

    def build(
        self, sources: Sequence[Any], tensors: Any, order: int, entries: Sequence[Node | None]
    ) -> list[Node]:
        """Make the eager nodes, just before `order`, and return the entries'.

        An entry that is given is filled in. `tensors` is None if a backward pass has freed them.
        """
        given, nodes = dict(zip(self.entries, entries, strict=True)), [*sources]
        for at, template in enumerate(self.templates):
            node = given.get(at)
            if node is None:
                node = Node()
                node.hooks = None
            node.rule, node.spec = template.rule, template.spec
            node.edges = [None if each is None else nodes[each] for each in template.edges]
            node.order = order - len(self.templates) + at
            is_freed = tensors is None and template.is_freed_by_use
            node.saved = None if is_freed else _filled(template.saved, tensors, nodes)
            if template.attributes:
                vars(node).update(template.attributes)
            nodes.append(node)
        return [nodes[len(sources) + at] for at in self.entries]

    def __call__(self, grad: Any, needs: Needs, *tensors: Any) -> Sequence[Tensor | None]:
        """The folded node's rule."""
        if type(grad) is Gradients:
            grads = [*grad.values()]
            key: Any = tuple([(at, type(each), each._spec) for at, each in grad.items()])
        else:
            grads, key = [grad], (type(grad), grad._spec)
        if is_recording():
            return self._run(grad, needs, tensors)
        if (known := self._replays.get(key)) is not None:
            launch, present = known
            if (made := launch(*grads, *tensors)) is not EAGER:
                if len(made) == len(present):
                    return made
                waiting = iter(made)
                return [next(waiting) if each else None for each in present]
        if self._recordings >= _MOST_RECORDINGS or any(type(each) is not Tensor for each in grads):
            return self._run(grad, needs, tensors)
        self._recordings += 1
        # A recording tells floats apart by their identity.
        tensors = tuple([float.fromhex(x.hex()) if type(x) is float else x for x in tensors])
        recording = record(lambda: self._run(grad, needs, tensors), [*grads, *tensors])
        found: list[Tensor | None] = recording.result
        try:
            launch = bind(recording.program([each for each in found if each is not None]))
        except NotRepeatable:
            self._recordings = _MOST_RECORDINGS
        else:
            self._replays[key] = launch, [each is not None for each in found]
        return found

    def _run(self, grad: Any, needs: Needs, tensors: Sequence[Tensor]) -> list[Tensor | None]:
        """The sources' gradients, from eager nodes that lead to stand-ins for them."""
        ends = [make_node(None, (), (), each.spec) for each in needs]
        order = next(islice(clock, len(self.templates), None))
        entries = self.build(ends, tensors, order, [None] * len(self.entries))
        arrived = grad if type(grad) is Gradients else {0: grad}
        pending = {entries[at]: each for at, each in arrived.items()}
        backward.propagate(pending, False, None, False)
        return [*map(pending.get, ends)]


def _filled(saved: Any, tensors: Sequence[Tensor], nodes: Sequence[Node]) -> Any:
    if type(saved) is Saved:
        if saved.is_input:
            return tensors[saved.at]
        tensor = alias(tensors[saved.at])
        tensor._node = nodes[saved.node] if isinstance(saved.node, int) else saved.node
        return tensor
    if type(saved) in (tuple, list):
        return type(saved)([_filled(each, tensors, nodes) for each in saved])
    return saved


class Folded(Node):
    """A stretch's node, or one of its outlets if it has several entries."""

    __slots__ = ()
    outlets: list[ref[Node]]

    def shown(self) -> tuple[Any, int]:
        self.unfold()
        return Node.shown(self)

    def unfold(self) -> None:
        with _unfolding:
            if type(self) is not Folded:
                return
            hub: Any = self.edges[0] if self.rule is join else self
            entries = [hub] if hub.spec else [each() for each in hub.outlets]
            hub.rule.build(hub.edges, hub.saved, hub.order, entries)
            for each in filter(None, [hub, *entries]):
                each.__class__ = Node
