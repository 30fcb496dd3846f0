"""Turns groups of steps into single launches, where that repays compiling them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from rushlight.core.element_types import Type
from rushlight.engine import backend
from rushlight.engine.capture.fusion import chains
from rushlight.engine.capture.fusion.chains import Chain, Link, composed, with_widest
from rushlight.engine.capture.fusion.flow import Flow, Node, Ref, new_node
from rushlight.engine.capture.fusion.groups import Group, in_order
from rushlight.engine.runtime.program import Call

# Rough times in nanoseconds, which only decide what is worth compiling.
_STEP, _CACHED_BYTE, _BYTE, _MULTIPLY_ADD = 15, 0.008, 0.02, 0.012
_CACHED_BYTES = 256 << 10
LEAST_GAIN = 150  # of a new kernel, in each call
LEAST_SHARE = 0.002  # of the call's time
_SMALLEST_EPILOGUE = 1 << 14  # elements; a smaller result is still in the cache afterwards
_MOST_KERNELS = 24
_WITH_EPILOGUES = (
    "matmul.product",
    "conv.forward",
    "conv.input_gradient",
    "conv.of_bfloat16",
    "normalization.channels",
)


class _Fusion(NamedTuple):
    """A way to run a group. Those with equal keys mostly share a kernel."""

    key: Hashable
    gain: float
    node: Callable[[], Node]


def _moving(refs: Iterable[Ref]) -> float:
    """The time of a step that only reads or writes these."""
    sizes = [min(x.spec.nbytes, x.spec.numel * x.spec.dtype.itemsize) for x in refs if x.is_tensor]
    return _STEP + sum(size * (_BYTE if size > _CACHED_BYTES else _CACHED_BYTE) for size in sizes)


def _time(node: Node) -> float:
    routine, terms = node.action.routine, 0
    if routine and node.path == "matmul.product":
        terms = routine.options[0].numel * routine.options[1].shape[-1]
    elif node.path.startswith("conv."):
        images, weight, *_ = node.action.call.operands
        if node.path == "conv.weight_gradient":
            images, weight = weight, node.action.call.results[0]
        terms = weight.numel * images.shape[0] * math.prod(images.shape[2:])
    return _moving((*node.results, *node.uses)) + terms * _MULTIPLY_ADD


def _gain(links: Sequence[Link], whole: Link) -> float:
    apart = sum(_moving((*link.results, *link.operands)) for link in links)
    return apart - _moving((*whole.results, *whole.operands))


def _specs(refs: Iterable[Ref]) -> list[Any]:
    return [ref.spec for ref in refs]


def _wanted_results(groups: Sequence[Group], flow: Flow) -> dict[Group, set[int]]:
    """The memories among those that each group writes whose contents matter after it."""
    live, wanted = set(flow.returned), {}
    for group in reversed(groups):
        written = {x.memory for node in group.nodes for x in (*node.results, *node.destinations)}
        wanted[group] = {at for at in written if at in live or at not in flow.temporaries}
        if group.chain is None:
            live.update(ref.memory for node in group.nodes for ref in node.uses)
            continue
        for link in reversed(group.chain.links):
            live.difference_update(ref.memory for ref in link.results if flow.covers(ref))
            live.update(ref.memory for ref in link.operands)
    return wanted


def _made(nodes: Iterable[Node]) -> set[int]:
    return {ref.memory for node in nodes for ref in node.results}


def _name(nodes: Iterable[Node]) -> str:
    return "+".join(node.action.call.name for node in nodes)


def _as_loop(group: Group, chain: Chain, results: list[Ref], flow: Flow) -> _Fusion:
    link, nodes = composed(chain.links, results), group.nodes

    def node() -> Node:
        formula, _, operands, computed, cost = with_widest(link, chain.links, flow)
        in_place = not _made(nodes).issuperset(ref.memory for ref in results)
        call = Call(_name(nodes), _specs(results), _specs(operands), in_place)
        arguments, made = ([*results, *operands], []) if in_place else (operands, results)
        return new_node("map.elementwise", call, arguments, made, formula, computed, cost)

    return _Fusion(link.formula, _gain(chain.links, link), node)


def _as_epilogue(
    first: Node, group: Group, chain: Chain, results: list[Ref], keeps_product: bool, flow: Flow
) -> _Fusion | None:
    """The chain runs on each block of a product or a convolution, as soon as that is finished."""
    if first.path not in _WITH_EPILOGUES or not first.results:
        return None
    (product, *besides), inner = first.results, first.action.call
    if not backend.offers(product.spec.device, "epilogue.attached"):
        return None
    seen = [ref for ref in chain.tensors if ref.memory == product.memory]
    if len(seen) != 1 or not flow.covers(seen[0]) or seen[0].spec.shape != chain.shape:
        return None
    if product.spec.numel < _SMALLEST_EPILOGUE or product.spec.dtype is not seen[0].spec.dtype:
        return None
    if any(ref.memory in chain.written for ref in first.uses):
        return None
    if not {ref.memory for ref in besides}.isdisjoint(ref.memory for ref in chain.tensors):
        return None
    if not chain.written.keys() <= flow.temporaries.keys():  # an optimizer's update gains nothing
        return None
    if any(ref.spec.strides != seen[0].spec.strides for ref in results):
        return None
    link = with_widest(composed(chain.links, results), chain.links, flow)
    pointwise = Call(inner.name, _specs(results), _specs(link.operands))
    options = link.formula, link.computed, link.cost
    is_possible = backend.routine(product.spec.device.type, "epilogue.is_possible")
    if not is_possible(first.action.run, pointwise, *options):
        return None
    # A product that nothing else needs is put where a result will replace it.
    home, fresh = seen[0], _made(group.nodes)
    if not keeps_product and seen[0] not in results:
        alike = (ref for ref in results if ref.memory in fresh and ref.spec is seen[0].spec)
        home = next(alike, home)
    written = [home, *besides, *(ref for ref in results if ref != home)]
    others = [*dict.fromkeys(ref for ref in link.operands if ref not in (*written, seen[0]))]
    places = {ref: at for at, ref in enumerate(written)} | {seen[0]: 0}
    places |= {ref: at for at, ref in enumerate(others, len(written) + len(first.operands))}
    origins = [places[ref] for ref in (*results, *link.operands)]
    name = _name([first, *group.nodes])
    whole = Call(name, _specs(written), [*inner.operands, *_specs(others)], in_place=True)
    arguments = [*written, *first.operands, *others]
    routine = "epilogue.attached", whole, arguments, [], first.action.run, pointwise, origins
    gain = _gain(chain.links, link) + _moving([product])
    return _Fusion(("after", link.formula), gain, partial(new_node, *routine, *options))


@dataclass(frozen=True)
class _Start:
    """A reduction's first state, whatever the type of the operands that its term now takes."""

    state: tuple[tuple[Type, float], ...]

    def __call__(self, type: Type) -> tuple[tuple[Type, float], ...]:
        return self.state


