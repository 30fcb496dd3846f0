"""Batching rules for normalisation. Parameters that differ among samples are applied afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.batching.batched import Batched, levels_of, union, value_of, wrap
from rushlight.engine.transforms.batching.declaring import Call, composed, nested_rule
from rushlight.engine.transforms.batching.kinds import folded, only_in_functional, unfolded
from rushlight.engine.transforms.batching.layer import watching
from rushlight.engine.transforms.batching.loop import LOOP


def _suit(input: Tensor, shape: Sequence[int], *parameters: Any) -> bool:
    """Whether the op would take these parameters. If not, the loop raises its error."""
    allowed = input._spec.dtype, dtypes.widened(input._spec.dtype)
    specs = [each._spec for each in parameters if each is not None]
    return all(spec.shape == tuple(shape) and spec.dtype in allowed for spec in specs)


def _scaled(unit: Tensor, weight: Any, bias: Any, area: int = 0) -> Tensor:
    """area: how many dimensions follow the one along which the parameters run."""
    if area:
        shape = (-1, *[1] * area)
        weight, bias = (each if each is None else each.view(shape) for each in (weight, bias))
    if bias is None:
        result = unit if weight is None else unit * weight
    else:
        result = unit + bias if weight is None else bias.addcmul(unit, weight)
    return result if result._spec.dtype is unit._spec.dtype else result.to(unit._spec.dtype)


def _over_last(call: Call, input: Tensor, shape: Any, weight: Any, bias: Any, eps: Any) -> Any:
    if len(shape) > input._spec.ndim:
        return LOOP
    if type(weight) is not Batched and type(bias) is not Batched:
        return call(value_of(input), shape, weight, *[bias] * (bias is not None), eps=eps)
    if not _suit(input, shape, weight, bias):
        return LOOP
    unit = call(value_of(input), shape, eps=eps)
    unit = wrap(unit, input.levels) if type(input) is Batched else unit
    return watching(_scaled, unit, weight, bias)


@nested_rule("layer_norm")
def _layer_norm(
    call: Call,
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    return _over_last(call, input, normalized_shape, weight, bias, eps)


@nested_rule("rms_norm")
def _rms_norm(
    call: Call, input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Any:
    return _over_last(call, input, normalized_shape, weight, None, eps)


def _then_scaled(input: Tensor, weight: Any, bias: Any, normalise: Any) -> Any:
    """For parameters that run along the channels."""
    if not _suit(input, input._spec.shape[1:2], weight, bias):
        return LOOP
    return watching(_scaled, normalise(), weight, bias, input._spec.ndim - 2)


@nested_rule("group_norm")
def _group_norm(
    call: Call,
    input: Tensor,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    if input._spec.ndim < 2 or input._spec.numel == num_groups or not call.size:
        return LOOP
    if type(weight) is Batched or type(bias) is Batched:
        again = call.entry.function
        return _then_scaled(
            input, weight, bias, lambda: watching(again, input, num_groups, eps=eps)
        )
    return unfolded(call, call(folded(call, input), num_groups, weight, bias, eps))


def _as_channels(call: Call, input: Tensor, mean: Any, variance: Any, *options: Any) -> Batched:
    """Normalise with each sample's channels as further channels, and with no parameters."""
    levels = union(levels_of(input), union(levels_of(mean), levels_of(variance)))
    own = Call(call.entry, levels)
    images = own.full(input).movedim(own.count, 0)
    running: list[Any] = [
        each if each is None else own.full(each).reshape(-1) for each in (mean, variance)
    ]
    result = call(images.flatten(1, own.count + 1), *running, None, None, *options)
    if options[0] and mean is not None:
        for given, moved in zip((mean, variance), running, strict=True):
            if moved._storage is not given.value._storage:
                given.value.copy_(moved.view(given.value.shape))
    return wrap(result.reshape(images.shape).movedim(0, own.count), levels)


def _tracked(call: Call, input: Tensor, mean: Any, variance: Any, *rest: Any) -> Any:
    """What `batch_norm` and `instance_norm` share. It takes their arguments."""
    name, (weight, bias, *options) = call.entry.op.name, rest
    measures, running = options[0], (levels_of(mean), levels_of(variance))
    if input._spec.ndim < 2 or not call.size or (mean is None) != (variance is None):
        return LOOP
    levels = union(levels_of(input), union(*running))
    if measures and mean is not None and running != (levels, levels):
        raise RuntimeError(
            f"vmap: {name} can't update running statistics that the samples share; use eval(), "
            "track_running_stats=False or func.replace_all_batch_norm_modules_, or map over them"
        )
    if not levels:
        operands = input, mean, variance, None, None, *options
        return _then_scaled(input, weight, bias, lambda: call(*operands))
    if any(running) or (measures and name == "batch_norm"):
        if not _suit(input, input._spec.shape[1:2], mean, variance):
            return LOOP
        operands = input, mean, variance, *options
        return _then_scaled(input, weight, bias, lambda: _as_channels(call, *operands))
    if type(weight) is Batched or type(bias) is Batched:
        operands = input, mean, variance, None, None, *options
        return _then_scaled(input, weight, bias, lambda: watching(call.entry.function, *operands))
    return unfolded(call, call(folded(call, input), mean, variance, *rest))


@nested_rule("batch_norm")
def _batch_norm(
    call: Call,
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    return _tracked(call, input, running_mean, running_var, weight, bias, training, momentum, eps)


@nested_rule("instance_norm")
def _instance_norm(
    call: Call,
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    tensors = input, running_mean, running_var, weight, bias
    return _tracked(call, *tensors, use_input_stats, momentum, eps)


only_in_functional("batch_norm group_norm instance_norm layer_norm rms_norm")
composed("""
    _weight_norm local_response_norm native_group_norm native_layer_norm norm_except_dim normalize
""")
