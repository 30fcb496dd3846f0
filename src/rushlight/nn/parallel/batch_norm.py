"""Batch normalisation by the statistics of all the ranks' batches."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.core.dtypes import widened
from rushlight.core.tensor import Tensor
from rushlight.distributed import all_reduce
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record


def _summed(tensor: Tensor, group: Any) -> Tensor:
    """The sum over the ranks. Every rank's loss depends on it, so its gradient is a sum too."""
    total = tensor.detach().clone()
    all_reduce(total, group=group)
    return record(total, _summed_backward, (tensor,), group)


@rule("AllReduceBackward")
def _summed_backward(grad: Tensor, needs: Needs, group: Any) -> tuple[Tensor]:
    return (_summed(grad, group),)


def batch_norm_across(
    group: Any,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
) -> Tensor:
    """Training-mode `batch_norm` of the joined batches, of which any may be empty."""
    channels, dims = input.shape[1], [0, *range(2, input.ndim)]
    for each in (running_mean, running_var, weight, bias):
        if each is not None and each.shape != (channels,):
            raise RuntimeError(f"SyncBatchNorm: {each._spec} does not fit the input {input._spec}")
    if not input.is_floating_point():
        raise NotImplementedError(f"SyncBatchNorm does not support {input.dtype}")
    x, own = input.to(widened(input.dtype)), input.numel() // max(channels, 1)
    moments = rushlight.var_mean(x, dims, correction=0) if own else [x.sum(dims)] * 2
    variance, mean = (each.double() for each in moments)
    powers = rushlight.stack([rushlight.ones_like(mean), mean, variance + mean * mean])
    count, total, squares = _summed(powers * own, group)
    if channels and count[0].item() == 1:
        raise ValueError("SyncBatchNorm needs more than one value for each channel when training")
    count = count.detach()
    mean = total / count.clamp(min=1)
    variance = (squares / count.clamp(min=1) - mean * mean).clamp(min=0)
    if running_mean is not None and running_var is not None and count.any():
        with rushlight.no_grad():  # unrecorded, as an earlier pass may have saved them
            unbiased = variance * count / (count - 1)
            for running, value in ((running_mean, mean), (running_var, unbiased)):
                running.data.lerp_(value.to(running.dtype), momentum)
    shape = (channels,) + (1,) * (input.ndim - 2)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    result = (x - mean.to(x.dtype).view(shape)) * scale.to(x.dtype).view(shape)
    return (result if bias is None else result + bias.view(shape)).to(input.dtype)
