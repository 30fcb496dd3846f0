"""Transforms that differentiate by the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import inference_mode, is_grad_enabled
from rushlight.engine.graph.recording import node_of
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

Function = Callable[..., Any]
Positions = int | tuple[int, ...]


def _own_variable(primal: Any) -> Tensor:
    if not isinstance(primal, Tensor):
        raise RuntimeError(f"only tensors can be differentiated, not {type(primal).__name__}")
    return primal.view_as(primal) if primal.requires_grad else primal.detach().requires_grad_()


def _has_other_leaves(results: Any, variables: Sequence[Tensor]) -> bool:
    """Whether someone outside the transform may want to differentiate the results."""
    seen = {None, *(node_of(each) for each in variables if each.is_leaf)}
    waiting = [node_of(each) for each in tree_leaves(results) if isinstance(each, Tensor)]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            if node.rule is None:
                return True
            seen.add(node)
            waiting += node.edges
    return False


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, a function from cotangents to the primals' gradients, and any `aux`."""
    with inference_mode(False):
        variables, structure = tree_flatten(tree_map(_own_variable, primals))
        result = func(*tree_unflatten(variables, structure))
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("with has_aux=True, the function must return (output, aux)")
    outputs = tree_leaves(result[0] if has_aux else result)
    if not outputs or not all(isinstance(each, Tensor) for each in outputs):
        raise RuntimeError("a function must return tensors to be differentiated")
    is_watched = is_grad_enabled() and _has_other_leaves(result, variables)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        seeds = tree_leaves(cotangents)
        if len(seeds) != len(outputs):
            raise RuntimeError(f"vjp: got {len(seeds)} cotangents for {len(outputs)} outputs")
        if create_graph is None:
            create_graph = is_grad_enabled() and (is_watched or _has_other_leaves(seeds, ()))
        live = [pair for pair in zip(outputs, seeds, strict=True) if pair[0].requires_grad]
        grads: Sequence[Any] = [None] * len(variables)
        if live:
            roots, seeds = map(list, zip(*live, strict=True))
            grads = backward.grad(
                roots, variables, seeds, retain_graph, create_graph, allow_unused=True
            )
        pairs = zip(variables, grads, strict=True)
        return tree_unflatten(
            [rushlight.zeros_like(x) if g is None else g for x, g in pairs], structure
        )

    if not is_watched:
        result = tree_map(lambda each: each.detach() if isinstance(each, Tensor) else each, result)
    return (result[0], pull_back, result[1]) if has_aux else (result, pull_back)


def _vjp_at(
    func: Function, argnums: Positions, has_aux: bool, args: Sequence[Any]
) -> tuple[Any, ...]:
    """As `vjp`, for some of the arguments. A single position gives its gradient bare."""
    listed = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-len(args) <= at < len(args) for at in listed):
        raise RuntimeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
    positions = [at % len(args) for at in listed]
    if not positions or len(set(positions)) < len(positions):
        raise RuntimeError(f"argnums must name distinct arguments, but is {argnums}")

    def of_chosen(*chosen: Any) -> Any:
        return func(*(dict(enumerate(args)) | dict(zip(positions, chosen, strict=True))).values())

    output, pull_back, *aux = vjp(of_chosen, *(args[at] for at in positions), has_aux=has_aux)
    return (
        output,
        (lambda seed: pull_back(seed)[0]) if isinstance(argnums, int) else pull_back,
        *aux,
    )


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar `func`, and its result."""

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        output, pull_back, *aux = _vjp_at(partial(func, **kwargs), argnums, has_aux, args)
        if not isinstance(output, Tensor) or output.ndim:
            raise RuntimeError("grad: the function must return one tensor of no dimensions")
        return pull_back(rushlight.ones_like(output)), (output, *aux) if has_aux else output

    return differentiated


def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar `func`."""
    both = grad_and_value(func, argnums, has_aux)

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def jacrev(
    func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian of `func`. Rows are found singly, whatever `chunk_size`."""

    def differentiated(*args: Any) -> Any:
        output, pull_back, *aux = _vjp_at(func, argnums, has_aux, args)
        outputs, structure = tree_flatten(output)

        def block(at: int) -> Any:
            shape, rows = outputs[at].shape, []
            for element in range(shape.numel()):
                seeds = [each.new_zeros(each.shape) for each in outputs]
                seeds[at].view(-1)[element] = 1
                rows.append(pull_back(seeds))
            return tree_map(
                lambda *parts: rushlight.stack(parts).view(shape + parts[0].shape), *rows
            )

        jacobian = tree_unflatten([block(at) for at in range(len(outputs))], structure)
        return (jacobian, *aux) if has_aux else jacobian

    return differentiated
