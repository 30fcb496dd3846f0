"""Lookup tables and one-hot codes. `nn.functional` publishes `embedding` and `one_hot`."""

from __future__ import annotations

from operator import index as as_int

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.dispatch.registry import function, functional
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.indexing.selection import (
    Selection,
    check_index,
    read,
    reader,
    scalar_for,
    sums,
    write,
)
from rushlight.engine.ops.shape.slicing import zeros_for
from rushlight.engine.ops.tensor.layouts import sparse_coo_tensor


@planner
def _plan(weight: Spec, indices: Spec) -> tuple[Selection, Launch]:
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, not {weight}")
    check_index("embedding", indices)
    shape, axes = (*indices.shape, weight.shape[1]), (*[None] * indices.ndim, 1)
    selection = Selection("embedding", weight.shape, shape, axes, (0,), after=1)
    return selection, reader(selection, weight, indices)


@planner
def _rows(count: int, indices: Spec) -> Selection:
    return Selection("embedding", (count,), indices.shape, (None,) * indices.ndim, (0,))


@rule("EmbeddingBackward0")
def _embedding_backward(
    grad: Tensor, needs: Needs, selection: Selection, indices: Tensor, padding: int, scaled: bool
) -> tuple[Tensor]:
    if scaled:
        rows = _rows(selection.table[0], indices._spec)
        uses = sums(scalar_for(indices, 1), rows, indices)
        grad = grad / read(uses, rows, indices)[..., None]
    result = sums(grad, selection, indices)
    if 0 <= padding < selection.table[0]:
        result[padding] = 0
    return (result,)


@rule("EmbeddingBackward0")
def _sparse_backward(
    grad: Tensor, needs: Needs, selection: Selection, indices: Tensor, padding: int, scaled: bool
) -> tuple[Tensor]:
    if scaled:
        raise NotImplementedError("embedding: scale_grad_by_freq can't be combined with sparse")
    rows = indices.reshape(-1)
    grad = grad.reshape(len(rows), selection.table[1])
    if padding >= 0:
        grad, rows = grad[rows != padding], rows[rows != padding]
    return (sparse_coo_tensor(rows[None], grad, selection.table),)


@function(name="embedding")
def look_up(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each index. Row `padding_idx` gets no gradient."""
    selection, launch = _plan(weight._spec, indices._spec)
    result: Tensor = launch(weight, indices)
    if weight._node is not None:
        saved = selection, indices, padding_idx, scale_grad_by_freq
        record(result, _sparse_backward if sparse else _embedding_backward, (weight,), *saved)
    return result


@function
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Shrink those of the named rows whose norm exceeds `max_norm`, unseen by autograd."""
    weight = alias(input)
    selection, launch = _plan(weight._spec, indices._spec)
    rows = launch(weight, indices)
    norms = rows.norm(norm_type, -1, True)
    shrunk = (rows * (max_norm / (norms + 1e-7))).where(norms > max_norm, rows)
    write(weight, shrunk, selection, None, None, indices)
    return input


@functional
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each index. With `max_norm`, those rows are first shrunk in place."""
    if padding_idx is not None:
        count = _plan(weight._spec, input._spec)[0].table[0]
        if padding_idx and not -count <= padding_idx < count:
            raise AssertionError(f"embedding: padding_idx {padding_idx} is outside {count} rows")
        padding_idx %= count or 1
    if max_norm is not None:
        embedding_renorm_(weight, input, max_norm, norm_type)
    padding = -1 if padding_idx is None else padding_idx
    return look_up(weight, input, padding, scale_grad_by_freq, sparse)


@planner
def _classes(labels: Spec, count: int) -> Selection:
    table, axes = (*labels.shape, count), tuple(range(labels.ndim))
    return Selection("one_hot", table, labels.shape, axes, (labels.ndim,), error=RuntimeError)


@functional
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension with a 1 at each label. By default the largest label sets its size."""
    spec, count = input._spec, as_int(num_classes)
    check_index("one_hot", spec, [dtypes.int64])
    if count == -1 and spec.numel:
        count = max(int(input.max()), 0) + 1
    if count <= 0:
        raise RuntimeError(f"one_hot: labels {spec} need a positive num_classes, not {count}")
    selection = _classes(spec, count)
    zeros = zeros_for(input, selection.table)
    return write(zeros, scalar_for(input, True), selection, None, None, input, guarded=False)
