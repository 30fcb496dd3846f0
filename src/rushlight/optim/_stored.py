"""Updates that touch only the entries which sparse tensors store."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import no_grad


@no_grad()
def update_stored(update: Callable[..., Any], written: Sequence[Tensor], grad: Tensor) -> None:
    """Run `update(*written, grad)` on strided tensors of the stored values, and write those back."""
    targets, grad = written, grad.to_sparse()
    written = [each if each.layout is strided else each.to_sparse() for each in targets]
    pattern = grad
    for tensor in written:
        if tensor.is_sparse:
            pattern = pattern + tensor
    pattern = pattern.coalesce()
    indices = pattern._indices()
    stored = [tensor.sparse_mask(pattern)._values() for tensor in written]
    update(*stored, (pattern if not written[0].is_sparse else grad.sparse_mask(pattern))._values())
    for tensor, values in zip(targets, stored, strict=True):
        if tensor.layout is not strided:
            updated = rushlight.sparse_coo_tensor(indices, values, grad.shape, is_coalesced=True)
            tensor.copy_(updated.to_sparse(layout=tensor.layout))
        else:
            tensor[indices.unbind()] = values
