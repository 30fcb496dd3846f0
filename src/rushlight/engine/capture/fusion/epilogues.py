"""A chain runs on each block of the step that feeds it, as soon as that block is finished."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.engine import backend
from rushlight.engine.capture.fusion import packing
from rushlight.engine.capture.fusion.chains import Chain
from rushlight.engine.capture.fusion.composing import composed, with_widest
from rushlight.engine.capture.fusion.costs import Fusion, gain_of, moving
from rushlight.engine.capture.fusion.flow import (
    Flow,
    Node,
    Ref,
    made_by,
    name_of,
    new_node,
    specs_of,
)
from rushlight.engine.capture.fusion.groups import Group
from rushlight.engine.runtime.program import Call

_ROUTINES = (
    "matmul.product",
    "conv.forward",
    "conv.input_gradient",
    "conv.of_bfloat16",
    "normalization.channels",
    "resampling.resample",
)
FEWEST_ELEMENTS = 1 << 14  # a smaller result is still in the cache afterwards


def _as_seen(node: Node, chain: Chain, flow: Flow) -> Ref | None:
    """The chain's view of the node's first result, if the chain may follow each block of that."""
    if node.path not in (*_ROUTINES, *packing.PATHS) or not node.results:
        return None
    product, *besides = node.results
    spec = product.spec
    is_small = spec.numel < FEWEST_ELEMENTS and node.path not in packing.PATHS
    if is_small or not backend.offers(spec.device, "epilogue.attached"):
        return None
    # Other blocks are still being computed meanwhile.
    if any(ref.memory in chain.written for ref in node.uses):
        return None
    if not {ref.memory for ref in besides}.isdisjoint(ref.memory for ref in chain.tensors):
        return None
    if not all(at in flow.temporaries for at in chain.written):  # an update would gain nothing
        return None
    seen = [ref for ref in chain.tensors if ref.memory == product.memory]
    if len(seen) != 1 or not flow.covers(seen[0]):
        return None
    return (
        seen[0] if (seen[0].spec.shape, seen[0].spec.dtype) == (chain.shape, spec.dtype) else None
    )


def _is_shared(product: Ref, first: Group, group: Group, flow: Flow) -> bool:
    others = (node for each in first.later if each is not group for node in each.nodes)
    is_used = any(ref.memory == product.memory for node in others for ref in node.uses)
    return is_used or product.memory in flow.returned


def _home(product: Ref, first: Group, group: Group, results: Sequence[Ref], flow: Flow) -> Ref:
    """Where the product goes: if nothing else needs it, where a new result will replace it."""
    if _is_shared(product, first, group, flow) or product in results:
        return product
    new = made_by(group.nodes)
    return next((x for x in results if x.memory in new and x.spec is product.spec), product)


def as_epilogue(first: Group, group: Group, results: Sequence[Ref], flow: Flow) -> Fusion | None:
    """`results` are those of the group's chain that are needed after it."""
    node, chain = first.nodes[0], group.chain
    assert chain is not None
    product = _as_seen(node, chain, flow)
    if product is None or any(ref.spec.strides != product.spec.strides for ref in results):
        return None
    if node.path in packing.PATHS:
        if _is_shared(product, first, group, flow) and product not in results:
            return None
        return packing.as_finish([node, *group.nodes], product, chain, results, flow)
    link = with_widest(composed(chain.links, results), chain.links, flow)
    name, launch = name_of([node, *group.nodes]), node.action.run
    pointwise = Call(name, specs_of(results), specs_of(link.operands))
    formula = link.formula, link.computed, link.cost
    is_possible = backend.routine(product.spec.device.type, "epilogue.is_possible")
    if not is_possible(launch, pointwise, *formula):
        return None
    home = _home(product, first, group, results, flow)

    def fused() -> Node:
        written = [home, *node.results[1:], *(ref for ref in results if ref != home)]
        read = [*dict.fromkeys(ref for ref in link.operands if ref not in (*written, product))]
        places = {ref: at for at, ref in enumerate(written)} | {product: 0}
        places |= {ref: at for at, ref in enumerate(read, len(written) + len(node.operands))}
        origins = [places[ref] for ref in (*results, *link.operands)]
        operands = [*node.action.call.operands, *specs_of(read)]
        whole = Call(name, specs_of(written), operands, in_place=True)
        arguments, options = [*written, *node.operands, *read], (launch, pointwise, origins)
        return new_node("epilogue.attached", whole, arguments, [], *options, *formula)

    return Fusion(("after", link.formula), gain_of(chain.links, link) + moving([product]), fused)
