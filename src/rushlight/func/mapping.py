"""`vmap`, which makes a function of one sample work on a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

Function = Callable[..., Any]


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
