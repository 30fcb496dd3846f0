"""With given statistics, a batch norm is a pointwise formula of a few numbers for each channel."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.engine.capture.fusion.chains import declared, is_plain
from rushlight.engine.capture.fusion.flow import Flow, Node, Ref, new_node
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.language.values import Value, fma
from rushlight.engine.runtime.program import Call


def _factors(
    weight: Value, bias: Value, mean: Value, variance: Value, eps: Value
) -> tuple[Value, ...]:
    return mean, 1 / sqrt(variance + eps) * weight, bias


def _normalised(x: Value, centre: Value, scale: Value, shift: Value) -> Value:
    return fma(x - centre, scale, shift)


def make_pointwise(flow: Flow) -> None:
    """So that it fuses with its neighbours."""
    used = flow.returned.union(ref.memory for node in flow.nodes for ref in node.uses)
    flow.nodes = [each for node in flow.nodes for each in _opened(node, used, flow)]


def _opened(node: Node, used: set[int], flow: Flow) -> list[Node]:
    call = node.action.call
    if node.path != "normalization.channels" or len(call.operands) != 6:
        return [node]
    (out, *statistics), (x, *given) = node.results, declared(node.operands, call.operands)
    channels, wide = x.spec.shape[1], dtypes.widened(x.spec.dtype)
    if statistics[0].spec.shape != (1, channels) or any(ref.memory in used for ref in statistics):
        return [node]
    tensors = [ref.spec for ref in given if ref.is_tensor]
    fits = all(
        each.shape == (channels,) and each.dtype.itemsize <= wide.itemsize for each in tensors
    )
    if not (fits and is_plain(call)):
        return [node]
    factors = [flow.new_temporary(x.spec.fresh(wide, [channels])) for _ in range(3)]
    by_channel = x.spec.fresh(wide, [channels] + [1] * (x.spec.ndim - 2))
    operands = [x, *(Ref(ref.memory, by_channel) for ref in factors)]
    settling = Call(f"{call.name}'s factors", [ref.spec for ref in factors], call.operands[1:])
    applying = Call(call.name, [out.spec], [ref.spec for ref in operands])
    return [
        new_node("map.elementwise", settling, given, factors, _factors, [dtypes.float64] * 5),
        new_node("map.elementwise", applying, operands, [out], _normalised, [wide] * 4),
    ]
