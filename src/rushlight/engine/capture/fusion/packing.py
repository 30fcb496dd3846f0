"""Gives products and convolutions their weights packed, in steps that `hoisting` can take out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.spec import Spec
from rushlight.engine import backend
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
from rushlight.engine.planning.loops import dims_of, merged
from rushlight.engine.runtime.program import Call

PRODUCT, DENSE, DEPTHWISE = PATHS = "packed.product", "packed.convolve", "packed.depthwise"
FEWEST_COLUMNS = 16
_FEWEST_ROWS = 12  # fewer wait for the weight however it lies, so a second copy gains nothing
_FEWEST_TERMS = 1 << 20


def steady_memories(flow: Flow, inputs: frozenset[int]) -> set[int]:
    """Those inputs, and what is computed from them alone, if nothing writes to it."""
    written = {ref.memory for node in flow.nodes for ref in node.destinations}
    steady = set(inputs) - written
    for node in flow.nodes if steady else ():
        read = [
            ref.memory for ref in node.uses if ref.is_tensor or ref.memory not in flow.constants
        ]
        if read and steady.issuperset(read) and not node.has_effects:
            steady.update(ref.memory for ref in node.results if ref.memory not in written)
    return steady


def is_packable(node: Node, steady: set[int]) -> bool:
    """Whether its operands are float32, and all but the first are steady."""
    specs = [ref.spec for ref in (*node.results, *node.uses)]
    if node.action.call.in_place or not steady.issuperset(ref.memory for ref in node.uses[1:]):
        return False
    is_plain = all(each.dtype is dtypes.float32 and each.numel for each in specs)
    return is_plain and backend.offers(specs[0].device, DENSE)


def order_of_terms(weight: Spec) -> tuple[int, int] | None:
    """For `packed.pack`: the taps that each channel has together, and the stride of the terms."""
    _, channels, *window = dims_of(weight.shape, [weight])
    if len(run := merged([*window, channels])) <= 1:
        return 1, run[0].strides[0] if run else 1
    run = merged([channels, *window])
    return (run[0].size // channels.size, run[0].strides[0]) if len(run) == 1 else None


def packing_step(weight: Ref, bias: Sequence[Ref], is_depthwise: bool, flow: Flow) -> Node:
    spec = backend.routine(weight.spec.device.type, "packed.spec_of")(weight.spec, is_depthwise)
    call = Call("packing", [spec], [each.spec for each in (weight, *bias)])
    order = order_of_terms(weight.spec) or ()
    return new_node("packed.pack", call, [weight, *bias], [flow.new_temporary(spec)], *order)


def _as_matrices(node: Node) -> tuple[Ref, ...] | None:
    """A product's left operand, its weight with a row for each output, and perhaps its bias."""
    assert node.action.routine is not None
    left, right, *bias = (each for each in node.action.routine.options if each is not None)
    (depth, columns), rows = right.shape[-2:], merged(dims_of(left.shape, [left])[:-1])
    if len(rows) != 1 or left.strides[-1] != 1 or len(node.operands) != 2 + len(bias):
        return None
    if any(x.strides != (0,) for x in merged(dims_of(right.shape, [right])[:-2])):
        return None
    if bias and any(x.strides != (0,) for x in merged(dims_of(bias[0].shape, bias)[:-1])):
        return None
    (count, (pitch,)) = rows[0]
    if count < _FEWEST_ROWS or columns < FEWEST_COLUMNS or count * depth * columns < _FEWEST_TERMS:
        return None
    specs = [
        left.viewed((count, depth), (pitch, 1)),
        right.viewed((columns, depth), right.strides[:-3:-1]),
    ]
    specs += [each.viewed([columns], each.strides[-1:]) for each in bias]
    return tuple(ref._replace(spec=spec) for ref, spec in zip(node.operands, specs, strict=True))


def pack_products(flow: Flow) -> int:
    """Returns the number of weights. A product packs as it goes, so only sealed ones gain."""
    steady, nodes, packs = steady_memories(flow, flow.terms.sealed), [], dict[Any, Ref]()
    for node in flow.nodes:
        is_product = node.path == "matmul.product" and is_packable(node, steady)
        if not (is_product and (matrices := _as_matrices(node))):
            nodes.append(node)
            continue
        left, weight, *bias = matrices
        if (key := matrices[1:]) not in packs:
            nodes.append(packing_step(weight, bias, False, flow))
            packs[key] = nodes[-1].results[0]
        call = Call(node.action.call.name, node.action.call.results, [left.spec, packs[key].spec])
        nodes.append(new_node(PRODUCT, call, [left, packs[key]], node.results))
    flow.nodes = nodes
    return len(packs)


def as_finish(
    nodes: Sequence[Node], product: Ref, chain: Chain, results: Sequence[Ref], flow: Flow
) -> Fusion | None:
    """The first step applies the others' chain to its sums before it stores them.

    Nothing else may need those sums.
    """
    node, link = nodes[0], with_widest(composed(chain.links, results), chain.links, flow)
    routine = node.action.routine
    assert routine is not None
    if len(results) != 1 or results[0].spec.dtype is not dtypes.float32:
        return None
    if any(each is not dtypes.float32 for each in link.computed):
        return None
    own = node.results[0].spec
    channels = own.shape[-1 if node.path == PRODUCT else 1]
    operands = [None if ref == product else ref.spec for ref in link.operands]
    finish_of = backend.routine(own.device.type, "packed.finish_of")
    finish = finish_of(link.formula, product.spec, channels, operands, link.cost)
    if finish is None:
        return None

    def fused() -> Node:
        # What lies as the result does must be seen alike, if the two are to share their memory.
        result, others = results[0]._replace(spec=own), (x for x in link.operands if x != product)
        read = [
            *node.operands,
            *(x._replace(spec=own) if x.spec is product.spec else x for x in others),
        ]
        is_new = result.memory in made_by(nodes) and flow.covers(result)
        call = Call(name_of(nodes), [own], specs_of(read), in_place=not is_new)
        arguments, made = (read, [result]) if is_new else ([result, *read], [])
        return new_node(node.path, call, arguments, made, *routine.options, finish)

    return Fusion(finish, gain_of(chain.links, link) + 2 * moving([product]), fused)
