"""Multi-head attention as a module."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.recording import is_recorded
from rushlight.engine.interception import layers
from rushlight.nn import functional, init
from rushlight.nn.functional.attention import attend_heads, each_once, join_heads
from rushlight.nn.modules.linear import NonDynamicallyQuantizableLinear
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

_SEPARATE = "q_proj_weight", "k_proj_weight", "v_proj_weight"


class MultiheadAttention(Module):
    """Attention in `num_heads` projections of the inputs. A bool mask is True where it hides."""

    __module__ = "rushlight.nn.modules.activation"  # where PyTorch's pickles look for it

    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(
                f"MultiheadAttention: embed_dim={embed_dim} and num_heads={num_heads} must be positive"
            )
        if embed_dim % num_heads:
            raise AssertionError(
                f"MultiheadAttention: num_heads={num_heads} must divide embed_dim={embed_dim}"
            )
        super().__init__()
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self._qkv_same_embed_dim = same = self.kdim == self.vdim == embed_dim
        self.num_heads, self.dropout, self.batch_first = num_heads, dropout, batch_first
        self.head_dim = embed_dim // num_heads

        def parameter(*shape: int) -> Parameter:
            return Parameter(rushlight.empty(shape, device=device, dtype=dtype))

        if same:
            self.in_proj_weight = parameter(3 * embed_dim, embed_dim)
        for name, features in zip(_SEPARATE, (embed_dim, self.kdim, self.vdim), strict=True):
            self.register_parameter(name, None if same else parameter(embed_dim, features))
        if not same:
            self.register_parameter("in_proj_weight", None)
        self.register_parameter("in_proj_bias", parameter(3 * embed_dim) if bias else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self.bias_k = parameter(1, 1, embed_dim) if add_bias_kv else None
        self.bias_v = parameter(1, 1, embed_dim) if add_bias_kv else None
        self.add_zero_attn = add_zero_attn
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name in ("in_proj_weight",) if self._qkv_same_embed_dim else _SEPARATE:
            init.xavier_uniform_(getattr(self, name))
        for bias in (self.in_proj_bias, self.out_proj.bias):
            if bias is not None:
                init.constant_(bias, 0.0)
        for bias in (self.bias_k, self.bias_v):
            if bias is not None:
                init.xavier_normal_(bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the attention weights unless `need_weights=False`, which is faster."""
        inputs, is_batched = [query, key, value], query.ndim == 3
        swaps = self.batch_first and is_batched
        same = self._qkv_same_embed_dim
        if swaps:
            inputs = each_once(lambda each: each.transpose(0, 1), inputs)
        if layers.state.are_up and rushlight.overrides.has_torch_function(inputs):
            options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
            output, weights = self._as_one_op(inputs, *options)
            return output.transpose(0, 1) if swaps else output, weights
        attended = attend_heads(
            inputs,
            self.embed_dim,
            self.num_heads,
            (
                self.in_proj_weight if same else [getattr(self, name) for name in _SEPARATE],
                self.in_proj_bias,
            ),
            (self.bias_k, self.bias_v, self.add_zero_attn),
            (key_padding_mask, attn_mask),
            self.dropout if self.training else 0.0,
            need_weights,
            is_causal,
        )
        # PyTorch's result has its steps first in memory, which decides what a later dropout drops.
        # Only in self-attention for inference is the batch first.
        direct = (
            swaps and not self.training and query is key is value and not is_recorded(attended[0])
        )
        projection = self.out_proj.weight, self.out_proj.bias
        output, weights = join_heads(attended, projection, average_attn_weights, is_batched, direct)
        return output.transpose(0, 1) if swaps and not direct else output, weights

    def _as_one_op(self, inputs: list[Tensor], *options: Any) -> tuple[Tensor, Tensor | None]:
        """The call that an override expects to see."""
        *masking, averages, is_causal = options
        projections = self.in_proj_weight, self.in_proj_bias, self.bias_k, self.bias_v
        settings = self.add_zero_attn, self.dropout, self.out_proj.weight, self.out_proj.bias
        arguments: Any = *inputs, self.embed_dim, self.num_heads, *projections, *settings
        arguments += self.training, *masking, not self._qkv_same_embed_dim
        arguments += *(getattr(self, name) for name in _SEPARATE), None, None, averages, is_causal
        return functional.multi_head_attention_forward(*arguments)
