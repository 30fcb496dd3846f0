"""Drops steps whose results are never used, or exist already."""

from __future__ import annotations

from collections import Counter
from typing import Any

from rushlight.engine.capture.fusion.flow import Flow, Node, Ref


def drop_unused(flow: Flow) -> int:
    """Returns the number of steps that went."""
    wanted, kept = set(flow.returned), []
    for node in reversed(flow.nodes):
        written = [each.memory for each in (*node.results, *node.destinations)]
        if node.has_effects or any(at in wanted or at not in flow.temporaries for at in written):
            wanted.update(each.memory for each in node.uses)
            kept.append(node)
    dropped, flow.nodes = len(flow.nodes) - len(kept), kept[::-1]
    return dropped


def drop_repeats(flow: Flow) -> int:
    """Uses an earlier result in place of the same work done again, and a source for its copy."""
    last_write: dict[int, int] = {}
    retyped = set()  # a view with wider elements might not be aligned in other memory
    for position, node in enumerate(flow.nodes):
        last_write.update((flow.region(each), position) for each in node.destinations)
        for each in node.uses:
            if (whole := flow.temporaries.get(each.memory)) and each.spec.dtype is not whole.dtype:
                retyped.add(each.memory)
    writes: Counter[int] = Counter()
    earlier: dict[Any, Node] = {}
    moved: dict[int, Ref] = {}
    kept = []

    def renamed(ref: Any) -> Any:
        if type(ref) is list:
            return [*map(renamed, ref)]
        to = moved.get(ref.memory)
        return ref if to is None else Ref(to.memory, ref.spec, to.shift + ref.shift)

    for position, node in enumerate(flow.nodes):
        node = node._replace(operands=renamed([*node.operands])) if moved else node
        writes.update(map(flow.region, node.destinations))
        made = [each.memory for each in node.results]
        stays_as_made = made and last_write.keys().isdisjoint(made)
        if stays_as_made and not node.has_effects and all(x.is_tensor for x in node.results):
            uses = node.uses
            work = (id(node.action.run), *uses, *(writes[flow.region(each)] for each in uses))
            same = earlier.setdefault(work, node).results
            if _is_plain_copy(node) and made[0] not in retyped:
                same = uses if last_write.get(flow.region(uses[0]), -1) < position else same
            if same is not node.results and flow.returned.isdisjoint(made):
                moved.update(zip(made, same, strict=True))
                if earlier[work] is node:
                    del earlier[work]
                continue
        kept.append(node)
    dropped, flow.nodes = len(flow.nodes) - len(kept), kept
    return dropped


def _is_plain_copy(node: Node) -> bool:
    return node.path == "map.copy" and node.operands[0].spec is node.results[0].spec
