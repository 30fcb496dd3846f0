"""What TensorDict imports to map over its entries. It names a level by its depth, from 1."""

from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.batching.batched import Batched, add_level, remove_level
from rushlight.engine.transforms.batching.layer import state
from rushlight.func import vmap
from rushlight.func.mapping import batch_of
from rushlight.utils._pytree import _broadcast_to_and_flatten, tree_flatten, tree_unflatten

__all__ = ["Tensor", "_broadcast_to_and_flatten", "tree_flatten", "tree_unflatten", "vmap"]


def _add_batch_dim(tensor: Tensor, batch_dim: int, level: int) -> Tensor:
    return add_level(tensor, state.levels[level - 1], batch_dim)


def _remove_batch_dim(tensor: Tensor, level: int, batch_size: int, out_dim: int) -> Tensor:
    return remove_level(tensor, state.levels[level - 1], out_dim)


def _maybe_remove_batch_dim(
    name: str, batched_output: Tensor, vmap_level: int, batch_size: int, out_dim: int | None
) -> Tensor:
    return batch_of(batched_output, out_dim, state.levels[vmap_level - 1])


def is_batchedtensor(tensor: Tensor) -> bool:
    return type(tensor) is Batched


def _are_functorch_transforms_active() -> bool:
    return bool(state.levels)
