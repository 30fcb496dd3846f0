"""Forward rules for the layers of neural networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import dtypes, limits
from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.forward.declaring import (
    TRANSPOSE,
    Call,
    applied_to_tangent,
    linear,
    rule,
    total,
)
from rushlight.engine.transforms.forward.tangents import zeros_for

linear("""
    avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    interpolate upsample upsample_bilinear upsample_nearest fold pixel_shuffle pixel_unshuffle
    channel_shuffle max_unpool1d max_unpool2d max_unpool3d
""")


@rule("""
    linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
""")
def _affine(
    call: Call, input: Tensor, weight: Tensor, bias: Any = None, *args: Any, **kwargs: Any
) -> Any:
    result = call.run()
    of_input, of_weight, of_bias = map(call.tangent, (input, weight, bias))
    if of_bias is not None and call.entry.op.name != "linear":
        of_bias = of_bias.reshape(-1, *(1,) * (weight._spec.ndim - 2))
    found = total(
        None if of_input is None else call(of_input, weight, None, *args, **kwargs),
        None if of_weight is None else call(input, of_weight, None, *args, **kwargs),
        of_bias,
    )
    return call.give(result, found)


@rule("embedding")
def _embedding(call: Call, *args: Any, **kwargs: Any) -> Any:
    names = ("weight", "indices") if call.entry.path == "embedding" else ("input", "weight")
    given = dict(zip(names, args, strict=False)) | kwargs
    given["weight"] = call.tangent(given["weight"])
    # As in PyTorch, `max_norm` shrinks the weight's rows and leaves their tangents.
    padding = args[2] if len(args) > 2 else kwargs.get("padding_idx")
    rest = () if padding is None else (padding,)
    return call.give(call.run(), call(*map(given.get, names), *rest))


@rule("pad")
def _pad(call: Call, input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    if call.tangent(value) is not None:
        return TRANSPOSE
    return call.give(call.run(), call(call.tangent(input), pad, mode))


@rule("constant_pad_nd")
def _constant_pad(call: Call, input: Tensor, pad: Any, value: Any = 0) -> Any:
    return applied_to_tangent(call, input, pad)


def _scaled_by_mask(call: Call, input: Tensor, drop: Callable[[Tensor], Tensor]) -> Tensor:
    ones = input.detach().clone().fill_(1)  # laid out as the input, so that it draws the same mask
    scales = drop(ones)
    return input if scales is ones else call.give(input * scales, call.tangent(input) * scales)


@rule("dropout dropout1d dropout2d dropout3d feature_dropout")
def _dropout(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    return _scaled_by_mask(call, input, lambda ones: call(ones, *args, **kwargs))


@rule("mask_at_random")
def _mask_at_random(
    call: Call, name: str, input: Tensor, p: float, by_channel: bool, alpha: bool, in_place: bool
) -> Any:
    """The step by which attention and recurrent layers drop out."""
    if alpha:
        return TRANSPOSE
    return _scaled_by_mask(call, input, lambda ones: call(name, ones, p, by_channel, False, False))


@rule("""
    max_pool1d max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d
""")
def _max_pool(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    name = call.entry.op.name
    if not call.entry.path.startswith("nn.functional."):
        return TRANSPOSE
    at = 1 if name.startswith("adaptive") else 5
    wants_indices = args[at] if len(args) > at else kwargs.get("return_indices")
    values, indices = both = call(input, *args[:at], **kwargs | {"return_indices": True})
    first = -int(name[-2])
    picked = call.tangent(input).flatten(first).gather(-1, indices.flatten(first))
    call.give(values, picked.reshape(values._spec.shape))
    return both if wants_indices else values


def _widened(tensor: Any) -> Any:
    return None if tensor is None else tensor.to(dtypes.widened(tensor._spec.dtype))


def _normalized(
    input: Tensor, tangent: Any, dims: Sequence[int], eps: float, centres: bool = True
) -> tuple[Tensor, Any]:
    """The input with a variance of one over `dims`, and the tangent of that."""
    input, tangent = _widened(input), _widened(tangent)
    if centres:
        input = input - input.mean(dims, True)
    scale = ((input * input).mean(dims, True) + eps).rsqrt()
    normal = input * scale
    if tangent is None:
        return normal, None
    along = (tangent * normal).mean(dims, True)
    if centres:
        tangent = tangent - tangent.mean(dims, True)
    return normal, (tangent - along * normal) * scale


def _scaled_and_shifted(
    call: Call, normal: Tensor, tangent: Any, weight: Any, bias: Any, trailing: int = 0
) -> Any:
    """The tangent of `normal * weight + bias`. `trailing` dimensions come after the weight's."""

    def placed(each: Tensor) -> Tensor:
        return each.reshape(-1, *(1,) * trailing) if trailing else each

    of_weight, of_bias = call.tangent(weight), call.tangent(bias)
    return total(
        tangent if tangent is None or weight is None else tangent * placed(weight),
        None if of_weight is None else normal * placed(of_weight),
        None if of_bias is None else placed(of_bias),
    )


