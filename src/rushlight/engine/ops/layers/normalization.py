"""Normalisation. One fused layer serves every grouping of the elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from operator import index
from typing import Any, NamedTuple

from rushlight.core import devices, dtypes
from rushlight.core.limits import finfo
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Dims, Shape
from rushlight.core.spec import Spec
from rushlight.core.strides import has_format
from rushlight.core.tensor import Tensor, alias, key_of, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import (
    Fused,
    labelled,
    method_planner,
    plan_copying,
    plan_fused,
)
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import FUNCTIONS, functional
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.graph.recording import copied, is_recorded, pinned, record
from rushlight.engine.ops.layers.resampling import laid_out
from rushlight.engine.planning.sharing import MANY_THREADS

_FEW_ELEMENTS = 2048
_ROWS_PER_SHARE = range(16, 257)  # of a parameter's gradient, summed in single precision


class Grouping(NamedTuple):
    """The input is seen as [batches, depth, groups, width, area].

    Each group of each batch has its own statistics. Parameters run along the channels, which are
    groups × width; or if `by_rows`, along the area.
    """

    batches: int
    depth: int
    groups: int
    width: int
    area: int
    by_rows: bool = False
    centred: bool = True

    @property
    def parameters(self) -> Shape:
        return (self.area,) if self.by_rows else (self.groups, self.width, 1)


_WITHIN = (1, 3, 4)


class Norm(Fused):
    """One layer on inputs of one spec. An absent weight or bias has the spec `float`.

    operands: the input, the weight, the bias, and then a mean and a variance if those are fixed.
    """

    def __init__(
        self, name: str, label: str, grouping: Grouping, out: Spec, *operands: Any
    ) -> None:
        self.name, self.label, self.grouping, self.out = name, label, grouping, out
        self.fixed = len(operands) > 3
        self.statistics = out.fresh(dtypes.float64, (grouping.batches, grouping.groups))
        # What PyTorch saves of the input and the weight, if not those tensors themselves.
        is_laid_out = operands[0].follows(out.memory_order())
        self.keepers = None
        if name == "instance_norm" or (name == "group_norm" and not is_laid_out):
            self.keepers = pinned if is_laid_out else copied, copied
        if out.numel and out.dtype.is_floating_point:
            call = Call(name, [out, self.statistics, self.statistics], [*operands, float])
            path, *options = ("rows", grouping.centred) if grouping.by_rows else ("channels",)
            self.launch = plan_fused(f"normalization.{path}", call, *options, layouts=[out])

    def apply(self, input: Tensor, weight: Any, bias: Any, *rest: Any, then: Any = None) -> Any:  # type: ignore[override]
        """The result, and the mean and variance of each group. The last operand is eps.

        then: is given those statistics before they are saved, at which a checkpoint's rerun may end.
        """
        inputs = input, weight, bias
        weight, bias = 1.0 if weight is None else weight, 0.0 if bias is None else bias
        results = (self.launch or self.composed)(input, weight, bias, *rest)
        result, means, variances = results
        if then:
            then(means, variances)
        if mode.enabled and self.launch:
            if self.keepers and is_recorded(*inputs):
                input, weight = self.keepers[0](input), self.keepers[1](weight)
            saved = input, weight, key_of(bias), means, variances, rest[-1]
            record(result, self.rule, inputs, *saved)
        return results

    def _wide(self, tensor: Any, shape: Shape) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        return tensor.to(dtypes.widened(self.out.dtype)).reshape(shape)

    def _standardised(self, input: Tensor, eps: float, *given: Tensor) -> tuple[Tensor, ...]:
        """The input with zero mean and unit variance, the scale that gave it, and the statistics."""
        grouping = self.grouping
        x = self._wide(input, grouping[:5])
        if given:
            mean, variance = (self._wide(each, (grouping.groups, 1, 1)) for each in given)
            x = x - mean
        else:
            mean = x.mean(_WITHIN, True)
            if grouping.centred:
                x = x - mean
                x = x - x.mean(_WITHIN, True)  # what rounding the mean left over
            variance = (x * x).mean(_WITHIN, True)
        scale = (variance + eps).rsqrt()
        return x * scale, scale, mean, variance

    def composed(
        self, input: Tensor, weight: Any, bias: Any, *rest: Any
    ) -> tuple[Tensor, Any, Any]:
        unit, _, *moments = self._standardised(input, rest[-1], *rest[:-1])
        shape = self.grouping.parameters
        values = (unit * self._wide(weight, shape) + self._wide(bias, shape)).reshape(input.shape)
        result = input.new_empty_strided(self.out.shape, self.out.strides).copy_(values)
        mean, variance = (alias(each).double().reshape(self.statistics.shape) for each in moments)
        return labelled(result, self.label), mean, variance

    def gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> list[Any]:
        input, weight, bias, *rest = saved
        key = key_of(weight)
        launch = self._plan_backward(grad._spec, input._spec, key, bias)
        return _fitted(needs, launch(grad, input, weight, *rest), key, bias)

    def differentiable_gradients(self, grad: Tensor, needs: Needs, *saved: Any) -> list[Any]:
        input, weight, bias, mean, variance, eps = saved
        grouping = self.grouping
        unit, scale, _, _ = self._standardised(input, eps, *(mean, variance)[: 2 * self.fixed])
        grad = self._wide(grad, grouping[:5])
        pull = grad * self._wide(weight, grouping.parameters)
        if not self.fixed:
            along = unit * (pull * unit).mean(_WITHIN, True)
            pull = (pull - pull.mean(_WITHIN, True) if grouping.centred else pull) - along
        others = (0, 1, 2, 3) if grouping.by_rows else (0, 1, 4)
        of_weight, of_bias = (each.sum(others).reshape(-1) for each in (grad * unit, grad))
        grads = (pull * scale).reshape(input.shape), of_weight, of_bias
        return _fitted(needs, grads, key_of(weight), bias)

    @method_planner
    def _plan_backward(self, grad: Spec, input: Spec, weight: Any, bias: Any) -> Launch:
        grouping, out = self.grouping, self.out
        count = grouping.batches
        if grouping.by_rows and backend.traits(out.device).sums_shares:
            count = 1
        elif grouping.by_rows:
            fewest = _ROWS_PER_SHARE.start if grouping.area < 4096 else 4
            turns = -(-count // (MANY_THREADS * _ROWS_PER_SHARE[-1])) or 1
            count = -(-count // max(-(-count // (MANY_THREADS * turns)), fewest))
        shapes = [each.shape for each in (weight, bias) if isinstance(each, Spec) and each.ndim]
        shape = shapes[0] if shapes else (math.prod(grouping.parameters),)
        shares = out.fresh(dtypes.widened(out.dtype), (count, *shape) if count > 1 else shape)
        operands = [grad, input, weight, self.statistics, self.statistics, float]
        call = Call(f"{self.name} backward", [out, shares, shares], operands)
        path, option = ("rows", grouping.centred) if grouping.by_rows else ("channels", self.fixed)
        return plan_copying(f"normalization.{path}_backward", call, option, layouts=[out, out])


def _fitted(needs: Needs, grads: Sequence[Tensor], *parameters: Any) -> list[Any]:
    """A parameter's gradient comes in shares, which the engine adds up if they end in its shape."""
    result = [needs[0] and grads[0], None, None]
    for at, spec in enumerate(parameters, 1):
        if needs[at]:
            fits = grads[at]._spec.shape[-spec.ndim :] == spec.shape
            result[at] = grads[at] if fits else grads[at].reshape(-1, *spec.shape)
    return result


