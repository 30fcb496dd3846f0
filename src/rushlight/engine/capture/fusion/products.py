"""Small matrix products that one call repeats, as a recurrent cell's steps do."""

from __future__ import annotations

from collections import Counter
from typing import Any

from rushlight.core.spec import Spec
from rushlight.engine import backend
from rushlight.engine.capture.fusion.flow import Flow, Node, Ref, new_node
from rushlight.engine.capture.replaying.lowering import planned
from rushlight.engine.runtime.program import Call

_FEWEST_USES = 4
_MOST_BYTES = 64 << 10  # a larger weight is packed for each product however it lies
_NARROWEST, _MOST_ROWS = 16, 32  # with more rows, packing is a small part of a product


def _views(node: Node) -> tuple[Spec, ...]:
    """How a product reads its operands, if its device tunes products; otherwise nothing."""
    routine = node.action.routine
    if routine is None or routine.path != "matmul.product" or routine.named:
        return ()
    return routine.options if backend.traits(routine.options[0].device).tunes_products else ()


def _transposed_weight(node: Node) -> tuple[Ref, Spec] | None:
    if not (views := _views(node)) or node.action.call.in_place:
        return None
    left, right = views[:2]
    if right.ndim != 2 or right.strides[0] != 1 or right.nbytes > _MOST_BYTES:
        return None
    is_worth = (
        right.shape[1] >= _NARROWEST and right.shape[0] > 1 and 4 < left.shape[0] <= _MOST_ROWS
    )
    return (node.operands[1], right) if is_worth and right.strides[1] > 1 else None


def share_transposes(flow: Flow) -> int:
    """Transposes a weight once, and not in each product. Returns the number of such weights."""
    writes: Counter[int] = Counter()
    keys: list[Any] = []
    for node in flow.nodes:
        found = _transposed_weight(node)
        keys.append(found and (*found, writes[flow.region(found[0])]))
        writes.update(map(flow.region, node.destinations))
    uses, copies, nodes = Counter(keys), dict[Any, Ref](), []
    for node, key in zip(flow.nodes, keys, strict=True):
        if key is None or uses[key] < _FEWEST_USES:
            nodes.append(node)
            continue
        weight, seen, _ = key
        if key not in copies:
            copies[key] = flow.new_temporary(seen.fresh())
            copying = Call("transpose", [seen.fresh()], [seen])
            nodes.append(new_node("map.copy", copying, [weight._replace(spec=seen)], [copies[key]]))
        (left, _, *bias), call = _views(node), node.action.call
        operands = [node.operands[0], copies[key], *node.operands[2:]]
        call = call._replace(operands=[call.operands[0], seen.fresh(), *call.operands[2:]])
        nodes.append(new_node(node.path, call, operands, node.results, left, seen.fresh(), *bias))
    flow.nodes = nodes
    return len(copies)


def tune_repeats(flow: Flow) -> None:
    """Products of one width share kernels, so together they may repay kernels that fit it better."""
    widths = Counter(views[1].shape[-1] for node in flow.nodes if (views := _views(node)))
    tuned: dict[Any, Any] = {}
    for position, node in enumerate(flow.nodes):
        if (views := _views(node)) and (repeats := widths[views[1].shape[-1]]) >= 2 * _FEWEST_USES:
            call = node.action.call
            key = (call.name, call.in_place, *call.results, *call.operands, *views)
            if key not in tuned:
                tuned[key] = planned(node.path, call, *views, repeats=repeats)
            flow.nodes[position] = node._replace(action=tuned[key])