def _as_term(group: Group, chain: Chain, last: Node, flow: Flow) -> _Fusion | None:
    """A reduction computes the chain's values as it goes, and they are never stored."""
    call, routine = last.action.call, last.action.routine
    assert routine is not None
    reduction, shape, dims, computed, cost = _reduce_options(*routine.options, **routine.named)
    if not (chains.is_plain(call, computed) and all(x.is_tensor for x in last.results)):
        return None
    given = [
        chains.spread_over(ref, shape) for ref in chains.declared(last.operands, call.operands)
    ]
    read = [ref for ref in given if ref.memory in chain.written]
    feeding = chain.reshaped(chain.written[read[0].memory], read[0]) if read else None
    sizes = tuple(size for size in shape if size > 1)
    if feeding is None or feeding.shape != sizes or not {*read} <= {*feeding.written.values()}:
        return None
    links = [*feeding.links, Link(reduction.term, (), given, computed, cost)]
    link = with_widest(composed(links, []), links, flow)
    # The loops follow the first operand, and are quick only where all lie alike.
    leader = link.operands[0]
    if not leader.is_tensor or leader.spec.strides != read[0].spec.strides:
        return None
    start = _Start(reduction.start(computed[0].element.widened))
    fused = reduction._replace(start=start, term=link.formula)
    kept = [dim for dim, size in enumerate(shape) if size > 1]
    axes = tuple(kept.index(dim) for dim in dims if dim in kept)
    whole = Call(_name([*group.nodes, last]), call.results, _specs(link.operands))
    options = fused, sizes, axes, link.computed, max(link.cost / len(link.operands), 1)
    node = partial(new_node, "reduce.reduce", whole, link.operands, last.results, *options)
    # Its kernel takes about three times as long to compile as a loop's.
    return _Fusion(fused, _gain(links, link) / 3, node) if axes else None


