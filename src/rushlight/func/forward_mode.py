"""Transforms that push tangents forward."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.func.reverse_mode import Function, Positions, jacrev, vjp
from rushlight.utils._pytree import tree_leaves, tree_map


def jvp(func: Function, primals: Any, tangents: Any, *, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, its derivative in the direction of the tangents, and any `aux`."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise RuntimeError("jvp: the primals and the tangents must be tuples")
    output, pull_back, *aux = vjp(func, *primals, has_aux=has_aux)
    is_watched = any(each.requires_grad for each in tree_leaves((output, tangents)))
    # Pulling back is linear, so its own vjp is the same everywhere, and is the Jacobian itself.
    (pushed,) = vjp(pull_back, tree_map(rushlight.zeros_like, output))[1](tangents)
    return output, pushed if is_watched else tree_map(Tensor.detach, pushed), *aux


def jacfwd(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """The same as `jacrev`, since there is no forward mode."""
    return jacrev(func, argnums, has_aux=has_aux)
