"""Transforms that differentiate by the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from operator import itemgetter
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.transforms.batching.batched import add_level, remove_level
from rushlight.engine.transforms.batching.layer import Level
from rushlight.engine.transforms.variables import Differentiation
from rushlight.utils._pytree import tree_flatten, tree_structure

Function = Callable[..., Any]
Positions = int | tuple[int, ...]
Rebuild = Callable[[Sequence[Any]], Any]

_only = itemgetter(0)


def flattened(tree: Any) -> tuple[list[Any], Rebuild]:
    """The leaves, and what puts others in their places. The usual trees skip the general walk."""
    if isinstance(tree, Tensor):
        return [tree], _only
    kind = type(tree)
    if kind is dict or kind is tuple or kind is list:
        leaves = list(tree.values() if kind is dict else tree)
        if all(isinstance(each, Tensor) for each in leaves):
            if kind is not dict:
                return leaves, kind
            keys = list(tree)
            return leaves, lambda values: dict(zip(keys, values, strict=True))
    leaves, structure = tree_flatten(tree)
    return leaves, structure.unflatten


def positions_of(argnums: Any, count: int) -> list[int]:
    """The positions, among `count` arguments, that `argnums` names."""
    listed = (argnums,) if isinstance(argnums, int) else argnums
    if not isinstance(listed, tuple) or not all(isinstance(at, int) for at in listed):
        raise RuntimeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")
    if not all(-count <= at < count for at in listed):
        raise RuntimeError(f"argnums is {argnums}, but there are {count} positional arguments")
    positions = [at % count for at in listed]
    if not positions or len(set(positions)) < len(positions):
        raise RuntimeError(f"argnums must name distinct arguments, but is {argnums}")
    return positions


class Recording:
    """One call of a function, with the graph from its chosen arguments to its outputs."""

    def __init__(
        self,
        name: str,
        func: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Any,
        has_aux: bool,
    ) -> None:
        """An `argnums` of `...` chooses all the arguments."""
        args, is_single = list(args), isinstance(argnums, int)
        if is_single and 0 <= argnums < len(args):
            places: Sequence[Any] = (argnums,)
        else:
            places = range(len(args)) if argnums is ... else positions_of(argnums, len(args))
        chosen = args[places[0]] if is_single else tuple([args[at] for at in places])
        primals, self.like_inputs = flattened(chosen)
        with Differentiation() as self.differentiation:
            self.variables = [*map(self.differentiation.variable, primals)]
            own = self.like_inputs(self.variables)
            for at, each in zip(places, (own,) if is_single else own, strict=True):
                args[at] = each
            self.output = func(*args, **kwargs)
        self.differentiation.check_unwritten(self.variables)
        self._aux: list[Any] = []
        if has_aux:
            if not (isinstance(self.output, tuple) and len(self.output) == 2):
                raise RuntimeError(
                    f"{name}: with has_aux=True, the function must return a tuple: (output, aux)"
                )
            self.output, aux = self.output
            self._aux, self._like_aux = flattened(aux)
        self.outputs, self.like_outputs = flattened(self.output)
        self.is_watched = mode.enabled and self.differentiation.is_watched(self.outputs + self._aux)

    def check_outputs(self, name: str) -> None:
        if not self.outputs:
            raise RuntimeError(f"{name}: the function must return at least one tensor")
        for each in self.outputs:
            if not isinstance(each, Tensor) or not each._spec.dtype.differentiable:
                given = each._spec if isinstance(each, Tensor) else type(each).__name__
                raise RuntimeError(
                    f"{name}: the function must return floating point or complex tensors, not {given}"
                )

    def check_real(self, name: str) -> None:
        self.check_outputs(name)
        for each in (*self.variables, *self.outputs):
            if each._spec.dtype.is_complex:
                raise RuntimeError(f"{name}: inputs and outputs must be real, not {each._spec}")

    def value(self) -> Any:
        return self.like_outputs(self.differentiation.released(self.outputs, self.is_watched))

    def aux(self) -> Any:
        return self._like_aux(self.differentiation.released(self._aux, self.is_watched))

    def gradients(self, seeds: Sequence[Any], retain: bool, create_graph: bool) -> list[Tensor]:
        return self.differentiation.gradients(
            self.outputs, self.variables, seeds, retain, create_graph
        )


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, a function from cotangents to the primals' gradients, and any `aux`."""
    call = Recording("vjp", func, primals, {}, ..., has_aux)
    call.check_outputs("vjp")

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        are_single = isinstance(cotangents, Tensor) and isinstance(call.output, Tensor)
        if not are_single and tree_structure(cotangents) != tree_structure(call.output):
            raise RuntimeError("vjp: the cotangents must have the structure of the outputs")
        seeds = flattened(cotangents)[0]
        if create_graph is None:
            create_graph = mode.enabled
        is_watched = create_graph and (call.is_watched or call.differentiation.is_watched(seeds))
        return call.like_inputs(call.gradients(seeds, retain_graph, is_watched))

    return (call.value(), pull_back, call.aux()) if has_aux else (call.value(), pull_back)


