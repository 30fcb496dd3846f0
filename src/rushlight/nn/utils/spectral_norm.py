"""Divides a weight by its largest singular value, through a hook. See also `parametrizations`."""

from __future__ import annotations

from typing import Any, TypeVar

from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import no_grad
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils.weight_norm import take_hook, take_parameter

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]
_Module = TypeVar("_Module", bound=Module)


def output_dim(module: Module) -> int:
    """The dimension of a layer's weight that runs over its outputs."""
    from rushlight.nn.modules.conv import _ConvNd

    return int(isinstance(module, _ConvNd) and module.transposed)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def first_guesses(matrix: Tensor, eps: float) -> list[Tensor]:
    """Random left and right singular vectors."""
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def refine(matrix: Tensor, first: Tensor, second: Tensor, eps: float, steps: int) -> None:
    """Power iteration, in place: a step gets `first` from `second`, and then the reverse."""
    with no_grad():
        for _ in range(steps):
            first.copy_(F.normalize(matrix.mv(second), dim=0, eps=eps))
            second.copy_(F.normalize(matrix.H.mv(first), dim=0, eps=eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # Copies, because a second call may refine the vectors before this one's backward pass.
    return left.clone().vdot(matrix.mv(right.clone()))


def check_steps(steps: int) -> None:
    if steps <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {steps}")


class SpectralNorm:
    """The hook that recomputes the weight before each call."""

    _version = 1

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        check_steps(n_power_iterations)
        self.name, self.dim, self.n_power_iterations, self.eps = name, dim, n_power_iterations, eps

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        weight, left, right = (getattr(module, f"{self.name}_{end}") for end in ("orig", "u", "v"))
        matrix = as_matrix(weight, self.dim)
        if do_power_iteration:
            refine(matrix.H, right, left, self.eps, self.n_power_iterations)
        return weight / singular_value(matrix, left, right)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    @classmethod
    def apply(
        cls, module: Module, name: str, n_power_iterations: int, dim: int, eps: float
    ) -> SpectralNorm:
        hook, weight = cls(name, n_power_iterations, dim, eps), take_parameter(module, cls, name)
        module.register_parameter(f"{name}_orig", weight)
        setattr(module, name, weight.data)  # so that initialisers still reach the weight
        for end, vector in zip("uv", first_guesses(as_matrix(weight.data, dim), eps), strict=True):
            module.register_buffer(f"{name}_{end}", vector)
        module.register_forward_pre_hook(hook)
        module._register_state_dict_hook(SpectralNormStateDictHook(hook))
        module._register_load_state_dict_pre_hook(SpectralNormLoadStateDictPreHook(hook))
        return hook

    def remove(self, module: Module) -> None:
        weight = self.compute_weight(module, False)
        for suffix in ("", "_u", "_v", "_orig"):
            delattr(module, self.name + suffix)
        module.register_parameter(self.name, Parameter(weight))


class SpectralNormStateDictHook:
    """Notes the format's version in a state dict."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, entries: Any, prefix: str, metadata: Any) -> None:
        metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = self.fn._version


class SpectralNormLoadStateDictPreHook:
    """Reads the first format, which held the normalised weight in place of the right vector."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, entries: dict[str, Any], prefix: str, *others: Any) -> None:
        key = prefix + self.fn.name
        if f"{key}_v" not in entries and {key, f"{key}_orig", f"{key}_u"} <= entries.keys():
            weight = entries[f"{key}_orig"].detach()
            value = weight.norm() / entries.pop(key).detach().norm()
            pulled = as_matrix(weight, self.fn.dim).t().mv(entries[f"{key}_u"])
            entries[f"{key}_v"] = pulled * (value / pulled.dot(pulled))


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Normalise a parameter before each call; in training, the estimate is refined first."""
    SpectralNorm.apply(
        module, name, n_power_iterations, output_dim(module) if dim is None else dim, eps
    )
    return module


def remove_spectral_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the weight a plain parameter again, with its present value."""
    removed = take_hook(module, SpectralNorm, name)
    removed.remove(module)
    for hooks in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
        for key, hook in list(hooks.items()):
            if getattr(getattr(hook, "hook", hook), "fn", None) is removed:
                del hooks[key]
    return module
