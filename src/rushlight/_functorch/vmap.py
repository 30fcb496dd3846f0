"""What TensorDict imports to patch `vmap`. Ours calls a TensorDict's own hooks without the patches."""

from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.batching.by_depth import _add_batch_dim, _remove_batch_dim
from rushlight.engine.transforms.batching.layer import state
from rushlight.func import vmap
from rushlight.func.mapping import batch_of
from rushlight.utils._pytree import _broadcast_to_and_flatten, tree_flatten, tree_unflatten

__all__ = [
    "Tensor",
    "_add_batch_dim",
    "_broadcast_to_and_flatten",
    "_remove_batch_dim",
    "tree_flatten",
    "tree_unflatten",
    "vmap",
]


def _maybe_remove_batch_dim(
    name: str, batched_output: Tensor, vmap_level: int, batch_size: int, out_dim: int | None
) -> Tensor:
    return batch_of(batched_output, out_dim, state.levels[vmap_level - 1])