def _gradient(name: str, call: Recording) -> Any:
    output = call.output
    if not isinstance(output, Tensor):
        raise RuntimeError(
            f"{name}: the function must return a tensor, not {type(output).__name__}; anything "
            "further needs has_aux=True"
        )
    if output._spec.ndim:
        raise RuntimeError(
            f"{name}: the function must return a scalar tensor, not {output._spec}; use vjp or jacrev"
        )
    return call.like_inputs(call.gradients((None,), call.is_watched, call.is_watched))


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar `func`, and its result."""

    @wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = Recording("grad_and_value", func, args, kwargs, argnums, has_aux)
        gradient = _gradient("grad_and_value", call)
        return gradient, (call.value(), call.aux()) if has_aux else call.value()

    return differentiated


def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar `func`."""

    @wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = Recording("grad", func, args, kwargs, argnums, has_aux)
        gradient = _gradient("grad", call)
        return (gradient, call.aux()) if has_aux else gradient

    return differentiated


def basis(tensors: Sequence[Tensor], start: int, count: int) -> list[Tensor]:
    """Rows of the identity over all the tensors' elements, as a batch in the shape of each tensor."""
    parts = []
    for each in tensors:
        spec = each._spec
        if not start and count == spec.numel:
            part = rushlight.eye(count, dtype=spec.dtype, device=spec.device)
        else:
            part = rushlight.zeros(count, spec.numel, dtype=spec.dtype, device=spec.device)
            part.diagonal(start).fill_(1)
        parts.append(part if spec.ndim == 1 else part.view(count, *spec.shape))
        start -= spec.numel
    return parts


def _rows(call: Recording, start: int, count: int, is_last: bool) -> list[Tensor]:
    """Some rows of the Jacobian, for each variable."""
    seeds, options = (
        basis(call.outputs, start, count),
        (call.is_watched or not is_last, call.is_watched),
    )
    if count == 1:  # this also serves a backward that can't be mapped
        return [each[None] for each in call.gradients([seed[0] for seed in seeds], *options)]
    with Level(count) as level:
        grads = call.gradients([add_level(seed, level) for seed in seeds], *options)
        return [remove_level(each, level) for each in grads]


def _split_rows(wholes: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Sequence[Tensor]]:
    """For each output, its rows of every whole, with its shape in place of their first dimension."""
    blocks, start = [], 0
    for output in outputs:
        shape, count = output._spec.shape, output._spec.numel
        parts = wholes if len(outputs) == 1 else [each[start : start + count] for each in wholes]
        if len(shape) != 1:
            parts = [each.view(shape + each._spec.shape[1:]) for each in parts]
        blocks.append(parts)
        start += count
    return blocks


def _jacobian_blocks(call: Recording, chunk_size: int | None) -> list[Sequence[Tensor]]:
    """For each output, its Jacobian by each variable."""
    total = sum([each._spec.numel for each in call.outputs])
    if chunk_size is None or chunk_size >= total:
        return _split_rows(_rows(call, 0, total, True), call.outputs)
    chunks = [
        _rows(call, start, min(chunk_size, total - start), start + chunk_size >= total)
        for start in range(0, total, chunk_size)
    ]
    return _split_rows([rushlight.cat(each) for each in zip(*chunks, strict=True)], call.outputs)


def jacrev(
    func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian of `func`, by one backward pass for all its rows.

    chunk_size: how many rows to find at once, which bounds the memory.
    """
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"jacrev: chunk_size must be positive, not {chunk_size}")

    @wraps(func, updated=())
    def differentiated(*args: Any) -> Any:
        call = Recording("jacrev", func, args, {}, argnums, has_aux)
        call.check_real("jacrev")
        jacobian = call.like_outputs([*map(call.like_inputs, _jacobian_blocks(call, chunk_size))])
        return (jacobian, call.aux()) if has_aux else jacobian

    return differentiated
