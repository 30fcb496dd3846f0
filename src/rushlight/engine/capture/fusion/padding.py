"""Finds the padding with zeros that a convolution could do itself."""

from __future__ import annotations

from rushlight.core.sliding import Sliding
from rushlight.engine.capture.fusion.flow import Flow, Node, Ref


def _gives_zero(node: Node | None, flow: Flow) -> bool:
    if node is None or node.path != "map.copy" or node.operands[0].is_tensor:
        return False
    return bool(flow.constants.get(node.operands[0].memory) == 0)


def _margins(pad: Node) -> tuple[int, int] | None:
    """The rows above and the columns to the left, if only those dimensions of images grow."""
    assert pad.action.routine is not None
    result, source = pad.results[0].spec, pad.operands[0].spec
    if (
        source.ndim != 4
        or source.shape[:2] != result.shape[:2]
        or result.strides[2] <= result.strides[3]
    ):
        return None
    _, (above, _, _), (before, _, width), _ = pad.action.routine.options
    top, rest = divmod(above * width + before, result.strides[2])
    return top, rest // result.strides[3]


def unpadded_sources(flow: Flow) -> dict[int, tuple[Ref, Sliding]]:
    """For each convolution's position, an input and a way of sliding that give its result."""
    found = {}
    makers: dict[int, Node] = {}  # of the temporaries that are still as they were made
    pads: dict[int, Node] = {}  # with zeros, whose operands are unchanged too
    for position, node in enumerate(flow.nodes):
        if node.path == "conv.forward":
            assert node.action.routine is not None
            source, (sliding,) = node.operands[0], node.action.routine.options
            pad = pads.get(source.memory)
            if pad and source == pad.results[0] and (margins := _margins(pad)):
                padding = tuple(a + b for a, b in zip(sliding.padding, margins, strict=True))
                source, sliding = pad.operands[0], sliding._replace(padding=padding)
            found[position] = source, sliding
        elif node.path == "join.framed" and _gives_zero(makers.get(node.operands[1].memory), flow):
            pads[node.results[0].memory] = node
        for region in map(flow.region, node.destinations):
            makers.pop(region, None)
            pads = {
                at: x for at, x in pads.items() if region not in (at, flow.region(x.operands[0]))
            }
        makers.update((ref.memory, node) for ref in node.results)
    return found
