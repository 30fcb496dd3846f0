"""A depthwise convolution mostly waits for memory, so it runs in one step with its neighbours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rushlight.engine import backend
from rushlight.engine.capture.fusion.flow import Flow, Node, Ref, name_of, new_node, specs_of
from rushlight.engine.capture.fusion.packing import DENSE, DEPTHWISE
from rushlight.engine.runtime.program import Call


def _result(node: Node) -> Ref:
    return (node.destinations or node.results)[0]


def _read(node: Node) -> Sequence[Ref]:
    """Its source, and then its other operands."""
    return node.operands[len(node.destinations) :]


def _layers(nodes: Sequence[Node]) -> list[Any]:
    return [(x.path == DEPTHWISE, x.action.call, *x.action.routine.options) for x in nodes]  # type: ignore[union-attr]


def _feeders(flow: Flow) -> dict[int, int]:
    """The positions of the packed convolutions that alone read one's result, and of that one.

    Only steps that write nothing in place come between the two, so the first may wait.
    """
    mentions = Counter(ref.memory for node in flow.nodes for ref in (*node.results, *node.uses))
    found, latest = {}, None
    for position, node in enumerate(flow.nodes):
        if node.path in (DENSE, DEPTHWISE):
            source = _read(node)[0]
            is_private = flow.covers(source) and source.memory not in flow.returned
            is_fed = latest is not None and _result(flow.nodes[latest]) == source
            if latest is not None and is_fed and is_private and mentions[source.memory] == 2:
                found[position] = latest
            latest = position
        elif node.destinations or node.has_effects:
            latest = None
    return found


def _gain(nodes: Sequence[Node]) -> float:
    result = _result(nodes[-1])
    if any(ref.memory == result.memory for node in nodes for ref in _read(node)):
        return 0  # a band reads some lines of its neighbours
    return float(backend.routine(result.spec.device.type, "packed.gain_of_bands")(_layers(nodes)))


def _joined(nodes: Sequence[Node]) -> Node:
    result = _result(nodes[-1])
    read = [_read(nodes[0])[0], *(ref for node in nodes for ref in _read(node)[1:])]
    call = Call(name_of(nodes), [result.spec], specs_of(read), in_place=True)
    return new_node("packed.in_bands", call, [result, *read], [], _layers(nodes))


def join_layers(flow: Flow) -> int:
    """Returns the number of steps that it made."""
    feeders, nodes, joined = _feeders(flow), dict(enumerate(flow.nodes)), set[int]()
    readers = {first: second for second, first in feeders.items()}
    for middle, node in enumerate(flow.nodes):
        if node.path != DEPTHWISE or middle in joined:
            continue
        before = [feeders[middle]] if middle in feeders and feeders[middle] not in joined else []
        after = [readers[middle]] if middle in readers else []
        choices = [*before, middle], [middle, *after], [*before, middle, *after]
        gains = [(_gain([nodes[at] for at in each]), each) for each in choices if len(each) > 1]
        gain, best = max(gains, default=(0, []))
        if gain > 0:
            nodes[best[-1]] = _joined([nodes.pop(at) for at in best])
            joined.update(best)
    flow.nodes = [nodes[at] for at in sorted(nodes)]
    return len(joined & nodes.keys())
