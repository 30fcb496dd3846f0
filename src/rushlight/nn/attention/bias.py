"""Causal masks for `scaled_dot_product_attention`, which are described instead of stored."""

from __future__ import annotations

import warnings
from enum import IntEnum
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.nn import functional as F

__all__ = ["CausalBias", "CausalVariant", "causal_lower_right", "causal_upper_left"]


class CausalVariant(IntEnum):
    """The corner of the mask through which its diagonal runs."""

    UPPER_LEFT = 1
    LOWER_RIGHT = 2


class CausalBias(Tensor):
    """An `attn_mask` that lets each query see the keys up to its own place."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return rushlight.empty(0).as_subclass(cls)

    def __init__(self, variant: CausalVariant, seq_len_q: int, seq_len_kv: int) -> None:
        if not isinstance(variant, CausalVariant):
            raise AssertionError(f"variant must be a CausalVariant, not {type(variant).__name__}")
        self.variant, self.seq_len_q, self.seq_len_kv = variant, seq_len_q, seq_len_kv
        if self._diagonal() < 0:
            warnings.warn("with more queries than keys, the first queries see no key", stacklevel=2)

    def _diagonal(self) -> int:
        return 0 if self.variant is CausalVariant.UPPER_LEFT else self.seq_len_kv - self.seq_len_q

    def _materialize(self, device: Any = None) -> Tensor:
        shape = self.seq_len_q, self.seq_len_kv
        return rushlight.ones(shape, dtype=rushlight.bool, device=device).tril(self._diagonal())

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention:
            return _attend(*args, **kwargs or {})
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[misc]

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._materialize())


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: CausalBias,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if is_causal:
        raise ValueError("scaled_dot_product_attention takes a CausalBias or is_causal, not both")
    mask = attn_mask._materialize(query.device) if attn_mask._diagonal() else None
    return F.scaled_dot_product_attention(
        query, key, value, mask, dropout_p, mask is None, **options
    )


def _bias(variant: CausalVariant, size: tuple[int, ...]) -> CausalBias:
    if len(size) != 2:
        raise AssertionError(f"a causal bias takes the numbers of queries and of keys, not {size}")
    return CausalBias(variant, *size)


def causal_upper_left(*size: int) -> CausalBias:
    """The mask in which the first query sees only the first key, as with `is_causal=True`."""
    return _bias(CausalVariant.UPPER_LEFT, size)


def causal_lower_right(*size: int) -> CausalBias:
    """The mask in which the last query sees every key, as when decoding with a cache."""
    return _bias(CausalVariant.LOWER_RIGHT, size)