def _reduce_options(reduction: Any, shape: Any, dims: Any, computed: Any, cost: float = 1) -> Any:
    return reduction, shape, dims, computed, cost


def _with_neighbours(
    group: Group, wanted: dict[Group, set[int]], flow: Flow
) -> Iterator[tuple[Group, Group, _Fusion]]:
    """The ways for a chain to join the step before it or after it: both groups, and their launch."""
    chain = group.chain
    assert chain is not None
    results = [ref for memory, ref in chain.written.items() if memory in wanted[group]]
    for first in group.latest_first() if results else ():
        if len(first.nodes) == 1 and group.meeting_point(first) is not None:
            node = first.nodes[0]
            is_shared = len(first.later) > 1 or not flow.returned.isdisjoint(_made([node]))
            if fusion := _as_epilogue(node, group, chain, results, is_shared, flow):
                yield first, group, fusion
    is_private = all(at in flow.temporaries and at not in flow.returned for at in chain.written)
    if is_private and len(group.later) == 1:
        (last,) = group.later
        node = last.nodes[0]
        if node.path == "reduce.reduce" and (fusion := _as_term(group, chain, node, flow)):
            yield group, last, fusion


def _repaying(fusions: Iterable[_Fusion], total: float, room: int) -> set[Hashable]:
    gains: Counter[Hashable] = Counter()
    for fusion in fusions:
        gains[fusion.key] += fusion.gain  # type: ignore[assignment]
    least = max(LEAST_GAIN, LEAST_SHARE * total)
    return {key for key, gain in gains.most_common(room) if gain >= least}


def fuse_groups(groups: list[Group], flow: Flow) -> list[str]:
    """Makes the groups the flow's nodes. Returns the names of those that became one launch."""
    total, wanted = sum(map(_time, flow.nodes)), _wanted_results(groups, flow)
    pairs = [x for group in groups if group.chain for x in _with_neighbours(group, wanted, flow)]
    chosen = _repaying((fusion for _, _, fusion in pairs), total, _MOST_KERNELS // 2)
    fused: dict[Group, _Fusion] = {}
    for first, second, fusion in pairs:
        is_free = first.nodes and second.nodes and fused.keys().isdisjoint((first, second))
        if fusion.key in chosen and is_free and second.meeting_point(first) is not None:
            second.absorb(first)
            fused[second] = fusion
    groups, loops = in_order(groups), {}
    for group in groups:
        if group.chain and len(group.nodes) > 1 and group not in fused:
            results = [ref for at, ref in group.chain.written.items() if at in wanted[group]]
            if results:
                loops[group] = _as_loop(group, group.chain, results, flow)
    chosen = _repaying(loops.values(), total, _MOST_KERNELS - len(chosen))
    fused |= {group: fusion for group, fusion in loops.items() if fusion.key in chosen}
    flow.nodes, names = [], []
    for group in groups:
        flow.nodes += [fused[group].node()] if group in fused else group.nodes
        names += [flow.nodes[-1].action.call.name] if group in fused else []
    return names
