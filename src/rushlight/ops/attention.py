"""Scaled dot-product attention."""

from __future__ import annotations

import math

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.ops.dropout import drop


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A bool mask is True where allowed."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.mT * (max(query.size(-1), 1) ** -0.5 if scale is None else scale)
    if is_causal:
        hidden = query.new_ones(scores.shape[-2:], dtype=dtypes.bool_).triu(1)
        scores = scores.masked_fill(hidden, -math.inf)
    if attn_mask is not None:
        is_bool = attn_mask.dtype is dtypes.bool_
        scores = scores.masked_fill(~attn_mask, -math.inf) if is_bool else scores + attn_mask
    blind = (scores == -math.inf).all(-1, True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return drop("dropout", weights, dropout_p, True).to(value.dtype) @ value
