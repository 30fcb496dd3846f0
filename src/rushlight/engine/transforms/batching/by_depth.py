"""The hooks with which TensorDict maps over its entries. They name a level by its depth, from 1."""

from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.batching.batched import Batched, add_level, remove_level
from rushlight.engine.transforms.batching.layer import state


def _add_batch_dim(tensor: Tensor, batch_dim: int, level: int) -> Tensor:
    return add_level(tensor, state.levels[level - 1], batch_dim)


def _remove_batch_dim(tensor: Tensor, level: int, batch_size: int, out_dim: int) -> Tensor:
    return remove_level(tensor, state.levels[level - 1], out_dim)


def is_batchedtensor(tensor: Tensor) -> bool:
    return type(tensor) is Batched


def _are_functorch_transforms_active() -> bool:
    return bool(state.levels)
