"""Makes one formula of several steps' formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.core.dtypes import dtype, widened
from rushlight.core.element_types import Type
from rushlight.engine.capture.fusion.flow import Flow, Ref
from rushlight.engine.formulas.lanes import narrowed
from rushlight.engine.language.values import Value


class Link(NamedTuple):
    """One step's formula. `computed` is as for `map.elementwise`."""

    formula: Callable[..., Any]
    results: Sequence[Ref]
    operands: Sequence[Ref]
    computed: Sequence[dtype]
    cost: float


class _Part(NamedTuple):
    formula: Callable[..., Any]
    sources: tuple[tuple[int, Type], ...]  # each operand's number, and what it is converted to
    stored: tuple[Type, ...]


@dataclass(frozen=True)
class Composed:
    """A formula made of others. It holds no sizes, and equal ones share their compiled kernels.

    Values are numbered: the operands backwards from -1, and the parts' results onwards from 0.
    Each is rounded as if it had been stored.
    """

    parts: tuple[_Part, ...]
    gives: tuple[int, ...]
    is_composed = True

    def __call__(self, *operands: Value) -> tuple[Value, ...]:
        lanes, values = max(each.lanes for each in operands), list[Value]()
        for formula, sources, stored in self.parts:
            given = [values[at].to(to).widen() if at >= 0 else operands[~at] for at, to in sources]
            found = formula(*given)
            found = found if isinstance(found, tuple) else (found,)
            if not stored:  # a reduction's term
                return found
            values += map(narrowed, [each.broadcast(lanes) for each in found], stored)
        return tuple(values[at] for at in self.gives)


def composed(links: Sequence[Link], results: Sequence[Ref]) -> Link:
    """One link that gives only those results. A last link that has none gives its own values."""
    wanted, needed = set(results), []
    for link in reversed(links):
        if not (link.results and wanted.isdisjoint(link.results)):
            wanted = wanted.difference(link.results).union(link.operands)
            needed.append(link)
    loads: dict[tuple[Ref, dtype], int] = {}
    values: dict[Ref, int] = {}
    parts, count = [], 0
    for link in reversed(needed):
        sources = [
            (values[ref] if ref in values else ~loads.setdefault((ref, to), len(loads)), to.element)
            for ref, to in zip(link.operands, link.computed, strict=True)
        ]
        stored = tuple([ref.spec.dtype.element for ref in link.results])
        parts.append(_Part(link.formula, tuple(sources), stored))
        values.update(zip(link.results, range(count, count + len(stored)), strict=True))
        count += len(stored)
    formula = Composed(tuple(parts), tuple([values[ref] for ref in results]))
    # A link's cost includes its trip through memory, which is most of an addition's.
    cost = 1 + sum(link.cost - 0.8 for link in needed[1:]) + (needed[0].cost - 1)
    return Link(formula, results, [ref for ref, _ in loads], [to for _, to in loads], cost)


def with_widest(link: Link, links: Sequence[Link], flow: Flow) -> Link:
    """A loop's vectors suit the widest operand. An unused one stands for a wider inner value."""

    def dtypes_of(each: Link) -> list[dtype]:
        tensors = (ref.spec.dtype for ref in (*each.results, *each.operands) if ref.is_tensor)
        return [*map(widened, (*each.computed, *tensors))]

    widest = max((x for each in links for x in dtypes_of(each)), key=lambda x: x.itemsize)
    if any(each.itemsize >= widest.itemsize for each in dtypes_of(link)):
        return link
    operands = [*link.operands, flow.new_number(0)]
    return link._replace(operands=operands, computed=[*link.computed, widest])
