"""Ready-made parametrizations of a layer's weight."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeVar

import rushlight
from rushlight.core.shapes import wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.utils._orthogonal import _Orthogonal
from rushlight.nn.utils.parametrize import register_parametrization
from rushlight.nn.utils.spectral_norm import (
    as_matrix,
    check_steps,
    first_guesses,
    output_dim,
    refine,
    singular_value,
)

_Module = TypeVar("_Module", bound=Module)
_FIRST_STEPS = 15


def _weight_of(module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{module._get_name()} has no parameter or buffer '{name}'")
    return weight


def orthogonal(
    module: _Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> _Module:
    """Keep a matrix's columns orthonormal, or its rows if it is wide.

    `orthogonal_map` is "matrix_exp", "cayley" or "householder".
    """
    weight = _weight_of(module, name)
    if weight.ndim < 2:
        raise ValueError(
            f"orthogonal: {name} must hold matrices, but has the shape {list(weight.shape)}"
        )
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    mapping = _Orthogonal(weight, orthogonal_map, use_trivialization=use_trivialization)
    return register_parametrization(module, name, mapping, unsafe=True)


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return rushlight._weight_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return rushlight.norm_except_dim(weight, 2, self.dim), weight


def _rename_hook_keys(name: str, entries: dict[str, Any], prefix: str, *others: Any) -> None:
    """Reads the state dicts of the older `nn.utils.weight_norm`."""
    keys = [f"{prefix}{name}_{end}" for end in "gv"]
    if all(key in entries for key in keys):
        for at, key in enumerate(keys):
            entries[f"{prefix}parametrizations.{name}.original{at}"] = entries.pop(key)


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Learn the lengths of a weight's slices along `dim` apart from their directions."""
    _weight_of(module, name)
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(partial(_rename_hook_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        check_steps(n_power_iterations)
        self.dim, self.eps = wrap_dim("spectral_norm", dim, weight.ndim), eps
        if weight.ndim > 1:
            self.n_power_iterations = n_power_iterations
            matrix = as_matrix(weight.detach(), self.dim)
            for name, vector in zip(("_u", "_v"), first_guesses(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            refine(matrix, self._u, self._v, eps, _FIRST_STEPS)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            refine(matrix, self._u, self._v, self.eps, self.n_power_iterations)
        return weight / singular_value(matrix, self._u, self._v)


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Divide a weight by its largest singular value; in training, each read refines the estimate."""
    dim = output_dim(module) if dim is None else dim
    norm = _SpectralNorm(_weight_of(module, name), n_power_iterations, dim, eps)
    return register_parametrization(module, name, norm)
