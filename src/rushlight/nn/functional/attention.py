"""Multi-head attention: projections and masks around `scaled_dot_product_attention`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS, functional
from rushlight.engine.graph.recording import is_recorded
from rushlight.engine.ops.layers import attention
from rushlight.engine.ops.layers.dropout import drop
from rushlight.engine.ops.linalg.matmul import linear

__all__ = ["multi_head_attention_forward", "scaled_dot_product_attention"]

_NAME = "multi-head attention"

cat = FUNCTIONS["cat"]
scaled_dot_product_attention = functional(attention.scaled_dot_product_attention)


def additive(mask: Tensor | None, dtype: dtypes.dtype) -> Tensor | None:
    """A layer's mask as numbers to add to the scores. A bool one is True where it hides."""
    if mask is None or mask.is_floating_point():
        return mask
    if mask.dtype is not dtypes.bool_:
        raise AssertionError(f"{_NAME}: a mask must be bool or floating point, but is {mask._spec}")
    return mask.new_zeros(mask.shape, dtype=dtype).masked_fill_(mask, -math.inf)


def _heads(
    input: Tensor, weight: Tensor, bias: Tensor | None, parts: int, heads: int
) -> list[Tensor]:
    """`parts` projections of `[steps, batch, features]`, each as `[batch, heads, steps, width]`."""
    steps_first = input._spec.contiguous
    if not steps_first:  # PyTorch copies it into that order, and saves the copy
        input = input.transpose(0, 1).clone() if is_recorded(weight) else input.transpose(0, 1)
    projected = linear(input, weight, bias)
    *rows, features = projected._spec.shape
    shape = (heads, features // (parts * heads))
    pieces = (
        projected.view(*rows, parts, *shape).unbind(2)
        if parts > 1
        else [projected.view(*rows, *shape)]
    )
    return [each.permute((1, 2, 0, 3) if steps_first else (0, 2, 1, 3)) for each in pieces]


def _project(
    inputs: Sequence[Tensor], weight: Any, bias: Tensor | None, heads: int
) -> list[Tensor]:
    """`weight` is three matrices or their concatenation, which then serves equal inputs at once."""
    query, key, value = inputs
    is_joined = isinstance(weight, Tensor)
    if is_joined and query is key is value:
        return _heads(query, weight, bias, 3, heads)
    counts = (1, 2) if is_joined and key is value else (1, 1, 1)
    sizes = [count * query.size(-1) for count in counts]
    weights = weight.split(sizes) if is_joined else weight
    biases = [None] * 3 if bias is None else bias.split(sizes)
    groups = zip(inputs, weights, biases, counts, strict=False)
    return [each for group in groups for each in _heads(*group, heads)]


def _check_shapes(
    inputs: Sequence[Tensor], embed_dim: int, heads: int, masks: Sequence[Any]
) -> None:
    query, key, value = (each._spec for each in inputs)
    padding, mask = masks
    if not 2 <= query.ndim == key.ndim == value.ndim <= 3:
        problem = "all must have 2 dimensions, or all 3"
    elif query.shape[-1] != embed_dim or embed_dim % heads:
        problem = f"the query must have {embed_dim} features, in {heads} equal heads"
    elif key.shape[:-1] != value.shape[:-1]:
        problem = "there must be as many values as keys"
    elif padding is not None and padding.ndim != query.ndim - 1:
        problem = f"key_padding_mask must have {query.ndim - 1} dimensions, but is {padding._spec}"
    elif mask is not None and mask.ndim not in (2, 3):
        problem = f"attn_mask must have 2 or 3 dimensions, but is {mask._spec}"
    else:
        return
    raise AssertionError(f"{_NAME} of query {query}, key {key} and value {value}: {problem}")


def _joint_mask(
    padding: Tensor | None, mask: Tensor | None, scores: tuple[int, ...]
) -> Tensor | None:
    batch, heads, queries, keys = scores
    if mask is not None:
        wanted = (queries, keys) if mask.ndim == 2 else (batch * heads, queries, keys)
        if mask.shape != wanted:
            raise RuntimeError(
                f"{_NAME}: attn_mask must be {list(wanted)}, but is {list(mask.shape)}"
            )
        mask = mask[:] if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
    if padding is None:
        return mask
    if padding.shape != (batch, keys):
        raise AssertionError(
            f"{_NAME}: key_padding_mask must be {[batch, keys]}, but is {list(padding.shape)}"
        )
    padding = padding[:, None, None]
    return padding if mask is None else mask + padding


def _static(given: Tensor, projected: Tensor) -> Tensor:
    batch, heads, _, width = projected.shape
    if given.ndim != 3 or given.shape[::2] != (batch * heads, width):
        wanted = f"[{batch * heads}, keys, {width}]"
        raise AssertionError(
            f"{_NAME}: static_k and static_v must be {wanted}, but one is {given._spec}"
        )
    return given.unflatten(0, (batch, heads))


def attend_heads(
    inputs: Sequence[Tensor],
    embed_dim: int,
    heads: int,
    projection: tuple[Any, Tensor | None],
    appended: tuple[Tensor | None, Tensor | None, bool],
    masks: tuple[Tensor | None, Tensor | None],
    dropout_p: float,
    need_weights: bool,
    is_causal: bool,
    statics: tuple[Tensor | None, Tensor | None] = (None, None),
) -> tuple[Tensor, Tensor | None]:
    """All but the last projection: `[batch, heads, queries, width]`, and the weights if wanted.

    appended: a further key and value, and whether to add zeros after those.
    masks: for padded keys, and for pairs of a query and a key.
    """
    _check_shapes(inputs, embed_dim, heads, masks)
    padding, mask = (additive(each, inputs[0]._spec.dtype) for each in masks)
    if is_causal and mask is None:
        raise RuntimeError(
            f"{_NAME}: is_causal only says that attn_mask is causal, so pass that too; "
            "Transformer.generate_square_subsequent_mask makes one"
        )
    if inputs[0]._spec.ndim == 2:
        inputs = each_once(lambda each: each.unsqueeze(1), inputs)
        padding = None if padding is None else padding.unsqueeze(0)
    query, *pair = _project(inputs, *projection, heads)
    batch, _, queries, width = query._spec.shape
    if pair[0]._spec.shape[0] != batch:
        raise RuntimeError(
            f"{_NAME}: the batch has {batch} queries' sequences, but {len(pair[0])} of keys"
        )
    *biases, adds_zeros = appended
    has_biases = biases[0] is not None
    if has_biases != (biases[1] is not None) or (
        has_biases and any(s is not None for s in statics)
    ):
        raise AssertionError(
            f"{_NAME}: bias_k and bias_v come together, and not with static_k or static_v"
        )
    pair = [
        own if given is None else _static(given, own)
        for given, own in zip(statics, pair, strict=True)
    ]
    is_causal = is_causal and padding is None and not need_weights
    mask = (
        None
        if is_causal
        else _joint_mask(padding, mask, (batch, heads, queries, pair[0]._spec.shape[2]))
    )
    if added := has_biases + adds_zeros:
        zeros = [query.new_zeros((batch, heads, 1, width))] * adds_zeros
        for at, bias in enumerate(biases):
            learned = [] if bias is None else [bias.view(heads, 1, width).expand(batch, -1, -1, -1)]
            pair[at] = cat([pair[at], *learned, *zeros], 2)
        mask = None if mask is None else cat([mask, mask.new_zeros((*mask.shape[:-1], added))], -1)
    key, value = pair
    if not need_weights:
        return scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal), None
    scores = query * width**-0.5 @ key.mT
    weights = (scores if mask is None else scores.add_(mask)).softmax(-1)
    weights = drop("dropout", weights, dropout_p, True)
    return weights @ value, weights


