"""What TensorDict imports to patch `vmap`. Ours maps over a TensorDict without those patches."""

from rushlight.core.tensor import Tensor
from rushlight.func import vmap
from rushlight.utils._pytree import _broadcast_to_and_flatten, tree_flatten, tree_unflatten

__all__ = ["Tensor", "_broadcast_to_and_flatten", "tree_flatten", "tree_unflatten", "vmap"]
