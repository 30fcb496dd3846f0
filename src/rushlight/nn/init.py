"""Initialises weights in place, drawing the same numbers as PyTorch. Nothing here is recorded."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import no_grad
from rushlight.engine.ops.random.generators import Generator

_LINEAR = "linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d sigmoid"
_GAINS = dict.fromkeys(_LINEAR.split(), 1) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_LIKELY = 0.3  # an interval with more of the mass than this is sampled by plain redrawing


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on weights that makes up for a nonlinearity. `param` is leaky ReLU's slope."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(f"no gain is known for the nonlinearity {nonlinearity!r}")
    slope = 0.01 if param is None else param
    if isinstance(slope, bool) or not isinstance(slope, (int, float)):
        raise ValueError(f"leaky_relu's slope must be a number, not {slope!r}")
    return math.sqrt(2 / (1 + slope**2))


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill evenly from [a, b)."""
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill from a normal distribution."""
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one number."""
    with no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    with no_grad():
        return tensor.fill_(1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    with no_grad():
        return tensor.zero_()


def _fill_by_rejection(
    tensor: Tensor, propose: Callable[[Tensor], Tensor], rejects: Callable[[Tensor], Tensor]
) -> Tensor:
    """Draw whole tensors of candidates until every element has had one accepted."""
    values = propose(tensor)
    pending = rejects(values)
    while pending.any():
        values = rushlight.where(pending, propose(rushlight.empty_like(tensor)), values)
        pending &= rejects(values)
    return tensor if values is tensor else tensor.copy_(values)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill from a normal distribution that is cut to [a, b]."""
    if tensor.is_meta:
        return tensor
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn("trunc_normal_: the mean is over two deviations from [a, b]", stacklevel=2)
    above, below = (math.erf((end - mean) / std / math.sqrt(2)) for end in (b, a))

    def log_density(values: Any) -> Any:
        return ((values - mean) / std) ** 2 * -0.5

    def too_unlikely(values: Tensor) -> Tensor:
        chances = rushlight.empty_like(values).uniform_(generator=generator)
        return chances.log_() > log_density(values) - log_density(max(a, min(mean, b)))

    with no_grad():
        if (above - below) / 2 > _LIKELY:
            return _fill_by_rejection(
                tensor,
                lambda into: into.normal_(mean, std, generator=generator),
                lambda values: (values < a) | (values > b),
            )
        return _fill_by_rejection(
            tensor, lambda into: into.uniform_(a, b, generator=generator), too_unlikely
        )


def _require_dims(name: str, tensor: Tensor, low: int, high: float = math.inf) -> None:
    if not low <= tensor.ndim <= high:
        wanted = (
            low if low == high else f"at least {low}" if high == math.inf else f"{low} to {high}"
        )
        raise ValueError(f"{name} needs {wanted} dimensions, but the shape is {list(tensor.shape)}")


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    _require_dims("eye_", tensor, 2, 2)
    with no_grad():
        tensor.zero_().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes on as many channels as it can."""
    _require_dims("dirac_", tensor, 3, 5)
    outputs, _, *window = tensor.shape
    if outputs % groups:
        raise ValueError(f"dirac_: {outputs} output channels don't divide into {groups} groups")
    with no_grad():
        if tensor.zero_().numel():
            centres = tensor[(..., *(size // 2 for size in window))]
            centres.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _require_dims("a weight's fan", tensor, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if not tensor.numel():
        warnings.warn("initialising a tensor with no elements does nothing", stacklevel=3)
        return 0.0
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode))


# These draw through the tensor's methods, since libraries replace this module's functions.
def _spread_evenly(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    bound = math.sqrt(3) * std
    with no_grad():
        return tensor.uniform_(-bound, bound, generator=generator)


def _spread_normally(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    with no_grad():
        return tensor.normal_(0, std, generator=generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Glorot's initialisation, drawn evenly."""
    return _spread_evenly(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Glorot's initialisation, drawn normally."""
    return _spread_normally(tensor, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """He's initialisation, drawn evenly. `a` is leaky ReLU's slope."""
    return _spread_evenly(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """He's initialisation, drawn normally. `a` is leaky ReLU's slope."""
    return _spread_normally(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill with orthonormal rows or columns times `gain`; later dimensions count as one."""
    _require_dims("orthogonal_", tensor, 2)
    if not tensor.numel() or tensor.is_meta:
        return tensor
    rows = len(tensor)
    noise = tensor.new_empty(rows, tensor.numel() // rows).normal_(generator=generator)
    is_wide = rows < noise.shape[1]
    q, r = rushlight.linalg.qr(noise.t() if is_wide else noise)
    q = q * r.diagonal().sign()  # without this, the choice among bases would be biased
    with no_grad():
        return tensor.copy_((q.t() if is_wide else q).reshape(tensor.shape)).mul_(gain)


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Fill a matrix normally, with a fraction `sparsity` of each column zero."""
    _require_dims("sparse_", tensor, 2, 2)
    rows, columns = tensor.shape
    _spread_normally(tensor, std, generator)
    with no_grad():
        for column in range(columns):
            order = rushlight.randperm(rows, generator=generator, device=tensor.device)
            tensor[order[: math.ceil(sparsity * rows)], column] = 0
    return tensor


def _old_name(function: Any) -> Callable[..., Tensor]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        name = function.__name__
        warnings.warn(f"nn.init.{name[:-1]} is now nn.init.{name}", FutureWarning, stacklevel=2)
        result: Tensor = function(*args, **kwargs)
        return result

    return call


uniform, normal, constant = map(_old_name, (uniform_, normal_, constant_))
eye, dirac, orthogonal, sparse = map(_old_name, (eye_, dirac_, orthogonal_, sparse_))
xavier_uniform, xavier_normal = map(_old_name, (xavier_uniform_, xavier_normal_))
kaiming_uniform, kaiming_normal = map(_old_name, (kaiming_uniform_, kaiming_normal_))
