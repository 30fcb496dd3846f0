"""Pointwise steps that can run as one loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rushlight.core.dtypes import dtype, widened
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.engine.capture.fusion.composing import Link
from rushlight.engine.capture.fusion.flow import Flow, Node, Ref
from rushlight.engine.formulas.reductions import unchanged
from rushlight.engine.planning.loops import by_stride, dims_of, merged
from rushlight.engine.runtime.program import Call

_MOST_COST = 96  # a longer formula gains little more, and is slow to compile
_MOST_TENSORS = 16
_WHOLE_VECTOR = 16  # elements


def spread_over(ref: Ref, shape: Shape) -> Ref:
    """Broadcast to a shape, less its dimensions of size 1. Equal walks then make equal refs."""
    if not ref.is_tensor:
        return ref
    steps = [
        step for size, step in zip(shape, ref.spec.strides_for(shape), strict=True) if size > 1
    ]
    return _walking(ref, tuple([size for size in shape if size > 1]), tuple(steps))


def _walking(ref: Ref, shape: Shape, strides: Shape) -> Ref:
    spec = ref.spec
    if not any(strides):
        shape = strides = ()
    if spec.shape == shape and spec.strides == strides:
        return ref
    return Ref(ref.memory, spec.viewed(shape, strides), ref.shift)


def is_plain(call: Call, computed: Sequence[dtype] = ()) -> bool:
    """Whether it has only real numbers, and real tensors that are on one device and not empty."""
    keys = (*call.results, *call.operands)
    specs = [key for key in keys if isinstance(key, Spec)]
    if any(each.is_complex for each in (*computed, *(spec.dtype for spec in specs))):
        return False
    is_whole = all(spec.numel and spec.device is specs[0].device for spec in specs)
    return is_whole and complex not in keys


def declared(refs: Sequence[Ref], keys: Sequence[Any]) -> list[Ref]:
    """With each number's class as its launch reads it."""
    pairs = zip(refs, keys, strict=True)
    return [ref if ref.is_tensor else Ref(ref.memory, key) for ref, key in pairs]


@dataclass(eq=False)
class Chain:
    """All its refs walk one shape, and it reaches any memory that it writes by one ref alone.

    So an element's turn depends on no other element's, and the links can share a loop.
    """

    shape: Shape
    links: Sequence[Link]
    written: dict[int, Ref]  # by memory
    tensors: dict[Ref, None]  # all that it reads or writes, in order
    orders: set[Shape]  # of the dimensions of what it writes

    @staticmethod
    def of_links(shape: Shape, links: Sequence[Link]) -> Chain:
        written = {ref.memory: ref for link in links for ref in link.results}
        everything = (ref for link in links for ref in (*link.results, *link.operands))
        orders = {tuple(ref.spec.memory_order()) for ref in written.values()}
        return Chain(shape, links, written, {x: None for x in everything if x.is_tensor}, orders)

    @staticmethod
    def of(node: Node, flow: Flow) -> Chain | None:
        call, routine = node.action.call, node.action.routine
        if node.path not in ("map.elementwise", "map.copy") or node.action.kind != "kernel":
            return None
        assert routine is not None
        formula, computed, cost = unchanged, [widened(call.results[0].dtype)], 1.0
        if node.path == "map.elementwise":
            formula, computed, cost = _options(*routine.options, **routine.named)
        if not is_plain(call, computed):
            return None
        targets, shape = node.destinations or node.results, call.results[0].shape
        if any(ref.spec.overlaps or ref.memory in flow.constants for ref in targets):
            return None
        given = declared(node.operands[len(node.destinations) :], call.operands)
        results, operands = ([spread_over(ref, shape) for ref in refs] for refs in (targets, given))
        link = Link(formula, results, operands, computed, cost)
        chain = Chain.of_links(tuple([size for size in shape if size > 1]), [link])
        return chain if chain._is_elementwise() else None

    def _is_elementwise(self) -> bool:
        return all(self.written.get(ref.memory, ref) == ref for ref in self.tensors)

    @cached_property
    def _row(self) -> int:
        """The length of its innermost loop."""
        dims = merged(by_stride(dims_of(self.shape, {ref.spec: 0 for ref in self.tensors})))
        return dims[-1].size if dims else 1

    def reshaped(self, own: Ref, seen: Ref) -> Chain | None:
        """The same work in the shape of `seen`, a view with just the elements that `own` has."""
        if own == seen:
            return self
        a, b = own.spec, seen.spec
        if (own.memory, own.shift, a.dtype, a.numel) != (seen.memory, seen.shift, b.dtype, b.numel):
            return None
        if a.first or b.first or not (a.is_dense and b.is_dense):
            return None
        dims = merged(by_stride(dims_of(self.shape, [a, *(ref.spec for ref in self.tensors)])))
        table = []
        for size, step in zip(b.shape, b.strides, strict=True):
            # The loop that this dimension is a part of.
            within = [
                dim
                for dim in dims
                if step % dim.strides[0] == 0 == dim.size * dim.strides[0] % (size * step)
            ]
            if size > 1 and not within:
                return None
            whole = within[0].strides if size > 1 else (1,) + (0,) * len(self.tensors)
            table.append([each * (step // whole[0]) for each in whole[1:]])
        columns = zip(*table, strict=True) if table else [()] * len(self.tensors)
        new = {x: _walking(x, b.shape, own) for x, own in zip(self.tensors, columns, strict=True)}
        return Chain.of_links(b.shape, [_renamed(link, new) for link in self.links])

    def then(self, later: Chain) -> Chain | None:
        """Both in one loop, if `later` reads what this writes, and the loop would be no slower."""
        if sum(link.cost for link in (*self.links, *later.links)) > _MOST_COST:
            return None
        seen = next((ref for ref in later.tensors if ref.memory in self.written), None)
        if seen is None or math.prod(self.shape) != math.prod(later.shape):
            return None
        own = self.written[seen.memory]
        first, second = self, later.reshaped(seen, own)
        if second is None:
            first, second = self.reshaped(own, seen), later  # type: ignore[assignment]
        if first is None or first.shape != second.shape:
            return None
        # Operands that lie different ways round would slow the steps that had none such.
        if len(orders := first.orders | second.orders) > 1:
            return None
        written, tensors = first.written | second.written, first.tensors | second.tensors
        both = Chain(first.shape, [*first.links, *second.links], written, tensors, orders)
        if not both._is_elementwise() or len(tensors) - len(written) > _MOST_TENSORS:
            return None
        # Short rows would leave vectors part empty for all the steps.
        has_rows = len(both.shape) > 1 and math.prod(both.shape) > 2 * _WHOLE_VECTOR
        is_short = has_rows and both._row < min(_WHOLE_VECTOR, max(first._row, second._row))
        return None if is_short else both


def _options(formula: Any, computed: Sequence[dtype], cost: float = 1) -> tuple[Any, Any, float]:
    return formula, computed, cost


def _renamed(link: Link, new: dict[Ref, Ref]) -> Link:
    results, operands = ([new.get(ref, ref) for ref in refs] for refs in link[1:3])
    return link._replace(results=results, operands=operands)
