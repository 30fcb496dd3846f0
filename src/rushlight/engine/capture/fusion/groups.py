"""Gathers neighbouring steps into groups, keeping every read and write in its order."""

from __future__ import annotations

from collections import defaultdict
from operator import attrgetter

from rushlight.engine.capture.fusion.chains import Chain
from rushlight.engine.capture.fusion.flow import Flow, Node

_by_position = attrgetter("position")


class Group:
    """Steps that run one after another. `earlier` groups must run before it, and `later` after."""

    def __init__(self, node: Node, position: int, chain: Chain | None) -> None:
        self.nodes, self.position, self.chain = [node], position, chain
        self.earlier: set[Group] = set()
        self.later: set[Group] = set()

    def latest_first(self) -> list[Group]:
        return sorted(self.earlier, key=_by_position, reverse=True)

    def meeting_point(self, first: Group) -> int | None:
        """A position at which an earlier group and this can run together."""
        if all(each.position >= self.position for each in first.later):
            return self.position
        if all(each.position <= first.position for each in self.earlier):
            return first.position
        return None

    def absorb(self, first: Group) -> None:
        """Leaves `first` empty."""
        position = self.meeting_point(first)
        assert position is not None
        self.position, self.nodes, first.nodes = position, first.nodes + self.nodes, []
        for each in first.earlier:
            each.later.remove(first)
            _order(each, self)
        for each in first.later:
            each.earlier.remove(first)
            _order(self, each)


def _order(first: Group, second: Group) -> None:
    if first is not second:
        first.later.add(second)
        second.earlier.add(first)


def in_order(groups: list[Group]) -> list[Group]:
    return sorted((each for each in groups if each.nodes), key=_by_position)


def one_for_each_step(flow: Flow) -> list[Group]:
    groups, last_effect = [], None
    writer: dict[int, Group] = {}
    readers: dict[int, list[Group]] = defaultdict(list)
    for position, node in enumerate(flow.nodes):
        groups.append(group := Group(node, position, Chain.of(node, flow)))
        written = {*map(flow.region, (*node.results, *node.destinations))}
        for region in written.union(map(flow.region, node.uses)):
            if region in writer:
                _order(writer[region], group)
            readers[region].append(group)
        for region in written:
            for reader in readers.pop(region):
                _order(reader, group)
            writer[region] = group
        # A write that moved ahead of a step that may fail would have to be undone.
        if last_effect and (node.has_effects or not written <= flow.temporaries.keys()):
            _order(last_effect, group)
        last_effect = group if node.has_effects else last_effect
    return groups


def join_chains(groups: list[Group]) -> list[Group]:
    """Each pointwise step joins those that feed it, where no other step has to come between."""
    for group in groups:
        while group.chain and _join_one(group, group.chain):
            pass
    return in_order(groups)


def _join_one(group: Group, chain: Chain) -> bool:
    for first in group.latest_first():
        if first.chain is None or group.meeting_point(first) is None:
            continue
        if both := first.chain.then(chain):
            group.absorb(first)
            group.chain = both
            return True
    return False