def _last_dims(shape: Any) -> tuple[int, ...]:
    return (-1,) if isinstance(shape, int) else tuple(range(-len(shape), 0))


@rule("layer_norm")
def _layer_norm(
    call: Call,
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    result = call.run()
    normal, tangent = _normalized(input, call.tangent(input), _last_dims(normalized_shape), eps)
    return call.give(result, _scaled_and_shifted(call, normal, tangent, weight, bias))


@rule("rms_norm")
def _rms_norm(
    call: Call, input: Tensor, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Any:
    if input._spec.dtype.is_complex:
        return TRANSPOSE
    result, dims = call.run(), _last_dims(normalized_shape)
    eps = limits.finfo(dtypes.widened(input._spec.dtype)).eps if eps is None else eps
    normal, tangent = _normalized(input, call.tangent(input), dims, eps, centres=False)
    return call.give(result, _scaled_and_shifted(call, normal, tangent, weight, None))


@rule("group_norm")
def _group_norm(
    call: Call,
    input: Tensor,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    if not input._spec.numel:
        return TRANSPOSE
    result, shape, tangent = call.run(), input._spec.shape, call.tangent(input)
    grouped = shape[0], num_groups, -1
    tangent = None if tangent is None else tangent.reshape(grouped)
    normal, tangent = _normalized(input.reshape(grouped), tangent, (-1,), eps)
    normal, tangent = normal.reshape(shape), None if tangent is None else tangent.reshape(shape)
    return call.give(
        result, _scaled_and_shifted(call, normal, tangent, weight, bias, len(shape) - 2)
    )


@rule("batch_norm instance_norm")
def _channel_norm(call: Call, *args: Any, **kwargs: Any) -> Any:
    if not call.entry.path.startswith("nn.functional."):
        return TRANSPOSE
    is_batch = call.entry.op.name == "batch_norm"
    own = "training" if is_batch else "use_input_stats"
    names = "input", "running_mean", "running_var", "weight", "bias", own, "momentum", "eps"
    given: dict[str, Any] = (
        {own: not is_batch, "eps": 1e-5} | dict(zip(names, args, strict=False)) | kwargs
    )
    input, (mean, variance, weight, bias) = given["input"], map(given.get, names[1:5])
    if call.tangent(mean) is not None or call.tangent(variance) is not None:
        raise RuntimeError(f"{call.entry.op.name} is not differentiable by its running statistics")
    result, tangent = call.run(), call.tangent(input)
    ndim = result._spec.ndim
    if given[own]:
        dims = (0, *range(2, ndim)) if is_batch else tuple(range(2, ndim))
        normal, tangent = _normalized(input, tangent, dims, given["eps"])
    else:
        channels = -1, *(1,) * (ndim - 2)
        scale = (_widened(variance) + given["eps"]).rsqrt().reshape(channels)
        normal = (input - _widened(mean).reshape(channels)) * scale
        tangent = None if tangent is None else tangent * scale
    return call.give(result, _scaled_and_shifted(call, normal, tangent, weight, bias, ndim - 2))


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p or enable_gqa or not (query._spec.numel and key._spec.numel):
        return TRANSPOSE
    result = call.run()
    of_query, of_key, of_value, of_mask = map(
        _widened, map(call.tangent, (query, key, value, attn_mask))
    )
    query, key, value = map(_widened, (query, key, value))
    scale = query._spec.shape[-1] ** -0.5 if scale is None else scale
    weights = _attention_weights(query @ key.mT * scale, attn_mask, is_causal)
    of_scores = total(
        None if of_query is None else of_query @ (key.mT * scale),
        None if of_key is None else (query * scale) @ of_key.mT,
        of_mask,
    )
    found = None if of_value is None else weights @ of_value
    if of_scores is not None:
        weighted = of_scores * weights
        found = total(found, weighted @ value - weighted.sum(-1, True) * (weights @ value))
    return call.give(result, found)


def _attention_weights(scores: Tensor, mask: Any, is_causal: bool) -> Tensor:
    lowest = float("-inf")
    if is_causal:
        allowed = zeros_for(scores._spec.fresh(dtypes.bool_, scores._spec.shape[-2:])).logical_not()
        scores = scores.where(allowed.tril(), lowest)
    if mask is None:
        return scores.softmax(-1)
    scores = scores.where(mask, lowest) if mask._spec.dtype is dtypes.bool_ else scores + mask
    attends = (scores != lowest).any(-1, True)  # a row with nothing to attend to gives zeros
    return scores.where(attends, 0).softmax(-1) * attends
