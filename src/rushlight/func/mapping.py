"""`vmap`, which makes a function of one sample work on a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.batching.batched import add_level, levels_of, remove_level
from rushlight.engine.transforms.batching.layer import Level, state
from rushlight.utils._pytree import (
    _broadcast_to_and_flatten,
    tree_flatten,
    tree_leaves,
    tree_unflatten,
)

Function = Callable[..., Any]
_DIM_TYPES = {int, type(None)}


def _is_collection(value: Any) -> bool:
    """Whether it has dimensions of its own, as a TensorDict has, and so is mapped over whole."""
    return hasattr(type(value), "_add_batch_dim")


def _is_batch(value: Any) -> bool:
    return isinstance(value, Tensor) or _is_collection(value)


def _reordered(dims: Any, tree: Any) -> Any:
    """With the keys of each dict in the order that they have in `tree`."""
    if isinstance(dims, dict) and isinstance(tree, dict) and dims.keys() == tree.keys():
        return type(tree)({key: _reordered(dims[key], tree[key]) for key in tree})
    if type(dims) in (tuple, list) and type(dims) is type(tree) and len(dims) == len(tree):
        return type(dims)(map(_reordered, dims, tree))
    return dims


def _flattened(role: str, dims: Any, tree: Any) -> tuple[Sequence[Any], Sequence[Any], Any]:
    """The leaves, a dimension for each, and the structure, which is None for a tuple of tensors."""
    is_uniform = dims is None or type(dims) is int
    if type(tree) is tuple and all(isinstance(each, Tensor) for each in tree):
        if is_uniform:
            return tree, [dims] * len(tree), None
        if type(dims) is tuple and len(dims) == len(tree) and {*map(type, dims)} <= _DIM_TYPES:
            return tree, dims, None
    leaves, structure = tree_flatten(tree, _is_collection)
    if is_uniform:
        return leaves, [dims] * len(leaves), structure
    spread = _broadcast_to_and_flatten(dims, structure)
    if spread is None:
        spread = _broadcast_to_and_flatten(_reordered(dims, tree), structure)
    if spread is None:
        raise ValueError(f"vmap: {role} {dims} does not have the structure of the values")
    return leaves, spread, structure


def _rebuilt(leaves: list[Any], structure: Any) -> Any:
    return tuple(leaves) if structure is None else tree_unflatten(leaves, structure)


def _batch_size(leaves: Sequence[Any], dims: Sequence[Any]) -> int:
    sizes = set()
    for leaf, dim in zip(leaves, dims, strict=True):
        if dim is None:
            continue
        if not isinstance(dim, int):
            raise ValueError(f"vmap: each of in_dims is an int or None, not {dim!r}")
        if not _is_batch(leaf):
            raise ValueError(
                f"vmap: can't map over a {type(leaf).__name__}; give None as its place in in_dims"
            )
        shape = leaf.shape if _is_collection(leaf) else leaf._spec.shape
        if not -len(shape) <= dim < len(shape):
            raise ValueError(f"vmap: in_dims has {dim} for an argument of shape {list(shape)}")
        sizes.add(shape[dim])
    if len(sizes) != 1:
        raise ValueError(f"vmap: the mapped dimensions need one size, but have {sorted(sizes)}")
    return sizes.pop()


def _sample(leaf: Any, dim: int | None, level: Level) -> Any:
    """What the function gets for one argument."""
    if not _is_collection(leaf):
        return leaf if dim is None else add_level(leaf, level, dim)
    own = leaf.clone(False)  # the function may add entries to it
    if dim is None:
        return own
    return own._add_batch_dim(in_dim=dim % len(leaf.shape), vmap_level=len(state.levels))


def batch_of(leaf: Any, dim: int | None, level: Level) -> Any:
    """What the caller gets for one result."""
    if _is_collection(leaf):
        if dim is not None and dim < 0:
            dim += len(leaf.shape) + 1
        return leaf._maybe_remove_batch_dim(
            "the function", vmap_level=len(state.levels), batch_size=level.size, out_dim=dim
        )
    if dim is None:
        if level in levels_of(leaf):
            raise ValueError("vmap: out_dims has None for a result that differs among the samples")
        return leaf
    if not isinstance(leaf, Tensor):
        raise ValueError(
            f"vmap: the function must return tensors, not {type(leaf).__name__}; give None as the "
            "place in out_dims of anything else"
        )
    if not -leaf._spec.ndim - 1 <= dim <= leaf._spec.ndim:
        raise IndexError(f"vmap: out_dims has {dim} for a result of shape {list(leaf._spec.shape)}")
    return remove_level(leaf, level, dim)


def _flattened_result(out_dims: Any, result: Any) -> tuple[Sequence[Any], Sequence[Any], Any]:
    if _is_batch(result) and isinstance(out_dims, tuple) and len(out_dims) == 1:
        out_dims = out_dims[0]
    return _flattened("out_dims", out_dims, result)


def _joined(parts: Sequence[Any], out_dims: Any) -> Any:
    """One result from those of the chunks."""
    _, dims, structure = _flattened_result(out_dims, parts[0])
    columns = zip(*[tree_leaves(part, _is_collection) for part in parts], strict=True)
    pairs = zip(columns, dims, strict=True)
    return _rebuilt(
        [column[0] if dim is None else rushlight.cat(column, dim) for column, dim in pairs],
        structure,
    )


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """A function that applies `func` to every slice along `in_dims`, and stacks the results.

    `func` is called once, or once for each `chunk_size` slices. Its keyword arguments are not
    mapped. If it draws random numbers, `randomness` must be "same" or "different".
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(
            f"vmap: randomness is 'error', 'same' or 'different', not {randomness!r}"
        )
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size must be None or positive, not {chunk_size}")

    def run(
        leaves: Sequence[Any], dims: Sequence[Any], structure: Any, size: int, kwargs: Any
    ) -> Any:
        with Level(size, randomness) as level:
            samples = [_sample(leaf, dim, level) for leaf, dim in zip(leaves, dims, strict=True)]
            result = func(*_rebuilt(samples, structure), **kwargs)
            if type(out_dims) is int and isinstance(result, Tensor):
                return batch_of(result, out_dims, level)
            leaves, dims, structure = _flattened_result(out_dims, result)
            pairs = zip(leaves, dims, strict=True)
            return _rebuilt([batch_of(leaf, dim, level) for leaf, dim in pairs], structure)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(in_dims, (int, tuple)):
            raise ValueError(f"vmap: in_dims is an int or a tuple, not {type(in_dims).__name__}")
        if type(out_dims) is not int and not {*map(type, tree_leaves(out_dims))} <= _DIM_TYPES:
            raise ValueError(f"vmap: out_dims holds ints and None, but is {out_dims}")
        leaves, dims, structure = _flattened("in_dims", in_dims, args)
        size = _batch_size(leaves, dims)
        if chunk_size is None or size <= chunk_size:
            return run(leaves, dims, structure, size, kwargs)
        starts = range(0, size, chunk_size)
        columns = [
            [leaf] * len(starts) if dim is None else leaf.split(chunk_size, dim)
            for leaf, dim in zip(leaves, dims, strict=True)
        ]
        parts = []
        generator = rushlight.get_rng_state() if randomness == "same" else None
        for start, chunk in zip(starts, zip(*columns, strict=True), strict=True):
            if generator is not None:
                rushlight.set_rng_state(generator)
            parts.append(run(chunk, dims, structure, min(chunk_size, size - start), kwargs))
        return _joined(parts, out_dims)

    return wraps(func, updated=())(mapped)
