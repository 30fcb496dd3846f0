"""Transforms of functions. They are built on reverse mode, and `vmap` is a loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.graph import backward
from rushlight.engine.graph.grad_mode import inference_mode, is_grad_enabled
from rushlight.engine.graph.recording import node_of
from rushlight.engine.ops.shape._rearrange import rearrange
from rushlight.nn.modules.module import Module
from rushlight.nn.utils import stateless
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "rearrange",
    "stack_module_state",
    "vjp",
    "vmap",
]

Function = Callable[..., Any]
Positions = int | tuple[int, ...]


def functional_call(
    module: Module, parameter_and_buffer_dicts: Any, *args: Any, **options: Any
) -> Any:
    """`module(*args, **kwargs)` with its tensors replaced by those of a dict, or of several."""
    given = parameter_and_buffer_dicts
    tables = [given] if isinstance(given, Mapping) else given
    merged = {name: value for table in tables for name, value in table.items()}
    if len(merged) != sum(map(len, tables)):
        raise ValueError("functional_call: a name appears in more than one dict")
    return stateless.functional_call(module, merged, *args, **options)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], ...]:
    """The parameters and the buffers of like models, each stacked into a new leaf."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected models of one class, in one mode")

    def stacked(*tensors: Tensor) -> Tensor:
        return rushlight.stack(tensors).detach().requires_grad_(tensors[0].requires_grad)

    states = [(dict(model.named_parameters()), dict(model.named_buffers())) for model in models]
    return tree_map(stacked, *states)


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


def jvp(func: Function, primals: Any, tangents: Any, *, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, its derivative in the direction of the tangents, and any `aux`."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise RuntimeError("jvp: the primals and the tangents must be tuples")
    output, pull_back, *aux = vjp(func, *primals, has_aux=has_aux)
    is_watched = any(each.requires_grad for each in tree_leaves((output, tangents)))
    # Pulling back is linear, so its own vjp is the same everywhere, and is the Jacobian itself.
    (pushed,) = vjp(pull_back, tree_map(rushlight.zeros_like, output))[1](tangents)
    return output, pushed if is_watched else tree_map(Tensor.detach, pushed), *aux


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


def jacfwd(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """The same as `jacrev`, since there is no forward mode."""
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)


def _is_collection(value: Any) -> bool:
    """Whether it has dimensions of its own, as a TensorDict has, and so is mapped over whole."""
    return hasattr(type(value), "_add_batch_dim") and not isinstance(value, Tensor)


def _is_batch(value: Any) -> bool:
    return isinstance(value, Tensor) or _is_collection(value)


def _spread(role: str, dims: Any, tree: Any) -> list[Any]:
    """A dimension for each leaf of `tree`, from a `dims` that may give one for a whole branch."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_leaves(tree, _is_collection))
    if _is_batch(tree) and isinstance(dims, tuple) and len(dims) == 1:
        return [dims[0]]
    if not isinstance(tree, (tuple, list, dict)) or len(dims) != len(tree):
        raise ValueError(f"vmap: {role} {dims} does not have the structure of the values")
    keys = tree if isinstance(tree, dict) else range(len(tree))
    return [dim for key in keys for dim in _spread(role, dims[key], tree[key])]


def _column(leaf: Any, dim: int | None, size: int) -> Sequence[Any]:
    """What each call gets of one argument."""
    if not _is_collection(leaf):
        return [leaf] * size if dim is None else leaf.unbind(dim)
    # A function may add entries to a collection, so each call gets its own.
    if dim is None:
        return [leaf.clone(False) for _ in range(size)]
    return leaf.unbind(dim)


def _slices(args: tuple[Any, ...], in_dims: Any) -> list[Any]:
    leaves, structure = tree_flatten(args, _is_collection)
    pairs = list(zip(leaves, _spread("in_dims", in_dims, args), strict=True))
    mapped = [(leaf, dim) for leaf, dim in pairs if dim is not None]
    if not all(_is_batch(x) and -x.ndim <= dim < x.ndim for x, dim in mapped):
        raise ValueError(f"vmap: in_dims {in_dims} names a dimension that an argument lacks")
    sizes = {leaf.size(dim) for leaf, dim in mapped}
    if len(sizes) != 1 or 0 in sizes:
        raise ValueError(f"vmap: the mapped dimensions need one positive size, not {sorted(sizes)}")
    (size,) = sizes
    columns = [_column(leaf, dim, size) for leaf, dim in pairs]
    return [tree_unflatten(list(row), structure) for row in zip(*columns, strict=True)]


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """A function that calls `func` on each slice along `in_dims`, and stacks the results."""
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(
            f"vmap: randomness is 'error', 'same' or 'different', not {randomness!r}"
        )

    def mapped(*args: Any, **kwargs: Any) -> Any:
        state, results = rushlight.get_rng_state(), []
        for each in _slices(args, in_dims):
            if randomness == "same":
                rushlight.set_rng_state(state)
            results.append(func(*each, **kwargs))
        if randomness == "error" and not state.equal(rushlight.get_rng_state()):
            raise RuntimeError("vmap: the function draws random numbers, so choose a randomness")
        columns = zip(*(tree_leaves(each, _is_collection) for each in results), strict=True)
        joined = [
            column[0] if dim is None else rushlight.stack(column, dim)
            for column, dim in zip(columns, _spread("out_dims", out_dims, results[0]), strict=True)
        ]
        return tree_unflatten(joined, tree_flatten(results[0], _is_collection)[1])

    return mapped
