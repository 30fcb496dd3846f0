"""Gathers neighbouring steps into groups, keeping every read and write in its order."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter

from rushlight.engine.capture.fusion.chains import Chain
from rushlight.engine.capture.fusion.flow import SPARE_BYTES, Flow, Node

_by_position = attrgetter("position")


@dataclass(eq=False)
class _Life:
    """A temporary, and the positions of the first and last steps that use it."""

    nbytes: int
    first: int
    last: int = 0


class Group:
    """Steps that run one after another. `earlier` groups must run before it, and `later` after."""

    def __init__(self, node: Node, position: int, chain: Chain | None, others: list[int]) -> None:
        self.nodes, self.position, self.chain = [node], position, chain
        self.lives: set[_Life] = set()  # of the temporaries that it uses
        self._recorded_at = {position}
        self._others = others  # for each position, how many steps before it aren't pointwise
        self.earlier: set[Group] = set()
        self.later: set[Group] = set()

    def latest_first(self) -> list[Group]:
        return sorted(self.earlier, key=_by_position, reverse=True)

    def meeting_point(self, first: Group) -> int | None:
        """A position at which an earlier group and this can run together.

        Neither moves past other work if more memory would then be in use during that.
        """
        are_close = self._others[self.position] == self._others[first.position + 1]
        may_wait = are_close or first._held_until(self.position) <= SPARE_BYTES
        if may_wait and all(each.position >= self.position for each in first.later):
            return self.position
        may_hurry = are_close or self._growth() <= SPARE_BYTES
        if may_hurry and all(each.position <= first.position for each in self.earlier):
            return first.position
        return None

    def _made(self) -> int:
        return sum(life.nbytes for life in self.lives if life.first in self._recorded_at)

    def _growth(self) -> int:
        """The bytes that it allocates, less those that it is the last to use."""
        return self._made() - sum(x.nbytes for x in self.lives if x.last in self._recorded_at)

    def _held_until(self, position: int) -> int:
        """The further bytes that are in use just before that position, if it waits until then."""
        return sum(life.nbytes for life in self.lives if life.last < position) - self._made()

    def absorb(self, first: Group) -> None:
        """Leaves `first` empty."""
        position = self.meeting_point(first)
        assert position is not None
        self.position, self.nodes, first.nodes = position, first.nodes + self.nodes, []
        self.lives |= first.lives
        self._recorded_at |= first._recorded_at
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
    groups, others, last_effect = [], [0], None
    writer: dict[int, Group] = {}
    readers: dict[int, list[Group]] = defaultdict(list)
    for position, node in enumerate(flow.nodes):
        groups.append(group := Group(node, position, Chain.of(node, flow), others))
        others.append(others[-1] + (group.chain is None))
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
    _note_lives(groups, flow)
    return groups


def _note_lives(groups: list[Group], flow: Flow) -> None:
    lives: dict[int, _Life] = {}
    for position, (group, node) in enumerate(zip(groups, flow.nodes, strict=True)):
        for memory, *_ in (*node.results, *node.uses):
            if memory in flow.temporaries:
                life = lives.setdefault(memory, _Life(flow.temporaries[memory].nbytes, position))
                life.last = len(groups) if memory in flow.returned else position
                group.lives.add(life)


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