def _check_dtypes(name: str, input: Spec, *others: Any) -> None:
    """Parameters share the input's dtype, or are all float32 beside a 16-bit input."""
    backend.device_of(name, [input, *others])
    require_kind(name, input.dtype, "f")
    found = {each.dtype for each in others if isinstance(each, Spec)}
    if not (found <= {input.dtype} or found == {dtypes.widened(input.dtype)}):
        listed = " and ".join(sorted(map(str, found)))
        raise RuntimeError(f"{name}: the input is {input}, but its parameters are {listed}")


def _is_channels_last(spec: Spec) -> bool:
    formats = devices.channels_last, devices.channels_last_3d
    return not spec.contiguous and any(has_format(spec, each) for each in formats)


def _keeping_format(spec: Spec) -> Spec:
    """A dense spec that has its channels last if they are last in `spec`, with or without gaps."""
    order = [spec.strides[dim] for dim in (0, *range(2, spec.ndim), 1)] if spec.ndim > 3 else []
    lies_so = spec.ndim in (4, 5) and order == sorted(order, reverse=True) and order[-1] > 0
    last = _is_channels_last(spec) or (lies_so and not spec.contiguous)
    return laid_out(spec, spec.shape, last)


def _rows(name: str, input: Spec, shape: Shape, centred: bool, **parameters: Any) -> Grouping:
    shape = tuple(map(index, shape))
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(f"{name}: the input, {input}, must end with the sizes {list(shape)}")
    for role, spec in parameters.items():
        if isinstance(spec, Spec) and spec.shape != shape:
            raise RuntimeError(f"{name}: the {role} must have shape {list(shape)}, but is {spec}")
    return Grouping(math.prod(input.shape[: -len(shape)]), 1, 1, 1, math.prod(shape), True, centred)


