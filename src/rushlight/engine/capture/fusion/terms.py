"""A reduction computes a chain's values as it goes, so that they are never stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rushlight.core.dtypes import dtype
from rushlight.core.element_types import Type
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.engine.capture.fusion import chains
from rushlight.engine.capture.fusion.composing import Link, composed, with_widest
from rushlight.engine.capture.fusion.costs import Fusion, gain_of
from rushlight.engine.capture.fusion.flow import Flow, name_of, new_node, specs_of
from rushlight.engine.capture.fusion.groups import Group
from rushlight.engine.formulas.reductions import Reduction
from rushlight.engine.runtime.program import Call

_COMPILING = 3  # its kernels take so many times as long to compile as a pointwise loop
# A function such as `sin` or `erf` is a third slower as a term than in a pointwise loop. Only the
# trip through memory that is beyond the caches costs more than that.
_LONG_FUNCTION, _CACHED_BYTES = 3, 8 << 20


class _Options(NamedTuple):
    """Those of `reduce.reduce`."""

    reduction: Reduction
    shape: Shape
    dims: Shape
    computed: Sequence[dtype]
    cost: float = 1


@dataclass(frozen=True)
class _Start:
    """A reduction's first state, whatever the type of the operands that its term now takes."""

    state: tuple[tuple[Type, float], ...]

    def __call__(self, type: Type) -> tuple[tuple[Type, float], ...]:
        return self.state


def _lies_as(operand: Spec, terms: Spec) -> bool:
    """Whether it moves through memory in their order. A reduction has no quick way to transpose."""
    strides = [operand.strides[dim] for dim in terms.memory_order()] if operand.ndim else []
    steps = [abs(each) for each in strides if each]
    return steps == sorted(steps, reverse=True)


def as_term(group: Group, last: Group, flow: Flow) -> Fusion | None:
    """`last` is the only group that must follow the chain's."""
    chain, node = group.chain, last.nodes[0]
    call, routine = node.action.call, node.action.routine
    if chain is None or routine is None or routine.path != "reduce.reduce":
        return None
    if any(at in flow.returned or at not in flow.temporaries for at in chain.written):
        return None
    reduction, shape, dims, computed, cost = _Options(*routine.options, **routine.named)
    if not (chains.is_plain(call, computed) and all(ref.is_tensor for ref in node.results)):
        return None
    given = [chains.spread_over(x, shape) for x in chains.declared(node.operands, call.operands)]
    read = [ref for ref in given if ref.memory in chain.written]
    feeding = chain.reshaped(chain.written[read[0].memory], read[0]) if read else None
    kept = [dim for dim, size in enumerate(shape) if size > 1]
    sizes, axes = tuple(shape[dim] for dim in kept), tuple(kept.index(x) for x in dims if x in kept)
    if feeding is None or feeding.shape != sizes or not {*read} <= {*feeding.written.values()}:
        return None
    is_cached = read[0].spec.nbytes <= _CACHED_BYTES
    if is_cached and any(each.cost >= _LONG_FUNCTION for each in chain.links):
        return None
    links = [*feeding.links, Link(reduction.term, (), given, computed, cost)]
    link = with_widest(composed(links, []), links, flow)
    tensors = [ref for ref in link.operands if ref.is_tensor]
    if not (axes and tensors and all(_lies_as(ref.spec, read[0].spec) for ref in tensors)):
        return None
    start = _Start(reduction.start(computed[0].element.widened))
    fused = reduction._replace(start=start, term=link.formula)
    whole = Call(name_of([*group.nodes, node]), call.results, specs_of(link.operands))
    options = _Options(fused, sizes, axes, link.computed, max(link.cost / len(link.operands), 1))
    make = partial(new_node, "reduce.reduce", whole, link.operands, node.results, *options)
    return Fusion(fused, gain_of(links, link) / _COMPILING, make)