def each_once(function: Any, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`function` of each tensor; those that were one object still are."""
    distinct = {id(each): each for each in tensors}
    done = {key: function(each) for key, each in distinct.items()}
    return [done[id(each)] for each in tensors]


def join_heads(
    attended: tuple[Tensor, Tensor | None],
    projection: tuple[Tensor, Tensor | None],
    averages: bool,
    is_batched: bool,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The rest, after `attend_heads`. The result is contiguous."""
    mixed, weights = attended
    rows = mixed.permute((0, 2, 1, 3) if batch_first else (2, 0, 1, 3)).contiguous().flatten(2)
    output = linear(rows, *projection)
    if weights is not None:
        weights = weights.mean(1) if averages else weights
        weights = weights if is_batched else weights.squeeze(0)
    return output if is_batched else output.squeeze(1), weights


@functional
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, on `[steps, batch, features]` or without the batch."""
    weights = (
        [q_proj_weight, k_proj_weight, v_proj_weight]
        if use_separate_proj_weight
        else [in_proj_weight]
    )
    if any(each is None for each in weights):
        raise AssertionError(
            f"{_NAME}: a weight is missing for use_separate_proj_weight={use_separate_proj_weight}"
        )
    attended = attend_heads(
        (query, key, value),
        embed_dim_to_check,
        num_heads,
        (weights if use_separate_proj_weight else in_proj_weight, in_proj_bias),
        (bias_k, bias_v, add_zero_attn),
        (key_padding_mask, attn_mask),
        dropout_p if training else 0.0,
        need_weights,
        is_causal,
        (static_k, static_v),
    )
    return join_heads(
        attended, (out_proj_weight, out_proj_bias), average_attn_weights, query.ndim == 3
    )