def _key(parameter: Tensor | None) -> Any:
    return float if parameter is None else parameter._spec


def _sizes(given: Sequence[int]) -> Shape:
    """As a planner can take them."""
    if type(given) is tuple and len(given) == 1 and type(given[0]) is int:
        return given
    return tuple(map(index, given))


@planner
def _plan_layer(input: Spec, shape: Shape, weight: Any, bias: Any) -> Norm:
    name = "layer_norm"
    grouping = _rows(name, input, shape, True, weight=weight, bias=bias)
    _check_dtypes(name, input, weight, bias)
    return Norm(name, "NativeLayerNormBackward0", grouping, input.fresh(), input, weight, bias)


@functional
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Zero mean and unit variance over the last dimensions, then a scale and a shift."""
    norm = _plan_layer(input._spec, _sizes(normalized_shape), _key(weight), _key(bias))
    return norm.apply(input, weight, bias, eps)[0]


@planner
def _plan_rms(input: Spec, shape: Shape, weight: Any) -> tuple[Norm, float, Spec | None]:
    name, wide = "rms_norm", dtypes.widened(input.dtype)
    if len(shape) > input.ndim:
        raise ValueError(f"{name}: {input} has fewer dimensions than the sizes {list(shape)}")
    grouping = _rows(name, input, shape, False, weight=weight)
    backend.device_of(name, [input, weight])
    require_kind(name, wide, "fc")
    if isinstance(weight, Spec) and weight.dtype.is_complex and not wide.is_complex:
        raise RuntimeError(f"{name}: the weight, {weight}, is complex, but the input is {input}")
    label = "MulBackward0" if wide is input.dtype else "ToCopyBackward0"
    norm = Norm(name, label, grouping, input.fresh(), input, weight, float)
    return (
        norm,
        finfo(wide).eps,
        laid_out(input, input.shape, True) if _is_channels_last(input) else None,
    )


@functional
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """A root mean square of one over the last dimensions, then a scale."""
    norm, usual, layout = _plan_rms(input._spec, _sizes(normalized_shape), _key(weight))
    result = norm.apply(input, weight, None, usual if eps is None else eps)[0]
    return result if layout is None else labelled(backend.empty(layout).copy_(result), norm.label)


def _check_channels(name: str, input: Spec, *parameters: Any) -> None:
    if input.ndim < 2:
        raise RuntimeError(f"{name}: expected a batch and a channel dimension, but got {input}")
    for role, spec in zip(
        ("weight", "bias", "running_mean", "running_var"), parameters, strict=False
    ):
        if isinstance(spec, Spec) and spec.numel != input.shape[1]:
            raise RuntimeError(
                f"{name}: the input, {input}, has {input.shape[1]} channels, but {role} is {spec}"
            )
    _check_dtypes(name, input, *parameters)


@planner
def _plan_group(input: Spec, groups: int, weight: Any, bias: Any) -> Norm:
    name = "group_norm"
    _check_channels(name, input, weight, bias)
    (samples, channels), area = input.shape[:2], math.prod(input.shape[2:])
    if samples * channels // groups * area == 1:
        raise ValueError(f"{name}: {input} has just one value to normalise")
    if groups < 0 or channels % groups:
        raise RuntimeError(f"{name}: the channels of {input} don't make {groups} equal groups")
    label, width = "NativeGroupNormBackward0", channels // groups
    if input.ndim == 2 and input.numel > _FEW_ELEMENTS and input.dtype.itemsize > 2:
        # Channels of one element are better as short rows, scaled and shifted afterwards.
        grouping = Grouping(samples * groups, 1, 1, 1, width, by_rows=True)
        return Norm(name, label, grouping, input.fresh(), input, float, float)
    grouping = Grouping(samples, 1, groups, width, area)
    return Norm(name, label, grouping, _keeping_format(input), input, weight, bias)


@functional
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Zero mean and unit variance over each group of channels, then a scale and a shift."""
    norm = _plan_group(input._spec, index(num_groups), _key(weight), _key(bias))
    if not norm.grouping.by_rows:
        return norm.apply(input, weight, bias, eps)[0]
    result = norm.apply(input, None, None, eps)[0]
    result = result if weight is None else result * weight.reshape(-1)
    return labelled(result if bias is None else result + bias.reshape(-1), norm.label)


def _blended(
    old_mean: Any, old_variance: Any, mean: Any, variance: Any, momentum: Any, unbias: Any
) -> tuple[Any, Any]:
    kept = 1 - momentum
    return old_mean * kept + mean * momentum, old_variance * kept + variance * unbias * momentum


