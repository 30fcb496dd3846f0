"""Tangents from an op's own backward rule, for the ops that have no forward rule.

That rule multiplies by the transposed Jacobian. It is linear in the gradient, so differentiating it
with respect to the gradient multiplies by the Jacobian itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.graph.backward import grad
from rushlight.engine.graph.grad_mode import enable_grad, mode
from rushlight.engine.transforms.batching.batched import (
    Levels,
    expanded,
    levels_of,
    union,
    value_of,
    wrap,
)
from rushlight.engine.transforms.forward.declaring import Call, replaced, tensors_in, total
from rushlight.engine.transforms.forward.tangents import (
    share_tangents,
    tangents_of,
    without_history,
)

# From the results, the variables, their tangents and `create_graph`, to each result's tangent.
Push = Callable[[list[Tensor], list[Tensor], list[Tensor], bool], Sequence[Any]]


def _at_levels(tensor: Tensor, levels: Levels) -> Tensor:
    """Each sample gets a gradient of its own only if it has an operand of its own."""
    if levels_of(tensor) == levels:
        return tensor
    return tensor + wrap(expanded(tensor.new_zeros(()), levels), levels)


def _leaf(tensor: Tensor) -> Tensor:
    value = value_of(tensor).detach().requires_grad_()
    value._node.is_variable = True  # so that no transform takes it for one of the program's leaves
    return wrap(value, levels) if (levels := levels_of(tensor)) else value


def _variable(operand: Tensor, levels: Levels, is_recorded: bool) -> Tensor:
    own = _at_levels(operand, levels)
    if is_recorded and own.requires_grad:
        return own.view(own._spec.shape)
    return share_tangents(own, _leaf(own))


def _needs_graph(tensors: Sequence[Tensor]) -> bool:
    if any(each.requires_grad for each in tensors):
        return True
    return any(tangent.requires_grad for each in tensors for tangent in tangents_of(each))


def gradients(outputs: Any, inputs: Any, seeds: Any, create_graph: bool) -> Any:
    return grad(outputs, inputs, seeds, True, create_graph, allow_unused=True)


def _moves_with_seed(gradient: Tensor) -> bool:
    if gradient.requires_grad:
        return True
    if not gradient.is_meta and value_of(gradient).to_dense().any():
        raise NotImplementedError("forward mode needs this op's backward to be differentiable")
    return False


def _by_two_passes(
    results: list[Tensor], variables: list[Tensor], tangents: list[Tensor], create_graph: bool
) -> Sequence[Any]:
    seeds = [_leaf(each.new_ones(each._spec.shape)) for each in results]
    pairs = zip(gradients(results, variables, seeds, True), tangents, strict=True)
    live = [pair for pair in pairs if pair[0] is not None and _moves_with_seed(pair[0])]
    if not live:
        return [None] * len(results)
    pulled, directions = zip(*live, strict=True)
    return gradients([each.to_dense() for each in pulled], seeds, directions, create_graph)


def _by_gradient(
    results: list[Tensor], variables: list[Tensor], tangents: list[Tensor], create_graph: bool
) -> Sequence[Any]:
    """A real number's tangent is the product of its gradient with the operands' tangents."""
    seed = results[0].new_ones(results[0]._spec.shape)
    pairs = zip(gradients(results, variables, [seed], create_graph), tangents, strict=True)
    terms = [(g.to_dense().conj() * t).sum() for g, t in pairs if g is not None]
    return [total(*terms)]


def _by_any_way(results: list[Tensor], *rest: Any) -> Sequence[Any]:
    spec = results[0]._spec
    is_number = len(results) == 1 == spec.numel and not spec.dtype.is_complex
    return (_by_gradient if is_number else _by_two_passes)(results, *rest)


def transposed(call: Call, push: Push = _by_any_way) -> Any:
    """Run the op once, recording it, and get its results' tangents from that record."""
    operands = call.operands()
    levels: Levels = ()
    for each in operands:
        levels = union(levels, levels_of(each))
    is_recorded = mode.enabled
    keeps_history = is_recorded and any(each.requires_grad for each in operands)
    is_watched = keeps_history or (
        is_recorded and _needs_graph([*operands, *call.tangents.values()])
    )
    duals = {id(each): each for each in operands if id(each) in call.tangents}
    variables = {key: _variable(each, levels, is_recorded) for key, each in duals.items()}
    with enable_grad():
        returned = call.run_with(lambda each: variables.get(id(each), each))
    originals = {id(variables[key]): each for key, each in duals.items()}
    originals |= {id(each): each for each in operands}
    results = [
        each for each in tensors_in([returned]) if each.requires_grad and id(each) not in originals
    ]
    if any(union(levels, levels_of(each)) != levels for each in results):
        raise NotImplementedError(
            f"forward mode through {call.entry.op.name} with randomness='different' needs its dual "
            "operand to be mapped over too"
        )
    if results:
        found = push(
            results, [*variables.values()], [*map(call.tangent, duals.values())], is_watched
        )
        for result, tangent in zip(results, found, strict=True):
            if keeps_history:
                originals[id(result)] = call.give(result, tangent)
            elif is_watched:  # only tangents have a history
                originals[id(result)] = call.give(share_tangents(result, result.detach()), tangent)
            else:
                originals[id(result)] = call.give(without_history(result), tangent)
    return replaced(returned, lambda each: originals.get(id(each), each))


def _by_one_pass(
    results: list[Tensor], variables: list[Tensor], tangents: list[Tensor], create_graph: bool
) -> Sequence[Any]:
    return gradients(results, variables, [tangents[0].to(results[0]._spec.dtype)], create_graph)


def symmetric(call: Call, input: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The rule of an op whose Jacobian is its own transpose, as that of an activation is."""
    is_simple = len(call.tangents) == 1 and id(input) in call.tangents
    if is_simple and not input._spec.dtype.is_complex and len(call.operands()) == 1:
        return transposed(call, _by_one_pass)
    return transposed(call)
