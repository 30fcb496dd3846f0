"""Drops steps whose results are never used, or exist already."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rushlight.engine.capture.fusion.flow import SPARE_BYTES, Flow, Node, Ref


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


class _Uses:
    """When each memory is last read and last written, by the steps' positions."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._last_write: dict[int, int] = {}
        self._last_use = dict.fromkeys(flow.returned, len(flow.nodes))
        # A view with wider elements might not be aligned in other memory.
        self._retyped: set[int] = set()
        for position, node in enumerate(flow.nodes):
            self._last_write.update((flow.region(each), position) for each in node.destinations)
            for memory, spec, _ in node.uses:
                self._last_use[memory] = max(self._last_use.get(memory, 0), position)
                if memory in flow.temporaries and spec.dtype is not flow.temporaries[memory].dtype:
                    self._retyped.add(memory)

    def stay_as_made(self, results: Sequence[Ref]) -> bool:
        return all(ref.is_tensor and ref.memory not in self._last_write for ref in results)

    def source_serves(self, node: Node, position: int) -> bool:
        """Whether the node is a copy, and its source could be read in place of that."""
        if node.path != "map.copy":
            return False
        (source,), (copy,) = node.operands, node.results
        if source.spec is not copy.spec or copy.memory in self._retyped:
            return False
        if self._last_write.get(self._flow.region(source), -1) > position:
            return False
        return self._held_longer([source], position + 1) <= copy.spec.nbytes + SPARE_BYTES

    def may_wait(self, results: Sequence[Ref], position: int) -> bool:
        """A backward pass may repeat a step on purpose, so as not to hold its result."""
        return self._held_longer(results, position) <= SPARE_BYTES

    def _held_longer(self, refs: Sequence[Ref], position: int) -> int:
        """The bytes of these that would otherwise be free by then."""
        freed = [ref.memory for ref in refs if self._last_use.get(ref.memory, 0) < position]
        return sum(
            self._flow.temporaries[at].nbytes for at in freed if at in self._flow.temporaries
        )


def drop_repeats(flow: Flow) -> int:
    """Uses an earlier result in place of the same work done again, and a source for its copy."""
    uses, writes = _Uses(flow), Counter[int]()
    earlier: dict[Any, Sequence[Ref]] = {}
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
        if node.results and not node.has_effects and uses.stay_as_made(node.results):
            given, made = node.uses, [ref.memory for ref in node.results]
            work = (id(node.action.run), *given, *(writes[flow.region(ref)] for ref in given))
            same: Sequence[Ref] = ()
            if uses.source_serves(node, position):
                same = given
            elif work in earlier and uses.may_wait(earlier[work], position):
                same = earlier[work]
            if same and flow.returned.isdisjoint(made):
                moved.update(zip(made, same, strict=True))
                continue
            earlier[work] = node.results
        kept.append(node)
    dropped, flow.nodes = len(flow.nodes) - len(kept), kept
    return dropped