def _plan_update(name: str, grouping: Grouping, mean: Spec, variance: Spec) -> Launch:
    """Moves the running statistics towards the average of the batches' own."""
    batches, depth, channels, _, area = grouping[:5]
    running = [mean, variance]
    new = mean.fresh(dtypes.float64, (1, channels))
    if mean.ndim != 1 or variance.ndim != 1:
        raise RuntimeError(f"{name}: running statistics are vectors, not {mean} and {variance}")
    rows = [each.viewed(new.shape, (0, *each.strides)) for each in running]
    call = Call(name, rows, [*rows, new, new, float, float], in_place=True)
    launch = backend.plan("map.elementwise", call, _blended, [dtypes.float64] * 6)
    unbias = depth * area / (depth * area - 1)

    def update(momentum: float, a: Tensor, b: Tensor, means: Tensor, variances: Tensor) -> None:
        if batches > 1:
            means, variances = means.mean(0, True), variances.mean(0, True)
        a, b = make(rows[0], a._storage, a._offset), make(rows[1], b._storage, b._offset)
        launch(a, b, a, b, means, variances, momentum, unbias)

    return update


@planner
def _plan_tracked(
    name: str, input: Spec, measures: bool, weight: Any, bias: Any, mean: Any, variance: Any
) -> tuple[Norm, Launch | None]:
    by_batch, area = name == "batch_norm", math.prod(input.shape[2:])
    if measures and area * math.prod(input.shape[:by_batch]) == 1:
        raise ValueError(f"{name}: training needs more than 1 value per channel, but got {input}")
    seen = input.viewed((0, 0)) if input.shape == (0,) else input
    _check_channels(name, seen, weight, bias, mean, variance)
    if not measures and (mean is None or variance is None):
        raise RuntimeError(f"{name}: evaluation needs running_mean and running_var")
    if (mean is None) != (variance is None):
        raise ValueError(f"{name}: give both running_mean and running_var, or neither")
    samples, channels = seen.shape[:2]
    split = (samples, 1) if measures and not by_batch else (1, samples)
    grouping = Grouping(*split, channels, 1, area)
    out = laid_out(input, input.shape, by_batch and _is_channels_last(input))
    label = "NativeBatchNormBackward0" if by_batch else "ViewBackward0"
    norm = Norm(name, label, grouping, out, input, weight, bias, *(mean, variance) * (not measures))
    updates = measures and mean is not None and input.numel
    return norm, _plan_update(name, grouping, mean, variance) if updates else None


def _tracked(name: str, input: Tensor, *arguments: Any) -> Tensor:
    """What `batch_norm` and `instance_norm` share. It takes their arguments."""
    mean, variance, weight, bias, measures, momentum, eps = arguments
    running = None if mean is None else mean._spec, None if variance is None else variance._spec
    norm, update = _plan_tracked(name, input._spec, measures, _key(weight), _key(bias), *running)
    tracked = mean is not None and (mean._node is not None or variance._node is not None)
    if tracked and is_recorded(mean, variance):
        raise RuntimeError(f"{name} has no gradient for its running statistics; detach them")
    if not measures:
        return norm.apply(input, weight, bias, mean, variance, eps)[0]
    if update is None:
        return norm.apply(input, weight, bias, eps)[0]
    move = partial(update, momentum, mean, variance)
    if name == "batch_norm":
        return norm.apply(input, weight, bias, eps, then=move)[0]
    result, *statistics = norm.apply(input, weight, bias, eps)
    move(*statistics)
    return result


@functional
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel by the running statistics; in training by the batch's, updating them."""
    if eps <= 0 and (training or eps < 0):
        raise ValueError(f"batch_norm: eps must be positive, but is {eps}")
    return _tracked(
        "batch_norm", input, running_mean, running_var, weight, bias, training, momentum, eps
    )


@functional
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `batch_norm`, with each sample measured apart."""
    tensors = input, running_mean, running_var, weight, bias
    return _tracked("instance_norm", *tensors, use_input_stats, momentum, eps)


@functional
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * the mean square of size neighbouring channels) ** beta`."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: expected 3 or more dimensions, not {input._spec}")
    if not input.numel():
        return input
    if size < 1:
        raise RuntimeError(f"local_response_norm: size must be positive, but is {size}")
    samples, channels, *rest = input.shape
    squares = input.new_zeros((samples, channels + size - 1, *rest))
    squares.narrow(1, size // 2, channels).copy_(input * input)
    energy = squares.narrow(1, 0, channels)
    for start in range(1, size):
        energy = energy + squares.narrow(1, start, channels)
    return input / (energy * (alpha / size) + k) ** beta


@functional
def normalize(
    input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    lengths = input.norm(p, dim, True).clamp_min(eps)
    return input / lengths if out is None else FUNCTIONS["div"](input, lengths, out=out)
