"""A linear layer and the cross-entropy of its logits, which need never exist all at once."""

from __future__ import annotations

import warnings
from typing import Any

from rushlight.core import dtypes
from rushlight.core.promotion import promote_types
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.linalg.matmul import linear
from rushlight.engine.ops.losses.cross_entropy import cross_entropy
from rushlight.engine.ops.shape.joining import cat

_NAME = "linear_cross_entropy"


def _rows_per_chunk(options: Any, rows: int, classes: int, features: int) -> int:
    """Unless it is given: so few that a chunk's logits are a fraction of the input's size."""
    if options.batch_chunk_size is not None:
        return int(options.batch_chunk_size)
    if options.chunking_method is None:
        return max(rows, 1)
    method = "aspect_ratio:2" if options.chunking_method == "auto" else options.chunking_method
    divisor = int(method.partition(":")[2] or 1)
    return max(rows * min(features, classes) // (max(classes, 1) * divisor), 1)


@rule("LinearCrossEntropyBackward0")
def _chunked_backward(
    grad: Tensor, needs: Needs, input: Tensor, matrix: Tensor, bias: Any, target: Tensor, rows: int
) -> tuple[Any, Any, Any]:
    """Computes each chunk's logits again."""
    grad_rows: list[Tensor] = []
    grad_matrix: Any = 0
    grad_bias: Any = 0
    chunks = (each.split(rows) for each in (input, target[:, None], grad[:, None]))
    for chunk, classes, scale in zip(*chunks, strict=True):
        grad_logits = (linear(chunk, matrix, bias).softmax(1) * scale).scatter_add(
            1, classes, -scale
        )
        if needs[0]:
            grad_rows.append(grad_logits @ matrix)
        if needs[1]:
            grad_matrix = grad_matrix + grad_logits.mT @ chunk
        if needs[2]:
            grad_bias = grad_bias + grad_logits.sum(0)
    return needs[0] and cat(grad_rows), needs[1] and grad_matrix, needs[2] and grad_bias


def _chunked_losses(input: Tensor, matrix: Tensor, bias: Any, target: Tensor, rows: int) -> Tensor:
    """The unweighted loss of each row. No logits are saved."""
    layer = alias(matrix), None if bias is None else alias(bias)
    losses = [
        cross_entropy(linear(chunk, *layer), classes, reduction="none")
        for chunk, classes in zip(alias(input).split(rows), target.split(rows), strict=True)
    ]
    inputs = input, matrix, bias
    return record(cat(losses), _chunked_backward, inputs, *inputs, target, rows)


def _check(input: Tensor, matrix: Tensor, bias: Tensor | None) -> None:
    ranks_fit = (input.ndim, matrix.ndim) == (1, 2) or input.ndim == 2 <= matrix.ndim
    if not ranks_fit or input.size(-1) != matrix.size(-1) or input.dtype is not matrix.dtype:
        raise RuntimeError(f"{_NAME}: linear_weight, {matrix._spec}, doesn't suit {input._spec}")
    if bias is not None and bias.shape != matrix.shape[:-1]:
        raise RuntimeError(f"{_NAME}: linear_bias, {bias._spec}, doesn't suit {matrix._spec}")


@functional
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`cross_entropy` of `linear`. With `options`, a few rows at a time, to save memory."""
    _check(input, linear_weight, linear_bias)
    shape = (*input.shape[:-1], *linear_weight.shape[:-1])
    if ignore_index is not None and target.shape == shape:
        raise RuntimeError(f"{_NAME}: ignore_index needs class indices, not probabilities")
    ignored = -100 if ignore_index is None else ignore_index
    is_plain = linear_weight.ndim == 2 and target.dtype is dtypes.int64 and not label_smoothing
    if options is None or not is_plain or reduction not in ("none", "mean", "sum"):
        if options is not None:
            warnings.warn(
                f"{_NAME}: ``options`` ignored; chunks need one class index a row and no smoothing",
                stacklevel=3,
            )
        bias = None if linear_bias is None else linear_bias.flatten()
        logits = linear(input, linear_weight.flatten(0, -2), bias).reshape(shape)
        return cross_entropy(
            logits, target, weight, None, ignored, None, reduction, label_smoothing
        )

    if target.shape != shape[:-1] or (weight is not None and weight.shape != shape[-1:]):
        raise RuntimeError(
            f"{_NAME}: the target or the weight doesn't suit logits of shape {shape}"
        )
    wide = promote_types(dtypes.widened(input.dtype), options.acc_dtype or input.dtype)
    skipped = target.flatten() == ignored
    classes = target.flatten().masked_fill(skipped, 0)
    losses = _chunked_losses(
        input.reshape(len(classes), input.size(-1)).to(wide),
        linear_weight.to(wide),
        None if linear_bias is None else linear_bias.to(wide),
        classes,
        _rows_per_chunk(options, len(classes), *linear_weight.shape),
    )
    shares = losses.new_ones(losses.shape) if weight is None else weight.index_select(0, classes)
    losses = (losses * shares).masked_fill(skipped, 0)
    if reduction == "none":
        return losses.view(target.shape).to(input.dtype)
    count = shares.masked_fill(skipped, 0).sum(dtype=wide) if reduction == "mean" else 1
    return (losses.sum() / count).to(input.dtype)
