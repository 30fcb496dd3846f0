"""Chooses which groups of steps become single launches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rushlight.engine.capture.fusion.chains import Chain
from rushlight.engine.capture.fusion.composing import composed, with_widest
from rushlight.engine.capture.fusion.costs import Fusion, gain_of, repaying, time_of
from rushlight.engine.capture.fusion.epilogues import as_epilogue
from rushlight.engine.capture.fusion.flow import (
    Flow,
    Node,
    Ref,
    made_by,
    name_of,
    new_node,
    specs_of,
)
from rushlight.engine.capture.fusion.groups import Group, in_order
from rushlight.engine.capture.fusion.terms import as_term
from rushlight.engine.runtime.program import Call

_MOST_KERNELS = 24  # that one program may ask for


def _needed_results(groups: Sequence[Group], flow: Flow) -> dict[Group, list[Ref]]:
    """For each chain, what it writes that matters after it."""
    live, needed = set(flow.returned), {}
    for group in reversed(groups):
        if group.chain is None:
            live.update(ref.memory for node in group.nodes for ref in node.uses)
            continue
        written = group.chain.written.items()
        needed[group] = [ref for at, ref in written if at in live or at not in flow.temporaries]
        for link in reversed(group.chain.links):
            live.difference_update(ref.memory for ref in link.results if flow.covers(ref))
            live.update(ref.memory for ref in link.operands)
    return dict(reversed(needed.items()))


def _as_loop(nodes: Sequence[Node], chain: Chain, results: list[Ref], flow: Flow) -> Fusion:
    link = composed(chain.links, results)

    def fused() -> Node:
        formula, _, operands, computed, cost = with_widest(link, chain.links, flow)
        in_place = not made_by(nodes).issuperset(ref.memory for ref in results)
        call = Call(name_of(nodes), specs_of(results), specs_of(operands), in_place)
        arguments, made = ([*results, *operands], []) if in_place else (operands, results)
        return new_node("map.elementwise", call, arguments, made, formula, computed, cost)

    return Fusion(link.formula, gain_of(chain.links, link), fused)


def _pairs(needed: dict[Group, list[Ref]], flow: Flow) -> Iterator[tuple[Group, Group, Fusion]]:
    """The ways for a chain to join the step before it or after it: both groups, and their launch."""
    for group, results in needed.items():
        for first in group.latest_first() if results else ():
            if first.chain or group.meeting_point(first) is None:
                continue
            if fusion := as_epilogue(first, group, results, flow):
                yield first, group, fusion
        for last in group.later if len(group.later) == 1 else ():
            if fusion := as_term(group, last, flow):
                yield group, last, fusion


def fuse_groups(groups: list[Group], flow: Flow) -> list[str]:
    """Makes the groups the flow's nodes. Returns the names of those that became one launch."""
    total, needed = sum(map(time_of, flow.nodes)), _needed_results(groups, flow)
    pairs = [*_pairs(needed, flow)]
    chosen = repaying((fusion for _, _, fusion in pairs), total, _MOST_KERNELS // 2)
    fused: dict[Group, Fusion] = {}
    for first, second, fusion in pairs:
        is_free = first.nodes and second.nodes and fused.keys().isdisjoint((first, second))
        if fusion.key in chosen and is_free and second.meeting_point(first) is not None:
            second.absorb(first)
            fused[second] = fusion
    loops = {
        group: _as_loop(group.nodes, group.chain, results, flow)
        for group, results in needed.items()
        if group.chain and results and len(group.nodes) > 1 and group not in fused
    }
    chosen = repaying(loops.values(), total, _MOST_KERNELS - len(chosen))
    fused |= {group: fusion for group, fusion in loops.items() if fusion.key in chosen}
    flow.nodes, names = [], []
    for group in in_order(groups):
        if group in fused:
            group.nodes = [fused[group].node()]
            names.append(group.nodes[0].action.call.name)
        flow.nodes += group.nodes
    return names
