"""What training libraries call to keep their ranks' modules alike."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from rushlight.distributed.collectives import broadcast


def _sync_module_states(
    module: Any,
    process_group: Any,
    broadcast_bucket_size: int,
    src: int,
    params_and_buffers_to_ignore: Container[str],
    broadcast_buffers: bool = True,
) -> None:
    """Give every rank the parameters and buffers of the group's rank `src`, a tensor at a time."""
    buffers = module.named_buffers() if broadcast_buffers else ()
    for name, tensor in (*module.named_parameters(), *buffers):
        if name not in params_and_buffers_to_ignore:
            broadcast(tensor.detach(), group=process_group, group_src=src)
